"""Pacing and turns, through real sockets. Rates and waits are in tests/upstream/test_pacing.py."""

import asyncio
from collections import Counter

import pytest

from oci_proxy.emulator import Quota, Script
from oci_proxy.settings import Settings
from tests.support.metrics import scrape
from tests.support.proxy import GROK, LLAMA, until

EMBED = "cohere.embed-english-v3.0"
KEYS = [
    {"name": "boss", "key": "boss", "priority": "high", "admin": True},
    {"name": "ann", "key": "ann"},
    {"name": "bob", "key": "bob"},
    {"name": "bulk", "key": "bulk", "priority": "low"},
    {"name": "capped", "key": "capped", "max_concurrent": 2},
]
one_transport = pytest.mark.parametrize("transport", ["asyncio"])


@pytest.fixture
def start(start_proxy):
    return lambda limits=None, **settings: start_proxy(
        **{"api_keys": KEYS, "retries": {}, "limits": {"quota_wait": 60} | (limits or {})} | settings
    )


def order_of_calls(proxy):
    """Returns a function that gives the keys of the served requests, in the order of their last calls to OCI."""
    calls = []

    def observe(caller, record):
        if record.served_by:
            calls.append((record.served_by.started, caller.key_name))

    proxy.gateway.observers.append(observe)
    return lambda: [name for _, name in sorted(calls)]


async def test_until_a_throttle_nothing_is_paced_or_shared(start, logs):
    proxy = await start()
    assert {reply.status for reply in await asyncio.gather(*(proxy.chat(key="bulk") for _ in range(8)))} == {200}
    assert proxy.gateway.pacer.paced() == [] and not any("quota_wait_ms" in event for event in logs)
    assert not any("QuotaSharing" in repr(task) for task in asyncio.all_tasks())


async def test_a_person_is_served_beside_a_bulk_job(start, oci, logs):
    oci.set_quotas(Quota(20, window=1, burst=4))
    proxy = await start()
    bulk = [asyncio.create_task(proxy.chat(key="bulk")) for _ in range(24)]
    await until(lambda: oci.throttled[LLAMA] or all(task.done() for task in bulk))
    assert [(await proxy.chat(key="ann", stream=stream)).status for stream in (False, True)] == [200, 200]
    assert {reply.status for reply in await asyncio.gather(*bulk)} == {200}
    assert oci.totals[LLAMA].requests == 26 and oci.throttled[LLAMA] < 24 + 10


async def test_waiting_calls_go_by_priority_and_then_by_key_in_turn(start, oci):
    proxy = await start(quotas=[{"requests_per_minute": 6000}])
    order, lane = order_of_calls(proxy), proxy.gateway.pacer.lane("main", LLAMA)
    lane.state(1, None)  # After one call, this holds the others until all have arrived.
    await proxy.chat(key="boss")
    proxy.gateway.settings.limits.quota_wait = 600
    requests = []
    for key, tier in [("bulk", None), ("boss", "flex"), *[("ann", None)] * 3, *[("bob", None)] * 2, ("boss", None)]:
        requests.append(asyncio.create_task(proxy.chat(key=key, service_tier=tier)))
        await until(lambda: proxy.gateway.pacer.waiting == len(requests))
    assert (await scrape(proxy, key="boss")).sum("calls_waiting_for_quota") == 8
    lane.state(6000, None)
    replies = await asyncio.gather(*requests)
    assert order()[1:] == ["boss", "ann", "bob", "ann", "bob", "ann", "bulk", "boss"]
    assert "service_tier=emulated" in replies[1].headers["x-oci-proxy-adjusted"]
    assert not any("serviceTier" in record.json["chatRequest"] for record in oci.requests)


@pytest.mark.parametrize("stream", [False, True])
@one_transport
async def test_a_wait_ends_in_a_429_that_names_the_limit(start, oci, logs, stream):
    oci.set_quotas(Quota(1, "fixed", window=600))
    proxy = await start({"quota_wait": 0.3})
    await proxy.chat(key="ann")
    reply = await proxy.chat(key="ann", stream=stream)
    assert (reply.status, reply.error["code"]) == (429, "rate_limit_exceeded")
    assert "limits.quota_wait" in reply.error["message"] and "throttled" in reply.error["message"]
    assert int(reply.headers["retry-after"]) >= 1 and reply.headers["opc-request-id"]
    assert [event["model"] for event in logs if event["event"] == "quota_reached"] == [LLAMA]
    assert proxy.gateway.pacer.waiting == 0


@one_transport
async def test_a_stated_quota_refuses_at_once_what_it_cannot_serve_in_time(start, oci):
    models = [{"name": "fast", "model_id": LLAMA}]
    proxy = await start({"quota_wait": 10}, models=models, quotas=[{"model": "fast", "requests_per_minute": 1}])
    replies = [await proxy.chat(key="ann", model=model) for model in ("fast", LLAMA, GROK)]
    assert ([reply.status for reply in replies], len(oci.requests)) == ([200, 429, 200], 2)
    assert 30 < int(replies[1].headers["retry-after"]) <= 62
    [quota] = (await proxy.get("/console/api/overview", key="boss")).json["quotas"]
    assert (quota["model"], quota["stated"]["requests_per_minute"]) == (LLAMA, 1)
    assert (await scrape(proxy, key="boss")).sum("quota_per_minute", source="stated", unit="requests") == 1


