"""Concurrency, connection reuse, departing clients and keep-alives, over plain HTTP and TLS."""

import asyncio
import json

import pytest

from oci_proxy.emulator import Script
from tests.support.chat import STOP, content, failure, text_event, user
from tests.support.proxy import LLAMA, until


@pytest.fixture(params=[False, True], ids=["http", "tls"])
async def oci(start_oci, request):
    return await start_oci(tls=request.param)


async def open_call(proxy, path, stream):
    body = json.dumps({"model": LLAMA, "messages": [user("Hi")], "input": "Hi", "max_tokens": 9, "stream": stream})
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return reader, writer


async def test_150_slow_calls_are_all_under_way_at_once(proxy, oci):
    barrier = asyncio.Event()
    oci.script(Script(hold=barrier, times=150))
    replies = asyncio.gather(*(proxy.chat(f"call {number}.", stream=number % 2 == 0) for number in range(150)))
    await until(lambda: len(oci.requests) == 150, timeout=60)
    assert (await proxy.get("/health")).status == 200
    barrier.set()
    assert all(f"call {number}." in content(reply) for number, reply in enumerate(await replies))


async def test_connections_to_oci_are_reused(proxy, oci):
    for number in range(8):
        assert content(await proxy.chat(stream=number % 2 == 1))
    # A stream's connection comes back a moment after its last event, so the next call may need a second one.
    assert len({record.connection for record in oci.requests}) <= 4


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
async def test_a_departing_client_closes_its_call(start_proxy, oci, logs, path):
    proxy = await start_proxy(limits={"in_flight": 2})
    stages = [
        (True, Script(hold=asyncio.Event())),
        (True, Script(events=[text_event("Early")], end="hang")),
        (False, Script(hold=asyncio.Event())),
        (False, Script(after=1, end="hang")),
    ]
    for stream, script in stages:
        oci.requests.clear()
        oci.script(script)
        reader, writer = await open_call(proxy, path, stream)
        await (reader.readuntil(b"Early") if script.events else until(lambda: oci.requests))
        writer.close()
        await until(lambda: oci.requests[0].abandoned and not proxy.gateway.open_requests)
        assert (logs[-1]["status"], logs[-1]["estimated"]) == (499, True)
    assert content(await proxy.chat())


async def test_keep_alives_flow_before_and_between_events(start_proxy, oci):
    proxy = await start_proxy(keepalive_interval=0.02)
    thinking = asyncio.Event()
    oci.script(Script(events=[text_event("Nine")], hold=thinking, end="hang"))
    reader, writer = await open_call(proxy, "/v1/chat/completions", True)
    assert (await reader.readuntil(b'"delta":{}')).startswith(b"HTTP/1.1 200")
    thinking.set()
    await reader.readuntil(b"Nine")
    await reader.readuntil(b'"delta":{}')
    writer.close()


async def test_a_failure_after_a_keep_alive_is_a_frame_and_can_still_fail_over(start_proxy, oci):
    proxy = await start_proxy(keepalive_interval=0.01, retries={"attempts": 1, "backoff": 0})
    oci.script(Script(400, delay=0.2))
    assert failure(await proxy.chat(stream=True))[1]["type"] == "invalid_request_error"
    oci.script(Script(503, delay=0.2), Script(events=[text_event("Nine"), STOP]))
    assert content(await proxy.chat(stream=True)) == "Nine"
