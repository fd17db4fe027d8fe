"""Keeps a store off the event loop, and tells the operator when it fails."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import structlog

from oci_proxy.state.store import Store, StoreError, T, Transaction, transact

LOG_INTERVAL = 60


class Health:
    """The current problem of one part. It is logged once a minute at most, however often it comes and goes."""

    def __init__(self, part: str) -> None:
        self.problem: str | None = None
        self._part = part
        self._quiet_until = 0.0
        self._logged = False

    def failed(self, cause: str, place: str, **details: object) -> None:
        self.problem = cause
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + LOG_INTERVAL
            self._logged = True
            structlog.get_logger().error("state_unavailable", part=self._part, place=place, cause=cause, **details)

    def worked(self) -> None:
        self.problem = None
        if self._logged:
            self._logged = False
            structlog.get_logger().info("state_recovered", part=self._part)


class StoreExecutor:
    """One thread with one connection. Each part has its own, so that a large save never delays an admission.

    Work runs in that thread, perhaps more than once, so it must change nothing but its transaction.
    A store that cannot be used raises StoreError.
    """

    def __init__(self, part: str, deadline: float, clock: Callable[[], float]) -> None:
        self.health = Health(part)
        self.clock = clock
        self._deadline = deadline
        self._thread = ThreadPoolExecutor(1, f"state-{part}")
        self._store: Store | None = None
        self._failures = 0
        self._last_cause = ""

    def open(self, store: Store) -> None:
        self._store = store

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.run(lambda store: transact(store, work, (), self.clock))

    async def write(self, work: Callable[[Transaction], T], *guards: str) -> T:
        """Transactions that share a guard take effect one after another. Any name will do, and one is needed."""
        return await self.run(lambda store: transact(store, work, guards, self.clock))

    async def run(self, job: Callable[[Store], T]) -> T:
        """For a job of several transactions, or one with work to do before the store is locked."""
        store, earlier_failures = self._store, self._failures
        if store is None:
            raise StoreError("it is not open")

        def attempt() -> T:
            if self._failures != earlier_failures:  # Jobs queued behind a failure do not each wait for a timeout.
                raise StoreError(self._last_cause)
            try:
                return job(store)
            except StoreError as error:
                self._failures += 1
                self._last_cause = error.cause
                raise

        try:
            result = await self._in_thread(attempt)
        except StoreError as error:
            self.health.failed(error.cause, store.place)
            raise
        self.health.worked()
        return result

    async def aclose(self) -> None:
        store, self._store = self._store, None
        if store:
            with suppress(StoreError):
                await self._in_thread(store.close)
        self._thread.shutdown(wait=False)

    async def _in_thread(self, call: Callable[[], T]) -> T:
        """Every admission waits here, and `asyncio.timeout` around `wrap_future` would take it one more turn."""
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def wake() -> None:
            if not ended.done():
                ended.set_result(None)

        def tell_loop(_: object) -> None:
            with suppress(RuntimeError):  # The loop may have closed while the store hung.
                loop.call_soon_threadsafe(wake)

        future = self._thread.submit(call)
        future.add_done_callback(tell_loop)
        deadline = loop.call_later(self._deadline, wake)
        try:
            await ended
        finally:
            deadline.cancel()
            future.cancel()  # if it has not begun
        if future.cancelled() or not future.done():
            raise StoreError(f"it did not answer within {self._deadline:g} s")
        return future.result()
