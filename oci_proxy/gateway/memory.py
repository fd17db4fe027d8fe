"""The bound on the memory that requests in flight hold together, shared fairly among keys."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import Limits

T = TypeVar("T")

SMALL_BYTES = 512 * 1024  # A reservation of up to this size may pass the queue,
SMALL_SHARE = 1 / 8  # while those that passed it hold less than this share of the budget.
HELD_PER_FREE = 4  # A key starts a request only if it then holds at most this many times what is free.
MAX_WAITING = 256  # A connection that waits has buffers too. Past this, only a key with none waiting may wait.


class Reservation:
    """What one request holds of the budget."""

    __slots__ = ("_budget", "is_large", "owner", "passed_queue", "size")

    def __init__(self, budget: "MemoryBudget", owner: str) -> None:
        self._budget = budget
        self.owner = owner
        self.size = 0
        self.passed_queue = False
        self.is_large = False  # Work on its content would hold up the event loop.

    def try_resize(self, size: int) -> bool:
        return self._budget.try_resize(self, size)

    async def resize(self, size: int) -> None:
        """Waits until there is room. Raises a 429 after `limits.memory_wait`."""
        if not self._budget.try_resize(self, size):
            await self._budget.wait(self, size)

    async def add(self, size: int) -> None:
        await self.resize(self.size + size)

    def correct(self, size: int) -> None:
        """Replaces an estimate with what the request has turned out to hold. It never waits."""
        self._budget.correct(self, size)

    def release(self) -> None:
        self._budget.correct(self, 0)

    async def offload(self, work: Callable[..., T], *args: object) -> T:
        return await self._budget.offload(work, *args)


@dataclass(slots=True, eq=False)
class _Waiter:
    reservation: Reservation
    size: int
    granted: asyncio.Future[None]


class MemoryBudget:
    """Hands out `limits.memory_bytes`. Of those that wait, the key that holds least goes first.

    A reservation may grow, so all holders can end up waiting for one another. The one that holds most then overdraws
    the budget. The same rule lets a request that needs more than the whole budget run alone.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.used = 0
        # There is one thread, since each further one would take the interpreter from the loop as often again.
        self.thread = ThreadPoolExecutor(1, "large-requests")
        self._thread_turn = asyncio.Lock()
        self._passed = 0  # the part of `used` that passed the queue
        self._held: dict[str, int] = {}
        self._waiters: list[_Waiter] = []

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def reservation(self, owner: str) -> Reservation:
        """It holds nothing until it is resized. Put it in the request's record, and `settle` releases it."""
        return Reservation(self, owner)

    async def offload(self, work: Callable[..., T], *args: object) -> T:
        """The loop starts each job, so it has a whole turn between two.

        While the thread is busy, the loop waits for the interpreter after each of its system calls. With jobs queued
        in the thread, one turn of the loop would last until they had all ended.
        """
        async with self._thread_turn:
            return await asyncio.get_running_loop().run_in_executor(self.thread, work, *args)

    def try_resize(self, reservation: Reservation, size: int) -> bool:
        limit = self.limits.memory_bytes
        if size <= SMALL_BYTES and not reservation.size and self._passed + size <= limit * SMALL_SHARE:
            reservation.passed_queue = True
        elif size > reservation.size and not self._may_grow(reservation, size):
            return False
        self.correct(reservation, size)
        return True

    def correct(self, reservation: Reservation, size: int) -> None:
        has_shrunk = size < reservation.size
        self._set(reservation, size)
        if has_shrunk and self._waiters:
            self._grant()

    async def wait(self, reservation: Reservation, size: int) -> None:
        if self.waiting >= MAX_WAITING and any(one.reservation.owner == reservation.owner for one in self._waiters):
            raise self._full(f"{self.waiting} more are waiting")
        waiter = _Waiter(reservation, size, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        self._grant()
        patience = self.limits.memory_wait
        try:
            async with asyncio.timeout(patience):
                await asyncio.shield(waiter.granted)
        except TimeoutError:
            raise self._full(f"none came free within {patience:g} s (limits.memory_wait)") from None
        finally:
            if not waiter.granted.done():
                self._waiters.remove(waiter)
                self._grant()

    def _may_grow(self, reservation: Reservation, size: int) -> bool:
        if reservation.passed_queue and size <= SMALL_BYTES:
            return self._passed + size - reservation.size <= self.limits.memory_bytes * SMALL_SHARE
        return not self._waiters and self._fits(reservation, size)

    def _fits(self, reservation: Reservation, size: int) -> bool:
        growth = size - reservation.size
        free = self.limits.memory_bytes * (1 - SMALL_SHARE) - (self.used - self._passed) - growth
        held = self._held.get(reservation.owner, 0)
        return free >= 0 and (reservation.size > 0 or not held or held + growth <= HELD_PER_FREE * free)

    def _grant(self) -> None:
        while self._waiters:
            waiter = min(self._waiters, key=self._rank)
            if not self._fits(waiter.reservation, waiter.size):
                if sum(map(_queued_bytes, self._waiters)) < self.used - self._passed:
                    return  # A request that is running will free some.
                waiter = max([waiter, *self._waiters], key=_queued_bytes)
            self._waiters.remove(waiter)
            self._stop_passing(waiter.reservation)
            self._set(waiter.reservation, waiter.size)
            waiter.granted.set_result(None)

    def _rank(self, waiter: _Waiter) -> tuple[int, bool]:
        """Within a key, a request that has begun goes before one that has not."""
        return self._held.get(waiter.reservation.owner, 0), not waiter.reservation.size

    def _set(self, reservation: Reservation, size: int) -> None:
        growth = size - reservation.size
        if size > SMALL_BYTES:
            self._stop_passing(reservation)
        elif reservation.passed_queue:
            self._passed += growth
        reservation.size = size
        self.used += growth
        if held := self._held.pop(reservation.owner, 0) + growth:
            self._held[reservation.owner] = held

    def _stop_passing(self, reservation: Reservation) -> None:
        if reservation.passed_queue:
            reservation.passed_queue = False
            self._passed -= reservation.size

    def _full(self, detail: str) -> ProxyError:
        problem = f"Requests in flight hold the proxy's {self.limits.memory_bytes} bytes (limits.memory_bytes)"
        return ProxyError(429, f"{problem}, and {detail}.", code="rate_limit_exceeded", headers={"Retry-After": "1"})


def _queued_bytes(waiter: _Waiter) -> int:
    return 0 if waiter.reservation.passed_queue else waiter.reservation.size
