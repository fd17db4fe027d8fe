"""What a quota seems to be, going by the calls that OCI accepted between its throttles.

A quota closes when a call is throttled, and reopens when one gets through. Between two reopenings, OCI accepts just
its allowance, whether it counts by bucket, by fixed window or by sliding window. That measures the rate, and the time
between them is the cycle. Each cycle starts a little under the rate and ends a little over it. One that ends without a
throttle shows that the quota has grown, and then the pace rises steeply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log, sqrt
from typing import NamedTuple

from oci_proxy.core.conversation import Json
from oci_proxy.upstream.pacing.history import MEMORY, MINUTE, Volume

FIRST_GAIN, GAIN_PER_CYCLE, OVERDUE_GAIN = 0.93, 0.2, 0.35
# One throttle a cycle is the price of following a bucket. A cycle lasts so many seconds, within so many calls,
# and longer with several workers, since more than one of them may be throttled.
CYCLE_SECONDS, MIN_CYCLE_CALLS, MAX_CYCLE_CALLS = 4.5, 22, 60
MIN_CALLS = 20  # A rate is measured over at least so many calls, or else over `MAX_CYCLES`.
MAX_CYCLES = 3
FEW_CALLS, FEW_CALLS_CYCLE = 8, 4.0  # A rate from so few may be far too low, so it is soon put to the test.
HASTE_PER_SECOND = 4
# A cycle begins with a pause as long as so many calls, so that unevenness in their times and sizes does not end it.
SLACK_CALLS, MINUTE_SLACK_CALLS = 1.5, 4
DEEPEST_CUT = 0.5  # A few calls, or another worker's late news, can measure far too low.
OVERSHOOT = 2.5  # A steep rise passes a quota by about so many times before it is throttled.
FIRST_PAUSE, MAX_PAUSE = 0.2, 4.0
LONG_CLOSING = 12.0
MIN_MINUTE_CALLS = 10
CYCLE_AFTER_OUTAGE = 5.0
FORGOTTEN_AFTER = 5 * MINUTE


class Use(NamedTuple):
    """A quota's use by all the workers that share it."""

    accepted: Callable[[float], Volume]  # by OCI, since a time
    workers: int


@dataclass(frozen=True, slots=True)
class Estimate:
    """One quota as of its latest throttle. Times are on the worker's monotonic clock."""

    rate: float  # calls a second
    size: float  # their mean tokens
    cycle: float
    closed: float
    opens: float
    earlier: tuple[float, ...]  # when it reopened before, latest first
    token_weight: float = 0.5  # 0 if the quota seems to count requests, and 1 if tokens
    is_measured: bool = False  # Otherwise it is a first guess, since the quota was not in full use before.
    minute_rate: float = 0  # The rate at its last long closing, which showed that it counts by the minute.
    version: int = 0  # It counts throttles, so that workers can tell whose estimate is the newest.

    @property
    def per_call(self) -> float:
        """Seconds of the quota that a call takes, apart from its tokens."""
        return (1 - self.token_weight if self.size else 1) / self.rate

    @property
    def per_token(self) -> float:
        return self.token_weight / (self.rate * self.size) if self.size else 0

    def cycles(self, now: float) -> float:
        """How much of the cycle has gone."""
        return max(now - self.opens, 0) / self.cycle

    def gain(self, now: float) -> float:
        """The pace, as a multiple of the rate."""
        cycles = self.cycles(now)
        # To overshoot a short cycle closes the quota only briefly. The shortest are guesses, and rise more gently.
        haste = min((MINUTE / self.cycle) ** 2, HASTE_PER_SECOND * self.cycle + 1)
        return FIRST_GAIN + GAIN_PER_CYCLE * cycles + OVERDUE_GAIN * haste * max(cycles - 1, 0) ** 3

    def describe(self) -> Json:
        counts = "requests" if self.token_weight < 0.25 else "tokens" if self.token_weight > 0.75 else "unknown"
        return {
            "requests_per_minute": round(self.rate * MINUTE, 1),
            "tokens_per_minute": round(self.rate * self.size * MINUTE),
            "counts": counts,
        }

    def shifted(self, seconds: float) -> "Estimate":
        earlier = tuple(time + seconds for time in self.earlier)
        return replace(self, closed=self.closed + seconds, opens=self.opens + seconds, earlier=earlier)


def first_guess(old: Estimate | None, now: float, first_call: float, use: Use) -> Estimate:
    """The quota closed with no warning. `first_call` is the earliest that OCI accepted in the last minute."""
    old = old or Estimate(1, 0, 1, now, now, ())
    new = replace(old, closed=now, opens=now + FIRST_PAUSE, earlier=(first_call,), version=old.version + 1)
    return measure(replace(new, is_measured=False, minute_rate=0), now, use)


