"""The rows of batches, the removal of what has expired, and the erasure of all that a key has."""

from collections.abc import Callable
from urllib.parse import unquote

from oci_proxy.core.bulk import Batch, is_id
from oci_proxy.core.errors import ProxyError
from oci_proxy.state.expiry import trusted_time
from oci_proxy.state.files import (
    DRAFT_SECONDS,
    DUE,
    FILE,
    STORAGE,
    FileStore,
    Paging,
    check_room,
    count_storage,
    drop_file,
    due_row,
    read_page,
    row_of,
)
from oci_proxy.state.store import Transaction

BATCH, OPEN, LINE, PART = "batch/", "batch-open/", "batch-line/", "batch-part/"
MAX_OPEN_PER_KEY = 100
MAX_REMOVALS = 100  # in one sweep
STRAGGLER_SECONDS = 3600  # for which a worker may still write the bytes of a batch that is gone


class BatchGone(Exception):
    """The batch has been erased, or has ended."""


def batch_row(batch: Batch) -> str:
    return row_of(BATCH, batch.owner, batch.id)


def lease_name(batch: Batch, part: int | str) -> str:
    return f"batch/{batch.id}/{part}"


def reread(tx: Transaction, batch: Batch) -> Batch:
    """The batch as it stands, if it is still open."""
    row = tx.get(batch_row(batch))
    if not row or row["ended_at"]:
        raise BatchGone(batch.id)
    return Batch(**row)


def open_batches(tx: Transaction) -> list[Batch]:
    names = [BATCH + name.removeprefix(OPEN) for name in tx.names(OPEN)]
    return sorted((Batch(**row) for row in tx.get_many(names).values()), key=_age)


def recent_batches(tx: Transaction, limit: int) -> list[Batch]:
    """Of all keys: every open batch, and then the newest of the others, up to the limit."""
    running = open_batches(tx)[::-1]
    newest = sorted(tx.names(BATCH), key=lambda name: name.rpartition("_")[2], reverse=True)[:limit]
    ended = [Batch(**row) for row in tx.get_many(newest).values() if row["ended_at"]]
    return running + sorted(ended, key=_age, reverse=True)[: max(limit - len(running), 0)]


def _age(batch: Batch) -> str:
    return batch.id.rpartition("_")[2]


def due_rows(tx: Transaction) -> list[str]:
    return tx.names(DUE, end=f"{int(trusted_time(tx)) + 1:012d}", limit=MAX_REMOVALS)


def close_batch(tx: Transaction, batch: Batch) -> None:
    """Removes all that a batch needs only while it runs. Guard its row and its owner's `STORAGE`."""
    tx.delete([row_of(OPEN, batch.owner, batch.id)])
    for kind in (LINE, PART):
        tx.delete(tx.names(row_of(kind, batch.owner, f"{batch.id}/")))
    tx.delete(tx.names(f"lease/{lease_name(batch, '')}"))
    tx.put(due_row(tx.now + STRAGGLER_SECONDS, batch.id), 0)
    count_storage(tx, batch.owner, -1, -batch.size)


async def add_batch(files: FileStore, batch: Batch) -> None:
    def add(tx: Transaction) -> None:
        if len(tx.names(row_of(OPEN, batch.owner))) >= MAX_OPEN_PER_KEY:
            problem = f"A key may have {MAX_OPEN_PER_KEY} open batches. Wait for one to end, or cancel one."
            raise ProxyError(429, problem, code="rate_limit_exceeded", headers={"Retry-After": "60"})
        check_room(tx, batch.owner, batch.size, files.limits)
        count_storage(tx, batch.owner, 1, batch.size)
        tx.put(batch_row(batch), batch)
        tx.put(row_of(OPEN, batch.owner, batch.id), 0)
        tx.delete([due_row(batch.created_at + DRAFT_SECONDS, batch.id)])

    await files.db.write(add, row_of(STORAGE, batch.owner))


async def find_batch(files: FileStore, owner: str, batch_id: str) -> Batch | None:
    row = is_id(batch_id) and await files.db.read(lambda tx: tx.get(row_of(BATCH, owner, batch_id)))
    return Batch(**row) if row else None


async def list_batches(files: FileStore, owner: str, id_prefix: str, paging: Paging) -> tuple[list[Batch], bool]:
    return await files.db.read(lambda tx: read_page(tx, row_of(BATCH, owner, id_prefix), paging, Batch, bool))


async def change_batch(files: FileStore, batch: Batch, change: Callable[[Batch, float], None]) -> Batch:
    """Raises BatchGone unless it is open. `change` also gets the time."""

    def write(tx: Transaction) -> Batch:
        change(current := reread(tx, batch), tx.now)
        tx.put(batch_row(batch), current)
        return current

    return await files.db.write(write, batch_row(batch))


async def delete_batch(files: FileStore, owner: str, batch_id: str) -> None:
    """An open batch stops where it is. OpenAI's result files are files like any other, and stay."""
    name = row_of(BATCH, owner, batch_id)

    def delete(tx: Transaction) -> str | None:
        if not (row := tx.get(name)):
            return None
        batch = Batch(**row)
        tx.delete([name, due_row(batch.removed_at or 0, batch.id, owner)])
        if not batch.ended_at:
            close_batch(tx, batch)
        if results := batch.output_file_id if batch.is_anthropic else None:
            drop_file(tx, owner, results)
        return results

    if results := await files.db.write(delete, name, row_of(STORAGE, owner)):
        await files.discard(results)
    await files.blobs.delete(batch_id)


async def remove_due(files: FileStore, rows: list[str]) -> None:
    """Removes what `due_rows` found. Workers may do so at the same time."""
    for row in rows:
        _, moment, name, owner = row.split("/")
        if not owner:
            await files.discard(name, int(moment))
        elif name.startswith("file-"):
            await files.delete(unquote(owner), name)
        else:
            await delete_batch(files, unquote(owner), name)


async def erase_owner(files: FileStore, owner: str) -> tuple[int, int]:
    """Removes all of an owner's files and batches, bytes included, and returns how many of each there were."""
    file_rows, batch_rows = await files.db.read(lambda tx: [tx.names(row_of(kind, owner)) for kind in (FILE, BATCH)])
    for row in batch_rows:
        await delete_batch(files, owner, row.rpartition("/")[2])
    # A batch that ended meanwhile has added files.
    for row in await files.db.read(lambda tx: tx.names(row_of(FILE, owner))):
        await files.delete(owner, row.rpartition("/")[2])
    return len(file_rows), len(batch_rows)
