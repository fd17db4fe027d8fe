"""Throttles that OCI sends whatever the pace, on an injected clock."""

import pytest

from benchmarks.quota.loads import Clients, Load
from benchmarks.quota.simulation import simulate
from oci_proxy.emulator import Quota
from oci_proxy.upstream.pacing.strays import StrayFilter

BULK = Clients("bulk", "low", count=32)
pytestmark = pytest.mark.usefixtures("logs")


@pytest.mark.parametrize(
    ("quota", "settled", "seconds"), [(Quota(20, window=1), 20, 50), (Quota(120, "fixed"), 120, 240)]
)
def test_the_quota_is_used_although_one_call_in_twenty_is_throttled(quota, settled, seconds):
    assert simulate(Load("", quota, [BULK], seconds, settled), stray_throttles=0.05).used() >= 0.9


@pytest.mark.parametrize(("per_second", "workers"), [(1, 1), (30, 1), (10, 2)])
def test_strays_with_no_quota_cost_almost_nothing(per_second, workers):
    load = Load("", Quota(10**6), [Clients("key", per_second=per_second)], 400 / per_second, 0, workers)
    trace = simulate(load, stray_throttles=0.05)
    assert trace.throttled() > 0.02 and trace.p95_wait("key") < 0.2
    assert all(is_served and end - start < 1 for _, start, end, is_served in trace.requests)


def test_a_cluster_goes_by_the_order_of_sending_and_not_of_replies():
    strays = StrayFilter()
    assert not any(strays.begins_pacing(number) for number in range(0, 500, 20))
    assert [strays.begins_pacing(number) for number in (609, 600, 604, 602, 607)] == [False] * 4 + [True]


def test_a_lone_throttle_ends_only_a_late_cycle_and_a_later_one_after_a_stray():
    assert StrayFilter().ends_cycle(40, cycles=0.8)
    strays = StrayFilter()
    assert [strays.ends_cycle(number, number / 50) for number in (20, 40, 65)] == [False, False, True]
