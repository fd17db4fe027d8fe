"""`oci-proxy demo`: the proxy in front of the emulator."""

import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oci_proxy.cli import serve
from oci_proxy.cli.options import config_option, host_option, port_option
from oci_proxy.process.lifecycle import Lifecycle, run_to_exit
from oci_proxy.settings import Settings, UpstreamSettings, find_config, load_settings
from oci_proxy.settings.sections import History
from oci_proxy.settings.variables import CONFIG_VARIABLE

if TYPE_CHECKING:
    from oci_proxy.emulator import Emulator

MODEL = "meta.llama-3.3-70b-instruct"
SEARCH_MODEL = "xai.grok-4.3"
FIRST_TOKEN_DELAY, TOKEN_INTERVAL = 0.15, 0.015


@click.command("demo")
@config_option
@host_option
@port_option
@click.option("--unless-configured", is_flag=True, help="Run `serve` instead if there is a config or an OCI config.")
@click.pass_context
def command(
    context: click.Context, config: Path | None, host: str | None, port: int | None, unless_configured: bool
) -> None:
    """Try the proxy on a built-in emulator, with no OCI account.

    It reads a config file only if you name one, and sends all of that file's upstreams to the emulator.
    It never uses your `state`, `files` or `history`, so that no made-up usage gets into them.
    """
    if unless_configured and (found := _own_setup(config)):
        click.echo(f"Found {found}: serving real OCI. For the emulator, run `oci-proxy demo`.", err=True)
        context.invoke(serve.command, config=config, host=host, port=port)
        return
    with tempfile.TemporaryDirectory(prefix="oci-proxy-demo-") as folder:
        if not (config or os.environ.get(CONFIG_VARIABLE)):
            config = Path(folder, "empty.yaml")  # instead of one in a usual place
            config.touch()
        run_to_exit(_run(partial(load_settings, config, host=host, port=port), Path(folder)))


def _own_setup(config: Path | None) -> str | None:
    if path := find_config(config):
        return str(path)
    if "upstreams" in load_settings().model_fields_set:
        return "upstreams in OCI_PROXY_ variables"
    if named := os.environ.get("OCI_CONFIG_FILE"):
        return named
    usual = os.path.expanduser("~/.oci/config")
    return usual if os.path.exists(usual) else None


async def _run(load: Callable[[], Settings], folder: Path) -> None:
    from oci_proxy.emulator import Emulator  # not imported when `serve` runs instead

    async with Emulator(first_token_delay=FIRST_TOKEN_DELAY, token_interval=TOKEN_INTERVAL) as oci:
        await Lifecycle(lambda: _emulated(load(), oci, folder)).run(_welcome)


def _emulated(settings: Settings, oci: "Emulator", folder: Path) -> Settings:
    """Upstreams keep their names, since models may refer to them."""
    named = settings.upstreams if "upstreams" in settings.model_fields_set else [UpstreamSettings(name="emulator")]
    upstreams = [
        UpstreamSettings(
            **oci.upstream(name=one.name, weight=one.weight, priority=one.priority, project_id=oci.project.id)
        )
        for one in named
    ]
    records = {
        "state": str(folder / "state.db"),
        "history": History(),
        "files": settings.files.model_copy(update={"folder": None, "bucket": None}),
    }
    tools = settings.hosted_tools.model_copy(
        update={"search_model": settings.hosted_tools.search_model or SEARCH_MODEL}
    )
    return settings.model_copy(update={"upstreams": upstreams, "discovery": True, "hosted_tools": tools, **records})


def _welcome(settings: Settings, url: str) -> None:
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    base = url + settings.prefixes[0]
    body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]})
    search = json.dumps({"model": SEARCH_MODEL, "input": "When is low tide?", "tools": [{"type": "web_search"}]})
    key = ' -H "Authorization: Bearer $KEY"' if settings.api_keys else ""
    click.echo(
        "\nThis is the demo. Answers come from a local emulator, not from OCI or a real model.\n\n"
        f"  Base URL  {base}  ({'use one of your keys' if key else 'any key works'})\n"
        f"  Console   {url}/\n\n"
        f"Try:\n  curl {base}/chat/completions{key} -H 'Content-Type: application/json' -d '{body}'\n\n"
        f"With a web search:\n  curl {base}/responses{key} -H 'Content-Type: application/json' -d '{search}'\n\n"
        "For real OCI, run `oci-proxy serve`. Ctrl-C stops the demo, which keeps nothing.\n"
    )
