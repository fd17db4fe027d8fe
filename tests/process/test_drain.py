import asyncio
import json
import socket

import pytest

from oci_proxy.emulator import Script
from tests.support.processes import Wire, chat_request, get_request, write_certificate
from tests.support.proxy import until


async def test_open_requests_finish_while_new_connections_are_refused(start_worker, stack, oci, transport):
    worker = await start_worker(idle_grace=60, transport=transport)
    oci.script(Script(hold=(hold := asyncio.Event())))
    stream, prober, regular = [await Wire.open(stack, worker.port) for _ in range(3)]
    stream.send(chat_request(stream=True))
    for wire in (prober, regular):
        wire.send(get_request("/ready"))
        assert (await wire.reply())[0].startswith("HTTP/1.1 200")
    await until(lambda: oci.requests)

    stopped = worker.drain()
    await asyncio.sleep(0)
    with pytest.raises(ConnectionRefusedError):
        await Wire.open(stack, worker.port)
    prober.send(get_request("/ready"))
    head, body = await prober.reply()
    assert head.startswith("HTTP/1.1 503") and json.loads(body)["ready"] is False
    regular.send(chat_request())
    head, _ = await regular.reply()
    assert head.startswith("HTTP/1.1 200") and "Connection: close" in head
    assert not stopped.done()

    hold.set()
    assert b"data: [DONE]" in await stream.rest()
    await stopped


async def test_a_connection_still_in_the_kernels_queue_is_served(start_worker):
    worker = await start_worker()
    with socket.create_connection(("127.0.0.1", worker.port)) as client:
        client.sendall(chat_request())
        await worker.drain()
        assert client.recv(100).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("tls", [False, True])
async def test_idle_connections_do_not_hold_up_a_stop(start_worker, stack, tmp_path, tls):
    certificate = write_certificate(tmp_path / "tls.pem") if tls else None
    worker = await start_worker(tls_cert_file=certificate)
    wire = await Wire.open(stack, worker.port, certificate)
    wire.send(get_request("/health"))
    await wire.reply()
    wire.writer.transport.pause_reading()  # as in a blocking client's pool, TLS's goodbye goes unanswered
    await Wire.open(stack, worker.port)  # and this one never says a word
    await asyncio.wait_for(asyncio.shield(worker.drain()), 20)
    wire.writer.transport.resume_reading()
    assert await wire.rest() == b""


@pytest.mark.parametrize("hurried", [False, True])
async def test_what_outlasts_the_drain_ends_in_an_error(start_worker, stack, oci, transport, hurried):
    limits = {"drain_timeout": 600 if hurried else 0.05, "in_flight": 2, "queue_timeout": 600}
    worker = await start_worker(transport=transport, limits=limits)
    oci.script(Script(end="hang", after=3, times=None))
    stream, whole, queued = [await Wire.open(stack, worker.port) for _ in range(3)]
    stream.send(chat_request(stream=True))
    await stream.reader.readuntil(b"This")
    whole.send(chat_request())
    await until(lambda: len(oci.requests) == 2)
    queued.send(chat_request())
    await until(lambda: worker._gateway.in_flight.waiting)

    if hurried:
        worker.hurry.set()
    await worker.drain()
    rest = await stream.rest()
    assert b'"code":"shutting_down"' in rest and rest.endswith(b"0\r\n\r\n") and b'"stop"' not in rest
    for wire in (whole, queued):
        head, body = await wire.reply()
        assert head.startswith("HTTP/1.1 503") and "limits.drain_timeout" in json.loads(body)["error"]["message"]
