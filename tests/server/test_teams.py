"""Limits, the ledger and the history, as a team sees them through the API."""

import asyncio
import json
import random
import time
from collections import Counter

import pytest

from oci_proxy.emulator import Script
from tests.support.chat import TOOLS, content, text_event, user
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA, until


def ledger(proxy):
    return proxy.gateway.state.usage(0, time.time() + 3600)


async def test_the_ledger_equals_the_emulators_count(start_proxy, oci):
    proxy = await start_proxy(api_keys=[{"name": name, "key": name} for name in ("ann", "bob")], retries={"backoff": 0})
    chance, asked = random.Random(7), Counter()

    def request():
        key, model = chance.choice(["ann", "bob"]), chance.choice([LLAMA, GROK, GEMINI, GPT_OSS, COHERE])
        text, fields = "word " * chance.randint(1, 50), {"model": model, "stream": chance.random() < 0.5}
        path, body = chance.choice(
            [
                ("chat/completions", fields | {"messages": [user(text)], "tools": TOOLS}),
                ("chat/completions", fields | {"messages": [user(text)], "n": 2}),
                ("completions", fields | {"prompt": [text, "Hi"]}),
                ("responses", fields | {"input": text}),
                ("messages", fields | {"messages": [user(text)], "max_tokens": 5}),
                ("embeddings", {"model": "cohere.embed-v4.0", "input": [text] * 100, "dimensions": 256}),
            ]
        )
        asked[key, body["model"]] += 1
        return proxy.post(f"/v1/{path}", body, key=key)

    oci.script(Script(503, times=2))  # retried, and billed once
    assert {reply.status for reply in await asyncio.gather(*(request() for _ in range(60)))} == {200}
    await until(lambda: not proxy.gateway.open_requests)
    rows = await ledger(proxy)
    assert {(row["key"], row["model"]): row["requests"] for row in rows} == asked
    assert not any(row["errors"] or row["estimated_requests"] for row in rows)
    for model, total in oci.totals.items():
        counted = [
            sum(row[name] for row in rows if row["model"] == model) for name in ("input_tokens", "output_tokens")
        ]
        assert counted == [total.input_tokens, total.output_tokens], model


async def test_errors_and_abandoned_streams_are_counted(proxy, oci):
    oci.script(Script(400), Script(events=[text_event("x" * 400)], end="hang"))
    await proxy.chat()
    async with proxy.http.post(
        f"{proxy.url}/v1/chat/completions", json={"model": LLAMA, "messages": [user("Hi")], "stream": True}
    ):
        pass
    await until(lambda: not proxy.gateway.open_requests)
    (row,) = await ledger(proxy)
    assert row.items() >= {"requests": 2, "errors": 1, "estimated_requests": 1, "output_tokens": 100}.items()


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"requests_per_minute": 1}, "requests"),
        ({"tokens_per_minute": 20}, "tokens"),
        ({"budget": {"tokens": 20}}, "budget"),
        ({"budget": {"cost": 0.01, "period": "daily"}}, "budget"),
    ],
)
async def test_a_passed_limit_is_a_429_that_names_it(start_proxy, oci, limit, words):
    proxy = await start_proxy(api_keys=[{"key": "sk-1", **limit}, "sk-free"], prices={"*": {"output": 10_000}})
    assert content(await proxy.chat(key="sk-1", stream=True))
    await until(lambda: not proxy.gateway.open_requests)
    reply = await proxy.chat(key="sk-1")
    assert (reply.status, len(oci.requests)) == (429, 1) and words in reply.error["message"]
    assert int(reply.headers["retry-after"]) > 0
    assert any(name.lower().startswith("x-ratelimit-") for name in reply.headers)
    assert content(await proxy.chat(key="sk-free"))


async def test_the_concurrency_cap_frees_its_slot(start_proxy, oci):
    proxy = await start_proxy(api_keys=[{"key": "sk-1", "max_concurrent": 1}])
    busy = asyncio.Event()
    oci.script(Script(hold=busy))
    holder = asyncio.create_task(proxy.chat(key="sk-1"))
    await until(lambda: oci.requests)
    assert (await proxy.chat(key="sk-1")).status == 429
    busy.set()
    assert [(await holder).status] + [(await proxy.chat(key="sk-1", stream=True)).status for _ in range(3)] == [200] * 4


async def test_the_history_holds_each_exchange(start_proxy, tmp_path):
    proxy = await start_proxy(history={"folder": str(tmp_path / "history")})
    reply = await proxy.chat("Count the nuts", stream=True, logprobs=True)
    await until(lambda: any(file.stat().st_size for file in tmp_path.glob("history/*.jsonl")))
    (record,) = [json.loads(file.read_text()) for file in tmp_path.glob("history/*.jsonl")]
    assert (record["id"], record["request"]["messages"]) == (reply.headers["x-request-id"], [user("Count the nuts")])
    assert record["choices"][0]["message"]["content"] == content(reply)
    assert record["choices"][0]["logprobs"]["content"] and record["usage"]["output"] > 0


async def test_a_damaged_store_stops_no_chat_and_is_left_as_it_was(start_proxy, tmp_path, logs):
    damaged = tmp_path / "damaged.db"
    damaged.write_bytes(b"not a database" * 100)
    proxy = await start_proxy(state=str(damaged), api_keys=[{"key": "sk-1", "requests_per_minute": 1}])
    assert [(await proxy.chat(key="sk-1")).status for _ in range(2)] == [200, 429]
    assert (await proxy.get("/ready")).json == {"ready": True, "state": "unavailable"}
    assert any(event["event"] == "state_unavailable" for event in logs)
    assert damaged.read_bytes() == b"not a database" * 100
