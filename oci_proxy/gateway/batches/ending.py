"""Joins the results of a batch's parts into its files, and ends it."""

from collections.abc import Callable

import structlog

from oci_proxy.apis.batches.shapes import batch_error
from oci_proxy.core.bulk import MESSAGE_RESULTS, Batch, StoredFile, new_id
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.times import DAY
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import PART, batch_row, close_batch, reread
from oci_proxy.state.files import STORAGE, FileStore, add_file, due_row, row_of
from oci_proxy.state.store import Transaction

LOST_AFTER = DAY  # A batch that is still open this long past its window cannot reach its bytes.


async def end(gateway: Gateway, batch: Batch) -> None:
    """Results are stored even past the key's limit on storage, since they have been paid for."""
    files = gateway.state.files
    retention = int(gateway.settings.batches.retention_days * DAY)

    def read_parts(tx: Transaction) -> list[list[str]]:
        rows = tx.get_many(tx.names(row_of(PART, batch.owner, f"{reread(tx, batch).id}/")))
        return [rows[name] for name in sorted(rows)]

    parts, lifetime = await files.db.read(read_parts), batch.output_seconds or retention
    output = await _join(files, batch, "output", [blob for blob, _ in parts if blob], lifetime)
    errors = await _join(files, batch, "error", [blob for _, blob in parts if blob], lifetime)

    def list_files(tx: Transaction, current: Batch) -> None:
        current.output_file_id = output.id if output else None
        current.error_file_id = errors.id if errors else None
        for file in filter(None, (output, errors)):
            add_file(tx, batch.owner, file)

    await _close(gateway, batch, list_files)


async def give_up(gateway: Gateway, batch: Batch) -> None:
    def fail(tx: Transaction, current: Batch) -> None:
        lost = ProxyError(500, "The proxy could not read the batch's stored requests or results.", code="batch_lost")
        current.stop, current.errors = "failed", [batch_error(lost)]

    await _close(gateway, batch, fail)


async def _close(gateway: Gateway, batch: Batch, finish: Callable[[Transaction, Batch], None]) -> None:
    retention = int(gateway.settings.batches.retention_days * DAY)

    def commit(tx: Transaction) -> Batch:
        finish(tx, current := reread(tx, batch))
        current.ended_at, current.removed_at = int(tx.now), int(tx.now) + retention
        close_batch(tx, current)
        tx.put(batch_row(current), current)
        tx.put(due_row(current.removed_at, current.id, current.owner), 0)
        return current

    ended = await gateway.state.files.db.write(commit, batch_row(batch), row_of(STORAGE, batch.owner))
    structlog.get_logger().info("batch_ended", batch=ended.id, key=ended.key_name, status=ended.status, **ended.counts)
    await gateway.state.files.blobs.delete(batch.id)


async def _join(files: FileStore, batch: Batch, kind: str, blobs: list[str], lifetime: int) -> StoredFile | None:
    if not blobs:
        return None
    with files.spool() as spool:
        for blob in blobs:
            await spool.copy(files.blobs, blob)
        now, purpose = files.db.clock(), MESSAGE_RESULTS if batch.is_anthropic else "batch_output"
        name = f"{batch.id}_{kind}.jsonl"
        file = StoredFile(new_id("file-", now), name, "application/jsonl", purpose, spool.size, int(now))
        file.expires_at = file.created_at + lifetime
        await files.draft(file, spool)
    return file
