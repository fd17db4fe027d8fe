"""What the commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def config_option(command: Command) -> Command:
    return click.option(
        "--config",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help="The config file, YAML or JSON. Default: OCI_PROXY_CONFIG, else oci-proxy.yaml or another usual place.",
    )(command)


def listen_options(command: Command) -> Command:
    """Both are None unless given, so that they override the other sources only then."""
    port = click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="The port to listen on.")
    host = click.option("--host", metavar="ADDRESS", help="The address to listen on.")
    return host(port(command))
