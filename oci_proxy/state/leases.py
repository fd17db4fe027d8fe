"""Work that one worker owns at a time, and that another takes over if the owner dies."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.limits import LEASE
from oci_proxy.state.store import StoreError, T, Transaction


class LeaseLost(Exception):
    """The lease has ended or passed to another worker, so nothing was written."""


class Lease:
    """The right to do one named job, among all workers and replicas. Make one for each attempt."""

    def __init__(self, executor: StoreExecutor, name: str, seconds: float = LEASE) -> None:
        self._executor = executor
        self._row = f"lease/{name}"
        self._seconds = seconds
        self._holder = secrets.token_hex(8)

    async def run(self, job: Callable[[], Coroutine[Any, Any, object]]) -> bool:
        """Runs `job` while renewing the lease. False if another worker has it, or takes it, which cancels the job."""
        if not await self._acquire():
            return False
        task = asyncio.create_task(job())
        try:
            await asyncio.wait([task], timeout=self._seconds / 4)
            while not task.done():
                with suppress(StoreError):  # The job may go on through an outage, since `write` checks the holder.
                    await self.write(self._extend)
                await asyncio.wait([task], timeout=self._seconds / 4)
            task.result()
            return True
        except LeaseLost:
            return False
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            with suppress(StoreError, LeaseLost):
                await self.write(lambda tx: tx.delete([self._row]))

    async def write(self, work: Callable[[Transaction], T], *guards: str) -> T:
        """Commits only while this is the holder, and raises LeaseLost otherwise."""

        def fenced(tx: Transaction) -> T:
            row = tx.get(self._row)
            if row is None or row["holder"] != self._holder:
                raise LeaseLost(self._row)
            return work(tx)

        return await self._executor.write(fenced, self._row, *guards)

    async def _acquire(self) -> bool:
        def read(tx: Transaction) -> tuple[Any, bool]:
            row = tx.get(self._row)
            # An end that is too far ahead was written under a wrong clock.
            return row, row is not None and 0 < row["until"] - tx.now < 2 * self._seconds

        def take(tx: Transaction) -> bool:
            if tx.get(self._row) not in (None, seen):
                return False
            self._extend(tx)
            return True

        seen, is_live = await self._executor.read(read)
        if is_live:
            return False
        if seen:  # It may only look lapsed because a clock jumped. A living holder renews it during this wait.
            await asyncio.sleep(self._seconds / 2)
        return await self._executor.write(take, self._row)

    def _extend(self, tx: Transaction) -> None:
        tx.put(self._row, {"holder": self._holder, "until": tx.now + self._seconds})
