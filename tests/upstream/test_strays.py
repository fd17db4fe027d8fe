"""Throttles that OCI sends whatever the pace, on an injected clock."""

import pytest

from benchmarks.quota.loads import Clients, Load
from benchmarks.quota.simulation import simulate
from oci_proxy.emulator import Quota
from oci_proxy.upstream.pacing.strays import EVIDENCE_CALLS, StrayFilter

BULK = Clients("bulk", "low", count=32)
pytestmark = pytest.mark.usefixtures("logs")


@pytest.mark.parametrize(
    ("quota", "settled", "seconds"), [(Quota(20, window=1), 20, 50), (Quota(120, "fixed"), 120, 240)]
)
def test_the_quota_is_used_although_one_call_in_twenty_is_throttled(quota, settled, seconds):
    assert simulate(Load("", quota, [BULK], seconds, settled), stray_throttles=0.05).used() >= 0.9


def throttle_after(strays, calls, is_slow=True):
    for _ in range(calls):
        strays.count_call(is_slow=is_slow)
    return strays.count_throttle(is_slow=is_slow)


def test_lone_throttles_of_slow_calls_are_strays_and_a_cluster_is_not():
    strays = StrayFilter()
    assert [throttle_after(strays, calls) for calls in (20, 20, 1, 1, 20)] == [False, True, True, False, True]
    assert not throttle_after(strays, EVIDENCE_CALLS)


def test_throttles_above_the_rate_show_no_strays():
    strays = StrayFilter()
    assert not any(throttle_after(strays, 20, is_slow=False) for _ in range(10))