def closed_again(old: Estimate, now: float, use: Use) -> Estimate:
    """The quota closed while it was in full use, which ends a cycle."""
    # The other workers send on until they hear of it, which takes about a call's time for each.
    slack = MINUTE_SLACK_CALLS if old.minute_rate else SLACK_CALLS + use.workers - 1
    earlier = (old.opens, *old.earlier)[:MAX_CYCLES] if old.is_measured else (old.opens,)
    opens = now + min(slack / old.rate, MAX_PAUSE)
    new = replace(old, closed=now, opens=opens, earlier=earlier, is_measured=True, version=old.version + 1)
    new = measure(new, now, use)
    if not new.minute_rate:
        pace = old.rate * old.gain(now)
        new = replace(new, rate=min(max(new.rate, DEEPEST_CUT * old.rate), pace))
        if new.rate < pace / OVERSHOOT:  # The quota has grown, so most of the cycle was far under it.
            new = replace(new, rate=pace / OVERSHOOT, cycle=new.cycle / 2)
    return _weigh_tokens(old, new) if old.is_measured else new


def still_closed(old: Estimate, now: float, use: Use) -> Estimate:
    """A probe was throttled too. The pauses grow, since OCI blocks those who retry fast."""
    least = 1 / old.rate if old.is_measured else old.opens - old.closed
    pause = min(max(now - old.closed, least), MAX_PAUSE)
    # That is when a minute that was used up has room again, if it slides or began with that call.
    if 0 < (minute_left := old.earlier[0] + MINUTE + FIRST_PAUSE - now) < pause:
        pause = max(minute_left, FIRST_PAUSE)
    return measure(replace(old, opens=now + pause, version=old.version + 1), now, use)


def recounted(old: Estimate, now: float, use: Use) -> Estimate:
    """A call that was counted as accepted when the quota closed was throttled too."""
    new = measure(old, now, use)
    return replace(new, rate=min(new.rate, old.rate), cycle=old.cycle) if old.is_measured else new


def measure(estimate: Estimate, now: float, use: Use) -> Estimate:
    """Assumes that the quota reopens at `opens`. If it does not, it is measured again."""
    opens, closed_for = estimate.opens, estimate.opens - estimate.closed
    if now - estimate.closed > MINUTE:  # No window lasts so long, so this says nothing of the quota.
        is_outage = now - estimate.closed > MINUTE + MAX_PAUSE  # One probe may have met a stray.
        return replace(estimate, cycle=CYCLE_AFTER_OUTAGE, is_measured=False) if is_outage else estimate
    if closed_for > LONG_CLOSING or estimate.minute_rate:
        by_minute = _measure_minute(estimate, now, use)
        if by_minute.rate * MINUTE < MIN_MINUTE_CALLS:  # That may be an outage at a quiet time.
            return replace(estimate, cycle=CYCLE_AFTER_OUTAGE, is_measured=False, minute_rate=0)
        if closed_for > LONG_CLOSING or by_minute.rate > 0.75 * by_minute.minute_rate:
            return by_minute
        estimate = replace(estimate, minute_rate=0)  # A minute's quota would not fall so far without closing for long.
    for reopened in estimate.earlier:
        span = min(opens - reopened, MINUTE)
        volume = use.accepted(reopened if now - reopened < MEMORY else now - MINUTE)
        if volume.calls >= MIN_CALLS:
            break
    size = volume.tokens / volume.sized if volume.sized else estimate.size
    calls = max(volume.calls, 1)
    if estimate.is_measured:
        rate, cycle = calls / span, opens - estimate.earlier[0]
        if closed_for < MAX_PAUSE:  # A bucket closes briefly, and needs no long cycle.
            wanted = min(max(CYCLE_SECONDS * rate, MIN_CYCLE_CALLS), MAX_CYCLE_CALLS) / rate * sqrt(use.workers)
            cycle = max(cycle / 2 if cycle < 0.8 * MINUTE else cycle, min(wanted, 3 * span))
    else:
        # Demand may have been far under the quota, so a brief closing must not slow it for long.
        rate = max(calls / max(span, 1), 1 / closed_for)
        cycle = min(max(span, 1), 5 * closed_for + 2 * closed_for**2)
    if calls < FEW_CALLS:
        cycle = min(cycle, FEW_CALLS_CYCLE)
    return replace(estimate, rate=rate, size=size, cycle=min(max(cycle, 1), MINUTE))


def _measure_minute(estimate: Estimate, now: float, use: Use) -> Estimate:
    """A quota that counts by the minute is used up whenever it throttles, so the last minute's calls are its size."""
    closed_for, began = estimate.opens - estimate.closed, estimate.earlier[0]
    if closed_for > LONG_CLOSING:
        began -= 1  # The minute may have gone in one burst, whose time other workers report only to the second.
    volume = use.accepted(began if MINUTE - MAX_PAUSE < now - began < MEMORY else now - MINUTE)
    if closed_for > LONG_CLOSING:  # The burst may also have begun before its last reopening.
        volume = max(volume, use.accepted(now - MINUTE))
    rate = max(volume.calls, 1) / MINUTE
    return replace(
        estimate,
        rate=rate,
        size=volume.tokens / volume.sized if volume.sized else estimate.size,
        cycle=MINUTE,
        is_measured=True,
        minute_rate=rate if closed_for > MAX_PAUSE else estimate.minute_rate,
    )


def _weigh_tokens(old: Estimate, new: Estimate) -> Estimate:
    """Whichever the quota counts, calls or tokens, stays the steadier from one cycle to the next."""
    if not (old.size and new.size):
        return new
    calls = new.rate / old.rate
    weight = old.token_weight + 2 * (abs(log(calls)) - abs(log(calls * new.size / old.size)))
    return replace(new, token_weight=min(max(weight, 0), 1))
