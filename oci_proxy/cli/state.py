"""`oci-proxy state`: back the store up, or move it to another."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

import click

from oci_proxy.cli.options import config_option
from oci_proxy.settings import load_settings
from oci_proxy.state import backup
from oci_proxy.state.location import make_store, state_file
from oci_proxy.state.store import BulkStore, StoreError

TIMEOUT = 60

state_option = click.option("--state", metavar="STORE", help="A file or a redis:// URL. Default: the config's `state`.")


@click.group("state")
def command() -> None:
    """Back up, restore, move or erase what the proxy has stored."""


@command.command("export")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, readable=False))
@config_option
@state_option
def export(file: Path, config: Path | None, state: str | None) -> None:
    """Write the whole store to FILE, as it is at one moment. The proxy may go on serving."""
    location = state or load_settings(config).state
    if (path := state_file(location)) and not os.path.exists(path):
        advice = "Give the server's config with --config, and run this as the server's user."
        raise click.ClickException(f"There is no state file at {path}. {advice}")
    with opened(location, read_only=True) as store, _replacing(file) as draft:
        count = backup.export_rows(store, draft)
    click.echo(f"Exported {count:,} rows from {store.place} to {file}.")


@command.command("import")
@click.argument("file", type=click.File(encoding="utf-8-sig", errors="surrogateescape"))
@config_option
@state_option
@click.option("--replace", is_flag=True, help="Discard what the store holds. Without this, it must be empty.")
def import_(file: TextIO, config: Path | None, state: str | None, replace: bool) -> None:
    """Make an export the store's whole content, in one step. The proxy may go on serving."""
    with opened(state or load_settings(config).state) as store:
        try:
            count = backup.import_rows(store, file, replace=replace)
        except backup.BadBackup as error:
            raise click.ClickException(f"{file.name}: {error} Nothing was changed.") from None
    click.echo(f"Imported {count:,} rows into {store.place}.")


@contextmanager
def opened(location: str | None, *, read_only: bool = False) -> Iterator[BulkStore]:
    with closing(make_store(location, TIMEOUT, read_only)) as store:
        try:
            yield store
        except StoreError as error:
            raise click.ClickException(f"The store {store.place} cannot be used: {error.cause}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """A private file that takes the place of `path` only once it is whole, so a failure keeps the last backup."""
    try:
        if path.exists() and not _is_export_or_empty(path):
            raise click.ClickException(f"{path} exists and is not an export. Choose another name.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with draft.open("w", encoding="ascii") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise click.ClickException(f"{path} cannot be written: {error.strerror}.") from None


def _is_export_or_empty(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(100)
    return not start or backup.MARK.encode() in start
