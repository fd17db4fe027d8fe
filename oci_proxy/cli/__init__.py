"""The command line: one module per command, each imported only when it is asked for."""

import io
import sys
from importlib import import_module
from keyword import iskeyword

import click

from oci_proxy import __version__
from oci_proxy.core.errors import ConfigError

COMMANDS = (
    "init",
    "serve",
    "demo",
    "emulate",
    "check",
    "verify",
    "models",
    "usage",
    "prices",
    "keys",
    "state",
    "batch",
    "bench",
    "import",
)


def _import_structlog_alone() -> None:
    """It would import rich for coloured tracebacks, which the log never uses, and make every start slower."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]  # This makes an import fail.
        try:
            import_module("structlog")
        finally:
            del sys.modules["rich"]


class LazyCommands(click.Group):
    """Keeps the other commands' imports out of the server's start-up time and memory."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        _import_structlog_alone()
        module = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"{__name__}.{module}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        """Prints any command's ConfigError as a message, with no traceback."""
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyCommands, name="oci-proxy", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="oci-proxy")
def main() -> None:
    """OpenAI and Anthropic APIs on Oracle Cloud (OCI) Generative AI."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a check mark must not crash a terminal that is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
