"""The cache's rows in the state store. A store that fails only makes the cache miss.

cache/OWNER/DIGEST         an entry of a key, which expires; the owner is percent-encoded
team-cache/OWNER/DIGEST    an entry of a team that shares its cache
cache-log/NUMBER           the names and the size of the entries that were written together
cache-size                 the size of all entries, and the numbers of the oldest log row and of the next
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import orjson

from oci_proxy.gateway.service import Gateway
from oci_proxy.settings.cache import Cache
from oci_proxy.state.store import HEADER_SIZE, StoreError, Transaction, expiry_of

SIZE = "cache-size"
LOG = "cache-log/"
ROW_OVERHEAD = 400  # bytes; an entry's name stands in its row, the indexes and the log
MAX_ENTRY_BYTES = 1024 * 1024
MAX_WRITE_BYTES = 4 * 1024 * 1024  # in one transaction, so that the store is never locked for long
MAX_UNWRITTEN_BYTES = 32 * 1024 * 1024
MAX_EVICTIONS = 2000  # log rows in one transaction
READ_DEADLINE = 1
RETRY_INTERVAL = 5  # After a failure, reads skip the store for this long instead of each waiting for it.


class Entries:
    """Reads entries, and writes them behind the replies that they came from."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._unwritten: dict[str, bytes] = {}
        self._unwritten_bytes = 0
        self._writing: asyncio.Task[None] | None = None
        self._retry_at = 0.0

    async def get(self, names: Collection[str]) -> dict[str, bytes]:
        found = {name: self._unwritten[name] for name in names if name in self._unwritten}
        now = asyncio.get_running_loop().time
        if len(found) == len(names) or now() < self._retry_at:
            return found
        try:
            executor = self._gateway.state.executor("cache", READ_DEADLINE)
            return await executor.read(partial(_read, [name for name in names if name not in found])) | found
        except StoreError:
            self._retry_at = now() + RETRY_INTERVAL
            return found

    def put(self, name: str, value: bytes) -> None:
        """Never waits. An entry is dropped if it is too large, or if the store has fallen far behind."""
        if len(value) > MAX_ENTRY_BYTES or self._unwritten_bytes > MAX_UNWRITTEN_BYTES:
            return
        self._unwritten_bytes += len(value) - len(self._unwritten.get(name, b""))
        self._unwritten[name] = value
        if not self._writing:
            self._writing = asyncio.create_task(self._write_all())
            self._gateway.unattended.add(self._writing)  # A drain waits for it.
            self._writing.add_done_callback(self._gateway.unattended.discard)

    async def _write_all(self) -> None:
        try:
            while self._unwritten:
                settings = self._gateway.settings.cache
                batch = self._next_batch(min(MAX_WRITE_BYTES, settings.max_bytes // 8))
                with suppress(StoreError):  # The executor has logged it.
                    executor = self._gateway.state.executor("cache-writes")
                    await executor.write(partial(_write, batch, settings), SIZE)
                for name, value in batch.items():
                    if self._unwritten[name] is value:
                        self._unwritten_bytes -= len(self._unwritten.pop(name))
        finally:
            self._writing = None

    def _next_batch(self, room: int) -> dict[str, bytes]:
        batch = {}
        for name, value in self._unwritten.items():
            batch[name] = value
            if (room := room - len(value) - ROW_OVERHEAD) <= 0:
                break
        return batch


def _read(names: list[str], tx: Transaction) -> dict[str, bytes]:
    found = {}
    for name, row in tx.fetch(names).items():
        with suppress(ValueError):  # A damaged row is a miss, and is then written afresh.
            if expiry_of(row) > tx.now:
                orjson.loads(value := row[HEADER_SIZE:])
                found[name] = value
    return found


def _write(batch: dict[str, bytes], settings: Cache, tx: Transaction) -> None:
    """An expired entry counts until its turn to be evicted, which comes before that of any live one."""
    size, oldest, upcoming = tx.get(SIZE) or (0, 0, 0)
    added = sum(map(len, batch.values())) + ROW_OVERHEAD * len(batch)
    if added > settings.max_bytes:
        return
    last_evicted = min(upcoming, oldest + MAX_EVICTIONS)
    while size + added > settings.max_bytes and oldest < last_evicted:
        names, freed = tx.get(f"{LOG}{oldest}") or ([], 0)
        tx.delete([*names, f"{LOG}{oldest}"])
        size, oldest = size - freed, oldest + 1
    for name, value in batch.items():
        tx.put(name, value, expires=tx.now + settings.lifetime)
    tx.put(f"{LOG}{upcoming}", [list(batch), added])
    tx.put(SIZE, [size + added, oldest, upcoming + 1])
