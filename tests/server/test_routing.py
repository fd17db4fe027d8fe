"""Hangs, hedging and conversation affinity, through real sockets."""

import asyncio
from collections import Counter

import pytest

from oci_proxy.core.affinity import tag_of
from oci_proxy.emulator import Script
from oci_proxy.settings import Settings
from oci_proxy.upstream.pool import Pool
from tests.support.chat import content, text_event
from tests.support.proxy import GROK, LLAMA, until

HANG = Script(delay=3600, times=None)
one_transport = pytest.mark.parametrize("transport", ["asyncio"])


@pytest.fixture
async def regions(oci, start_oci):
    return {"a": oci, "b": await start_oci(), "c": await start_oci()}


@pytest.fixture
def start_three(start_proxy, regions):
    def start(priorities=(0, 0, 0), **settings):
        places = zip(regions.items(), priorities, strict=True)
        return start_proxy(upstreams=[one.upstream(name=name, priority=at) for (name, one), at in places], **settings)

    return start


def server(reply):
    return reply.headers["x-oci-proxy-upstream"]


async def upstreams(proxy):
    return {one["name"]: one for one in (await proxy.get("/console/api/overview")).json["upstreams"]}


async def is_served(proxy, patience, **fields):
    try:
        async with asyncio.timeout(patience):
            return (await proxy.chat(**fields)).status == 200
    except TimeoutError:
        return False


@pytest.mark.slow
@pytest.mark.parametrize("gives_up", ["client", "request_timeout"])
async def test_few_fail_once_one_of_three_upstreams_has_hung_for_5_s(start_three, oci, gives_up):
    limits = {"request_timeout": 2} if gives_up == "request_timeout" else {}
    proxy = await start_three(limits=limits, retries={"eject_seconds": 1})
    oci.script(HANG)
    loop, late = asyncio.get_running_loop(), []
    began = loop.time()

    async def client(stream):
        while (elapsed := loop.time() - began) < 8 or len(late) < 100:
            served = await is_served(proxy, 2 if gives_up == "client" else None, stream=stream)
            late.extend([served] * (elapsed > 5))
            await asyncio.sleep(0.1)

    await asyncio.gather(*(client(stream) for stream in (False, True) * 3))
    assert late.count(False) < 0.02 * len(late)
    status = (await upstreams(proxy))["a"]
    assert (status["health"], status["problem"], status["ejected"]) == ("down", "hung", [LLAMA])
    assert b'oci_proxy_upstream_up{upstream="a"} 0' in (await proxy.get("/metrics")).body

    oci.scripts.clear()
    async with asyncio.timeout(30):
        while (await upstreams(proxy))["a"]["health"] != "healthy":
            assert await is_served(proxy, None)
            await asyncio.sleep(0.1)


@one_transport
async def test_a_client_that_gives_up_on_all_alike_ejects_nothing(start_three, regions):
    proxy = await start_three()
    for _ in range(6):
        await proxy.chat()
    for region in regions.values():
        region.script(HANG)
    for _ in range(2):
        assert not any(await asyncio.gather(*(is_served(proxy, 0.4) for _ in range(15))))
    await until(lambda: not proxy.gateway.open_requests)
    assert {(one["health"], *one["ejected"]) for one in (await upstreams(proxy)).values()} == {("healthy",)}


@one_transport
async def test_a_lone_upstream_that_outlasts_the_request_timeout_is_down(start_proxy, oci):
    proxy = await start_proxy(limits={"request_timeout": 0.5})
    oci.script(HANG)
    assert {reply.status for reply in await asyncio.gather(*(proxy.chat() for _ in range(5)))} == {504}
    status = (await upstreams(proxy))["main"]
    assert (status["health"], status["problem"], status["ejected"]) == ("down", "hung", [])


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hedge_answers_for_a_silent_upstream_and_both_calls_are_counted(start_three, regions, logs, stream):
    proxy = await start_three((0, 1, 2), retries={"hedge_after": 0.2})
    records = []
    proxy.gateway.observers.append(lambda _, record: records.append(record))
    regions["a"].script(Script(events=[], end="hang"))
    reply = await proxy.chat(stream=stream, **({"stream_options": {"include_usage": True}} if stream else {}))
    assert content(reply).count("emulator") == 1 and server(reply) == "b"
    await until(lambda: records and regions["a"].requests[0].abandoned)
    assert sorted(charge.upstream for charge in records[0].charges) == ["a", "b"] and not regions["c"].requests
    usage = (reply.data[-2] if stream else reply.json)["usage"]
    assert usage["prompt_tokens"] == regions["b"].totals[LLAMA].input_tokens
    billed = sum(charge.usage.input for charge in records[0].charges)
    assert sum(row["input_tokens"] for row in await proxy.gateway.state.usage(0, 2**32)) == billed
    assert billed > usage["prompt_tokens"]
    assert next(event for event in logs if event["event"] == "request")["hedges"] == 1
    assert b'outcome="cancelled",upstream="a"} 1' in (await proxy.get("/metrics")).body


