"""Background responses, as every worker sees them. The worker that runs one holds its lease.

background/OWNER/ID                 a `Progress`
background-response/OWNER/ID        the response as it began, and then as it ended
background-events/OWNER/ID/NUMBER   a batch of its events, if it was created with `stream`

The first ending that is written stands, be it the model's answer, a cancellation or the loss of the worker.
"""

from dataclasses import dataclass

import orjson

from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.times import DAY
from oci_proxy.state import allowance
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.leases import Lease
from oci_proxy.state.limits import LEASE
from oci_proxy.state.response_items import ROW_OVERHEAD
from oci_proxy.state.store import Transaction

KEPT = DAY  # from its start. A response that succeeds is also stored like any other.
BATCHES_PER_READ = 200
LOST = "The worker that ran this response stopped before it ended. Send the request again."


@dataclass(slots=True)
class Progress:
    """How far a background response has come."""

    status: str
    is_streamed: bool
    until: float  # when all its rows expire
    events: int = 0
    batches: int = 0
    size: int = 0  # as charged to the owner's allowance
    user: str = ""  # the end user, for `state erase`

    @property
    def has_ended(self) -> bool:
        return self.status != "in_progress"


class BackgroundResponse:
    """One key's background response. To another key, it does not exist."""

    def __init__(self, executor: StoreExecutor, owner: str, response_id: str) -> None:
        self._executor = executor
        self._owner, self._id = owner, response_id[:100]
        self._name = allowance.owned("background", owner, self._id)
        self._body = allowance.owned("background-response", owner, self._id)
        self._guard = allowance.guard_of(owner)

    def lease(self) -> Lease:
        return Lease(self._executor, self._name, LEASE)

    async def begin(self, response: Json, is_streamed: bool, max_bytes: int, retention: float, user: str = "") -> None:
        """Call it under the lease, or a reader would take the response for lost."""

        def work(tx: Transaction) -> None:
            allowance.require_room(tx, self._owner, len(body), max_bytes)
            progress = Progress("in_progress", is_streamed, tx.now + min(KEPT, retention), user=user)
            self._put(tx, progress, self._body, body)

        body = orjson.dumps(response)
        await self._executor.write(work, self._guard)

    async def append(self, events: list[sse.ClientEvent], first: int, final: Json | None = None) -> bool:
        """`first` numbers the first event, so a write may be repeated. False if the response had ended otherwise."""

        def work(tx: Transaction) -> bool:
            progress = self._progress(tx)
            if progress is None or progress.has_ended:
                return bool(progress and final and progress.status == final["status"])
            self._append(tx, progress, events[progress.events - first :], final)
            return True

        return await (self._executor.write(work, self._guard) if events or final else self._executor.read(work))

    async def progress(self) -> Progress | None:
        """If no worker holds the lease of a response in progress, this makes it fail."""
        progress = await self._executor.read(self._progress)
        if progress and not progress.has_ended and await self.lease().run(self._fail):
            return await self._executor.read(self._progress)
        return progress

    async def response(self) -> Json | None:
        response: Json | None = await self._executor.read(lambda tx: tx.get(self._body))
        return response

    async def events(self, first_batch: int, progress: Progress) -> list[list[sse.ClientEvent]]:
        """Some of the batches from this one on. There are none if the response has been deleted meanwhile."""
        names = [self._batch(number) for number in range(first_batch, progress.batches)[:BATCHES_PER_READ]]
        rows = await self._executor.read(lambda tx: tx.get_many(names))
        batches = [rows[name] for name in names] if len(rows) == len(names) else []
        return [[(name.encode(), data.encode()) for name, data in batch] for batch in batches]

    async def cancel(self) -> None:
        # The specs have no event for a cancellation, and a stream that just stops looks like a success.
        await self._end("response.incomplete", {"status": "cancelled"})

    async def delete(self) -> bool:
        def work(tx: Transaction) -> bool:
            if progress := self._progress(tx):
                tx.delete([self._name, self._body, *map(self._batch, range(progress.batches))])
                allowance.charge(tx, self._owner, -progress.size, progress.until)
            return progress is not None

        return await self._executor.write(work, self._guard)

    async def _fail(self) -> None:
        await self._end("response.failed", {"status": "failed", "error": {"code": "server_error", "message": LOST}})

    async def _end(self, kind: str, changes: Json) -> None:
        def work(tx: Transaction) -> None:
            progress, response = self._progress(tx), tx.get(self._body)
            if progress and response and not progress.has_ended:
                event = {"type": kind, "sequence_number": progress.events, "response": response | changes}
                self._append(tx, progress, [sse.event(event, kind)], response | changes)

        await self._executor.write(work, self._guard)

    def _append(self, tx: Transaction, progress: Progress, events: list[sse.ClientEvent], final: Json | None) -> None:
        if events and progress.is_streamed:
            progress.events += len(events)
            progress.batches += 1
            batch = orjson.dumps([(name.decode(), data.decode()) for name, data in events])
            self._put(tx, progress, self._batch(progress.batches - 1), batch)
        if final:
            progress.status = final["status"]
            self._put(tx, progress, self._body, orjson.dumps(final))

    def _put(self, tx: Transaction, progress: Progress, name: str, value: bytes) -> None:
        size = len(value) + 2 * ROW_OVERHEAD
        progress.size += size
        allowance.charge(tx, self._owner, size, progress.until)
        tx.put(name, value, expires=progress.until)
        tx.put(self._name, progress, expires=progress.until)

    def _progress(self, tx: Transaction) -> Progress | None:
        return Progress(**row) if (row := tx.get(self._name)) else None

    def _batch(self, number: int) -> str:
        return allowance.owned("background-events", self._owner, self._id, number)
