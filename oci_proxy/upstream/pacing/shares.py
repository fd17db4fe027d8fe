"""How the workers and replicas that use one quota divide it. Each works out its own share from the same reports."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from oci_proxy.upstream.pacing.estimate import Estimate
from oci_proxy.upstream.pacing.history import MINUTE, Volume, total
from oci_proxy.upstream.pacing.turns import LOW, MAX_PASSED_OVER, Flow

AGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, *range(20, 57, 4), *range(58, 65))
MIN_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class Report:
    """One worker's use of one quota."""

    waiting: Collection[Flow]
    light_use: float  # the share of the quota that goes to its flows that do not wait
    accepted: Sequence[Volume]  # in the last so many seconds, for each of `AGES`
    estimate: Estimate | None  # with times counted from the report's

    def accepted_within(self, seconds: float) -> Volume:
        at = min(max(bisect_left(AGES, seconds), 1), len(AGES) - 1)
        part = min(max((seconds - AGES[at - 1]) / (AGES[at] - AGES[at - 1]), 0), 1)
        return total(
            ([(1 - part) * value for value in self.accepted[at - 1]], [part * value for value in self.accepted[at]])
        )

    @property
    def first_call_age(self) -> float:
        """Seconds since its first call of the last minute, at most."""
        most = self.accepted_within(MINUTE).calls
        return next(age for age, volume in zip(AGES, self.accepted, strict=True) if volume.calls >= most)


def spread(own: Collection[Flow], peers: Sequence[Report]) -> Mapping[Flow, int]:
    """On how many workers each flow waits."""
    return Counter([*own, *(flow for peer in peers for flow in peer.waiting)])


def share(own: Collection[Flow], light_use: float, peers: Sequence[Report]) -> float:
    """Flows that do not wait keep what they use. The others divide the rest by priority, and then evenly by key."""
    workers = spread(own, peers)
    keys = Counter(flow.rank for flow in workers)
    weights = {rank: MAX_PASSED_OVER ** (LOW - rank) for rank in keys}
    mine = sum(weights[flow.rank] / keys[flow.rank] / workers[flow] for flow in own) / (sum(weights.values()) or 1)
    rest = max(1 - light_use - sum(peer.light_use for peer in peers), 0.1)
    return min(max(light_use + rest * mine, MIN_SHARE), 1)
