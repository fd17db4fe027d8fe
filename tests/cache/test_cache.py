"""The cache, through a real socket."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from oci_proxy.emulator import Script
from oci_proxy.state.location import make_store
from oci_proxy.state.store import transact
from tests.support.proxy import GROK, LLAMA, until
from tests.support.valkey import Relay, valkey_server

HEADER = "x-oci-proxy-cache"
EMBED, RERANK = "cohere.embed-v4.0", "cohere.rerank-v4.0-fast"
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}]


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
def start(start_proxy):
    return lambda cache=None, **settings: start_proxy(cache={"enabled": True} | (cache or {}), **settings)


async def outcome(proxy, text="Hello", **fields):
    reply = await proxy.chat(text, **{"temperature": 0} | fields)
    await until(lambda: not proxy.gateway.unattended)  # The entry is in the store.
    return reply.headers.get(HEADER)


def embed(proxy, inputs, **fields):
    return proxy.post("/v1/embeddings", {"model": EMBED, "input": inputs} | fields)


def streamed_text(reply):
    return "".join(one["delta"].get("content") or "" for chunk in reply.data[:-1] for one in chunk["choices"])


def rows(location):
    with closing(make_store(str(location), 30)) as store:
        return transact(store, lambda tx: tx.fetch(tx.names("cache/")))


async def test_it_is_off_by_default(proxy, oci):
    assert [await outcome(proxy, headers={HEADER: "use"}) for _ in range(2)] == [None, None]
    assert len(oci.requests) == 2


@pytest.mark.parametrize("first_streams", [False, True])
@pytest.mark.parametrize("fields", [{}, {"model": GROK, "tools": TOOLS, "tool_choice": "required"}, {"n": 2}])
async def test_a_repeat_gets_the_same_answer_streamed_or_whole(start, oci, fields, first_streams):
    proxy = await start()
    asking = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}], "temperature": 0} | fields

    async def answer(streams):
        if not streams:
            reply = await proxy.openai.chat.completions.create(**asking)
        else:
            async with proxy.openai.chat.completions.stream(**asking, stream_options={"include_usage": True}) as stream:
                reply = await stream.get_final_completion()
        calls = [(call.id, call.function.arguments) for call in reply.choices[0].message.tool_calls or ()]
        return [(one.message.content or "", one.finish_reason) for one in reply.choices], calls, reply.usage

    first = await answer(first_streams)
    paid_calls = len(oci.requests)
    await until(lambda: not proxy.gateway.unattended)
    assert await answer(True) == await answer(False) == first
    assert len(oci.requests) == paid_calls


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/v1/responses", {"model": LLAMA, "input": "Hi", "temperature": 0}, "usage"),
        ("/v1/completions", {"model": LLAMA, "prompt": "Hi", "temperature": 0, "logprobs": 1}, "choices"),
        (
            "/v1/messages",
            {"model": LLAMA, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 999, "temperature": 0},
            "content",
        ),
        ("/v1/rerank", {"model": RERANK, "query": "tide", "documents": ["moon", "low tide"]}, "results"),
    ],
)
async def test_every_api_hits_on_another_replica(start, oci, path, body, field):
    one, other = await start(), await start()
    first = await one.post(path, body)
    await until(lambda: not one.gateway.unattended)
    second = await other.post(path, body)
    assert (first.headers[HEADER], second.headers[HEADER], len(oci.requests)) == ("miss", "hit", 1)
    assert second.json[field] == first.json[field]


async def test_only_an_exact_repeat_at_temperature_zero_hits_unless_asked(start):
    proxy = await start()
    assert [await outcome(proxy), await outcome(proxy)] == ["miss", "hit"]
    for change in ({"text": "Hello!"}, {"model": GROK}, {"top_p": 0.5}, {"stop": ["zz"]}, {"tools": TOOLS}):
        assert await outcome(proxy, **change) == "miss", change
    assert [await outcome(proxy, temperature=1) for _ in range(2)] == ["uncacheable"] * 2
    assert [await outcome(proxy, temperature=1, headers={HEADER: "use"}) for _ in range(2)] == ["miss", "hit"]
    assert [await outcome(proxy, headers={HEADER: wish}) for wish in ("bypass", "Refresh")] == ["bypass", "miss"]
    assert "'use', 'refresh' or 'bypass'" in (await proxy.chat(headers={HEADER: "yes"})).error["message"]


async def test_embeddings_pay_only_for_the_inputs_that_changed(start, oci):
    proxy = await start()
    first = await embed(proxy, ["ebb", "flood"])
    second = await embed(proxy, ["neap", "flood", "ebb", "neap"])
    assert (second.headers[HEADER], b'"inputs":["neap"]' in oci.requests[-1].body) == ("partial", True)
    plain = await embed(proxy, ["neap", "flood", "ebb", "neap"])
    bypassed = await proxy.post(
        "/v1/embeddings", {"model": EMBED, "input": ["neap", "flood", "ebb", "neap"]}, headers={HEADER: "bypass"}
    )
    assert second.json["data"] == plain.json["data"] == bypassed.json["data"]
    assert (first.headers[HEADER], plain.headers[HEADER], plain.json["usage"]["total_tokens"]) == ("miss", "hit", 0)
    for change in ({"dimensions": 256}, {"input_type": "query"}, {"encoding_format": "base64"}):
        assert (await embed(proxy, ["ebb"], **change)).headers[HEADER] == "miss", change


async def test_entries_belong_to_their_key_unless_its_team_shares(start):
    teams = [{"name": "open", "share_cache": True}, {"name": "closed"}]
    members = {"a": "open", "b": "open", "c": "closed", "d": "closed", "e": None}
    keys = [{"name": name, "key": f"sk-{name}", "team": team} for name, team in members.items()]
    keys.append({"name": "f", "key": "sk-f", "team": "open", "upstreams": ["main"]})
    proxy = await start(teams=teams, api_keys=keys)
    outcomes = {name: await outcome(proxy, key=f"sk-{name}") for name in "abcdef"}
    assert outcomes == dict.fromkeys("acdef", "miss") | {"b": "hit"}


async def test_nothing_cut_short_failed_or_from_a_fallback_is_kept(start, oci, tmp_path):
    proxy = await start(models=[{"name": LLAMA, "fallbacks": [GROK]}])
    assert (await proxy.chat(temperature=0, max_tokens=2)).json["choices"][0]["finish_reason"] == "length"
    oci.script(Script(end="close", after=3))
    assert "error" in (await proxy.chat(temperature=0, stream=True)).data[-1]
    oci.script(Script(503))
    assert (await proxy.chat(temperature=0)).headers["x-oci-proxy-model"] == GROK
    await until(lambda: not proxy.gateway.unattended)
    assert rows(tmp_path / "state.db") == {}


async def test_a_hit_is_free_and_counted_apart(start):
    proxy = await start(prices={LLAMA: {"input": 1000, "output": 1000}})
    await outcome(proxy)
    [miss] = await proxy.gateway.state.usage(0, time.time() + 3600)
    await outcome(proxy)
    [both] = await proxy.gateway.state.usage(0, time.time() + 3600)
    assert miss["cost"] > 0 and both == miss | {"requests": 2, "cache_hits": 1}
    assert b'outcome="hit"} 1' in (await proxy.get("/metrics")).body


@pytest.mark.parametrize("leaver", ["first", "second", "both"])
async def test_requests_in_flight_share_one_call_whoever_leaves(start, start_oci, leaver):
    oci = await start_oci(token_interval=0.02, answer_tokens=40)
    proxy = await start(upstreams=[oci.upstream(name="main")])
    requests = {"first": asyncio.create_task(proxy.chat(temperature=0, stream=True))}
    await until(lambda: oci.requests)
    requests["second"] = asyncio.create_task(proxy.chat(temperature=0, stream=True))
    await until(lambda: any(record.cache == "shared" for record in proxy.gateway.open_requests))
    for name in requests if leaver == "both" else [leaver]:
        requests[name].cancel()
    replies = await asyncio.gather(*requests.values(), return_exceptions=True)
    await until(lambda: not proxy.gateway.open_requests and oci.requests[0].ended)
    assert (len(oci.requests), oci.requests[0].abandoned) == (1, leaver == "both")
    [row] = await proxy.gateway.state.usage(0, time.time() + 3600)
    assert (row["requests"], row["calls"]) == (2, 1)
    if leaver != "both":
        whole = (await proxy.chat(temperature=0, headers={HEADER: "bypass"})).json["choices"][0]["message"]["content"]
        assert streamed_text(replies[leaver == "first"]) == whole


async def test_a_hit_is_not_told_of_changes_to_another_requests_body(start):
    proxy = await start()
    replies = [await proxy.chat(temperature=0, **fields) for fields in ({"service_tier": "flex"}, {})]
    told = [(one.headers[HEADER], "service_tier" in one.headers.get("x-oci-proxy-adjusted", "")) for one in replies]
    assert told == [("miss", True), ("hit", False)]


async def test_a_request_does_not_wait_for_a_call_of_lower_priority(start, oci):
    proxy = await start(limits={"request_timeout": 20})
    oci.script(Script(end="hang", after=0))
    flex = asyncio.create_task(proxy.chat(temperature=0, service_tier="flex"))
    await until(lambda: oci.requests)
    assert (await outcome(proxy), flex.done()) == ("miss", False)
    flex.cancel()
    await asyncio.wait([flex])


async def test_a_request_that_shared_a_failed_call_makes_its_own(start, oci):
    proxy = await start()
    oci.script(Script(400, delay=1))
    first = asyncio.create_task(proxy.chat(temperature=0))
    await until(lambda: oci.requests)
    second = await proxy.chat(temperature=0)
    assert ((await first).status, second.status, second.headers[HEADER]) == (400, 200, "miss")


async def test_an_entry_ends_with_its_lifetime(start, tmp_path):
    proxy = await start({"lifetime": 5000})
    before = time.time()
    await outcome(proxy)
    [(name, row)] = rows(tmp_path / "state.db").items()
    assert before + 5000 <= int(row[1:13]) <= time.time() + 5001
    for stored in (b"@%012d%b" % (before - 1, row[13:]), row[:-1]):  # expired, and damaged
        with closing(sqlite3.connect(tmp_path / "state.db")) as db, db:
            db.execute("UPDATE state SET value = ? WHERE name = ?", (stored, name))
        assert [await outcome(proxy), await outcome(proxy)] == ["miss", "hit"]


async def test_the_oldest_entries_make_room(start, tmp_path):
    proxy = await start({"max_bytes": 200_000})
    for number in range(30):
        await embed(proxy, [f"row {number}"])
    await until(lambda: not proxy.gateway.unattended)
    assert 100_000 < sum(map(len, rows(tmp_path / "state.db").values())) <= 200_000
    assert [(await embed(proxy, [f"row {number}"])).headers[HEADER] for number in (29, 0)] == ["hit", "miss"]


async def test_a_store_that_fails_only_makes_it_miss(start):
    with valkey_server() as url:
        async with Relay(url) as relay:
            proxy = await start(state=relay.url)
            assert [await outcome(proxy), await outcome(proxy)] == ["miss", "hit"]
            relay.mode = "down"
            reply = await proxy.chat(temperature=0)
            assert (reply.status, reply.headers[HEADER]) == (200, "miss")
