"""`oci-proxy check`: validates the settings, and shows what they come to."""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import yaml

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.cli.diagnose import diagnose
from oci_proxy.cli.options import config_option, host_option, port_option
from oci_proxy.cli.warnings import find_warnings
from oci_proxy.core.errors import ConfigError
from oci_proxy.process.listeners import tls_context
from oci_proxy.settings import Settings, find_config, load_settings
from oci_proxy.state.directory import Directory
from oci_proxy.state.exposure import check_exposure, read_directory
from oci_proxy.state.files import make_bucket
from oci_proxy.state.location import make_store, state_file
from oci_proxy.state.store import StoreError
from oci_proxy.upstream.account import check_credentials

MASK = "**********"
STORE_TIMEOUT = 5


@click.command("check")
@config_option
@host_option
@port_option
@click.option("--live", is_flag=True, help="Try each upstream, up to one tiny paid request, and print any fix.")
@click.option("--model", metavar="NAME", help="The model for that request. Default: the upstream's first.")
def command(config: Path | None, host: str | None, port: int | None, live: bool, model: str | None) -> None:
    """Validate the settings, and print their effective values."""
    if model and not live:
        raise click.UsageError("--model needs --live.")
    settings = load_settings(config, host=host, port=port)
    click.echo(f"# Config file: {find_config(config) or 'none'}")
    if not live:
        click.echo(yaml.safe_dump(effective_values(settings), sort_keys=False, allow_unicode=True), nl=False)
    check_exposure(settings)
    tls_context(settings)
    make_store(settings.state, timeout=1).close()  # it needs its library and a good URL, and does not connect
    if settings.files.bucket:
        make_bucket(settings.files)
    catalog = Catalog(settings)  # it checks the models' defaults
    stored = None
    try:
        if live:
            try:
                diagnose(settings, catalog, model)
            finally:
                stored = _check_store(settings)
        else:
            _check_upstreams(settings)
    finally:  # a warning may explain the fault
        for warning in find_warnings(settings, catalog, stored):
            click.echo(f"Warning: {warning}", err=True)
    if not live:
        click.echo("# The settings are valid. `oci-proxy check --live` tries them on OCI.")


def effective_values(settings: Settings) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude_none=True)
    # What a definition leaves unset comes from the model's family, not from the defaults of its fields.
    values["models"] = [model.model_dump(mode="json", exclude_unset=True) for model in settings.models]
    for key in values["api_keys"]:
        if "key_hash" in key:
            key["key_hash"] = MASK  # a short key could be guessed from it
    for section, name in ((values, "state"), (values["tracing"], "endpoint")):
        if "://" in section.get(name, ""):
            section[name] = _masked_url(section[name])
    return values


def _masked_url(url: str) -> str:
    url = re.sub(r"://([^:/@]*:)?.*@", rf"://\1{MASK}@", url)
    return re.sub(r"(?i)([?&][\w-]*(?:pass|token|key|secret)[\w-]*=)[^&]*", rf"\1{MASK}", url)


def _check_store(settings: Settings) -> Directory:
    """Returns the keys and teams that it holds."""
    path = state_file(settings.state)
    if path and not path.exists():  # `serve` makes the file, and a check must leave none behind
        folder = next(parent for parent in path.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise ConfigError(f"state: {path} cannot be made, since {folder} is not a folder that you may write to.")
        return Directory()
    with closing(make_store(settings.state, STORE_TIMEOUT, read_only=True)) as store:
        try:
            return read_directory(store)
        except (StoreError, OSError) as error:
            cause = error.cause if isinstance(error, StoreError) else error
            raise ConfigError(f"state: {store.place} cannot be used: {cause}. Check `state`.") from None


def _check_upstreams(settings: Settings) -> None:
    problems = []
    for upstream in settings.upstreams:
        try:
            check_credentials(upstream)
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise ConfigError("\n".join(dict.fromkeys(problems)))
