"""Each test runs over both transports, and most over plain HTTP and TLS."""

import asyncio
import gc
import gzip
import re
import socket
import sys
import threading
import tracemalloc
import zlib
from contextlib import suppress

import pytest

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.emulator.identity import make_tls
from oci_proxy.upstream.replies import read_whole
from oci_proxy.upstream.sending import Timings
from oci_proxy.upstream.threads import Readers
from oci_proxy.upstream.transport import Call
from tests.upstream.wire import CHUNKED, END, RawServer, chunk, read_all, soon, until, whole

CHAT = Call("POST", "/actions/chat", b"{}")
BEARER = {"auth": "genai_key", "genai_key": "sk-test", "compartment_id": "ocid1.compartment.oc1..a"}
MAX_PIECE_BYTES = 256 * 1024
GZIPPED = CHUNKED[:-2] + b"Content-Encoding: gzip\r\n\r\n"
plain_only = pytest.mark.parametrize("scheme", ["http"])
tls_only = pytest.mark.parametrize("scheme", ["https"])


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    ca_file = tmp_path_factory.mktemp("tls") / "ca.pem"
    return make_tls("oci.test", ca_file), ca_file


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


@pytest.fixture
async def server(stack, scheme, authority):
    return await stack.enter_async_context(RawServer(authority[0] if scheme == "https" else None))


@pytest.fixture
def connect(open_upstream, authority):
    return lambda url, **limits: open_upstream(BEARER | {"endpoint": url, "ca_file": authority[1]}, **limits)


@pytest.fixture
def upstream(connect, server):
    return connect(server.url)


async def begin(upstream, server, answer=b"", call=CHAT):
    sending = asyncio.create_task(upstream.send(call))
    request = await server.request()
    request.write(answer)
    return sending, request


async def exchange(upstream, server, answer, call=CHAT):
    sending, request = await begin(upstream, server, answer, call)
    return await soon(sending), request


async def failure(awaitable, status=502, fault=Fault.NETWORK):
    with pytest.raises(UpstreamError) as caught:
        await soon(awaitable)
    assert (caught.value.status, caught.value.fault) == (status, fault)
    assert "127.0.0.1" not in caught.value.message
    return caught.value


async def test_events_arrive_as_they_are_sent_and_the_connection_is_reused(upstream, server):
    reply, request = await exchange(upstream, server, CHUNKED)
    assert (reply.status, reply.headers["content-type"]) == (200, "text/event-stream")
    for event in (b"one", b"two"):
        request.write(chunk(event))
        assert await soon(reply.read()) == event
    request.write(END)
    assert await soon(reply.read()) == b""
    second, later = await exchange(upstream, server, CHUNKED)
    reply.close()  # its connection now serves another call
    later.write(chunk(b"safe") + END)
    assert await read_all(second) == b"safe"
    assert len(server.writers) == 1


@plain_only
async def test_the_request_on_the_wire(upstream, server):
    call = Call("POST", "/actions/chat", "倉庫".encode(), {"X-Note": "a\r\nevil: 1"})
    _, request = await exchange(upstream, server, whole(headers=b"Set-Cookie: a=b\r\n"), call)
    assert (request.line, request.body) == ("POST /20231130/actions/chat HTTP/1.1", call.body)
    assert re.fullmatch("[0-9A-F]{32}", request.headers.pop("opc-request-id"))
    assert request.headers.pop("user-agent").startswith("oci-proxy/")
    assert request.headers == {
        "host": f"127.0.0.1:{server.port}",
        "accept": "application/json, text/event-stream",
        "accept-encoding": "identity",
        "authorization": "Bearer sk-test",
        "content-type": "application/json",
        "content-length": "6",
        "x-note": "a%0D%0Aevil%3A%201",
    }
    _, request = await exchange(
        upstream, server, whole(), Call("GET", "/x?page=a%2Fb c", None, {"opc-request-id": "7"})
    )
    assert request.line == "GET /20231130/x?page=a%2Fb%20c HTTP/1.1"
    assert request.headers["opc-request-id"] == "7"
    assert "cookie" not in request.headers


@plain_only
@pytest.mark.parametrize("status", [b"307 Moved", b"429 Slow", b"503 Down"])
async def test_any_status_is_a_reply_with_no_retry_redirect_or_breaker(upstream, server, status):
    for _ in range(12):
        reply, _ = await exchange(upstream, server, whole(b"why", status, b"Location: /elsewhere\r\n"))
        assert (reply.status, await read_all(reply)) == (int(status[:3]), b"why")