@one_transport
async def test_the_first_call_can_still_win_and_outlives_a_hedge_that_fails(start_three, regions):
    proxy = await start_three((0, 1, 1), retries={"hedge_after": 0.01}, models=[{"name": LLAMA, "upstreams": "a,b"}])
    for script in (Script(delay=3600), Script(503)):
        regions["b"].requests.clear()
        regions["a"].script(Script(hold=(hold := asyncio.Event())))
        regions["b"].script(script)
        asking = asyncio.create_task(proxy.chat(stream=True))
        await until(lambda: regions["b"].requests)
        hold.set()
        assert server(await asking) == "a"
        await regions["b"].requests[0].ended.wait()


@one_transport
async def test_no_hedge_once_a_token_has_come_and_none_by_default(start_three, regions):
    events = [text_event("One"), text_event(" two"), {"finishReason": "stop"}]
    regions["a"].script(Script(events=events, interval=0.4), Script(delay=0.3))
    assert content(await (await start_three((0, 1, 1), retries={"hedge_after": 0.6})).chat(stream=True)) == "One two"
    assert server(await (await start_three((0, 1, 1))).chat()) == "a"
    assert regions["b"].requests == regions["c"].requests == []


@one_transport
async def test_a_client_that_leaves_ends_both_calls_and_hedges_keep_to_the_budget(start_three, regions):
    proxy = await start_three((0, 1, 2), retries={"hedge_after": 0.01, "budget": 0})
    for region in regions.values():
        region.script(HANG)
    asking = [asyncio.create_task(proxy.chat()) for _ in range(14)]
    await until(lambda: (len(regions["a"].requests), len(regions["b"].requests)) == (14, 10))
    await asyncio.sleep(0.05)
    for task in asking:
        task.cancel()
    await until(lambda: not proxy.gateway.open_requests)
    await until(lambda: all(call.abandoned for region in regions.values() for call in region.requests))
    assert [len(region.requests) for region in regions.values()] == [14, 10, 0]
    assert proxy.gateway.in_flight.count == 0


@one_transport
async def test_a_named_conversation_stays_on_one_upstream_on_every_replica(start_three):
    replicas = [await start_three(), await start_three()]
    homes = set()
    for name in "abcdef":
        ways = [{"prompt_cache_key": name}] + [
            {"headers": {one: name}} for one in ("X-Claude-Code-Session-Id", "session-id")
        ]
        (home,) = {server(await proxy.chat(**way)) for proxy in replicas for way in ways}
        homes.add(home)
    assert len(homes) == 3
    assert [server(await replicas[0].chat()) for _ in range(3)] == ["a", "b", "c"]
    proxy = await start_three(conversation_affinity=False)
    assert [server(await proxy.chat(prompt_cache_key="a")) for _ in range(3)] == ["a", "b", "c"]


@one_transport
async def test_a_conversation_moves_while_its_upstream_fails_and_then_returns(start_three, regions):
    proxy = await start_three()
    home = server(await proxy.chat(prompt_cache_key="one"))
    regions[home].script(Script(503, times=3))
    (refuge,) = {server(await proxy.chat(prompt_cache_key="one")) for _ in range(3)}
    assert refuge != home == server(await proxy.chat(prompt_cache_key="one"))


@one_transport
async def test_a_chain_of_responses_starts_in_turn_and_stays_with_its_upstream_and_model(start_three):
    settings = {"models": [{"name": "chat", "split": {LLAMA: 1, GROK: 1}}]}
    replicas = [await start_three(**settings), await start_three(**settings)]
    homes = []
    for model in (LLAMA, LLAMA, LLAMA, "chat", "chat", "chat"):
        previous, places = None, set()
        for proxy in replicas * 2:
            reply = await proxy.post("/v1/responses", {"model": model, "input": "Hi", "previous_response_id": previous})
            previous = reply.json["id"]
            places.add((server(reply), reply.headers["x-oci-proxy-model"]))
        ((home, _),) = places
        homes.append(home)
    assert homes[:3] == ["a", "b", "c"]


@one_transport
async def test_a_conversation_keeps_its_model_of_a_split(start_proxy):
    proxy = await start_proxy(models=[{"name": "chat", "split": {LLAMA: 1, GROK: 1}}], conversation_affinity=False)

    async def models(**fields):
        return {(await proxy.chat(model="chat", **fields)).headers["x-oci-proxy-model"] for _ in range(4)}

    named = [await models(prompt_cache_key=name) for name in "abcdef"]
    roles = ("user", "assistant", "user")
    unnamed = [await models(messages=[{"role": role, "content": text} for role in roles]) for text in "abcdef"]
    for found in (named, unnamed):
        assert {len(one) for one in found} == {1} and set.union(*found) == {LLAMA, GROK}


def test_conversations_spread_by_weight_and_only_a_lost_upstreams_move():
    pool = Pool(
        Settings(upstreams=[{"name": "a", "weight": 2}, {"name": "b"}, {"name": "c"}, {"name": "d", "priority": 1}])
    )
    tags = [tag_of(f"session {number}") for number in range(4000)]
    homes = {tag: pool.order("m", (), tag)[0].name for tag in tags}
    shares = {name: count / len(tags) for name, count in Counter(homes.values()).items()}
    assert shares == pytest.approx({"a": 0.5, "b": 0.25, "c": 0.25}, abs=0.02)
    assert {homes[tag] for tag in tags if pool.order("m", "ab", tag)[0].name != homes[tag]} == {"c"}
