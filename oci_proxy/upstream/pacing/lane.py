"""The calls to one model on one upstream: their pace, and the queue of those that wait."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp, inf

import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.upstream.pacing import estimate as learning
from oci_proxy.upstream.pacing import shares
from oci_proxy.upstream.pacing.estimate import Estimate
from oci_proxy.upstream.pacing.history import MINUTE, CallHistory, Slot, Volume, total
from oci_proxy.upstream.pacing.meter import Meter
from oci_proxy.upstream.pacing.shares import Report
from oci_proxy.upstream.pacing.strays import StrayFilter
from oci_proxy.upstream.pacing.turns import HIGH, FairQueue, Flow

log = structlog.get_logger()

MAX_SLEEP = 0.25  # The pace and this worker's share change while a request waits.
USE_MEMORY = 3.0  # seconds over which a flow's use is averaged
STATED_GAIN, STATED_CREDIT = 0.97, 1.0  # Together they stay within the quota in any one minute.
OUTSIZED, MIN_OUTSIZED = 4, 10_000  # times the usual call, and tokens
LOG_INTERVAL = 30


@dataclass(slots=True)
class Permit:
    """Leave to send one call."""

    lane: "Lane"
    sent: float
    slot: Slot
    number: int  # its place among the lane's calls
    rank: int = 0
    input_tokens: int = 0
    tokens: float | None = None  # what it was charged; None if the lane was not paced


@dataclass(slots=True, eq=False)
class Waiter:
    """A call that waits in several lanes for the first with room."""

    flow: Flow
    input_tokens: int
    granted: asyncio.Future[Permit]


class Lane:
    """Until a quota is stated or a call is throttled, it only counts calls."""

    def __init__(self, upstream: str, model: str, clock: Callable[[], float], on_paced: Callable[[], None]) -> None:
        self.upstream, self.model = upstream, model
        self.is_paced = False
        self.estimate: Estimate | None = None
        self.stated: tuple[int | None, int | None] = (None, None)  # requests and tokens a minute
        self.queue: FairQueue[Waiter] = FairQueue()
        self.peers: Sequence[Report] = ()
        self._clock, self._on_paced = clock, on_paced
        self._history = CallHistory()
        self._calls = 0
        self._strays = StrayFilter()
        self._learned: Meter | None = None
        self._stated: list[Meter] = []
        self._drained = clock()
        self._use: dict[Flow, float] = {}  # each flow's recent share of the quota
        self._output = 0.0  # the tokens that a call takes beyond its estimated input, on average
        self._throttled_at = self._told_to_wait = self._held_until = self._logged = self._logged_reached = -inf
        self._busy_since = self._busy_until = -inf  # the latest stretch in which calls had to wait
        self._refusal_time = 0.0
        self._awaits_probe = False
        self._timer: asyncio.TimerHandle | None = None

    def state(self, requests: int | None, tokens: int | None) -> None:
        if (requests, tokens) != self.stated:
            self.stated = requests, tokens
            self._stated = [Meter(MINUTE / requests, 0)] if requests else []
            self._stated += [Meter(0, MINUTE / tokens)] if tokens else []
            for meter in self._stated:
                meter.drain(inf, STATED_CREDIT)
            self.is_paced = bool(self._stated or self.estimate)

    def count(self) -> Permit:
        """All that a call costs while the lane is not paced."""
        now = self._clock()
        self._calls += 1
        return Permit(self, now, self._history.add(now), self._calls)

    def has_room(self, flow: Flow) -> bool:
        if not self.is_paced:
            return True
        return all(other.rank > flow.rank for other in self.queue.waiting) and self._delay(flow, self._advance()) <= 0

    def take(self, flow: Flow, input_tokens: int, rank: int | None = None) -> Permit:
        """Charges a call that has room, to the priority `rank` and those below it."""
        permit = self.count()
        permit.rank, permit.input_tokens = flow.rank if rank is None else rank, input_tokens
        permit.tokens = tokens = max(input_tokens + self._output, 0)
        for meter in self._meters():
            meter.charge(permit.rank, meter.cost(tokens))
        self._use[flow] = self._use.get(flow, 0) + self._cost(tokens) / USE_MEMORY
        if self._awaits_probe:  # Others wait for as long as a refusal would take.
            self._awaits_probe = False
            self._held_until = permit.sent + 2 * self._refusal_time
        self._on_paced()
        return permit

    def enqueue(self, waiter: Waiter, *, first: bool) -> None:
        self.queue.add(waiter.flow, waiter, first=first)
        self._on_paced()
        self._grant()

    def answered(self, permit: Permit, tokens: int) -> None:
        permit.slot.sized += 1
        permit.slot.tokens += tokens
        if permit.tokens is None:
            return
        self._output += (tokens - permit.input_tokens - self._output) / 8
        for meter in self._meters():
            meter.charge(permit.rank, meter.cost(tokens) - meter.cost(permit.tokens))

    def refused(self, permit: Permit) -> None:
        """OCI did not serve the call, so it used none of the quota."""
        permit.slot.calls -= 1
        if permit.tokens is not None:
            for meter in self._stated:
                meter.charge(permit.rank, -meter.cost(permit.tokens))
            if self._learned and permit.sent > self._throttled_at:
                self._learned.charge(permit.rank, -self._learned.cost(permit.tokens))

    def throttled(self, permit: Permit, retry_after: float | None) -> bool:
        """Returns whether the lane pauses. Otherwise the throttle is taken for a stray."""
        now = self._advance()
        self.refused(permit)
        if not self.estimate and now >= self._logged_reached + learning.FORGOTTEN_AFTER:
            self._logged_reached = now
            log.info("quota_reached", upstream=self.upstream, model=self.model)
        if retry_after:
            self._told_to_wait = max(self._told_to_wait, now + min(retry_after, MINUTE))
        had_strays = self._strays.has_strays
        if not (estimate := self._learn(permit, now, is_certain=bool(retry_after))):
            if self._learned and not had_strays:  # If it was no stray, to skip one call makes room.
                self._learned.charge(HIGH, self._learned.cost(permit.tokens or 0))
            return False
        self._refusal_time = min(now - permit.sent, 0.5)
        self._adopt(estimate, now)
        self._on_paced()
        return True

    def is_outsized(self, tokens: int) -> bool:
        """Whether a call may be larger than the whole quota, in which case its throttle says nothing of the pace."""
        minute = self._accepted(self._clock() - MINUTE)
        return bool(minute.sized) and tokens > max(minute.tokens, OUTSIZED * minute.tokens / minute.sized, MIN_OUTSIZED)

    def certain_wait(self, flow: Flow) -> float:
        """Seconds for which OCI's `Retry-After`, or a stated quota, rules out a call."""
        now = self._advance()
        return max(self._told_to_wait - now, 0, *(meter.owed[flow.rank] for meter in self._stated))

    def likely_wait(self, flow: Flow) -> float:
        """Seconds until one more call of this flow would have its turn, if no others came."""
        now = self._advance()
        delay, estimate = self._delay(flow, now), self.estimate
        if estimate and self._awaits_probe and estimate.opens - estimate.closed > learning.MAX_PAUSE:
            delay = max(delay, self._first_call(now) + MINUTE - now)  # It looks like a minute that is used up.
        size = estimate.size if estimate else self._output
        return delay + self.queue.ahead_of(flow) * self._cost(size) / self._share(flow)

    def describe(self) -> Json:
        """For the status report."""
        self._advance()
        learned = self.estimate if self.estimate and self.estimate.is_measured else None
        stated = dict(zip(("requests_per_minute", "tokens_per_minute"), self.stated, strict=True))
        return {
            "upstream": self.upstream,
            "model": self.model,
            "learned": learned.describe() if learned else None,
            "stated": stated if self._stated else None,
            "waiting": len(self.queue),
        }

    def report(self) -> Report | None:
        """What other workers need to know, or None while there is nothing to share."""
        now = self._advance()
        accepted = [self._history.since(now - age) for age in shares.AGES]
        if not self.is_paced or not (self.queue or accepted[-1].calls or now < self._throttled_at + MINUTE):
            self.peers = ()
            return None
        estimate = self.estimate and self.estimate.shifted(-now)
        return Report(list(self.queue.waiting), self._light_use(), accepted, estimate)

    def hear(self, peers: Sequence[Report]) -> None:
        now = self._advance()
        is_first_news, self.peers = not self.peers, peers
        for peer in peers if is_first_news else ():  # Until now, each took a stated quota to be its own.
            unseen = peer.accepted_within(1)
            for meter in self._stated:
                meter.charge(HIGH, self._share() * (meter.per_call * unseen.calls + meter.per_token * unseen.tokens))
        for peer in peers:
            if peer.estimate and peer.estimate.version > (self.estimate.version if self.estimate else 0):
                self._adopt(peer.estimate.shifted(now), now)
                if self._learned:  # The worker that was throttled probes first.
                    self._learned.charge(HIGH, self._share() / peer.estimate.rate)
            if peer.waiting:
                self._note_busy(now)

    def _learn(self, permit: Permit, now: float, *, is_certain: bool) -> Estimate | None:
        """The estimate after a throttle, or None if that may be a stray."""
        old, use = self.estimate, learning.Use(self._accepted, len(self.peers) + 1)
        if old and permit.sent < old.opens:  # It was sent before the pause, so it says nothing of the pace since.
            return learning.recounted(old, now, use)
        if old and permit.sent < old.opens + learning.MAX_PAUSE and self._let_little_through(old, permit):
            return learning.still_closed(old, now, use)
        if old and self._busy_since <= old.opens + old.cycle / 2 and now <= self._busy_until:
            is_real = is_certain or self._strays.ends_cycle(
                permit.number, old.cycles(now), by_minute=bool(old.minute_rate)
            )
            return learning.closed_again(old, now, use) if is_real else None
        is_real = is_certain or self._strays.begins_pacing(permit.number)
        return learning.first_guess(old, now, self._first_call(now), use) if is_real else None

    def _let_little_through(self, estimate: Estimate, permit: Permit) -> bool:
        """Small calls can fit into a quota of tokens that is used up, and a peer's probe may yet be refused."""
        since, probes = self._accepted(estimate.opens), len(self.peers) + 0.9
        if since.calls < probes:
            return True
        size = max(estimate.size, permit.tokens or 0)
        return estimate.token_weight > 0.25 and since.sized > since.calls - 1 and since.tokens < probes * size

    def _adopt(self, estimate: Estimate, now: float) -> None:
        if estimate.is_measured and now >= self._logged + LOG_INTERVAL:
            self._logged = now
            log.info("quota_learned", upstream=self.upstream, model=self.model, **estimate.describe())
        if not self.estimate or estimate.opens > self.estimate.opens:
            self._awaits_probe = True
            self._history.end_slot()
            self._strays.start_cycle()
        self.estimate, self.is_paced, self._throttled_at = estimate, True, now
        # A quota that was learned from small calls says little of a large one, which must not close it for minutes.
        self._learned = Meter(estimate.per_call, estimate.per_token, OUTSIZED * estimate.size)

    def _grant(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now = self._advance()
        while turn := self.queue.peek():
            flow, waiter = turn
            if not waiter.granted.done():
                if (delay := self._delay(flow, now)) > 0:
                    self._note_busy(now)
                    self._timer = asyncio.get_running_loop().call_later(min(delay + 1e-4, MAX_SLEEP), self._grant)
                    return
                # A low call that goes ahead of waiting higher ones, so as not to starve, takes their time too.
                permit = self.take(flow, waiter.input_tokens, min(self.queue.waiting).rank)
                workers = shares.spread([flow], self.peers)[flow]
                self.queue.took_turn(flow, workers * self._cost(permit.tokens or 0))
                waiter.granted.set_result(permit)
            self.queue.discard(flow, waiter)

    def _note_busy(self, now: float) -> None:
        if now > self._busy_until:
            self._busy_since = now
        self._busy_until = now + max(2, 3 / self.estimate.rate if self.estimate else 0)

    def _advance(self) -> float:
        """Brings what is owed up to the present, which it returns."""
        now = self._clock()
        elapsed, share = now - self._drained, self._share()
        for meter in self._stated:
            meter.drain(elapsed * share * STATED_GAIN, STATED_CREDIT * share)
        if (estimate := self.estimate) and self._learned:
            open_for = max(now - max(self._drained, estimate.opens, self._told_to_wait), 0)
            speed = share * estimate.gain(now)
            self._learned.drain(open_for * speed, max(0.1, estimate.cycle / 20) * speed)
            if now > estimate.opens + learning.FORGOTTEN_AFTER:
                log.info("quota_lifted", upstream=self.upstream, model=self.model)
                self.estimate = self._learned = None
                self.is_paced = bool(self._stated)
        fading = exp(-elapsed / USE_MEMORY)
        self._use = {flow: use * fading for flow, use in self._use.items() if use * fading > 1e-4}
        self._drained = now
        return now

    def _delay(self, flow: Flow, now: float) -> float:
        share = self._share(flow)
        delays = [meter.owed[flow.rank] / share / STATED_GAIN for meter in self._stated]
        if self.estimate and self._learned:
            delays += [self.estimate.opens - now, self._learned.owed[flow.rank] / share / self.estimate.gain(now)]
        return max(0, self._told_to_wait - now, self._held_until - now, *delays)

    def _share(self, arriving: Flow | None = None) -> float:
        if not self.peers:
            return 1
        if self.queue:
            return shares.share(self.queue.waiting, self._light_use(), self.peers)
        return shares.share([arriving] if arriving else self._use, 0, self.peers)

    def _light_use(self) -> float:
        return sum(use for flow, use in self._use.items() if flow not in self.queue.waiting)

    def _meters(self) -> list[Meter]:
        return [*self._stated, self._learned] if self._learned else self._stated

    def _cost(self, tokens: float) -> float:
        return max((meter.cost(tokens) for meter in self._meters()), default=0)

    def _accepted(self, start: float) -> Volume:
        seconds = self._clock() - start
        return total([self._history.since(start), *(peer.accepted_within(seconds) for peer in self.peers)])

    def _first_call(self, now: float) -> float:
        first = self._history.first_since(now - MINUTE)
        return min([now if first is None else first, *(now - peer.first_call_age for peer in self.peers)])
