"""Tells a quota's throttles from strays, which OCI may send at any pace.

Slowing for each stray would end at a standstill. Strays come alone, but a quota that is passed throttles call after
call. So a throttle counts only in a cluster, or late in a cycle, when the pace is meant to pass the quota.
"""

from collections import deque

SPAN = 10  # A cluster lies within so many calls.
TO_CORRECT, TO_BEGIN = 4, 5  # The throttles in one. It takes more to slow calls that do not wait already.
# So much of a cycle must have gone for a lone throttle to end it. After a stray, the pace must rise to make up for it.
DUE, DUE_AFTER_STRAY = 0.6, 1.2
AFTERMATH = 0.15  # For so much of a cycle the quota is still nearly full, so a throttle is no sign of strays.


class StrayFilter:
    """One lane's latest throttles, placed by the order in which their calls were sent, since replies overtake."""

    def __init__(self) -> None:
        self._numbers: deque[int] = deque(maxlen=4 * SPAN)
        self._due = DUE
        self._is_correcting = False

    @property
    def has_strays(self) -> bool:
        """Whether there has been one in this cycle."""
        return self._due > DUE

    def begins_pacing(self, number: int) -> bool:
        """Whether a throttle shows a quota, while no call waits for one."""
        return self._cluster(number) >= TO_BEGIN

    def ends_cycle(self, number: int, cycles: float, *, by_minute: bool = False) -> bool:
        """Whether a throttle comes from a quota that is in full use. `cycles` is how much of its cycle has gone."""
        cluster = self._cluster(number)
        if cluster >= TO_CORRECT or self._is_correcting or cycles >= self._due:
            # Early throttles that come close together show that the rate is too high, and one cut is seldom enough.
            # A minute that has shrunk closes for long instead.
            self._is_correcting = cluster > 1 and cycles < DUE and not by_minute
            return True
        if cycles > AFTERMATH:
            self._due = DUE_AFTER_STRAY
        return False

    def start_cycle(self) -> None:
        self._due = DUE

    def _cluster(self, number: int) -> int:
        """Notes a throttled call, and returns the size of the largest cluster that it is in."""
        self._numbers.append(number)
        near = [other for other in self._numbers if abs(other - number) < SPAN]
        return max(sum(first <= other < first + SPAN for other in near) for first in near if first <= number)
