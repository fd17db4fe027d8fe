"""`oci-proxy keys teams`: manages the teams in the store."""

from pathlib import Path
from typing import Any

import click

from oci_proxy.cli.key_store import clear_option, fields_from, patch_from, run, stored_options
from oci_proxy.cli.options import config_option


@click.group("teams")
def command() -> None:
    """Manage teams, whose keys share limits and a budget."""


@command.command()
@click.argument("name")
@config_option
@stored_options
def create(name: str, config: Path | None, **options: Any) -> None:
    """Make a team."""
    run(config, lambda registry: registry.create_team(fields_from(options) | {"name": name}), creates=True)


@command.command("list")
@config_option
def list_teams(config: Path | None) -> None:
    """List the teams of the config and the store."""
    run(config, lambda registry: registry.teams(), writes=False)


@command.command()
@click.argument("name")
@config_option
def show(name: str, config: Path | None) -> None:
    """Show a team."""
    run(config, lambda registry: registry.team(name), writes=False)


@command.command()
@click.argument("name")
@config_option
@stored_options
@clear_option
def update(name: str, config: Path | None, **options: Any) -> None:
    """Change the given fields of a team."""
    run(config, lambda registry: registry.update_team(name, patch_from(options)))


@command.command()
@click.argument("name")
@config_option
def delete(name: str, config: Path | None) -> None:
    """Delete a team that has no keys."""
    run(config, lambda registry: registry.delete_team(name))
