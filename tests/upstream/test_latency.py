"""Hung and slow upstreams, in a simulation of the pool on its own clock."""

import heapq
from collections import Counter
from itertools import count
from math import inf
from random import Random
from types import SimpleNamespace

import pytest

from oci_proxy.settings import Settings
from oci_proxy.upstream.health import verdict
from oci_proxy.upstream.pool import Pool


def simulate(seconds_on, *, patience=lambda: 2, rate=10, seconds=60, priorities=(0, 0, 0), tag=None, first=None):
    """Returns each call as its start, its upstream and whether it was answered; the ejections seen; and the pool."""
    clock = SimpleNamespace(now=0)
    upstreams = [{"name": name, "priority": priority} for name, priority in zip("abc", priorities, strict=True)]
    pool = Pool(Settings(upstreams=upstreams), lambda: clock.now)
    calls, ending, ejected, numbers = [], [], set(), count()
    for start in (number / rate for number in range(1, int(seconds * rate))):
        while ending and ending[0][0] <= start:
            clock.now, _, member, call, outcome = heapq.heappop(ending)
            pool.latency.ended(member.health, call, bool(first), clock.now, outcome)
            if outcome == "answered":
                pool.succeeded(member, "m")
        clock.now = start
        member = pool.order("m", (), tag)[0]
        call = SimpleNamespace(model="m", started=start, first_content=first and start + first)
        pool.latency.began(member.health, call, bool(first))
        takes, waits = seconds_on(member.name, start), patience()
        outcome = "answered" if takes <= waits else "abandoned"
        heapq.heappush(ending, (start + min(takes, waits), next(numbers), member, call, outcome))
        calls.append((start, member.name, takes <= waits))
        ejected |= {one.name for one in pool.members if one.health.is_ejected("m")}
    return calls, ejected, pool


def failed_share(calls, after):
    outcomes = [answered for start, _, answered in calls if start > after]
    return outcomes.count(False) / len(outcomes)


def judged(pool):
    found = verdict([pool.members[0].health.report(None)])
    return found["health"], found["problem"]


def a_hangs(usual):
    return lambda name, _: inf if name == "a" else usual


@pytest.mark.parametrize("usual", [0.05, 0.6, 1.5])
@pytest.mark.parametrize(("priorities", "seconds"), [((0, 0, 0), 5), ((0, 1, 1), 7)])  # A standby is tried first.
def test_a_hung_upstream_loses_its_traffic_though_clients_give_up_first(usual, priorities, seconds):
    calls, ejected, pool = simulate(a_hangs(usual), priorities=priorities)
    assert failed_share(calls, after=seconds) < 0.02
    assert (ejected, judged(pool)) == ({"a"}, ("down", "hung"))


def test_it_loses_it_long_before_patient_clients_give_up():
    calls, _, _ = simulate(a_hangs(0.1), patience=lambda: 300)
    assert failed_share(calls, after=5) < 0.02


def test_it_loses_it_if_it_hangs_in_the_middle_of_its_streams():
    calls, _, _ = simulate(a_hangs(0.2), first=0.1)
    assert failed_share(calls, after=5) < 0.02


def test_a_lone_conversation_leaves_a_hung_upstream():
    home = simulate(lambda *_: 0.1, seconds=1, tag="abcd1234")[0][0][1]
    _, ejected, _ = simulate(lambda name, _: inf if name == home else 0.1, rate=0.4, tag="abcd1234")
    assert ejected == {home}


def test_a_slow_upstream_is_left_as_the_last_resort_until_it_is_quick_again():
    calls, _, pool = simulate(lambda name, _: 5 if name == "a" else 0.3, patience=lambda: 300)
    assert Counter(name for start, name, _ in calls if start > 5)["a"] <= 3
    assert judged(pool) == ("degraded", "slow") and len(pool.order("m", ())) == 3

    calls, _, pool = simulate(lambda name, at: 5 if name == "a" and at < 8 else 0.3, patience=lambda: 300)
    assert Counter(name for start, name, _ in calls if start > 20)["a"] > 120
    assert judged(pool) == ("healthy", None)


@pytest.mark.parametrize("priorities", [(0, 0, 0), (0, 1, 1)])
@pytest.mark.parametrize("begins", [0, 20])
def test_giving_up_on_all_alike_ejects_nothing(priorities, begins):
    _, ejected, _ = simulate(lambda _, at: inf if begins <= at < 40 else 0.1, priorities=priorities)
    assert not ejected


@pytest.mark.parametrize("share", [0.05, 0.3, 0.8])
@pytest.mark.parametrize("rate", [1, 10])
def test_long_requests_and_impatient_clients_among_the_others_eject_nothing(share, rate):
    rng = Random(1)
    _, ejected, _ = simulate(
        lambda *_: 20 if rng.random() < share else 0.2, patience=lambda: rng.choice([2, 300]), rate=rate, seconds=200
    )
    assert not ejected
