"""`oci-proxy keys`: makes and manages clients' keys."""

import textwrap
from pathlib import Path
from typing import Any, get_args

import click
import yaml
from pydantic import ValidationError

from oci_proxy.cli import teams
from oci_proxy.cli.key_store import Command, WholeNumber, clear_option, fields_from, patch_from, run, stored_options
from oci_proxy.cli.options import config_option
from oci_proxy.settings import ApiKey
from oci_proxy.settings.errors import explain
from oci_proxy.settings.sections import new_key
from oci_proxy.state import audit
from oci_proxy.state.registry import MAX_OVERLAP

ADMIN_HELP = "May manage keys, read metrics and the console, and withdraw models."
expires_option = click.option("--expires", metavar="DATE", help="Refuse it from this date or time, such as 2030-01-31.")
team_option = click.option("--team", metavar="NAME", help="The team whose limits and budget it shares.")


def _key_options(function: Command) -> Command:
    function = click.option("--admin/--no-admin", default=None, help=ADMIN_HELP)(function)
    return config_option(stored_options(expires_option(team_option(function))))


@click.group("keys", commands=[teams.command])
def command() -> None:
    """Make and manage keys for clients.

    `new` prints an entry for the config. The others work on the state store, while the proxy runs, and print JSON.
    """


@command.command()
@click.argument("name")
@_key_options
def create(name: str, config: Path | None, **options: Any) -> None:
    """Make a key in the store, and print its secret once."""
    run(config, lambda registry: registry.create_key(fields_from(options) | {"name": name}), creates=True)


@command.command("list")
@config_option
@click.option("--team", metavar="NAME", help="Only this team's.")
def list_keys(config: Path | None, team: str | None) -> None:
    """List the keys of the config and the store."""
    run(config, lambda registry: registry.keys(team), writes=False)


@command.command()
@click.argument("name")
@config_option
def show(name: str, config: Path | None) -> None:
    """Show a key, without its secret."""
    run(config, lambda registry: registry.key(name), writes=False)


@command.command()
@click.argument("name")
@_key_options
@click.option("--disable/--enable", "disabled", default=None, help="Refuse it for now, or accept it again.")
@clear_option
def update(name: str, config: Path | None, **options: Any) -> None:
    """Change the given fields of a key."""
    run(config, lambda registry: registry.update_key(name, patch_from(options)))


@command.command()
@click.argument("name")
@config_option
@click.option(
    "--overlap-seconds",
    type=WholeNumber(0, MAX_OVERLAP),
    default=0,
    metavar="N",
    help="How long the old secret still works. Default: 0.",
)
def rotate(name: str, config: Path | None, overlap_seconds: int) -> None:
    """Give a key a new secret. Its budget and data stay."""
    run(config, lambda registry: registry.rotate_key(name, overlap_seconds))


@command.command()
@click.argument("name")
@config_option
def delete(name: str, config: Path | None) -> None:
    """Revoke a key for good."""
    run(config, lambda registry: registry.delete_key(name))


@command.command()
@config_option
def unlock(config: Path | None) -> None:
    """Ask for no key again, after the last one was deleted."""
    run(config, lambda registry: registry.unlock())


@command.command("audit")
@config_option
@click.option("--limit", type=click.IntRange(1, audit.MAX_PAGE), default=100, metavar="N", help="Default: 100.")
@click.option("--before", type=click.IntRange(min=1), metavar="ID", help="The `next` of the page before.")
@click.option("--name", metavar="NAME", help="Only changes to this key, team or person.")
@click.option("--kind", type=click.Choice(get_args(audit.Kind)), help="Only changes to this kind of thing.")
@click.option("--actor", metavar="NAME", help="Only changes by this key, person or user of the system.")
def read_audit(config: Path | None, limit: int, before: int | None, **filters: str | None) -> None:
    """Show who changed what, newest first."""
    only = {name: value for name, value in filters.items() if value}
    run(config, lambda registry: audit.page(registry.tx, limit, before, only), writes=False)


@command.command()
@click.argument("name")
@stored_options
@expires_option
@team_option
@click.option("--admin", is_flag=True, default=None, help=ADMIN_HELP)
def new(name: str, **options: Any) -> None:
    """Print a new key, once, and the hashed entry for the config."""
    limits = fields_from(options)
    secret = new_key()
    try:
        key = ApiKey.model_validate({"name": name, "key": secret, **limits})
    except ValidationError as error:
        raise click.ClickException(str(explain(error, ApiKey, limits))) from None
    if key.has_expired:
        raise click.ClickException(f"expires: {key.expires:%Y-%m-%d %H:%M %Z} has already passed.")
    entry = {"name": key.name, "key_hash": f"sha256:{key.digest.hex()}"}
    entry |= key.model_dump(mode="json", exclude_unset=True, exclude={"name", "key"})
    click.echo(f"The key, which is shown only this once:\n\n  {secret}\n\nIts entry for the config file:\n\napi_keys:")
    click.echo(textwrap.indent(yaml.safe_dump([entry], sort_keys=False, allow_unicode=True), "  "), nl=False)
