"""The pacer against the emulator's quotas, on an injected clock."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks.quota import plan
from benchmarks.quota.loads import Clients, Load
from benchmarks.quota.simulation import run_on_injected_clock, simulate
from oci_proxy.emulator import Quota
from oci_proxy.settings import Settings
from oci_proxy.upstream.pacing.pacer import Pacer
from oci_proxy.upstream.pacing.strays import TO_BEGIN
from oci_proxy.upstream.pacing.turns import HIGH, LOW, NORMAL, FairQueue, Flow

BUCKET = Quota(10, window=1)
BULK = Clients("bulk", "low", count=32)
MIXED = Clients("bulk", "low", count=32, tokens=(200, 3000))
pytestmark = pytest.mark.usefixtures("logs")


def holds(trace, start=None, end=None):
    return trace.used(start, end) >= 0.9 and trace.throttled(start, end) <= 0.05


async def throttle_for(lane, seconds):
    """A cluster of throttles after 4 s, and then a throttled probe every 4 s."""
    for calls in (TO_BEGIN, *[1] * (seconds // 4 - 1)):
        await asyncio.sleep(4)
        for _ in range(calls):
            lane.throttled(lane.count(), None)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_person_on_any_worker_goes_ahead_of_a_bulk_job(workers):
    person = Clients("person", per_second=1, is_regular=True, worker=workers - 1)
    bulk = Clients("bulk", "low", count=32, worker=0)
    trace = simulate(Load("A", BUCKET, [bulk, person], 40, 10, workers))
    served, asked = trace.served("person")
    assert holds(trace) and served == asked >= 29 and trace.p95_wait("person") < 1


@pytest.mark.parametrize(("workers", "small_worker"), [(1, None), (2, None), (2, 1)])
def test_keys_get_equal_shares_wherever_their_clients_are(workers, small_worker):
    clients = [Clients("large", count=36), Clients("small", count=4, worker=small_worker)]
    trace = simulate(Load("B", BUCKET, clients, 40, 10, workers))
    assert holds(trace) and trace.smallest_share() >= 0.45


@pytest.mark.parametrize(
    ("quota", "workers"),
    [(Quota(90, "fixed"), 1), (Quota(90, "sliding"), 1), (Quota(90), 1), (Quota(120, "sliding"), 2)],
)
def test_a_minute_that_goes_in_one_burst_is_learned(quota, workers):
    assert holds(simulate(Load("", quota, [BULK], 240, 120, workers)))


@pytest.mark.parametrize(
    ("quota", "counts"), [(Quota(200_000, "sliding", "tokens"), "tokens"), (Quota(120, burst=10), "requests")]
)
def test_it_learns_what_the_quota_counts(quota, counts, logs):
    person = Clients("person", per_second=0.2, is_regular=True)
    trace = simulate(Load("", quota, [MIXED, person], 480, 180))
    learned = [event for event in logs if event["event"] == "quota_learned"][-1]
    assert holds(trace) and learned["counts"] == counts
    assert learned[f"{counts}_per_minute"] == pytest.approx(quota.limit, rel=0.1)


@pytest.mark.parametrize("kind", ["bucket", "fixed", "sliding"])
def test_it_settles_within_three_windows_of_a_change(kind):
    trace = simulate(Load("", Quota(160, kind, swing=300), [BULK], 900, 0))
    assert holds(trace, 480, 600) and holds(trace, 780, 900)


@pytest.mark.parametrize("seed", [5, 8])
def test_late_news_between_two_workers_brings_no_run_of_throttles(seed):
    assert holds(simulate(replace(plan.PERSON_AND_BULK, workers=2), seed, jitter=0.04))


@pytest.mark.parametrize("swing", [20, 22, 24])
def test_a_bucket_of_one_second_is_followed_within_three_wherever_the_change_falls(swing):
    trace = simulate(Load("", replace(BUCKET, swing=swing), [BULK], 3 * swing, 0))
    assert all(figure.is_met for figure in plan.settling([trace]))


@pytest.mark.parametrize(("kind", "seed"), [("sliding", 4), ("fixed", 3)])
def test_a_minute_of_tokens_is_followed_with_a_margin(kind, seed):
    trace = simulate(Load("", Quota(100_000, kind, "tokens"), [MIXED], 300, 60), seed)
    assert trace.used() >= 0.92 and trace.throttled() <= 0.04


def test_it_waits_out_a_penalty():
    assert holds(simulate(Load("", Quota(10, window=1, penalty=5), [BULK], 60, 30)))


def test_a_stated_quota_is_never_passed_by_two_workers():
    load = Load("", Quota(120, "sliding"), [BULK], 150, 30, workers=2)
    trace = simulate(load, quotas=[{"requests_per_minute": 120}])
    assert trace.used() >= 0.9 and trace.throttled() == 0


def test_low_priority_is_not_starved():
    trace = simulate(Load("", BUCKET, [Clients("busy", "high", count=32), BULK], 50, 10))
    assert 0.04 <= trace.smallest_share() <= 0.06


def test_stray_throttles_do_not_bring_it_to_a_standstill():
    trace = simulate(Load("", Quota(20, window=1), [BULK], 120, 60), stray_throttles=0.05)
    assert trace.used() > 0.4


def test_one_stray_throttle_does_not_slow_a_quiet_model_and_is_forgotten():
    async def play():
        lane = Pacer(Settings(), asyncio.get_running_loop().time).lane("oci", "m")
        flow = Flow(NORMAL, "key")
        lane.answered(lane.count(), 10)
        await asyncio.sleep(50)
        lane.throttled(lane.count(), None)
        await asyncio.sleep(10)
        for _ in range(20):
            assert lane.has_room(flow)
            lane.take(flow, 10)
            await asyncio.sleep(0.01)
        await asyncio.sleep(300)
        assert lane.has_room(flow) and not lane.is_paced

    run_on_injected_clock(play())


def test_retry_after_points_to_the_end_of_a_used_up_minute():
    async def play():
        lane = Pacer(Settings(), asyncio.get_running_loop().time).lane("oci", "m")
        for _ in range(30):
            lane.answered(lane.count(), 10)
        await throttle_for(lane, 20)
        return lane.likely_wait(Flow(NORMAL, "key"))

    assert run_on_injected_clock(play()) == pytest.approx(40, abs=1)


def test_turns_follow_cost_and_an_idle_key_saves_none_up():
    queue, costs, order = FairQueue(), {"a": 3, "b": 1, "late": 1}, []

    def serve(times):
        for _ in range(times):
            flow, item = queue.peek()
            queue.took_turn(flow, costs[flow.owner])
            queue.discard(flow, item)
            order.append(flow.owner)

    for number in range(50):
        queue.add(Flow(HIGH, "a"), number)
        queue.add(Flow(HIGH, "b"), number)
    serve(40)
    assert order.count("a") == 10
    for number in range(50):
        queue.add(Flow(HIGH, "late"), number)
    serve(14)
    assert 5 <= order.count("late") <= 7 and queue.ahead_of(Flow(LOW, "c")) == len(queue)


def test_a_call_larger_than_the_quota_slows_nobody_else():
    clients = [Clients("person", per_second=1, is_regular=True), Clients("huge", "low", count=2, tokens=(300_000,) * 2)]
    trace = simulate(Load("", Quota(200_000, "sliding", "tokens"), clients, 120, 20))
    served, asked = trace.served("person")
    assert served == asked >= 99 and trace.p95_wait("person") < 0.1 and trace.throttled() < 0.2


def test_an_outage_at_a_quiet_time_is_not_taken_for_a_tiny_quota():
    async def play():
        lane = Pacer(Settings(), asyncio.get_running_loop().time).lane("oci", "m")
        lane.answered(lane.count(), 10)
        await throttle_for(lane, 24)
        await asyncio.sleep(30)
        return lane.estimate.rate * lane.estimate.gain(asyncio.get_running_loop().time())

    assert run_on_injected_clock(play()) > 5


def test_one_large_call_does_not_close_a_quota_that_was_learned_from_small_ones():
    large = Clients("large", per_second=0.1, is_regular=True, tokens=(9000, 9000))
    assert holds(simulate(Load("", BUCKET, [BULK, large], 30, 10)))


def test_an_item_that_is_added_twice_waits_once():
    queue, flow = FairQueue(), Flow(NORMAL, "key")
    queue.add(flow, "call")
    queue.add(flow, "call")
    queue.discard(flow, "call")
    assert (len(queue), queue.peek()) == (0, None)
