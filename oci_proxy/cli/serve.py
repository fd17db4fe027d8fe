"""`oci-proxy serve`: the proxy in front of OCI."""

from functools import partial
from pathlib import Path

import click

from oci_proxy.cli.options import config_option, host_option, port_option
from oci_proxy.process.lifecycle import Lifecycle, run_to_exit
from oci_proxy.settings import load_settings


@click.command("serve")
@config_option
@host_option
@port_option
def command(config: Path | None, host: str | None, port: int | None) -> None:
    """Serve the API in front of OCI.

    SIGHUP reloads the settings. SIGTERM or Ctrl-C lets open requests finish, and a second one ends them.
    """
    run_to_exit(Lifecycle(partial(load_settings, config, host=host, port=port)).run())
