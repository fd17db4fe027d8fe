"""Decides which of the open batches' work this worker takes. The store's leases keep workers from taking the same."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from oci_proxy.core.bulk import Batch
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.batches import ending, intake
from oci_proxy.gateway.batches.part import PartRun, Progress
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import BatchGone, change_batch, due_rows, lease_name, open_batches, remove_due, reread
from oci_proxy.state.executor import Health
from oci_proxy.state.leases import Lease, LeaseLost
from oci_proxy.state.limits import LEASE
from oci_proxy.state.store import StoreError, Transaction

BUSY_INTERVAL = 1
FAILURE_PAUSE = 2
MAX_RUNNING, MAX_RUNNING_PER_KEY = 16, 4
MAX_CHORES = 2  # batches that are being checked or ended at a time
CHORE = "whole"

Work = Callable[[Lease], Coroutine[Any, Any, None]]
Leases = dict[str, dict[str, bool]]  # by batch and then by part, whether the holder is alive


class Scheduler:
    """One worker's share of the batches."""

    def __init__(self, gateway: Gateway, wake: asyncio.Event) -> None:
        self._gateway, self._wake = gateway, wake
        self._progress: dict[str, Progress] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._removing: asyncio.Task[None] | None = None
        self._health = Health("batches")
        self._jitter = random.Random()

    async def run_until_idle(self) -> None:
        try:
            while self._gateway.ready or self._tasks:
                self._wake.clear()
                with suppress(StoreError):  # The executor has logged it.
                    if not (await self._look() or self._tasks):
                        return
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), BUSY_INTERVAL)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _look(self) -> bool:
        """Starts what can be started, and returns whether any batch is open."""
        files = self._gateway.state.files
        batches, leases, due = await files.db.read(lambda tx: (open_batches(tx), _leases(tx), due_rows(tx)))
        for gone in self._progress.keys() - {batch.id for batch in batches}:
            self._progress.pop(gone).is_gone = True
        if not self._gateway.ready:
            return False
        if due and (not self._removing or self._removing.done()):
            self._removing = self._start(remove_due(files, due))
        running = _whose_turn(batches)
        for batch in batches:
            with suppress(BatchGone):
                await self._advance(batch, leases.get(batch.id, {}), may_run=batch.id in running)
        return bool(batches)

    async def _advance(self, batch: Batch, leases: dict[str, bool], *, may_run: bool) -> None:
        gateway, now = self._gateway, self._gateway.state.files.db.clock()
        if now >= batch.expires_at and not (batch.stop or batch.finalizing_at):
            batch = await change_batch(gateway.state.files, batch, lambda current, now: current.halt("expired", now))
        if batch.id not in self._progress:
            places = asyncio.Semaphore(gateway.settings.batches.lines_at_once)
            self._progress[batch.id] = Progress(batch, places, self._jitter)
        progress = self._progress[batch.id]
        if batch.stop or not progress.batch.stop:  # One of its lines may have stopped it since it was read.
            progress.batch = batch
        if not batch.open_parts:
            chores = sum(CHORE in other.jobs for other in self._progress.values())
            if chores < MAX_CHORES and CHORE not in progress.jobs and not leases.get(CHORE):
                self._take(progress, CHORE, partial(self._do_chore, batch))
        elif may_run or batch.stop:
            for part in _parts_to_take(progress, leases):
                self._take(progress, part, partial(self._run_part, progress, part))

    async def _do_chore(self, batch: Batch, lease: Lease) -> None:
        batch = await lease.write(lambda tx: reread(tx, batch))
        if batch.status == "validating":
            await intake.validate(self._gateway, batch)
        elif not batch.open_parts:
            await ending.end(self._gateway, batch)

    async def _run_part(self, progress: Progress, part: int, lease: Lease) -> None:
        await PartRun(self._gateway, progress, lease, part, self._wake.set).run()

    def _take(self, progress: Progress, job: int | str, work: Work) -> None:
        gateway = self._gateway

        async def hold() -> None:
            lease = Lease(gateway.state.files.db, lease_name(progress.batch, job), LEASE)
            try:
                await lease.run(partial(work, lease))
            except StoreError:
                if gateway.state.files.db.clock() > progress.batch.expires_at + ending.LOST_AFTER:
                    await ending.give_up(gateway, progress.batch)
                raise

        def release(_: object) -> None:
            progress.jobs.discard(job)
            progress.feeding -= {job}

        progress.jobs.add(job)
        task = self._start(hold())
        task.add_done_callback(release)
        if job != CHORE:  # A drain waits for the calls that are with OCI. A chore is simply done again.
            gateway.unattended.add(task)
            task.add_done_callback(gateway.unattended.discard)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            work.close()  # It may have been cancelled before it began.
            self._tasks.discard(task)
            self._wake.set()

        self._tasks.add(task := asyncio.create_task(self._outlive_failure(work)))
        task.add_done_callback(ended)
        return task

    async def _outlive_failure(self, work: Coroutine[Any, Any, None]) -> None:
        """Whatever failed is found again by a later look, here or in another worker."""
        try:
            with suppress(BatchGone, LeaseLost):
                await work
            return
        except ProxyError as error:
            self._health.failed(error.message, "files")
        except Exception:
            structlog.get_logger().exception("batch_work_crashed")
        await asyncio.sleep(FAILURE_PAUSE)


def _leases(tx: Transaction) -> Leases:
    leases: Leases = {}
    for name, row in tx.get_many(tx.names("lease/batch/")).items():
        _, _, batch_id, job = name.split("/")
        leases.setdefault(batch_id, {})[job] = 0 < row["until"] - tx.now < 2 * LEASE
    return leases


def _whose_turn(batches: list[Batch]) -> set[str]:
    """Every key's oldest batch comes before any key's second."""
    ranks: Counter[str] = Counter()
    queue: list[tuple[int, int, str]] = []
    for batch in batches:
        if batch.open_parts and not batch.stop and ranks[batch.owner] < MAX_RUNNING_PER_KEY:
            ranks[batch.owner] += 1
            queue.append((ranks[batch.owner], len(queue), batch.id))
    return {batch_id for _, _, batch_id in sorted(queue)[:MAX_RUNNING]}


def _parts_to_take(progress: Progress, leases: dict[str, bool]) -> list[int]:
    """Those whose holder has died, and a free one if this worker has no line left to start."""
    others = [part for part in progress.batch.open_parts if part not in progress.jobs]
    parts = [part for part in others if leases.get(str(part)) is False]
    if not progress.feeding and (free := [part for part in others if str(part) not in leases]):
        parts.append(free[0])
        progress.feeding.add(free[0])
    return parts