@plain_only
async def test_150_slow_calls_are_open_at_once_and_their_connections_are_kept(upstream, server):
    for _ in range(2):
        calls = [asyncio.create_task(upstream.send(CHAT)) for _ in range(150)]
        for request in [await server.request() for _ in calls]:
            request.write(whole())
        assert [await read_all(await call) for call in calls] == [b"ok"] * 150
    assert len(server.writers) == 150


async def test_cancelling_before_the_headers_closes_the_connection(upstream, server):
    sending, request = await begin(upstream, server)
    sending.cancel()
    await soon(request.closed.wait())
    assert await read_all((await exchange(upstream, server, whole()))[0]) == b"ok"


@pytest.mark.parametrize("ending", ["close", "release"])
@pytest.mark.parametrize("start", [CHUNKED + chunk(b"x"), whole(b"xy")[:-1]], ids=["stream", "whole"])
async def test_ending_in_mid_body_closes_a_silent_connection(upstream, server, start, ending):
    reply, request = await exchange(upstream, server, start)
    assert await soon(reply.read()) == b"x"
    getattr(reply, ending)()
    reply.close()
    reply.release()
    await soon(request.closed.wait())


async def test_a_released_reply_that_ends_soon_keeps_its_connection(connect, server):
    upstream = connect(server.url, timings=Timings(linger=50))
    reply, request = await exchange(upstream, server, CHUNKED + chunk(b"unread"))
    reply.release()
    request.write(chunk(b"usage") + END)
    async with asyncio.timeout(20):
        # Each of these replies stays open, so the released connection is the only one that a call can find.
        while (await exchange(upstream, server, CHUNKED))[1].writer != request.writer:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("ending", ["cancel", "time out"])
async def test_a_handshake_that_hangs_is_dropped(connect, ending):
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        limit = 60 if ending == "cancel" else 0.5
        upstream = connect(f"https://127.0.0.1:{listener.getsockname()[1]}", connect_timeout=limit)
        sending = asyncio.create_task(upstream.send(CHAT))
        with (await soon(loop.sock_accept(listener)))[0] as peer:
            await soon(loop.sock_recv(peer, 1))
            if ending == "cancel":
                sending.cancel()
            else:
                assert "connect_timeout" in (await failure(sending, 504)).message
            while await soon(loop.sock_recv(peer, 65536)):
                pass


@pytest.mark.skipif(sys.platform != "linux", reason="needs a full backlog to leave a connection pending")
async def test_cancelling_while_connecting_frees_the_thread(connect):
    before = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        upstream = connect(f"http://127.0.0.1:{full.getsockname()[1]}", connect_timeout=100)
        await upstream.sign_in()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(upstream.send(CHAT), 0.1)
        await upstream.aclose()
        await until(lambda: set(threading.enumerate()) <= before)


async def test_closing_the_upstream_ends_its_calls_connections_and_threads(upstream, server):
    before = set(threading.enumerate())
    reply, streaming = await exchange(upstream, server, CHUNKED)
    sending, waiting = await begin(upstream, server)
    done, idle = await exchange(upstream, server, whole())
    await read_all(done)
    await soon(upstream.aclose())
    await failure(reply.read())
    await failure(sending)
    for request in (streaming, waiting, idle):
        await soon(request.closed.wait())
    await until(lambda: set(threading.enumerate()) <= before)


async def test_idle_readers_end():
    retired, threads = threading.Event(), []
    Readers(0.01, retired.set).run(lambda: threads.append(threading.current_thread()))
    await until(lambda: retired.is_set() and not threads[0].is_alive())


async def test_silence_times_out_before_the_headers_and_in_the_body(connect, server):
    upstream = connect(server.url, silence_timeout=0.5)
    reply, streaming = await exchange(upstream, server, CHUNKED)
    sending, waiting = await begin(upstream, server)
    for attempt, request in ((reply.read(), streaming), (sending, waiting)):
        assert "silence_timeout" in (await failure(attempt, 504)).message
        await soon(request.closed.wait())