@one_transport
async def test_another_upstream_or_a_fallback_with_room_comes_before_waiting(start, oci, start_oci):
    spare = await start_oci()
    upstreams = [oci.upstream(name="main"), spare.upstream(name="spare", priority=1)]
    models = [{"name": LLAMA, "fallbacks": [GROK]}]
    proxy = await start(upstreams=upstreams, models=models, quotas=[{"requests_per_minute": 1}])
    replies = [await proxy.chat(key="ann") for _ in range(4)]
    served = [(reply.headers["x-oci-proxy-model"], reply.headers["x-oci-proxy-upstream"]) for reply in replies]
    assert served == [(LLAMA, "main"), (LLAMA, "spare"), (GROK, "main"), (GROK, "spare")]


@one_transport
async def test_a_client_that_leaves_the_queue_makes_no_call(start, oci):
    proxy = await start({"quota_wait": 600}, quotas=[{"requests_per_minute": 1}])
    await proxy.chat(key="ann")
    leaving = asyncio.create_task(proxy.chat(key="ann"))
    await until(lambda: proxy.gateway.pacer.waiting)
    leaving.cancel()
    await until(lambda: not proxy.gateway.open_requests)
    assert (proxy.gateway.pacer.waiting, proxy.gateway.in_flight.count, len(oci.requests)) == (0, 0, 1)


async def test_a_large_embedding_outlasts_the_wait_and_pays_for_each_call_once(start, oci, logs):
    oci.script(Script(), Script(429, times=3))
    oci.set_quotas(Quota(10, window=1, burst=2))
    proxy = await start({"quota_wait": 0.05})
    body = {"model": EMBED, "input": ["a"] * (96 * 4 + 1), "encoding_format": "base64"}
    reply = await proxy.post("/v1/embeddings", body, key="ann")
    assert [row["index"] for row in reply.json["data"]] == list(range(96 * 4 + 1))
    assert oci.totals[EMBED].requests == 5
    await until(lambda: not proxy.gateway.open_requests)
    assert logs[-1]["quota_wait_ms"] > 0


async def test_one_keys_slow_requests_leave_places_for_others(start, oci):
    proxy = await start({"in_flight": 8, "queue_size": 3, "queue_timeout": 60})
    oci.script(Script(hold=(busy := asyncio.Event()), times=7))
    flood = [asyncio.create_task(proxy.chat(key="ann")) for _ in range(12)]
    await until(lambda: len(oci.requests) == 7 and sum(task.done() for task in flood) == 2)
    assert (await proxy.chat(key="bob")).status == 200
    busy.set()
    assert Counter(reply.status for reply in await asyncio.gather(*flood)) == {200: 10, 429: 2}
    await until(lambda: not proxy.gateway.in_flight.count)


async def test_a_key_over_its_own_limit_takes_no_place(start, oci):
    proxy = await start({"in_flight": 3, "queue_size": 0})
    oci.script(Script(hold=(busy := asyncio.Event()), times=2))
    flood = [asyncio.create_task(proxy.chat(key="capped")) for _ in range(12)]
    await until(lambda: len(oci.requests) == 2)
    assert (await proxy.chat(key="bob")).status == 200
    await until(lambda: sum(task.done() for task in flood) == 10)
    assert proxy.gateway.in_flight.entered == 3
    busy.set()
    await asyncio.gather(*flood)


@one_transport
async def test_a_request_that_is_refused_a_place_uses_none_of_its_keys_limit(start, oci):
    keys = [{"name": "ann", "key": "ann", "requests_per_minute": 2}]
    proxy = await start({"in_flight": 1, "queue_size": 0}, api_keys=keys)
    oci.script(Script(hold=(busy := asyncio.Event())))
    first = asyncio.create_task(proxy.chat(key="ann"))
    await until(lambda: oci.requests)
    for _ in range(3):
        assert "limits.in_flight" in (await proxy.chat(key="ann")).json["error"]["message"]
    busy.set()
    assert (await first).status == 200
    await until(lambda: not proxy.gateway.in_flight.count)
    assert (await proxy.chat(key="ann")).status == 200
    assert "requests_per_minute" in (await proxy.chat(key="ann")).json["error"]["message"]


@one_transport
async def test_places_go_by_priority_and_a_full_queue_makes_way(start, oci):
    proxy = await start({"in_flight": 1, "queue_size": 4, "queue_timeout": 60})
    order, limiter = order_of_calls(proxy), proxy.gateway.in_flight
    oci.script(Script(hold=(busy := asyncio.Event())))
    requests = []
    for key in ("ann", "bulk", "bulk", "ann", "ann"):
        requests.append(asyncio.create_task(proxy.chat(key=key)))
        await until(lambda: limiter.count + limiter.waiting == len(requests))
    requests.append(asyncio.create_task(proxy.chat(key="boss")))
    assert (await requests[2]).status == 429
    busy.set()
    await asyncio.gather(*requests)
    assert order() == ["ann", "boss", "ann", "ann", "bulk"]


@pytest.mark.parametrize("places", [1, 3])
async def test_every_call_of_a_fan_out_takes_a_place(start_proxy, oci, places):
    proxy = await start_proxy(limits={"in_flight": places})
    records = []
    proxy.gateway.observers.append(lambda _, record: records.append(record))
    reply = await proxy.post("/v1/completions", {"model": GROK, "prompt": ["a", "b", "c"], "n": 3})
    assert len(reply.json["choices"]) == 9
    await until(lambda: records)
    calls = records[0].attempts
    most_open = max(sum(other.started <= call.started < other.ended for other in calls) for call in calls)
    assert (most_open, proxy.gateway.in_flight.count) == (places, 0)


@pytest.mark.parametrize(
    ("quota", "words"),
    [({"model": "m"}, "needs `requests"), ({"upstream": "x", "tokens_per_minute": 1}, "not an upstream")],
)
def test_a_stated_quota_is_checked(quota, words):
    with pytest.raises(Exception, match=words):
        Settings(quotas=[quota])
