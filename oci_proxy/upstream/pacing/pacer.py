"""A worker's lanes, and one request's wait for room in them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from math import ceil

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.settings import Settings
from oci_proxy.upstream.pacing.lane import Lane, Permit, Waiter
from oci_proxy.upstream.pacing.turns import LOW, Flow

MAX_LANES = 4096  # Clients can make up names when unlisted models are allowed.
# A call that backs off by itself rests for so many seconds, and twice as long after each further throttle.
STRAY_REST, MAX_STRAY_REST = 0.05, 0.4
OUTSIZED_REST, MAX_REST = 1, 16


class Pacer:
    """One lane for each model on each upstream. What it has learned outlives a reload."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.on_paced: Callable[[], None] = lambda: None  # called whenever a paced lane is used
        self.lanes: dict[tuple[str, str], Lane] = {}
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        for lane in self.lanes.values():
            self._apply_stated(lane)

    def lane(self, upstream: str, model: str) -> Lane:
        """`model` is OCI's id, or a dedicated endpoint's, so that two names for one model share its quota."""
        if lane := self.lanes.get((upstream, model)):
            return lane
        if len(self.lanes) >= MAX_LANES:
            unpaced = (name for name, other in self.lanes.items() if not other.is_paced)
            del self.lanes[next(unpaced, next(iter(self.lanes)))]
        lane = self.lanes[upstream, model] = Lane(upstream, model, self.clock, lambda: self.on_paced())
        self._apply_stated(lane)
        return lane

    @property
    def waiting(self) -> int:
        """A call that waits in several lanes counts once."""
        return len({waiter for lane in self.paced() for waiters in lane.queue.waiting.values() for waiter in waiters})

    def paced(self) -> list[Lane]:
        return [lane for lane in self.lanes.values() if lane.is_paced]

    def _apply_stated(self, lane: Lane) -> None:
        """The lowest of the limits that match."""
        if not self._settings.quotas:
            lane.state(None, None)
            return
        names = [lane.model]
        for model in self._settings.models:
            if (model.endpoint_id or model.model_id or model.name) == lane.model:
                names += [model.name, *model.aliases]
        matching = [
            quota
            for quota in self._settings.quotas
            if quota.upstream in (None, "", lane.upstream) and any(fnmatchcase(name, quota.model) for name in names)
        ]
        lane.state(
            min(filter(None, (quota.requests_per_minute for quota in matching)), default=None),
            min(filter(None, (quota.tokens_per_minute for quota in matching)), default=None),
        )


@dataclass(slots=True)
class QuotaClaim:
    """One call's need for quota, over all its tries."""

    pacer: Pacer
    settings: Settings
    flow: Flow
    estimate_tokens: Callable[[], int]  # called only if a lane is paced, since counting a long prompt is dear
    is_partly_paid: Callable[[], bool]  # whether other calls of its request have been made
    waited: float = 0
    _tokens: int | None = None
    _rest: float = 0  # seconds for which a call that backs off by itself stays out of the queue

    @property
    def learns(self) -> bool:
        return self.settings.limits.quota_wait > 0

    @property
    def max_throttles(self) -> int | None:
        """A config that limits repeats, and says nothing of waiting, keeps that limit for throttled calls."""
        retries, limits = self.settings.retries, self.settings.limits
        is_limited = "attempts" in retries.model_fields_set and "quota_wait" not in limits.model_fields_set
        return retries.attempts if is_limited and not self._waits_long else None

    @property
    def limit(self) -> tuple[str, float]:
        """The setting that bounds its wait, and the seconds."""
        limits = self.settings.limits
        if self._waits_long and limits.long_quota_wait > limits.quota_wait:
            return "limits.long_quota_wait", limits.long_quota_wait
        return "limits.quota_wait", limits.quota_wait

    @property
    def _waits_long(self) -> bool:
        return self.flow.rank == LOW or self.is_partly_paid()

    def has_room(self, lane: Lane) -> bool:
        return lane.has_room(self.flow)

    def take(self, lane: Lane) -> Permit | None:
        """A permit if the lane has room now."""
        if not lane.is_paced:
            return lane.count()
        return lane.take(self.flow, self._input_tokens()) if lane.has_room(self.flow) else None

    def throttled(self, permit: Permit, retry_after: float | None) -> None:
        """After a stray, or if it is outsized, a call backs off by itself, so that it does not hold up the others."""
        if not retry_after and permit.lane.is_outsized(self._input_tokens()):
            permit.lane.refused(permit)
            self._rest = min(max(2 * self._rest, OUTSIZED_REST), MAX_REST)
        elif permit.lane.throttled(permit, retry_after):
            self._rest = 0
        else:
            self._rest = min(2 * self._rest or STRAY_REST, MAX_STRAY_REST)

    async def wait(self, lanes: Sequence[Lane], *, is_retry: bool) -> Permit | None:
        """A permit from the first lane with room, or None once the time is up. A retry keeps its place."""
        began = self.pacer.clock()
        waiter = Waiter(self.flow, self._input_tokens(), asyncio.get_running_loop().create_future())
        try:
            if self._rest:
                await asyncio.sleep(min(self._rest, left := self.limit[1] - self.waited))
                if left <= self._rest:
                    return None
            for lane in lanes:
                lane.enqueue(waiter, first=is_retry)
            # The limit is read again when it runs out, since another call may have been paid for meanwhile.
            while not waiter.granted.done():
                left = self.limit[1] - self.waited - (self.pacer.clock() - began)
                if left <= 0 or min(lane.certain_wait(self.flow) for lane in lanes) > left:
                    return None
                await asyncio.wait([waiter.granted], timeout=left + 1e-4)
            return waiter.granted.result()
        except asyncio.CancelledError:
            if waiter.granted.done():
                waiter.granted.result().lane.refused(waiter.granted.result())
            raise
        finally:
            self.waited += self.pacer.clock() - began
            for lane in lanes:
                lane.queue.discard(self.flow, waiter)

    def refusal(self, lanes: Sequence[Lane], model: str, throttle: UpstreamError | None) -> UpstreamError:
        """The 429 for a call that found no room. It keeps OCI's own words, if the call got as far as OCI."""
        problem = f"OCI's rate limit was reached for {model}."
        error = (
            throttle.copy() if throttle else UpstreamError(429, problem, Fault.THROTTLED, code="rate_limit_exceeded")
        )
        setting, seconds = self.limit
        error.message = f"{error.message.rstrip('.')}. No upstream had room within {seconds:g} s ({setting})."
        error.headers = error.headers | {"Retry-After": self.retry_after(lanes, error.retry_after)}
        return error

    def retry_after(self, lanes: Sequence[Lane], asked: float | None = None) -> str:
        """`asked` is OCI's own figure, which a lane follows for a minute at most."""
        waits = [lane.likely_wait(self.flow) for lane in lanes]
        return str(ceil(max(min(waits), self._rest, 1, asked if asked and len(lanes) == 1 else 0)))

    def _input_tokens(self) -> int:
        if self._tokens is None:
            self._tokens = self.estimate_tokens()
        return self._tokens
