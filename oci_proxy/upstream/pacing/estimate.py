"""What a quota seems to be, going by the calls that OCI accepted between its throttles.

A quota closes when a call is throttled, and reopens when one gets through. Between two reopenings, OCI accepts just
its allowance, whether it counts by bucket, by fixed window or by sliding window. That measures the rate, and the time
between them is the cycle. Each cycle starts a little under the rate and ends a little over it. One that ends without a
throttle shows that the quota has grown, and then the pace rises steeply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log

from oci_proxy.core.conversation import Json
from oci_proxy.upstream.pacing.history import MEMORY, MINUTE, Volume

FIRST_GAIN, GAIN_PER_CYCLE, OVERDUE_GAIN = 0.93, 0.2, 0.35
# One throttle a cycle is the price of following a bucket. A cycle lasts so many seconds, within so many calls.
CYCLE_SECONDS, MIN_CYCLE_CALLS, MAX_CYCLE_CALLS = 6.0, 28, 60
MIN_CALLS = 20  # A rate is measured over at least so many calls, or else over `MAX_CYCLES`.
MAX_CYCLES = 3
HASTE_PER_SECOND = 4
FIRST_PAUSE, MAX_PAUSE = 0.2, 4.0
GROWN_GAIN = 2.0  # A cycle that ends above this pace shows that the quota has grown.
LONG_CLOSING = 12.0
MIN_MINUTE_CALLS = 10
CYCLE_AFTER_OUTAGE = 5.0
FORGOTTEN_AFTER = 5 * MINUTE

Accepted = Callable[[float], Volume]
"""What OCI has accepted since a time, from every worker."""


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

    def gain(self, now: float) -> float:
        """The pace, as a multiple of the rate."""
        cycles = max(now - self.opens, 0) / self.cycle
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


def first_guess(old: Estimate | None, now: float, first_call: float, accepted: Accepted) -> Estimate:
    """The quota closed with no warning. `first_call` is the earliest that OCI accepted in the last minute."""
    old = old or Estimate(1, 0, 1, now, now, ())
    new = replace(old, closed=now, opens=now + FIRST_PAUSE, earlier=(first_call,), version=old.version + 1)
    return measure(replace(new, is_measured=False, minute_rate=0), now, accepted)


def closed_again(old: Estimate, now: float, accepted: Accepted) -> Estimate:
    """The quota closed while it was in full use, which ends a cycle."""
    new = replace(old, closed=now, earlier=(old.opens,), version=old.version + 1)
    if old.is_measured and not old.minute_rate and old.gain(now) > GROWN_GAIN:
        # The quota has grown, so the cycle began far under it, and its mean rate is only a lower bound.
        pause = min(1.5 / (old.rate * old.gain(now)), MAX_PAUSE)
        return measure(replace(new, opens=now + pause, is_measured=False), now, accepted)
    if not old.is_measured:
        volume = accepted(max(old.opens, now - MINUTE))
        pause = min(now - old.opens, MINUTE) / max(volume.calls, 1)
        is_measured = old.gain(now) < GROWN_GAIN or old.cycle < 2
        return measure(replace(new, opens=now + min(pause, MAX_PAUSE), is_measured=is_measured), now, accepted)
    earlier = (old.opens, *old.earlier)[:MAX_CYCLES]
    new = measure(replace(new, opens=now + min(1 / old.rate, MAX_PAUSE), earlier=earlier), now, accepted)
    return _weigh_tokens(old, new)


def still_closed(old: Estimate, now: float, first_call: float, accepted: Accepted) -> Estimate:
    """A probe was throttled too. The pauses grow, since OCI blocks those who retry fast."""
    least = 1 / old.rate if old.is_measured else old.opens - old.closed
    pause = min(max(now - old.closed, least), MAX_PAUSE)
    # That is when a minute that was used up has room again, if it slides or began with that call.
    if 0 < (minute_left := first_call + MINUTE + FIRST_PAUSE - now) < pause:
        pause = max(minute_left, FIRST_PAUSE)
    return measure(replace(old, opens=now + pause, version=old.version + 1), now, accepted)


def measure(estimate: Estimate, now: float, accepted: Accepted) -> Estimate:
    """Assumes that the quota reopens at `opens`. If it does not, it is measured again."""
    opens, closed_for = estimate.opens, estimate.opens - estimate.closed
    if now - estimate.closed > MINUTE:  # No window lasts so long, so this says nothing of the quota.
        return replace(estimate, cycle=CYCLE_AFTER_OUTAGE, is_measured=False)
    if closed_for > LONG_CLOSING or estimate.minute_rate:
        by_minute = _measure_minute(estimate, now, accepted)
        if by_minute.rate * MINUTE < MIN_MINUTE_CALLS:  # That may be an outage at a quiet time.
            return replace(estimate, cycle=CYCLE_AFTER_OUTAGE, is_measured=False, minute_rate=0)
        if closed_for > LONG_CLOSING or by_minute.rate > 0.75 * by_minute.minute_rate:
            return by_minute
        estimate = replace(estimate, minute_rate=0)  # A minute's quota would not fall so far without closing for long.
    for reopened in estimate.earlier:
        span = min(opens - reopened, MINUTE)
        volume = accepted(reopened if now - reopened < MEMORY else now - MINUTE)
        if volume.calls >= MIN_CALLS:
            break
    size = volume.tokens / volume.sized if volume.sized else estimate.size
    calls = max(volume.calls, 1)
    if estimate.is_measured:
        rate, cycle = calls / span, opens - estimate.earlier[0]
        if closed_for * rate < 3 and closed_for < MAX_PAUSE:  # A bucket closes briefly, and needs no long cycle.
            wanted = min(max(CYCLE_SECONDS * rate, MIN_CYCLE_CALLS), MAX_CYCLE_CALLS) / rate
            cycle = max(cycle / 2 if cycle < 0.8 * MINUTE else cycle, min(wanted, 3 * span))
        cycle = max(cycle, 1)
    else:
        # Demand may have been far under the quota, so a brief closing must not slow it for long.
        rate = max(calls / max(span, 1), 1 / closed_for)
        cycle = min(max(span, 1), 5 * closed_for + 2 * closed_for**2)
    return replace(estimate, rate=rate, size=size, cycle=min(cycle, MINUTE))


def _measure_minute(estimate: Estimate, now: float, accepted: Accepted) -> Estimate:
    """A quota that counts by the minute is used up whenever it throttles, so the last minute's calls are its size."""
    closed_for, began = estimate.opens - estimate.closed, estimate.earlier[0]
    if closed_for > LONG_CLOSING:
        began -= 1  # The minute may have gone in one burst, whose time other workers report only to the second.
    volume = accepted(began if MINUTE - MAX_PAUSE < now - began < MEMORY else now - MINUTE)
    if closed_for > LONG_CLOSING:  # The burst may also have begun before its last reopening.
        volume = max(volume, accepted(now - MINUTE))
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
