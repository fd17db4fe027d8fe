import asyncio
import json

import pytest

from oci_proxy.emulator import Script
from tests.support.processes import Wire, chat_request, get_request, write_certificate
from tests.support.proxy import until

MIB = 1024 * 1024


def message(size):
    return {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": "x" * size}]}


def whole_reply(size):
    choice = {"index": 0, "message": message(size), "finishReason": "stop"}
    return Script(body={"chatResponse": {"apiFormat": "GENERIC", "choices": [choice]}})


def endless_stream():
    return Script(chunks=[b"data: %s\n\n" % json.dumps({"message": message(64 * 1024)}).encode()] * 16_000, end="hang")


def dropped(logs):
    return [entry["limit"] for entry in logs if entry["event"] == "client_dropped"]


@pytest.mark.parametrize("reused", [False, True])
async def test_a_client_that_trickles_its_headers_is_dropped(start_proxy, stack, logs, reused):
    proxy = await start_proxy(limits={"client_send_timeout": 0.3})
    wire = await Wire.open(stack, proxy.port)
    if reused:
        wire.send(get_request("/health"))
        await wire.reply()
    wire.send(b"GET /health HTTP/1.1\r\nX-Slow: ")
    ending = asyncio.create_task(wire.rest())
    async with asyncio.timeout(20):
        while not ending.done():
            wire.send(b"a")
            await asyncio.sleep(0.02)
    assert ending.result() == b""
    assert dropped(logs) == ["limits.client_send_timeout"]


@pytest.mark.parametrize("tls", [False, True])
async def test_a_client_that_sends_nothing_is_dropped(start_worker, stack, tmp_path, tls):
    certificate = write_certificate(tmp_path / "tls.pem") if tls else None
    worker = await start_worker(limits={"client_send_timeout": 0.1}, tls_cert_file=certificate)
    wire = await Wire.open(stack, worker.port)
    assert await asyncio.wait_for(wire.rest(), 20) == b""


async def test_a_slow_answer_and_an_idle_connection_are_not_a_slow_client(start_worker, stack, oci, logs):
    worker = await start_worker(limits={"client_send_timeout": 0.4, "client_read_timeout": 0.1})
    oci.script(Script(delay=0.6))
    wire = await Wire.open(stack, worker.port)
    for pause in (0.6, 0):
        wire.send(chat_request())
        assert (await wire.reply())[0].startswith("HTTP/1.1 200")
        await asyncio.sleep(pause)
    assert not dropped(logs)


async def test_an_idle_connection_is_closed_in_the_end(start_worker, stack):
    worker = await start_worker(limits={"client_idle_timeout": 0.5})
    wire = await Wire.open(stack, worker.port)
    wire.send(get_request("/health"))
    await wire.reply()
    assert await asyncio.wait_for(wire.rest(), 20) == b""


@pytest.mark.slow
async def test_a_connection_is_reused_after_ten_idle_seconds(start_worker, stack):
    wire = await Wire.open(stack, (await start_worker()).port)
    for pause in (10, 0):
        wire.send(chat_request())
        assert (await wire.reply())[0].startswith("HTTP/1.1 200")
        await asyncio.sleep(pause)


async def test_a_client_that_stops_reading_holds_back_oci_and_is_dropped(start_proxy, stack, oci, logs):
    proxy = await start_proxy(limits={"client_read_timeout": 0.4, "client_buffer_bytes": 2 * MIB})
    oci.script(endless_stream())
    wire = await Wire.open(stack, proxy.port)
    wire.send(chat_request(stream=True))
    await until(lambda: proxy.gateway.open_requests)
    [client] = proxy.server.connections
    transport, buffered = client.transport, []
    await until(lambda: buffered.append(transport.get_write_buffer_size()) or dropped(logs))
    assert 2 * MIB < max(buffered) < 4 * MIB
    assert dropped(logs) == ["limits.client_read_timeout"]
    await until(lambda: oci.requests[-1].abandoned)
    assert len(await wire.rest()) < 32 * MIB  # of a gigabyte
    assert (await proxy.chat()).status == 200


@pytest.mark.parametrize("tls", [False, True])
async def test_a_whole_reply_that_is_left_unread_is_dropped(start_worker, stack, oci, logs, tmp_path, tls):
    certificate = write_certificate(tmp_path / "tls.pem") if tls else None
    worker = await start_worker(limits={"client_read_timeout": 0.2}, tls_cert_file=certificate)
    oci.script(whole_reply(16 * MIB))
    wire = await Wire.open(stack, worker.port, certificate)
    wire.send(chat_request())
    await until(lambda: dropped(logs))
    assert dropped(logs) == ["limits.client_read_timeout"]
    assert len(await wire.rest()) < 16 * MIB


async def test_a_client_that_reads_slowly_is_kept(start_worker, stack, oci, logs):
    worker = await start_worker(limits={"client_read_timeout": 0.5})
    oci.script(whole_reply(12 * MIB))
    wire = await Wire.open(stack, worker.port)
    wire.send(chat_request())
    for _ in range(30):
        await wire.reader.readexactly(32 * 1024)
        await asyncio.sleep(0.04)
    await wire.reader.readexactly(11 * MIB)
    assert not dropped(logs)


async def test_an_endless_line_from_oci_is_cut_off(start_proxy, oci):
    proxy = await start_proxy(limits={"reply_bytes": MIB})
    oci.script(Script(chunks=[b'data: {"text": "', *[b"x" * 65536] * 16_000], end="hang"))
    result = await proxy.chat(stream=True)
    assert (result.status, result.error["code"]) == (502, "upstream_reply_too_large")
    await until(lambda: oci.requests[-1].abandoned)
