"""Budgets under fan-outs, bursts and clients that leave, and how the operator hears of them."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from oci_proxy.emulator import Script
from oci_proxy.settings import Settings
from oci_proxy.state import Query
from tests.support.metrics import scrape
from tests.support.proxy import GROK, LLAMA, until
from tests.support.valkey import valkey_server

EMBED, RERANK = "cohere.embed-v4.0", "cohere.rerank-v4.0-fast"
CAP = 20_000
PRICES = {"*": {"input": 1000, "output": 1000, "search_unit": 1}}  # A token costs 0.001.
one_transport = pytest.mark.parametrize("transport", ["asyncio"])
on_each_transport_and_unit = pytest.mark.parametrize(
    ("transport", "budget"), [("thread", {"tokens": CAP}), ("asyncio", {"cost": CAP / 1000})]
)


async def totals(proxy):
    await until(lambda: not proxy.gateway.open_requests)
    (row,) = await proxy.gateway.state.report(Query(0, 2e10, ()))
    return row


async def abandon(oci, request, calls):
    """Sends a request, and hangs up once OCI has this many more calls."""
    expected = len(oci.requests) + calls
    task = asyncio.create_task(request)
    await until(lambda: len(oci.requests) >= expected or task.done())
    task.cancel()
    return (await asyncio.gather(task, return_exceptions=True))[0]


@on_each_transport_and_unit
async def test_every_call_of_a_fan_out_is_counted_before_any_is_made(start_proxy, oci, budget):
    proxy = await start_proxy(api_keys=[{"key": "sk-1", "budget": budget}], prices=PRICES)
    prompts = {"model": LLAMA, "prompt": ["word " * 8000] * 4, "max_tokens": 1}
    inputs = {"model": EMBED, "input": ["word " * 80] * 2000}
    for reply in (
        await proxy.chat("word " * 8000, n=128, max_tokens=1, key="sk-1"),
        await proxy.chat(n=4, max_tokens=8000, model=GROK, key="sk-1"),
        await proxy.post("/v1/completions", prompts, key="sk-1"),
        await proxy.post("/v1/embeddings", inputs, key="sk-1"),
    ):
        assert (reply.status, reply.error["code"]) == (429, "insufficient_quota")
        assert "fewer choices" in reply.error["message"]
    assert not oci.requests
    assert (await proxy.chat(n=8, max_tokens=100, key="sk-1")).status == 200


@one_transport
async def test_a_token_rate_counts_the_prompt_of_each_call(start_proxy, oci):
    proxy = await start_proxy(api_keys=[{"key": "sk-1", "tokens_per_minute": CAP}])
    assert "can never fit" in (await proxy.chat("word " * 800, n=128, key="sk-1")).error["message"]
    assert not oci.requests


@on_each_transport_and_unit
async def test_a_burst_passes_a_teams_budget_by_one_call_at_most(start_proxy, oci, budget):
    keys = [{"key": f"sk-{number}", "team": "data"} for number in range(3)]
    settings = {"api_keys": keys, "teams": [{"name": "data", "budget": budget}], "prices": PRICES}
    replicas = [await start_proxy(**settings), await start_proxy(**settings)]
    oci.answer_tokens = 4000
    oci.script(Script(hold=(busy := asyncio.Event()), times=300))
    burst = [asyncio.create_task(replicas[n % 2].chat(max_tokens=4000, key=f"sk-{n % 3}")) for n in range(300)]
    await until(lambda: sum(task.done() for task in burst) + len(oci.requests) == 300, timeout=60)
    busy.set()
    assert sorted(reply.status for reply in await asyncio.gather(*burst)) == [200] * 5 + [429] * 295
    used = oci.totals[LLAMA].input_tokens + oci.totals[LLAMA].output_tokens
    assert CAP <= used < CAP + 4100
    for proxy in replicas:
        await totals(proxy)
    assert "The team 'data' has used up" in (await replicas[0].chat(key="sk-0")).error["message"]


@on_each_transport_and_unit
async def test_abandoned_embeddings_spend_the_budget(start_proxy, oci, budget):
    proxy = await start_proxy(api_keys=[{"key": "sk-1", "budget": budget}], prices=PRICES)
    oci.script(Script(hold=asyncio.Event(), times=20))
    body = {"model": EMBED, "input": "word " * 8000}
    for _ in range(20):
        last = await abandon(oci, proxy.post("/v1/embeddings", body, key="sk-1"), 1)
        await until(lambda: not proxy.gateway.open_requests)
    assert (len(oci.requests), last.error["code"]) == (2, "insufficient_quota")
    row = await totals(proxy)
    assert row["input_tokens"] == pytest.approx(CAP, rel=0.05) and row["estimated_requests"] == 2
    assert row["cost"] == row["input_tokens"] / 1000


@pytest.mark.parametrize(
    ("path", "body", "calls", "counted"),
    [
        ("rerank", {"model": RERANK, "query": "q", "documents": ["d"] * 101}, 1, {"search_units": 2, "cost": 2}),
        ("moderations", {"input": ["one", "three"]}, 2, {"characters": 8, "cost": None}),
        ("embeddings", {"model": EMBED, "input": ["four"] * 100}, 2, {"input_tokens": 100, "characters": 400}),
        ("completions", {"model": LLAMA, "prompt": ["four"] * 3}, 3, {"input_tokens": 15}),
    ],
    ids=["rerank", "moderations", "embeddings", "completions"],
)
async def test_abandoned_work_of_every_kind_reaches_the_ledger(start_proxy, oci, path, body, calls, counted):
    proxy = await start_proxy(prices=PRICES)
    oci.script(Script(hold=asyncio.Event(), times=calls))
    await abandon(oci, proxy.post(f"/v1/{path}", body), calls)
    assert (await totals(proxy)).items() >= {"requests": 1, "errors": 0, "calls": calls, **counted}.items()


@one_transport
async def test_a_call_that_oci_refuses_is_free(start_proxy, oci):
    proxy = await start_proxy(prices=PRICES)
    oci.script(Script(400))
    await proxy.post("/v1/embeddings", {"model": EMBED, "input": "four"})
    assert (await totals(proxy)).items() >= {"errors": 1, "calls": 0, "input_tokens": 0, "cost": 0}.items()


@one_transport
async def test_budgets_are_in_the_metrics_and_end_users_are_not(start_proxy, oci):
    key = {"name": "ci", "key": "sk-1", "team": "data", "admin": True, "budget": {"tokens": CAP}}
    proxy = await start_proxy(api_keys=[key], teams=[{"name": "data", "budget": {"cost": 50}}], prices=PRICES)
    await proxy.chat(key="sk-1", user="ann@example.com")
    row = await totals(proxy)
    seen = await scrape(proxy, key="sk-1")
    assert seen.by("holder", "budget_limit") == {"key": CAP, "team": 50}
    assert seen.sum("budget_spent", holder="key", unit="tokens") == row["input_tokens"] + row["output_tokens"] > 0
    assert seen.sum("budget_spent", holder="team", unit="cost") == row["cost"]
    assert set(seen.by("unit", "budget_spent")) == {"tokens", "cost"} and 'name="data"' in seen.text
    assert "example.com" not in seen.text


class Receiver:
    def __init__(self):
        self.events, self.refusals, self.tokens = [], 0, set()

    async def receive(self, request):
        self.tokens.add(request.headers.get("Authorization"))
        if self.refusals:
            self.refusals -= 1
            return web.Response(status=500)
        self.events.append(await request.json())
        await asyncio.sleep(0.05)  # long enough for the other replica to find the same threshold
        return web.Response(status=204)


@pytest.fixture
async def receiver(stack):
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/secret-path", receiver.receive)
    server = await stack.enter_async_context(TestServer(app))
    url = str(server.make_url("/secret-path"))
    receiver.settings = {
        "url": url,
        "thresholds": [50, 100],
        "interval": 0.01,
        "headers": {"Authorization": "Bearer t"},
    }
    return receiver


@one_transport
@pytest.mark.parametrize("store", ["sqlite", "valkey"])
async def test_each_threshold_is_posted_once_by_two_replicas(start_proxy, oci, stack, receiver, logs, store):
    settings = {"api_keys": [{"key": "sk-1", "team": "<data>"}], "budget_webhook": receiver.settings}
    settings["teams"] = [{"name": "<data>", "budget": {"tokens": 1000}}]
    if store == "valkey":
        settings["state"] = stack.enter_context(valkey_server())
    one, other = await start_proxy(**settings), await start_proxy(**settings)
    oci.answer_tokens, receiver.refusals = 600, 2

    def reported():
        return sum(log["event"] == "budget_threshold_reported" for log in logs)

    await one.chat(key="sk-1")
    await until(lambda: reported() == 1)
    await other.chat(key="sk-1")
    await until(lambda: reported() == 2)
    await start_proxy(**settings)  # A restart repeats nothing.
    await asyncio.sleep(0.2)
    half, whole = receiver.events
    assert (
        half.items() >= {"holder": "team", "name": "<data>", "unit": "tokens", "threshold": 50, "limit": 1000}.items()
    )
    assert 600 < half["spent"] < 1000 < whole["spent"] and whole["threshold"] == 100 and half["id"] != whole["id"]
    assert "'&lt;data&gt;' has reached 50%" in half["text"] and receiver.tokens == {"Bearer t"}
    assert [log["cause"] for log in logs if log["event"] == "budget_webhook_failed"] == ["it answered 500"] * 2
    assert "secret-path" not in str(logs)


@one_transport
async def test_a_reload_can_add_the_webhook_and_a_new_limit_starts_afresh(start_proxy, oci, receiver):
    proxy = await start_proxy(api_keys=[{"key": "sk-1"}])
    oci.answer_tokens = 600
    for count, limit in enumerate((1000, 2000), start=1):
        changes = {"api_keys": [{"key": "sk-1", "budget": {"tokens": limit}}], "budget_webhook": receiver.settings}
        await proxy.gateway.reload(Settings(**{**dict(proxy.gateway.settings), **changes}))
        await proxy.chat(key="sk-1")
        await until(lambda count=count: len(receiver.events) == count)
    assert [(event["limit"], event["threshold"]) for event in receiver.events] == [(1000, 50), (2000, 50)]
