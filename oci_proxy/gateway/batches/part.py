"""Runs the lines of one part of a batch, while it holds that part's lease."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from oci_proxy.apis.batches.lines import Line
from oci_proxy.apis.batches.shapes import batch_error, result_line
from oci_proxy.core.bulk import Batch, Outcome
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Usage
from oci_proxy.gateway.batches.intake import body_blob, read_part
from oci_proxy.gateway.batches.line import APIS, call, has_paid_work, judge
from oci_proxy.gateway.batches.results import PartResults
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import change_batch, reread
from oci_proxy.state.blobs import read_whole
from oci_proxy.state.leases import Lease
from oci_proxy.state.store import StoreError

HALT_INTERVAL = 0.2  # how often it looks whether the batch or the worker is stopping
FIRST_PAUSE, MAX_PAUSE = 0.5, 30
MAX_STRIKES = 4  # failures of one line, each after other lines were answered
MAX_DOUBT = 600  # seconds for which a line is tried when nothing shows whether it or OCI is at fault


@dataclass(slots=True)
class Progress:
    """What the parts of one batch share in a worker."""

    batch: Batch  # as it was last read
    places: asyncio.Semaphore  # A line keeps its place until its result is stored.
    jitter: random.Random
    jobs: set[int | str] = field(default_factory=set)
    feeding: set[int] = field(default_factory=set)  # the parts that have lines yet to start
    answered: int = 0
    is_gone: bool = False


class PartRun:
    """One try at a part. `on_fed` is called when every line has started, so that the next part can begin."""

    def __init__(
        self, gateway: Gateway, progress: Progress, lease: Lease, part: int, on_fed: Callable[[], None]
    ) -> None:
        self._gateway, self._progress, self._part, self._on_fed = gateway, progress, part, on_fed
        self._results = PartResults(gateway.state.files, lease, progress.batch, part)
        self._tasks: set[asyncio.Task[None]] = set()
        self._records: dict[asyncio.Task[None] | None, RequestRecord] = {}  # of each line's latest try
        self._stored: set[int] = set()
        self._failure: BaseException | None = None

    @property
    def _is_halted(self) -> bool:
        return bool(self._progress.batch.stop or self._progress.is_gone or self._failure or not self._gateway.ready)

    async def run(self) -> None:
        files, progress = self._gateway.state.files, self._progress
        if self._part not in (await files.db.read(lambda tx: reread(tx, progress.batch))).open_parts:
            return
        progress.feeding.add(self._part)
        lines = await read_part(files.blobs, progress.batch, self._part)
        self._stored = await self._results.finished()
        self._watch(asyncio.create_task(self._feed(lines)))
        try:
            while self._tasks and not self._failure:
                await asyncio.wait(self._tasks, timeout=HALT_INTERVAL)
                if self._is_halted:
                    self._drop_waiting()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._failure:
            raise self._failure
        if len(self._stored) == len(lines) or progress.batch.stop:
            await self._results.seal(progress.batch, [line.custom_id for line, _ in lines])

    def _watch(self, task: asyncio.Task[None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._records.pop(task, None)
            if not task.cancelled():
                self._failure = task.exception() or self._failure

        self._tasks.add(task)
        task.add_done_callback(ended)

    def _drop_waiting(self) -> None:
        """A call that is with OCI has been paid for, so it may end and be stored."""
        for task in self._tasks:
            record = self._records.get(task)
            if not (record and (has_paid_work(record) or record.is_settled)):
                task.cancel()

    async def _feed(self, lines: list[tuple[Line, int]]) -> None:
        places = self._progress.places
        for index, (line, size) in enumerate(lines):
            if self._is_halted:
                return
            if index not in self._stored:
                await places.acquire()
                self._watch(task := asyncio.create_task(self._run_line(index, line, size)))
                task.add_done_callback(lambda _: places.release())
        self._progress.feeding.discard(self._part)
        self._on_fed()

    async def _run_line(self, index: int, line: Line, size: int) -> None:
        if answer := await self._answer(index, line, size):
            record, reply = answer
            outcome: Outcome = "errored" if isinstance(reply, ProxyError) else "succeeded"
            text = result_line(self._progress.batch, line.custom_id, record.id, reply)
            del answer, reply
            await self._results.add(index, outcome, text, record.usage or Usage())
            self._stored.add(index)

    async def _answer(self, index: int, line: Line, size: int) -> tuple[RequestRecord, Json | ProxyError] | None:
        """Tries until the line has its result. None if the batch or the worker stops first."""
        progress, task = self._progress, asyncio.current_task()
        pause, strikes, answered, give_up_at = FIRST_PAUSE, 0, progress.answered, None
        while not self._is_halted:
            record = self._records[task] = RequestRecord(APIS[progress.batch.endpoint])
            reply = await call(self._gateway, progress.batch, record, size, partial(self._body, index, line))
            if not isinstance(reply, ProxyError):
                progress.answered += 1
                return record, reply
            verdict = judge(reply, record)
            if verdict == "doubt":
                strikes, answered = strikes + (progress.answered > answered), progress.answered
                give_up_at = give_up_at or time.monotonic() + MAX_DOUBT
                if strikes == MAX_STRIKES or time.monotonic() > give_up_at:
                    return record, reply
            elif verdict == "final":
                return record, reply
            del self._records[task]
            if verdict == "stop" and await self._stop_batch(reply):
                break
            wait = float(reply.headers.get("Retry-After", pause))
            await asyncio.sleep(min(wait, 2 * MAX_PAUSE) * progress.jitter.uniform(1, 1.25))
            pause = min(2 * pause, MAX_PAUSE)
        return None

    async def _body(self, index: int, line: Line) -> bytes:
        blobs = self._gateway.state.files.blobs
        return line.body or await read_whole(blobs, body_blob(self._progress.batch, self._part, index))

    async def _stop_batch(self, cause: ProxyError) -> bool:
        progress, errors = self._progress, [batch_error(cause)]
        try:
            progress.batch = await change_batch(
                self._gateway.state.files, progress.batch, lambda batch, now: batch.halt("failed", now, errors)
            )
        except StoreError:
            return False
        return True
