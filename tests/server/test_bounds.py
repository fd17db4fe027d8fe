"""Requests in flight share a bounded amount of memory, and what is large is not held whole."""

import asyncio
import gzip
import json
from functools import partial

import aiohttp
import pytest

from oci_proxy.emulator import Script
from oci_proxy.gateway import service
from oci_proxy.gateway.operations import embedding_reply
from oci_proxy.state import State
from tests.state.support import DAY, Clock, sweep
from tests.support.chat import user
from tests.support.proxy import LLAMA, until

MIB = 2**20
KEYS = [{"name": name, "key": f"sk-{name}", "admin": True} for name in ("bulk", "person")]
PADDING = "x" * 300_000
EMBED = {"model": "cohere.embed-v4.0", "input": [f"row {number}" for number in range(200)], "dimensions": 256}
one_transport = pytest.mark.parametrize("transport", ["asyncio"])


def respond(proxy, key=None, **fields):
    return proxy.post("/v1/responses", {"model": LLAMA, "input": "Hello"} | fields, key=key)


async def test_large_requests_wait_while_another_key_and_small_ones_pass(start_proxy, oci):
    proxy = await start_proxy(limits={"memory_bytes": 6 * MIB}, api_keys=KEYS)
    budget, busy = proxy.gateway.memory, asyncio.Event()
    oci.script(Script(hold=busy, times=4))
    bulk = asyncio.gather(*(proxy.chat(key="sk-bulk", padding=PADDING) for _ in range(10)))
    await until(lambda: len(oci.requests) == 4 and budget.waiting == 6)
    assert 3 * MIB < budget.used < 6 * MIB
    assert b"oci_proxy_requests_waiting_for_memory 6.0" in (await proxy.get("/metrics", key="sk-person")).body
    assert (await proxy.chat(key="sk-person", padding=PADDING)).status == 200
    assert (await proxy.chat(key="sk-bulk")).status == 200
    assert budget.waiting == 6
    busy.set()
    assert [reply.status for reply in await bulk] == [200] * 10
    await until(lambda: budget.used == 0)


@one_transport
async def test_bodies_of_unknown_size_all_finish_though_each_needs_more_than_the_budget(start_proxy):
    proxy = await start_proxy(limits={"memory_bytes": MIB})
    body = json.dumps({"model": LLAMA, "messages": [user("Hi")], "padding": PADDING * 4}).encode()

    async def chunks():
        for start in range(0, len(body), 100_000):
            yield body[start : start + 100_000]
            await asyncio.sleep(0)

    path, zipped = "/v1/chat/completions", {"Content-Encoding": "gzip"}
    sending = [proxy.request("POST", path, data=chunks()) for _ in range(4)]
    sending += [proxy.post(path, gzip.compress(body), headers=zipped) for _ in range(4)]
    assert [reply.status for reply in await asyncio.gather(*sending)] == [200] * 8
    await until(lambda: proxy.gateway.memory.used == 0)


@one_transport
async def test_the_wait_for_memory_ends(start_proxy, oci):
    proxy = await start_proxy(limits={"memory_bytes": MIB, "memory_wait": 0.05})
    busy = asyncio.Event()
    oci.script(Script(hold=busy))
    holder = asyncio.create_task(proxy.chat(padding=PADDING))
    await until(lambda: oci.requests)
    reply = await proxy.chat(padding=PADDING)
    assert (reply.status, reply.headers["retry-after"]) == (429, "1")
    assert "limits.memory_bytes" in reply.error["message"]
    busy.set()
    assert (await holder).status == 200


@one_transport
async def test_text_items_and_references_have_limits(start_proxy):
    proxy = await start_proxy(limits={"text_bytes": 5000, "input_items": 50, "request_bytes": 100_000})
    assert (await proxy.chat(padding="QUJD" * 5000)).status == 200
    assert "limits.text_bytes" in (await proxy.chat(padding="QUJD" * 5000 + "🙂")).error["message"]
    assert "limits.input_items" in (await respond(proxy, input=[user("a")] * 51)).error["message"]
    assert (await respond(proxy, input=[user("word " * 2000) | {"id": "long"}])).status == 200
    assert (await respond(proxy, input=[{"id": "long"}] * 2)).status == 200
    assert "limits.request_bytes" in (await respond(proxy, input=[{"id": "long"}] * 20)).error["message"]


@one_transport
async def test_what_would_be_repeated_many_times_is_refused(proxy, oci):
    assert "other than 'input'" in (await respond(proxy, instructions="x" * 8_000_000)).error["message"]
    echoed = {"model": LLAMA, "prompt": "x" * 100_000, "n": 100, "echo": True}
    assert (await proxy.post("/v1/completions", echoed)).error["param"] == "echo"
    ranked = {"model": "cohere.rerank-v4.0-fast", "query": "a", "documents": [{}], "rank_fields": ["f"] * 101}
    assert (await proxy.post("/v1/rerank", ranked)).error["param"] == "rank_fields"
    assert oci.requests == []


async def test_an_embedding_reply_in_parts_is_the_same_reply(proxy, monkeypatch):
    whole = await proxy.post("/v1/embeddings", EMBED)
    monkeypatch.setattr(embedding_reply, "WHOLE_REPLY_BYTES", 1000)
    parts = await proxy.post("/v1/embeddings", EMBED)
    assert "content-length" in whole.headers and parts.headers["transfer-encoding"] == "chunked"
    assert parts.body == whole.body and parts.headers["content-type"] == "application/json"


async def test_an_embedding_reply_that_fails_midway_cannot_pass_for_a_whole_one(proxy, oci, monkeypatch, logs):
    monkeypatch.setattr(embedding_reply, "WHOLE_REPLY_BYTES", 1000)
    late = asyncio.Event()
    scripts = {True: Script(body={"embeddings": [[0.123456789] * 4] * 96}), False: Script(400, hold=late)}
    monkeypatch.setattr(oci, "_next_script", lambda *_: scripts[b'"row 0"' in oci.requests[-1].body])
    async with proxy.http.post(f"{proxy.url}/v1/embeddings", json=EMBED) as reply:
        await reply.content.readuntil(b'"index":95')
        late.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    await until(lambda: [event["status"] for event in logs if event["event"] == "request"] == [400])


async def test_neither_another_keys_saves_nor_a_jump_of_the_clock_destroy_anything(start_proxy, monkeypatch):
    clock = Clock()
    started = clock.now
    monkeypatch.setattr(service, "State", partial(State, clock=clock))
    spender = {"name": "spender", "key": "sk-spender", "budget": {"period": "daily", "tokens": 5}}
    proxy = await start_proxy(api_keys=[*KEYS, spender], responses={"max_bytes": 60_000})
    state = proxy.gateway.state
    kept = (await respond(proxy, "sk-person")).json["id"]
    assert (await respond(proxy, "sk-spender", max_output_tokens=16)).status == 200
    await state.usage(0, 1)
    flood = []
    for number in range(8):
        clock.now += 1
        flood.append((await respond(proxy, "sk-bulk", input=f"{number} {'x' * 10_000}")).json["id"])
    assert (await proxy.get(f"/v1/responses/{flood[0]}", key="sk-bulk")).status == 404

    clock.now += 10 * DAY
    for _ in range(3):
        await respond(proxy, "sk-spender", max_output_tokens=16)
        await state.usage(0, 1)
        await sweep(state)
        clock.now += 3600
    clock.now = started
    assert (await respond(proxy, "sk-person", previous_response_id=kept)).status == 200
    assert (await respond(proxy, "sk-spender")).error["code"] == "insufficient_quota"