async def test_a_slow_reader_pauses_the_upstream_loses_nothing_and_is_not_silence(connect, server):
    reply, request = await exchange(connect(server.url, silence_timeout=1), server, CHUNKED)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < 100_000_000:
            request.write(chunk(bytes(100_000)))
            sent += 100_000
            await asyncio.wait_for(request.writer.drain(), 1.1)
    request.write(END)
    first = await reply.read()
    assert len(first) < 1024 * 1024
    assert len(first + await read_all(reply)) == sent


@pytest.mark.parametrize(
    "answer",
    [CHUNKED + chunk(b"part"), CHUNKED + b"9\r\npart", whole(b"partial")[:-3]],
    ids=["between chunks", "in a chunk", "short"],
)
async def test_a_cut_body_gives_what_arrived_and_then_an_error(upstream, server, answer):
    reply, request = await exchange(upstream, server, answer)
    request.writer.close()
    await soon(request.closed.wait())
    await asyncio.sleep(0.02)
    assert await soon(reply.read()) == b"part"
    assert (await failure(reply.read())).code == "upstream_disconnected"


@plain_only
async def test_a_malformed_chunk_is_an_error_that_quotes_nothing(upstream, server):
    reply, request = await exchange(upstream, server, CHUNKED + chunk(b"fine"))
    assert await soon(reply.read()) == b"fine"
    request.write(b"secret prompt\r\n")
    assert "secret" not in (await failure(reply.read())).cause


@plain_only
@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 200 OK\r\nA: secret", b"SSH-2.0 secret\r\n\r\n"])
async def test_no_proper_head_on_a_new_connection_is_an_error(upstream, server, answer):
    sending, request = await begin(upstream, server, answer)
    request.writer.close()
    assert "secret" not in (await failure(sending)).cause
    assert len(server.writers) == 1


