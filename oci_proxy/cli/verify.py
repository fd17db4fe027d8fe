"""`oci-proxy verify`: tries the rules that we are unsure of on a real tenancy."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import click
import structlog

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.catalog.discovery import refresh
from oci_proxy.catalog.model import ServedModel
from oci_proxy.cli.options import config_option
from oci_proxy.core.errors import ConfigError, ProxyError
from oci_proxy.settings import Settings, UpstreamSettings, load_settings
from oci_proxy.upstream.account import check_credentials
from oci_proxy.upstream.client import Upstream
from oci_proxy.verify.captures import Scrubber
from oci_proxy.verify.exchange import Exchange
from oci_proxy.verify.overrides import models_section
from oci_proxy.verify.probe import Given, Probe
from oci_proxy.verify.probes import PROBES
from oci_proxy.verify.session import Session, Waits
from oci_proxy.verify.trial import MODELS_AT_ONCE, Finding, Trial, matching, plan, run_all

WAITS = Waits()
OVERRIDES, CAPTURES = "overrides.yaml", "captures.jsonl"
COLOURS = {"agrees": "green", "differs": "red", "cautious": "yellow", "noted": None, "unknown": "yellow"}


@click.command("verify")
@config_option
@click.option("--upstream", "upstream_name", metavar="NAME", help="The upstream to try. Default: the first.")
@click.option("--model", "model_names", multiple=True, metavar="PATTERN", help="Only these models. Default: all.")
@click.option("--probe", "probe_names", multiple=True, metavar="PATTERN", help="Only these probes. Default: all.")
@click.option("--list", "lists", is_flag=True, help="List the probes, and stop.")
@click.option("--dry-run", is_flag=True, help="Say how many calls it would take, and stop.")
@click.option("--yes", "-y", is_flag=True, help="Make the calls without asking.")
@click.option(
    "--output",
    "folder",
    default="oci-proxy-verify",
    type=click.Path(file_okay=False, path_type=Path),
    show_default=True,
    help="The folder for the overrides and the captures. It must not hold earlier ones.",
)
@click.option("--redact", multiple=True, metavar="TEXT", help="More text to keep out of the captures.")
@click.option("--large", is_flag=True, help="Also fill context windows, and ask for 15,000 characters of speech.")
@click.option("--image-url", metavar="URL", help="A public PNG or JPEG, to try images by address.")
@click.option("--vector-store", metavar="ID", help="A vector store of the upstream's region, to try file search.")
@click.option("--mcp-server", metavar="URL", help="A public MCP server, to try MCP. None of its tools is run.")
@click.option("--refused-prompt", metavar="TEXT", help="A prompt that OCI refuses, to see how each model says so.")
def command(
    config: Path | None,
    upstream_name: str | None,
    model_names: tuple[str, ...],
    probe_names: tuple[str, ...],
    lists: bool,
    dry_run: bool,
    yes: bool,
    folder: Path,
    redact: tuple[str, ...],
    **inputs: Any,
) -> None:
    """Try the proxy's model profiles on your tenancy, and write the overrides that follow. The calls are paid."""
    if unknown := [name for name in probe_names if not matching([name])]:
        raise click.UsageError(f"No probe matches '{unknown[0]}'. `oci-proxy verify --list` names them.")
    probes = matching(probe_names)
    if lists:
        width = max(len(probe.name) for probe in PROBES)
        click.echo("\n".join(f"{probe.name:<{width}}  {probe.statement}" for probe in probes))
        return
    settings = load_settings(config)
    chosen = _upstream(settings, upstream_name)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # Failures are printed as findings.
    catalog = Catalog(settings)
    asyncio.run(_discover(settings, chosen, catalog))
    given = replace(Given(**inputs), has_project=bool(chosen.project_id), is_bearer=chosen.auth == "genai_key")
    trials = plan(_models(catalog, chosen, model_names), probes, given)
    if not trials:
        raise ConfigError("No chosen probe applies to a chosen model. Some need `project_id` or an option: see --help.")
    _print_plan(trials, chosen)
    if dry_run:
        return
    if (folder / CAPTURES).exists() or (folder / OVERRIDES).exists():
        raise ConfigError(f"{folder} holds the files of an earlier run. Move it, or name another with --output.")
    if not yes:
        click.confirm("Make these calls?", abort=True)
    scrubber = Scrubber([*redact, *_private_words(chosen, given)], [*catalog.models(), *(one.model for one in trials)])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            calls = asyncio.run(_run(settings, chosen, trials, scrubber, folder / CAPTURES))
        finally:  # The calls were paid for, so an interrupted run keeps what it found.
            (folder / OVERRIDES).write_text(models_section(settings, catalog.models(), trials), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write into {folder}: {error}") from None
    _print_summary(trials, calls, folder)


def _upstream(settings: Settings, name: str | None) -> UpstreamSettings:
    chosen = next((one for one in settings.upstreams if name in (None, one.name)), None)
    if chosen is None:
        names = ", ".join(one.name for one in settings.upstreams)
        raise ConfigError(f"No upstream is named '{name}'. The config has: {names}.")
    check_credentials(chosen)
    return chosen


async def _signed_in(settings: Settings, chosen: UpstreamSettings) -> Upstream:
    upstream = Upstream(chosen, settings.transport, settings.limits, MODELS_AT_ONCE)
    try:
        await upstream.sign_in()
    except ProxyError as error:
        await upstream.aclose()
        raise ConfigError(f"{error.message} `oci-proxy check --live` shows the fix.") from None
    return upstream


async def _discover(settings: Settings, chosen: UpstreamSettings, catalog: Catalog) -> None:
    upstream = await _signed_in(settings, chosen)
    try:
        if settings.discovery and upstream.can_list_models and (failure := await refresh(catalog, upstream)):
            _say(f"The upstream could not be listed: {failure.cause or failure.message}", err=True)
    finally:
        await upstream.aclose()


def _models(catalog: Catalog, upstream: UpstreamSettings, patterns: Sequence[str]) -> list[ServedModel]:
    served = [one for one in catalog.models() if upstream.name in (one.upstreams or [upstream.name])]
    chosen = {} if patterns else {model.name: model for model in served}
    for pattern in patterns:
        try:
            found = [model for model in served if fnmatchcase(model.name, pattern)] or [catalog.find(pattern)]
        except ProxyError:
            raise ConfigError(f"No model matches '{pattern}'. `oci-proxy models` lists them.") from None
        chosen |= {model.name: model for model in found}
    return [model for model in chosen.values() if not model.definition.split]


def _private_words(upstream: UpstreamSettings, given: Given) -> list[str | None]:
    secrets = [secret.get_secret_value() for secret in (upstream.genai_key,) if secret]
    return [*secrets, upstream.fingerprint, upstream.endpoint, given.vector_store, given.mcp_server]


async def _run(
    settings: Settings, chosen: UpstreamSettings, trials: list[Trial], scrubber: Scrubber, path: Path
) -> int:
    upstream = await _signed_in(settings, chosen)
    session = Session(upstream, WAITS, partial(_say, err=True))
    try:
        with path.open("wb", buffering=0) as file:

            def record(model: ServedModel, probe: Probe, exchange: Exchange) -> None:
                file.write(scrubber.capture(model, probe, exchange))

            await run_all(trials, session, record, _print_trial)
    finally:
        await upstream.aclose()
    return session.calls


def _say(text: str, *, err: bool = False, colour: str | None = None) -> None:
    """The text may quote OCI, so control characters are dropped."""
    click.secho("".join(filter(str.isprintable, text)), err=err, fg=colour)


def _print_plan(trials: Sequence[Trial], upstream: UpstreamSettings) -> None:
    for trial in trials:
        _say(f"{trial.max_calls:>5}  {trial.model.name}")
    total = sum(trial.max_calls for trial in trials)
    _say(f"This takes at most {total} paid calls on the upstream {upstream.name}, and retries of any that fail.")
    if not upstream.project_id:
        _say("Hosted tools are left out, since the upstream has no `project_id`.")
    _say("Narrow it with --model and --probe. --list names the probes.")


def _print_trial(trial: Trial) -> None:
    click.echo()
    _say(trial.model.name)
    for finding in trial.findings:
        answer = {True: "Yes.", False: "No.", None: ""}[finding.holds]
        line = f"  {finding.verdict:<9}{finding.probe.name:<31}{answer:<5}{finding.probe.statement}"
        _say(line, colour=COLOURS[finding.verdict])
        for note in _notes(finding):
            _say(f"{'':13}{note}")


def _notes(finding: Finding) -> list[str]:
    notes = [finding.detail[:300]] if finding.detail and finding.verdict in ("differs", "unknown") else []
    if finding.verdict == "differs":
        notes.append(f"Override: {json.dumps(finding.override)}" if finding.override else "No override mends this.")
    return notes


def _print_summary(trials: Sequence[Trial], calls: int, folder: Path) -> None:
    counts = Counter[str](finding.verdict for trial in trials for finding in trial.findings)
    click.echo(f"\nMade {calls} calls. " + ", ".join(f"{verdict}: {counts[verdict]}" for verdict in COLOURS) + ".")
    click.echo(f"Models with overrides: {sum(bool(trial.overrides) for trial in trials)}, in {folder / OVERRIDES}.")
    click.echo(f"The scrubbed captures are in {folder / CAPTURES}. Read them before you send them to anyone.")
    if not any(finding.holds is False for trial in trials for finding in trial.findings if finding.probe.gates):
        raise ConfigError("No model answered. `oci-proxy check --live` shows why.")
