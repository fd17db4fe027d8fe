"""Teams, and the bill that the ledger gives for them."""

import asyncio
import json

import pytest

from oci_proxy.emulator import Script
from oci_proxy.state import Query
from tests.support.chat import TOOLS, user
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA, until

EMBED, RERANK = "cohere.embed-v4.0", "cohere.rerank-v4.0-fast"
SESSION = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.fixture
def transport():
    return "asyncio"


async def report(proxy, *groups):
    await until(lambda: not proxy.gateway.open_requests)
    return await proxy.gateway.state.report(Query(0, 2e10, groups))


async def test_members_share_their_teams_limits_and_need_both_lists_of_models(start_proxy):
    keys = [{"key": "ann", "team": "data", "models": ["meta.*", "xai.*"]}, {"key": "bob", "team": "data"}, "eve"]
    team = {"name": "data", "models": ["meta.*", "google.*"], "requests_per_minute": 2}
    proxy = await start_proxy(api_keys=keys, teams=[team], models=[LLAMA, GROK, GEMINI])
    seen = {key: [one["id"] for one in (await proxy.get("/v1/models", key=key)).json["data"]] for key in ("ann", "bob")}
    assert seen == {"ann": [LLAMA], "bob": [LLAMA, GEMINI]}
    assert [(await proxy.chat(key="ann", model=model)).status for model in (GROK, GEMINI, LLAMA)] == [404, 404, 200]
    assert (await proxy.chat(key="bob")).headers["x-ratelimit-remaining-requests"] == "0"
    assert "The team 'data' has reached a rate limit" in (await proxy.chat(key="ann")).error["message"]
    assert (await proxy.chat(key="eve")).status == 200


async def test_characters_equal_the_emulators_own_count(start_proxy, oci):
    proxy = await start_proxy(prices={"*": {"characters": 100}})
    name = TOOLS[0]["function"]["name"]
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": '{"city": "Zürich"}'}}
    turns = [
        {"role": "system", "content": "Be brief."},
        user("Grüße, 你好 🌧?"),
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "snow"},
    ]
    cases = [{"n": 2}, {"tools": TOOLS}, {"tools": TOOLS, "messages": turns}]
    requests = [
        proxy.chat("Grüße 🌧", model=model, stream=stream, **fields)
        for model in (LLAMA, GROK, GEMINI, GPT_OSS, COHERE, COHERE_VISION)
        for stream in (False, True)
        for fields in (cases[:1] if model == COHERE_VISION else cases)
    ]
    requests.append(proxy.post("/v1/embeddings", {"model": EMBED, "input": ["你好 🌧"] * 100, "dimensions": 256}))
    requests.append(proxy.post("/v1/rerank", {"model": RERANK, "query": "rain", "documents": ["sun", "rain 🌧"]}))
    assert {reply.status for reply in await asyncio.gather(*requests)} == {200}
    rows = await report(proxy, "model")
    assert {row["model"]: row["characters"] for row in rows} == {m: one.characters for m, one in oci.totals.items()}
    assert oci.totals[EMBED].characters == 400 and oci.totals[RERANK].characters == 13
    assert [row["cost"] for row in rows] == pytest.approx([row["characters"] / 10_000 for row in rows])


async def test_each_call_counts_under_the_upstream_and_model_that_served_it(start_proxy, start_oci, oci):
    other = await start_oci()
    settings = {"upstreams": [oci.upstream(name="one"), other.upstream(name="other")]}
    settings |= {"api_keys": [{"key": "ann", "team": "data"}], "teams": [{"name": "data"}]}
    proxy = await start_proxy(**settings, models=[{"name": LLAMA, "fallbacks": [GROK]}])
    await proxy.post("/v1/embeddings", {"model": EMBED, "input": ["four"] * 100, "dimensions": 256}, key="ann")
    for emulator in (oci, other):
        emulator.script(Script(503))
    await proxy.chat(key="ann")
    rows = await report(proxy, "team", "upstream", "model")
    assert {(row["team"], row["upstream"], row["model"]): row["input_tokens"] for row in rows} == {
        ("data", name, model): total.input_tokens
        for name, emulator in (("one", oci), ("other", other))
        for model, total in emulator.totals.items()
    }
    assert (len(rows), sum(row["requests"] for row in rows), sum(row["calls"] for row in rows)) == (3, 2, 3)


async def test_the_priority_tier_is_priced_only_where_it_was_sent(start_proxy, oci):
    proxy = await start_proxy(prices={"*": {"input": 1e6, "priority_factor": 2}})
    for model in (GPT_5, COHERE):
        await proxy.chat(model=model, service_tier="priority")
    assert ["serviceTier" in call.json["chatRequest"] for call in oci.requests] == [True, False]
    assert [row["cost"] / row["input_tokens"] for row in await report(proxy, "model")] == [1, 2]


async def test_end_users_are_named_by_each_api_or_by_a_header(start_proxy):
    proxy = await start_proxy(end_users={"header": "X-User-Email"})
    await proxy.chat(user="ann")
    await proxy.chat(user="ignored", safety_identifier="ann")
    await proxy.chat(user="ignored", headers={"X-User-Email": "bob@example.com"})
    await proxy.post("/v1/responses", {"model": LLAMA, "input": "Hi", "safety_identifier": "x" * 999})
    await proxy.post("/v1/embeddings", {"model": EMBED, "input": "Hi", "user": "ann"})
    with_sessions = (f"user_cy_account__session_{SESSION}", json.dumps({"device_id": "dee", "session_id": SESSION}))
    for user_id in ("ann", *with_sessions):
        body = {"model": LLAMA, "messages": [user("Hi")], "max_tokens": 5, "metadata": {"user_id": user_id}}
        await proxy.post("/v1/messages", body)
    await proxy.chat()
    counted = {row["user"]: row["requests"] for row in await report(proxy, "user")}
    assert counted == {"": 1, "ann": 4, "bob@example.com": 1, "dee": 1, "user_cy_account_": 1, "x" * 128: 1}


async def test_end_users_can_be_left_out(start_proxy):
    proxy = await start_proxy(end_users={"max_per_key": 0})
    await proxy.chat(user="ann")
    assert [row["user"] for row in await report(proxy, "user")] == [""]