@plain_only
async def test_an_interim_status_and_a_body_that_runs_to_the_close(upstream, server):
    reply, request = await exchange(upstream, server, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\nall")
    request.writer.close()
    assert await read_all(reply) == b"all"


@pytest.mark.parametrize("when", ["while idle", "as the request arrives"])
async def test_a_stale_connection_does_not_fail_a_request(connect, server, when):
    upstream = connect(server.url, timings=Timings(round_trip=50))
    reply, request = await exchange(upstream, server, whole())
    await read_all(reply)
    if when == "while idle":
        request.writer.transport.abort()
    sending = asyncio.create_task(upstream.send(CHAT))
    if when != "while idle":
        (await server.request()).writer.transport.abort()
    (await server.request()).write(whole(b"again"))
    assert await read_all(await soon(sending)) == b"again"


async def test_a_request_that_oci_held_before_a_reset_is_not_sent_again(connect, server):
    upstream = connect(server.url, timings=Timings(round_trip=0.05))
    await read_all((await exchange(upstream, server, whole()))[0])
    sending, request = await begin(upstream, server)
    await asyncio.sleep(0.06)
    request.writer.transport.abort()
    assert (await failure(sending)).code == "upstream_disconnected"
    assert len(server.writers) == 1


@plain_only
async def test_a_request_that_timed_out_is_not_sent_again(connect, server):
    upstream = connect(server.url, timings=Timings(round_trip=50), silence_timeout=0.5)
    await read_all((await exchange(upstream, server, whole()))[0])
    await failure(upstream.send(CHAT), 504)
    assert len(server.writers) == 1


@plain_only
async def test_a_request_whose_reply_had_begun_is_not_sent_again(connect, server):
    upstream = connect(server.url, timings=Timings(round_trip=50))
    await read_all((await exchange(upstream, server, whole()))[0])
    sending, request = await begin(upstream, server, b"HTTP/1.1 200 OK\r\nA: b")
    request.writer.close()
    await failure(sending)
    assert len(server.writers) == 1


@plain_only
async def test_a_request_is_sent_again_only_once_and_on_a_new_connection(connect, server):
    upstream = connect(server.url, timings=Timings(round_trip=50))
    for reply, request in [await exchange(upstream, server, CHUNKED) for _ in range(3)]:
        request.write(END)
        await read_all(reply)
    sending = asyncio.create_task(upstream.send(CHAT))
    for _ in range(2):
        (await server.request()).writer.transport.abort()
    await failure(sending)
    assert len(server.writers) == 4


@plain_only
async def test_an_unused_connection_is_closed(connect, server):
    reply, request = await exchange(connect(server.url, timings=Timings(idle=0.05)), server, whole())
    await read_all(reply)
    await soon(request.closed.wait())


@plain_only
@pytest.mark.parametrize(
    ("answer", "body", "connections"),
    [
        (b"HTTP/1.1 200 OK\r\nOPC-Request-Id:a:b\r\nEmpty:\r\nCONTENT-LENGTH: \t2 \r\n\r\nok", b"ok", 1),
        (b"HTTP/1.1 200\r\nopc-request-id: a:b\r\nTransfer-Encoding: Chunked\r\n\r\n" + chunk(b"ok") + END, b"ok", 1),
        (b"HTTP/1.1 204 No Content\r\nopc-request-id: a:b\r\n\r\n", b"", 1),
        (whole(headers=b"opc-request-id: a:b\r\nConnection: Close\r\n"), b"ok", 2),
        (b"HTTP/1.0 200 OK\r\nopc-request-id: a:b\r\nContent-Length: 2\r\n\r\nok", b"ok", 2),
    ],
)
async def test_the_head_says_where_the_body_ends_and_whether_the_connection_stays(
    upstream, server, answer, body, connections
):
    for _ in range(2):
        reply, _ = await exchange(upstream, server, answer)
        assert (reply.headers["opc-request-id"], await read_all(reply)) == ("a:b", body)
    assert len(server.writers) == connections


@plain_only
async def test_early_hints_are_not_taken_for_the_reply(upstream, server):
    reply, _ = await exchange(upstream, server, b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + whole())
    assert (reply.status, await read_all(reply)) == (200, b"ok")


@plain_only
async def test_a_call_names_its_base_path_method_and_content_type(upstream, server):
    audio, headers = bytes(range(256)), {"OpenAI-Project": "p", "Accept": "audio/wav"}
    call = Call("POST", "/audio/speech", b"--b--", headers, base_path="/openai/v1", content_type="multipart/mixed")
    reply, request = await exchange(upstream, server, whole(audio), call)
    assert (request.line, await read_all(reply)) == ("POST /openai/v1/audio/speech HTTP/1.1", audio)
    sent = [request.headers[name] for name in ("content-type", "accept", "openai-project")]
    assert sent == ["multipart/mixed", "audio/wav", "p"]
    _, request = await exchange(upstream, server, whole(), Call("DELETE", "/responses/1", base_path="/v1"))
    assert request.line == "DELETE /v1/responses/1 HTTP/1.1"


@tls_only
@pytest.mark.parametrize("transport", ["asyncio"])
async def test_a_tls_connection_gives_back_asyncios_large_buffer(upstream, server):
    """This fails if asyncio renames the private attributes that hold the buffer."""
    tracemalloc.start()
    try:
        replies = [(await exchange(upstream, server, CHUNKED))[0] for _ in range(3)]
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/sslproto.py")]).traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size >= 256 * 1024 for trace in traces) == len(replies)  # the test server's ends


async def test_a_refused_connection(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = await failure(connect(f"http://127.0.0.1:{unused.getsockname()[1]}").send(CHAT))
    assert error.code == "upstream_unreachable"
    assert "ConnectionRefusedError" in error.cause


async def test_a_big_body_arrives_whole_and_is_not_kept_while_the_reply_streams(upstream, server):
    body = bytes(range(256)) * 12_000
    references = sys.getrefcount(body)
    gc.disable()
    try:
        reply, request = await exchange(upstream, server, CHUNKED, Call("POST", "/actions/chat", body))
        assert request.body == body
        assert "transfer-encoding" not in request.headers
        for _ in range(400):
            if (now := sys.getrefcount(body)) == references:
                break
            await asyncio.sleep(0.01)
        assert now == references
    finally:
        gc.enable()
    reply.close()


@plain_only
async def test_gzip_is_decoded_as_it_arrives_and_in_bounded_pieces(upstream, server):
    reply, request = await exchange(upstream, server, GZIPPED)
    packer = zlib.compressobj(wbits=31)
    request.write(chunk(packer.compress(b"first") + packer.flush(zlib.Z_SYNC_FLUSH)))
    assert await soon(reply.read()) == b"first"
    request.write(chunk(packer.flush() + gzip.compress(bytes(20 * MAX_PIECE_BYTES)) + gzip.compress(b"last")) + END)
    sizes = []
    while piece := await soon(reply.read()):
        sizes.append(len(piece))
    assert max(sizes) <= MAX_PIECE_BYTES
    assert sum(sizes) == 20 * MAX_PIECE_BYTES + 4


@plain_only
@pytest.mark.parametrize("data", [gzip.compress(b"text")[:-8] + bytes(8), b"not gzip at all"], ids=["sum", "damaged"])
async def test_bad_gzip_is_an_error(upstream, server, data):
    reply, request = await exchange(upstream, server, GZIPPED)
    request.write(chunk(data) + END)
    await failure(read_all(reply), fault=Fault.SERVER)


@plain_only
async def test_a_document_whose_gzip_is_cut_short_is_an_error(upstream, server):
    reply, _ = await exchange(upstream, server, GZIPPED + chunk(gzip.compress(b'{"text": "low tide"}')[:-14]) + END)
    await failure(read_whole(reply, dict, 1000), fault=Fault.SERVER)


@plain_only
async def test_an_encoding_that_was_not_asked_for_is_an_error(upstream, server):
    sending, _ = await begin(upstream, server, whole(headers=b"Content-Encoding: zstd\r\n"))
    await failure(sending, fault=Fault.SERVER)


@tls_only
async def test_certificates_are_verified_against_the_chosen_bundle(open_upstream, server, authority, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    settings = BEARER | {"endpoint": server.url}
    assert "ca_file" in (await failure(open_upstream(settings).send(CHAT))).cause
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority[1]))
    assert (await exchange(open_upstream(settings), server, whole()))[0].status == 200


@plain_only
@pytest.mark.parametrize("host", ["oci.test", "wrong-name.test"])
async def test_https_proxy_tunnels_with_its_login(connect, server, authority, monkeypatch, host):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{server.port}")
    sending, tunnel = await begin(connect(f"https://{host}"), server)
    assert tunnel.line.startswith(f"CONNECT {host}:443 ")
    assert tunnel.headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert "authorization" not in tunnel.headers
    tunnel.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    if host != "oci.test":
        await asyncio.gather(tunnel.writer.start_tls(authority[0]), return_exceptions=True)
        assert "mismatch" in (await failure(sending)).cause
        return
    await tunnel.writer.start_tls(authority[0])
    head = (await soon(tunnel.reader.readuntil(b"\r\n\r\n"))).lower()
    assert head.startswith(b"post /20231130/actions/chat ") and b"proxy-authorization" not in head
    tunnel.write(whole())
    assert await read_all(await soon(sending)) == b"ok"


@plain_only
@pytest.mark.parametrize("stage", ["tunnel", "handshake", "headers", "body"])
async def test_leaving_closes_a_call_through_a_proxy_at_every_stage(connect, server, authority, monkeypatch, stage):
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    sending, tunnel = await begin(connect("https://oci.test", connect_timeout=100), server)
    if stage != "tunnel":
        tunnel.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
    if stage == "handshake":
        await soon(tunnel.reader.read(1))
    elif stage != "tunnel":
        await tunnel.writer.start_tls(authority[0])
        await soon(tunnel.reader.readuntil(b"\r\n\r\n{}"))
    if stage == "body":
        tunnel.write(CHUNKED)
        (await soon(sending)).close()
    sending.cancel()
    with suppress(ConnectionResetError):
        await soon(tunnel.reader.read())  # returns only when the connection has closed


@plain_only
async def test_a_proxy_that_refuses(connect, server, monkeypatch):
    monkeypatch.setenv("https_proxy", f"me:hunter2@127.0.0.1:{server.port}")
    sending, _ = await begin(connect("https://oci.test"), server, whole(b"", b"407 Login"))
    cause = (await failure(sending)).cause
    assert "answered 407" in cause and "hunter2" not in cause


@plain_only
async def test_http_proxy_gets_the_whole_url(connect, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:p%40ss@127.0.0.1:{server.port}")
    _, request = await exchange(connect("http://oci.test:81"), server, whole())
    assert request.line == "POST http://oci.test:81/20231130/actions/chat HTTP/1.1"
    assert request.headers["proxy-authorization"] == "Basic bWU6cEBzcw=="


async def test_no_proxy_and_plain_loopback_go_direct(upstream, server, scheme, stack, monkeypatch):
    forward = await stack.enter_async_context(RawServer())
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", forward.url)
    if scheme == "https":
        monkeypatch.setenv("NO_PROXY", "example.test,127.0.0.0/8")
    await exchange(upstream, server, whole())
    assert not forward.writers
