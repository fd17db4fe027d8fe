"""`server/connections.py` reads two private names. Each test fails if its library changes one."""

import asyncio
import ssl

from aiohttp import web

from tests.support.processes import Wire, get_request, write_certificate
from tests.support.proxy import until


async def test_aiohttps_waiter_is_pending_only_between_requests(stack):
    waiters = []

    async def handle(request):
        waiters.append(request.protocol._waiter)
        return web.Response(text="ok")

    server = web.Server(handle)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0)
    stack.callback(listener.close)
    stack.push_async_callback(server.shutdown, 0.01)
    wire = await Wire.open(stack, listener.sockets[0].getsockname()[1])
    wire.send(get_request("/"))
    await wire.reply()
    (connection,) = server.connections
    await until(lambda: connection._waiter)
    assert waiters == [None] and not connection._waiter.done()


async def test_asyncios_tls_transport_leaves_unsent_bytes_in_the_plain_one(stack, tmp_path):
    certificate, accepted = write_certificate(tmp_path / "tls.pem"), asyncio.Queue()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    listener = await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer), "127.0.0.1", 0, ssl=context)
    stack.callback(listener.close)
    await Wire.open(stack, listener.sockets[0].getsockname()[1], certificate)
    writer = await accepted.get()
    stack.callback(writer.transport.abort)
    writer.write(bytes(16 << 20))
    plain = writer.transport._ssl_protocol._transport
    assert plain.get_write_buffer_size() > writer.transport.get_write_buffer_size() == 0
