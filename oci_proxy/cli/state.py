"""`oci-proxy state`: back the store up, move it to another, or erase someone's part of it."""

import asyncio
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

import click

from oci_proxy.apis.end_user import end_user
from oci_proxy.cli.options import config_option
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import Settings, load_settings
from oci_proxy.settings.loading import validate_settings
from oci_proxy.state import State, backup
from oci_proxy.state.batches import erase_owner
from oci_proxy.state.erasure import Eraser, Subject, owners_of
from oci_proxy.state.history import erase_records
from oci_proxy.state.location import is_bare_address, make_store, state_file
from oci_proxy.state.store import BulkStore, StoreError

TIMEOUT = 60


def _store(_context: click.Context, _option: click.Parameter, given: str | None) -> str | None:
    """A mistyped URL would otherwise become the name of a new file."""
    location = validate_settings({"state": given}).state if given else None
    if is_bare_address(location):
        raise click.BadParameter(f"write a server's address as a URL: redis://{given}")
    return location


state_option = click.option(
    "--state", metavar="STORE", callback=_store, help="A file or a redis:// URL. Default: the config's `state`."
)


@click.group("state")
def command() -> None:
    """Back up, restore, move or erase what the proxy has stored."""


@command.command("export")
@click.argument("file", type=click.Path(path_type=Path, dir_okay=False, readable=False))
@config_option
@state_option
def export(file: Path, config: Path | None, state: str | None) -> None:
    """Write the whole store to FILE, as it is at one moment. The proxy may go on serving.

    A FILE of - is standard output.
    """
    location, is_piped = state or load_settings(config).state, str(file) == "-"
    _require_store(location)
    with opened(location, read_only=True) as store, nullcontext(sys.stdout) if is_piped else _replacing(file) as draft:
        count = backup.export_rows(store, draft)
        draft.flush()
    click.echo(
        f"Exported {count:,} rows from {store.place} to {'standard output' if is_piped else file}.", err=is_piped
    )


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


@command.command("erase")
@click.option("--key", metavar="NAME", help="Erase what this key stored. The id of a deleted key works too.")
@click.option("--user", metavar="NAME", help="Erase what this end user stored, under every key or only under --key.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@config_option
def erase(key: str | None, user: str | None, yes: bool, config: Path | None) -> None:
    """Remove what one key or end user stored. The key keeps working, and the bill keeps its sums."""
    if "" in (key, user) or not (key or user):
        raise click.UsageError("Name a --key, a --user, or both.")
    settings = load_settings(config)
    _require_store(settings.state)
    whom = " of ".join([f"the {noun} {name!r}" for noun, name in (("end user", user), ("key", key)) if name])
    if not yes:
        click.confirm(f"Erase what {whom} stored? This cannot be undone.", abort=True)
    with opened(settings.state) as store:
        is_configured = any(one.name == key for one in settings.api_keys)
        subject = Subject(owners_of(store, key, is_configured) if key else None, user)
        eraser = Eraser(store, subject)
        eraser.run()
        counts = eraser.counts
        if subject.owners and not user:
            counts.update(asyncio.run(_erase_files(settings, subject.owners)))
    counts["history records"] = _erase_history(settings, key, user)
    found = ", ".join(f"{noun}: {count:,}" for noun, count in counts.items() if count)
    click.echo(f"Erased what {whom} stored ({found})." if found else f"Found nothing that {whom} stored.")


async def _erase_files(settings: Settings, owners: frozenset[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    state = State(settings)
    await state.start()
    try:
        for owner in owners:
            files, batches = await erase_owner(state.files, owner)
            counts.update({"files": files, "batches": batches})
    except ProxyError as error:
        raise click.ClickException(f"The key's files could not all be erased. {error.message}") from None
    finally:
        await state.aclose()
    return counts


def _erase_history(settings: Settings, key: str | None, user: str | None) -> int:
    def is_doomed(record: Json) -> bool:
        users = (record.get("user"), end_user(record.get("request") or {}))
        return key in (None, record.get("key"), record.get("owner")) and (user is None or user in users)

    try:
        return erase_records(settings.history.folder.expanduser(), is_doomed) if settings.history.folder else 0
    except OSError as error:
        raise click.ClickException(f"The history in {error.filename} cannot be rewritten: {error.strerror}.") from None


def _require_store(location: str | None) -> None:
    if (path := state_file(location)) and not os.path.exists(path):
        advice = "Give the server's config with --config, and run this as the server's user."
        raise click.ClickException(f"There is no state file at {path}. {advice}")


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
