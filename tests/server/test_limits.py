"""Each limit gives a refusal that names it."""

import asyncio
import gzip
import json

import pytest

from oci_proxy.emulator import Script
from tests.support.chat import content, failure, text_event, user, whole_reply
from tests.support.proxy import COHERE, GEMINI, LLAMA, until

CHAT = "/v1/chat/completions"


def refused(reply, status, setting):
    return reply.status == status and f"limits.{setting}" in reply.error["message"]


async def test_body_size_counts_after_decompression(start_proxy):
    proxy = await start_proxy(limits={"request_bytes": 10_000})
    zipped = {"Content-Encoding": "gzip"}

    async def endless():
        for _ in range(100):
            yield b" " * 1000

    assert refused(await proxy.chat("x" * 10_000), 413, "request_bytes")
    assert refused(await proxy.request("POST", CHAT, data=endless()), 413, "request_bytes")
    assert refused(await proxy.post(CHAT, gzip.compress(b" " * 5_000_000), headers=zipped), 413, "request_bytes")
    small = json.dumps({"model": LLAMA, "messages": [user("Hi")]}).encode()
    assert content(await proxy.post(CHAT, gzip.compress(small), headers=zipped))
    assert (await proxy.post(CHAT, small, headers=zipped)).status == 400
    assert (await proxy.post(CHAT, small, headers={"Content-Encoding": "br"})).status == 415


async def test_nesting_and_values(start_proxy):
    proxy = await start_proxy(limits={"json_values": 9000})

    def nested(levels):
        return json.dumps({"model": LLAMA, "messages": [user("Hi")], "x": 0}).replace(
            "0}", "[" * levels + "]" * levels + "}"
        )

    assert (await proxy.post(CHAT, nested(127).encode())).status == 200
    for levels in (128, 5000):
        assert refused(await proxy.post(CHAT, nested(levels).encode()), 400, "json_depth")
    assert refused(await proxy.chat(x=[0] * 9000), 400, "json_values")


@pytest.mark.parametrize("model", [GEMINI, COHERE])
async def test_self_multiplying_references(proxy, oci, model):
    definitions = {
        f"d{n}": {"properties": {name: {"$ref": f"#/$defs/d{n + 1}"} for name in "abcdefgh"}} for n in range(20)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": definitions | {"d20": {"type": "string", "description": "x" * 200}}}
    reply = await proxy.chat(model=model, tools=[{"function": {"name": "f", "parameters": schema}}])
    assert refused(reply, 400, "schema_bytes") and oci.requests == []


async def test_schemas_together(start_proxy):
    proxy = await start_proxy(limits={"schema_bytes": 1000})
    tools = [{"function": {"name": f"f{n}", "parameters": {"description": "x" * 900}}} for n in range(5)]
    assert refused(await proxy.chat(tools=tools), 400, "schema_bytes")


async def test_reply_size(start_proxy, oci):
    proxy = await start_proxy(limits={"reply_bytes": 1000})
    oci.script(
        Script(body=whole_reply({"content": [{"text": "x" * 1000}]})),
        Script(chunks=[b"data: " + b"x" * 1000], end="hang"),
    )
    assert refused(await proxy.chat(), 502, "reply_bytes")
    assert refused(await proxy.chat(stream=True), 502, "reply_bytes")


async def test_in_flight_requests_queue_briefly_then_get_a_429(start_proxy, oci, logs, transport):
    proxy = await start_proxy(limits={"in_flight": 2, "queue_size": 1, "queue_timeout": 60})
    busy = asyncio.Event()
    oci.script(Script(hold=busy, times=2))
    admitted = asyncio.gather(*(proxy.chat() for _ in range(3)))
    await until(lambda: proxy.gateway.in_flight.waiting == 1)
    reply = await proxy.chat()
    assert refused(reply, 429, "in_flight") and reply.headers["retry-after"] == "1"
    assert (await proxy.get("/health")).status == 200
    busy.set()
    assert [reply.status for reply in await admitted] == [200] * 3
    (advice,) = [event["advice"] for event in logs if event["event"] == "nearly_full"]
    assert ("transport: asyncio" in advice) == (transport == "thread")


async def test_the_queue_wait_ends(start_proxy, oci):
    proxy = await start_proxy(limits={"in_flight": 1, "queue_timeout": 0.01})
    busy = asyncio.Event()
    oci.script(Script(hold=busy))
    holder = asyncio.create_task(proxy.chat())
    await until(lambda: oci.requests)
    assert refused(await proxy.chat(), 429, "in_flight")
    busy.set()
    assert [(await holder).status, (await proxy.chat()).status] == [200, 200]


@pytest.mark.parametrize("setting", ["silence_timeout", "request_timeout"])
async def test_time_limits(start_proxy, oci, setting):
    proxy = await start_proxy(limits={setting: 0.5})
    oci.script(Script(hold=asyncio.Event(), times=None))
    assert refused(await proxy.chat(stream=True), 504, setting)
    oci.scripts[:] = [Script(events=[text_event("There are")], end="hang")]
    assert f"limits.{setting}" in failure(await proxy.chat(stream=True))[1]["message"]
    await until(lambda: all(record.abandoned for record in oci.requests))


async def test_a_trickled_body(start_proxy):
    proxy = await start_proxy(limits={"client_send_timeout": 0.3})
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    assert (await reader.readuntil(b"limits.client_send_timeout")).startswith(b"HTTP/1.1 408")
    writer.close()
