"""What the commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The config file, YAML or JSON. Default: OCI_PROXY_CONFIG, else oci-proxy.yaml or another usual place.",
)
# Both are None unless given, so that they override the other sources only then.
host_option = click.option("--host", metavar="ADDRESS", help="The address to listen on.")
port_option = click.option("--port", type=click.IntRange(0, 65535), metavar="PORT", help="The port to listen on.")
