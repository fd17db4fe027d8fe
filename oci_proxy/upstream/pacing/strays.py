"""Tells a quota's throttles from strays, which OCI may send at any pace.

Slowing for each stray would end at a standstill. A quota does not throttle calls that are paced under its rate, so
lone throttles of such calls give strays away. While they keep coming, only a cluster of throttles slows the pace.
"""

from math import inf

LONE_RUN = 4  # A throttle is lone if it comes at least so many calls after the last.
CLUSTER = 5  # Three throttles within so many calls are never strays.
EVIDENCE_CALLS = 60  # Two lone throttles within so many slow calls show strays, for as many more.


class StrayFilter:
    """One lane's latest throttles, placed by its count of calls. A slow call is one under the learned rate."""

    def __init__(self) -> None:
        self._calls = self._slow_calls = self._wary_until = 0
        self._last = self._before_last = self._last_evidence = -inf

    def count_call(self, *, is_slow: bool) -> None:
        self._calls += 1
        self._slow_calls += is_slow

    def count_throttle(self, *, is_slow: bool) -> bool:
        """Returns whether it is a stray."""
        if is_slow and self._calls - self._last >= LONE_RUN:
            if self._slow_calls - self._last_evidence < EVIDENCE_CALLS:
                self._wary_until = self._slow_calls + EVIDENCE_CALLS
            self._last_evidence = self._slow_calls
        is_clustered = self._calls - self._before_last < CLUSTER
        self._before_last, self._last = self._last, self._calls
        return self._slow_calls < self._wary_until and not is_clustered
