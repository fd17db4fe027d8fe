"""The command line: one module per command, each imported only when it is asked for."""

import io
import sys
from importlib import import_module

import click

from oci_proxy import __version__

COMMAND_MODULES = {
    "serve": "serve",
    "demo": "demo",
    "emulate": "emulate",
    "check": "check",
    "models": "models",
    "usage": "usage",
    "keys": "keys",
    "bench": "bench",
    "import": "import_",
}


class LazyCommands(click.Group):
    """Keeps the other commands' imports out of the server's start-up time and memory."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        command: click.Command = import_module(f"{__name__}.{COMMAND_MODULES[cmd_name]}").command
        return command


@click.group(cls=LazyCommands, name="oci-proxy", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="oci-proxy")
def main() -> None:
    """OpenAI and Anthropic APIs on Oracle Cloud (OCI) Generative AI."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a check mark must not crash a terminal that is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
