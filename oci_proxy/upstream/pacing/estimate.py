"""What a quota seems to be, going by the calls that OCI accepted between its throttles.

A quota closes when a call is throttled, and reopens when one gets through. Between two reopenings, OCI accepts just
its allowance, whether it counts by bucket, by fixed window or by sliding window. That measures the rate, and the time
between them is the cycle. Each cycle starts a little under the rate and ends a little over it. One that ends without a
throttle shows that the quota has grown, and then the pace rises steeply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import log

from oci_proxy.core.conversation import Json
from oci_proxy.upstream.pacing.history import MINUTE, Volume

FIRST_GAIN, GAIN_PER_CYCLE, OVERDUE_GAIN = 0.92, 0.2, 0.35
CYCLE_CALLS = 50  # One throttle in so many calls is the price of following the quota.
MIN_CALLS = 20  # A rate is measured over at least so many calls, or else over `MAX_CYCLES`.
MAX_CYCLES = 3
FIRST_PAUSE, MAX_PAUSE = 0.2, 4.0
FORGOTTEN_AFTER = 5 * MINUTE

Accepted = Callable[[float], Volume]
"""What OCI has accepted since a time, from every worker."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """One quota as of its latest throttle. Times are on the worker's monotonic clock."""

    rate: float  # calls a second
    size: float  # their mean tokens
    token_weight: float  # 0 if the quota seems to count requests, and 1 if tokens
    cycle: float
    closed: float
    opens: float
    earlier: tuple[float, ...]  # when it reopened before, latest first
    rates: tuple[float, ...] = ()  # those measured before, latest first
    is_measured: bool = False  # Otherwise it is a first guess, since the quota was not in full use before.
    version: int = 1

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
        return FIRST_GAIN + GAIN_PER_CYCLE * cycles + OVERDUE_GAIN * max(cycles - 1, 0) ** 3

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
    weight, version = (old.token_weight, old.version + 1) if old else (0.5, 1)
    blank = Estimate(1, 0, weight, 1, now, now + FIRST_PAUSE, (first_call,), version=version)
    return _measure(blank, now, accepted)


def closed_again(old: Estimate, now: float, accepted: Accepted) -> Estimate:
    """The quota closed while it was in full use, which ends a cycle."""
    earlier = (old.opens, *old.earlier)[: MAX_CYCLES if old.is_measured else 1]
    opens = now + min(1 / old.rate, MAX_PAUSE)
    rates = (old.rate, *old.rates)[: 3 * MAX_CYCLES] if old.is_measured else ()
    new = replace(old, closed=now, opens=opens, earlier=earlier, rates=rates, is_measured=True, version=old.version + 1)
    new = _measure(new, now, accepted)
    if _is_sliding(new):
        return replace(new, rate=1.5 * rates[-1], rates=())
    if old.is_measured and old.size and new.size:
        # Whichever the quota counts stays the steadier from one cycle to the next.
        calls, tokens = new.rate / old.rate, new.rate * new.size / (old.rate * old.size)
        weight = old.token_weight + 2 * (abs(log(calls)) - abs(log(tokens)))
        new = replace(new, token_weight=min(max(weight, 0), 1))
    return new


def still_closed(old: Estimate, now: float, first_call: float, accepted: Accepted) -> Estimate:
    """A probe was throttled too. The pauses grow, since OCI blocks those who retry fast."""
    pause = min(
        max((now - old.closed) * 0.7, old.opens - old.closed if not old.is_measured else 1 / old.rate), MAX_PAUSE
    )
    if now + pause / 4 < first_call + MINUTE < now + pause:  # That is when a sliding minute has room again.
        pause = first_call + MINUTE - now
    return _measure(replace(old, opens=now + pause, version=old.version + 1), now, accepted)


def recounted(old: Estimate, now: float, accepted: Accepted) -> Estimate:
    """A call that had been counted as accepted was throttled after all."""
    return _measure(old, now, accepted)


def _measure(estimate: Estimate, now: float, accepted: Accepted) -> Estimate:
    """Measures on the assumption that the quota reopens at `opens`. If it does not, it is measured again."""
    opens, closed_for = estimate.opens, estimate.opens - estimate.closed
    for reopened in estimate.earlier:
        span = min(opens - reopened, MINUTE)
        volume = accepted(max(reopened, now - MINUTE))
        if volume.calls >= MIN_CALLS:
            break
    size = volume.tokens / volume.sized if volume.sized else estimate.size
    span = max(span, min(now - reopened, MINUTE))
    rate = max(volume.calls, 1) / span
    if estimate.is_measured:
        cycle = max(opens - estimate.earlier[0], CYCLE_CALLS / rate, 1)
    else:
        # Demand may have been far under the quota, so a brief closing must not slow it for long.
        rate = max(rate if span > 1 or closed_for > FIRST_PAUSE * 2 else volume.calls, 1 / closed_for)
        cycle = min(max(span, 1), 5 * closed_for)
    return replace(estimate, rate=rate, size=size, cycle=min(cycle, MINUTE))


def _is_sliding(estimate: Estimate) -> bool:
    """Whether each slower pace is throttled like the last. Such throttles are not a matter of pace."""
    steps = list(pairwise((estimate.rate, *estimate.rates)[::MAX_CYCLES]))
    return len(steps) == 3 and all(0.5 < new / old < 0.95 for new, old in steps)
