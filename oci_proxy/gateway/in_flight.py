"""The limit on calls in flight, shared fairly, with a short queue before it."""

import asyncio
import time
from collections import deque

import structlog

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import Settings
from oci_proxy.upstream.pacing.turns import LOW, FairQueue, Flow

log = structlog.get_logger()

NEARLY_FULL = 0.8
WARNING_INTERVAL = 60
RESERVE_DIVISOR = 16


class InFlightLimiter:
    """The places in flight of one worker.

    A place can be held for minutes, so turns alone would not let a newcomer in. The last sixteenth is therefore kept
    for keys that hold fewer places than are free.
    """

    def __init__(self, settings: Settings) -> None:
        self.count = 0
        self.entered = 0
        self.limit = settings.in_flight_limit
        self._settings = settings
        self._reserve = max(self.limit // RESERVE_DIVISOR, 1) if self.limit >= 4 else 0
        self._held: dict[Flow, int] = {}
        self._queue: FairQueue[asyncio.Future[bool]] = FairQueue()
        self._first_owner: str | None = None
        self._has_rivals = len(settings.api_keys) > 1  # A lone key has nobody to leave places for.
        self._next_warning = 0.0

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def try_take(self, flow: Flow) -> bool:
        """This overtakes nobody: `release` hands a free place at once to any waiter that may have it."""
        if not self._has_rivals and flow.owner != self._first_owner:
            self._has_rivals, self._first_owner = self._first_owner is not None, flow.owner
        if not self._may_take(flow):
            return False
        self._take(flow)
        return True

    async def wait(self, flow: Flow) -> None:
        """Takes a place when its turn comes, or raises a 429."""
        limits, queue = self._settings.limits, self._queue
        if len(queue) >= limits.queue_size and not self._make_way_for(flow):
            raise self._full()
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        queue.add(flow, granted)
        try:
            await asyncio.wait([granted], timeout=limits.queue_timeout)
        except asyncio.CancelledError:
            if granted.done() and granted.result():
                self.release(flow)
            raise
        finally:
            queue.discard(flow, granted)
        if not (granted.done() and granted.result()):
            raise self._full()

    def release(self, flow: Flow) -> None:
        self.count -= 1
        if held := self._held.pop(flow) - 1:
            self._held[flow] = held
        while self._queue.waiting and (turn := self._queue.peek(self._may_take)):
            flow, granted = turn
            self._queue.took_turn(flow, 1)
            self._queue.discard(flow, granted)
            self._take(flow)
            granted.set_result(True)

    def _may_take(self, flow: Flow) -> bool:
        free = self.limit - self.count
        if free > self._reserve or not (self._has_rivals or flow.rank == LOW):
            return free > 0
        return self._held.get(flow, 0) < free

    def _take(self, flow: Flow) -> None:
        self._held[flow] = self._held.get(flow, 0) + 1
        self.count += 1
        self.entered += 1
        if self.count >= NEARLY_FULL * self.limit and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            advice = "raise `workers` or `limits.in_flight`"
            if self._settings.transport == "thread":
                advice = f"set `transport: asyncio`, or {advice}"
            log.warning("nearly_full", in_flight=self.count, limit=self.limit, advice=advice)

    def _make_way_for(self, flow: Flow) -> bool:
        """In a full queue, the newest request of a lower priority, or of a key with more waiting, is refused."""
        waiting = self._queue.waiting
        # Each keeps its oldest request, so that it is not starved.
        others = [other for other in waiting if len(waiting[other]) > 1 or flow not in waiting]
        last = max(others, key=lambda other: (other.rank, len(waiting[other])), default=None)
        if last is None or (last.rank, len(waiting[last])) <= (flow.rank, len(waiting.get(flow, ())) + 1):
            return False
        granted = next(reversed(waiting[last]))
        self._queue.discard(last, granted)
        granted.set_result(False)
        return True

    def _full(self) -> ProxyError:
        message = f"The proxy's rate limit of {self.limit} requests in flight was reached (limits.in_flight)."
        return ProxyError(429, message, code="rate_limit_exceeded", headers={"Retry-After": "1"})


class Places:
    """One request's places. It holds one inside `async with`, and one more for each further call at a time.

    A call that finds no place waits for a sibling to end, so a request that has begun is never refused one.
    """

    __slots__ = ("_calls", "_limiter", "_siblings", "flow")

    def __init__(self, limiter: InFlightLimiter, flow: Flow) -> None:
        self.flow = flow
        self._limiter = limiter
        self._calls = 0
        self._siblings: deque[asyncio.Future[None]] | None = None

    async def __aenter__(self) -> None:
        if not self._limiter.try_take(self.flow):
            await self._limiter.wait(self.flow)

    async def __aexit__(self, *_: object) -> None:
        self._limiter.release(self.flow)

    def try_begin_call(self) -> bool:
        if self._calls and not self._limiter.try_take(self.flow):
            return False
        self._calls += 1
        return True

    async def begin_call(self) -> None:
        while not self.try_begin_call():
            self._siblings = self._siblings or deque()
            self._siblings.append(ended := asyncio.get_running_loop().create_future())
            await ended

    def end_call(self) -> None:
        self._calls -= 1
        if self._calls:
            self._limiter.release(self.flow)
        while self._siblings:
            if not (ended := self._siblings.popleft()).done():
                ended.set_result(None)
