"""The results of one part: a row for each as it comes, and when all are there, one run of bytes for each file.

Every write is fenced by the part's lease, and a line that has a row is never counted again. So each line has exactly
one result, whoever dies when.
"""

import asyncio
import io
import secrets
from contextlib import suppress

import orjson

from oci_proxy.apis.batches.shapes import unrun_line
from oci_proxy.core.bulk import Batch, Outcome
from oci_proxy.core.events import Usage
from oci_proxy.state.batches import LINE, PART, batch_row, reread
from oci_proxy.state.blobs import Spool
from oci_proxy.state.files import FileStore, row_of
from oci_proxy.state.leases import Lease
from oci_proxy.state.store import StoreError, Transaction

ROW_BYTES = 32 * 1024  # A larger result is stored with the files, and its row names it.
STORE_RETRY = 1


class PartResults:
    """Writes for the holder of a part's lease. Raises LeaseLost or BatchGone once that has no more say."""

    def __init__(self, files: FileStore, lease: Lease, batch: Batch, part: int) -> None:
        self._files, self._lease, self._batch, self._part = files, lease, batch, part
        self._prefix = row_of(LINE, batch.owner, f"{batch.id}/{part}/")
        self._unwritten: dict[str, tuple[list[str], dict[str, int]]] = {}
        self._writing = asyncio.Lock()

    async def finished(self) -> set[int]:
        names = await self._files.db.read(lambda tx: tx.names(self._prefix))
        return {int(name.removeprefix(self._prefix)) for name in names}

    async def add(self, index: int, outcome: Outcome, line: bytes, usage: Usage) -> None:
        """Returns once it is stored, however long the store is down, since the answer has been paid for."""
        tokens = {"input": usage.input, "output": usage.output, "cached": usage.cached, "reasoning": usage.reasoning}
        while True:
            with suppress(StoreError):
                if len(line) <= ROW_BYTES:
                    row = [outcome, line.decode(), ""]
                else:
                    await self._files.blobs.put(blob := self._new_blob(), io.BytesIO(line))
                    row = [outcome, "", blob]
                self._unwritten[f"{self._prefix}{index}"] = row, {outcome: 1, **tokens}
                return await self._write(f"{self._prefix}{index}")
            await asyncio.sleep(STORE_RETRY)

    async def _write(self, name: str) -> None:
        """Results that arrive during one write share the next."""

        def commit(tx: Transaction) -> None:
            batch = reread(tx, self._batch)
            for new in rows.keys() - tx.fetch(rows).keys():  # A write that seemed to fail may have been made.
                tx.put(new, rows[new][0])
                batch.add(rows[new][1])
            tx.put(batch_row(batch), batch)

        async with self._writing:
            if name in self._unwritten:
                rows = dict(self._unwritten)
                await self._lease.write(commit, batch_row(self._batch))
                for written in rows:
                    del self._unwritten[written]

    async def seal(self, stopped: Batch, custom_ids: list[str]) -> None:
        """Closes the part. A line with no result gets the reason for which `stopped` stopped."""
        names = [f"{self._prefix}{index}" for index in range(len(custom_ids))]
        rows = await self._files.db.read(lambda tx: tx.get_many(names))
        await self._lease.write(lambda tx: reread(tx, self._batch))  # Nobody else had removed any of them.
        results = [
            rows.get(name) or ["unrun", unrun_line(stopped, custom_id).decode(), ""]
            for name, custom_id in zip(names, custom_ids, strict=True)
        ]
        has_one_file = self._batch.is_anthropic
        blobs = [
            await self._join([row for row in results if has_one_file or row[0] == "succeeded"]),
            await self._join([row for row in results if not has_one_file and row[0] != "succeeded"]),
        ]

        def commit(tx: Transaction) -> None:
            batch = reread(tx, self._batch)
            batch.open_parts.remove(self._part)
            batch.add({"unrun": len(names) - len(rows)})
            batch.finalizing_at = None if batch.open_parts else int(tx.now)
            tx.put(batch_row(batch), batch)
            tx.put(row_of(PART, batch.owner, f"{batch.id}/{self._part:06d}"), orjson.dumps(blobs))
            tx.delete(rows)

        await self._lease.write(commit, batch_row(self._batch))

    async def _join(self, rows: list[list[str]]) -> str:
        """The name of the bytes that hold these results, a line each, or nothing if there are none."""
        if not rows:
            return ""
        with self._files.spool() as spool:
            await self._gather(spool, rows)
            await self._files.blobs.put(blob := self._new_blob(), spool.file)
        return blob

    async def _gather(self, spool: Spool, rows: list[list[str]]) -> None:
        text = bytearray()
        for _, line, blob in rows:
            if blob:
                await spool.write(text)
                await spool.copy(self._files.blobs, blob)
                text.clear()
            text += line.encode() + b"\n"
        await spool.write(text)

    def _new_blob(self) -> str:
        """A name of its own, so that a worker that has lost the lease overwrites nothing."""
        return f"{self._batch.id}/result-{self._part}-{secrets.token_hex(8)}"
