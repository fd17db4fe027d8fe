"""The `asyncio` transport: aiohttp's connector, writer and parser, on the event loop.

`ClientSession` is left out. Its cookies, redirects and task for each body cost CPU, and a call needs none of them.
"""

import asyncio
import math
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from oci_proxy.core.errors import UpstreamError
from oci_proxy.settings.sections import Limits
from oci_proxy.upstream.origins import Origin, Origins
from oci_proxy.upstream.sending import (
    BUFFER_BYTES,
    SIGN_INLINE_BYTES,
    SLICE_BYTES,
    BaseReply,
    Request,
    Sign,
    Timings,
    Transport,
    broken,
    timed_out,
    undecodable,
    unreachable,
)

TLS_BUFFER_BYTES = 16 * 1024  # one TLS record
MAX_HEADER_BYTES = 64 * 1024  # as in http.client
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


def _shrink_tls_buffer(transport: asyncio.Transport | None) -> None:
    """asyncio gives each TLS connection a buffer of 256 KB, and has no setting for its size."""
    if tls := getattr(transport, "_ssl_protocol", None):
        tls.max_size = TLS_BUFFER_BYTES
        tls._ssl_buffer = bytearray(TLS_BUFFER_BYTES)
        tls._ssl_buffer_view = memoryview(tls._ssl_buffer)


def _fail_unfinished_body(protocol: Any, closed: asyncio.Future[None]) -> None:
    """On a malformed chunk aiohttp closes the connection, but leaves the body's reader waiting."""
    if not closed.cancelled():
        closed.exception()  # or asyncio logs it as never retrieved
    body = protocol.latest_body
    if not body.is_eof() and not body.exception():
        body.set_exception(OSError("the reply's chunks are malformed"))


def _destination(origin: Origin) -> aiohttp.ClientRequest:
    """The connector takes a request, and reads from it only where to connect."""
    host, proxy = {"Host": origin.authority}, origin.proxy
    return aiohttp.ClientRequest(
        "GET",
        URL(origin.url, encoded=True),
        headers=host,
        ssl=origin.tls or True,
        proxy=URL(proxy.url) if proxy else None,
        # The connector would add the host itself, which would change the key of its pool after the first call.
        proxy_headers=CIMultiDict(proxy.headers | host) if proxy else None,
        loop=asyncio.get_running_loop(),
    )


class AsyncioTransport(Transport):
    """Sends on the event loop, through one connector that keeps its connections and one that does not."""

    def __init__(self, origins: Origins, sign: Sign, limits: Limits, timings: Timings) -> None:
        super().__init__(origins, sign, limits, timings)
        self._timeout = aiohttp.ClientTimeout(connect=limits.connect_timeout, ceil_threshold=math.inf)
        # Both are filled on the loop, by the first calls.
        self._connectors: dict[bool, aiohttp.TCPConnector] = {}
        self._destinations: dict[Origin, aiohttp.ClientRequest] = {}

    async def aclose(self) -> None:
        await super().aclose()
        while self._connectors:
            await self._connectors.popitem()[1].close()

    async def connect(self, origin: Origin, may_reuse: bool) -> Connection:
        if may_reuse not in self._connectors:
            reuse: dict[str, Any] = {"keepalive_timeout": self.timings.idle} if may_reuse else {"force_close": True}
            self._connectors[may_reuse] = aiohttp.TCPConnector(limit=0, **reuse)
        if origin not in self._destinations:
            self._destinations[origin] = _destination(origin)
        try:
            return await self._connectors[may_reuse].connect(self._destinations[origin], [], self._timeout)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error

    def _new_reply(self, origin: Origin, may_reuse: bool) -> BaseReply:
        return _StreamedReply(self, origin, may_reuse)


class _StreamedReply(BaseReply):
    _transport: AsyncioTransport

    def __init__(self, transport: AsyncioTransport, origin: Origin, may_reuse: bool) -> None:
        super().__init__(transport, origin)
        self._may_reuse = may_reuse
        self._interrupt: asyncio.Timeout | None = None
        self._connection: Connection | None = None
        self._upload: asyncio.Task[None] | None = None
        self._content: aiohttp.StreamReader | None = None

    async def _send(self, request: Request) -> None:
        self.expect_bytes()
        try:
            async with asyncio.timeout(None) as self._interrupt:
                connection = self._connection = await self._transport.connect(self.origin, self._may_reuse)
                try:
                    await self._exchange(connection, request)
                except BaseException:
                    self._drop_connection()
                    raise
        except _FAILURES as error:
            raise self._error or self._explain(error) from None
        finally:
            self._interrupt = None

    async def _exchange(self, connection: Connection, request: Request) -> None:
        """Sends the request and reads the head of its reply."""
        protocol: Any = connection.protocol
        was_kept = hasattr(protocol, "latest_body")
        if not was_kept:
            _shrink_tls_buffer(connection.transport)
        # aiohttp pauses at twice `read_bufsize`.
        protocol.set_response_params(
            read_until_eof=True, read_bufsize=BUFFER_BYTES // 2, max_field_size=MAX_HEADER_BYTES
        )
        try:
            await self._write(protocol, request)
            head, content = await protocol.read()
            while 100 <= head.code < 200 and head.code != 101:  # An interim reply comes before the real one.
                head, content = await protocol.read()
        except aiohttp.ClientConnectionError as error:
            has_begun = not isinstance(getattr(error, "message", ""), str)  # `message` is then the partial head
            self.was_stale = was_kept and not has_begun
            raise
        self.status, self.headers = head.code, head.headers
        self._content = protocol.latest_body = content
        if not was_kept and protocol.closed:
            protocol.closed.add_done_callback(partial(_fail_unfinished_body, protocol))
        content.on_eof(self._return_connection)

    async def _write(self, protocol: ResponseHandler, request: Request) -> None:
        origin, target, headers = self.origin, request.path_url, CIMultiDict(request.headers)
        if origin.proxy and not origin.tls:
            target = request.url
            headers.update(origin.proxy.headers)
        if not self._may_reuse:
            headers["connection"] = "close"
        writer = StreamWriter(protocol, self.loop)
        await writer.write_headers(f"{request.method} {target} HTTP/1.1", headers)
        # A TLS connection keeps a buffer as large as its largest write.
        body, size = request.body or b"", TLS_BUFFER_BYTES if origin.tls else SLICE_BYTES
        if len(body) <= size:
            await writer.write(body, drain=False)
        else:  # A server that refuses a request may answer before it has all been sent.
            self._upload = self.loop.create_task(self._write_slices(protocol, writer, memoryview(body), size))

    async def _write_slices(self, protocol: ResponseHandler, writer: StreamWriter, body: memoryview, size: int) -> None:
        try:
            for start in range(0, len(body), size):
                await writer.write(body[start : start + size])
                if self._interrupt:
                    self.expect_bytes()
                if start and start % SIGN_INLINE_BYTES == 0:
                    await asyncio.sleep(0)  # a fast peer never makes the writer wait, which would starve other requests
        except OSError as error:
            protocol.set_exception(aiohttp.ClientOSError(error.errno, "the request could not be sent"))

    def _return_connection(self) -> None:
        if self._upload and not self._upload.done():
            self._drop_connection()
        elif connection := self._connection:
            self._connection = None
            connection.release()

    def _drop_connection(self) -> None:
        if upload := self._upload:
            self._upload = None  # Once cancelled, it holds on to the request's body.
            upload.cancel()
        if connection := self._connection:
            self._connection = None
            # An orderly close would wait for unsent bytes, and for the peer to end the TLS session.
            if connection.transport:
                connection.transport.abort()
            connection.close()

    def _explain(self, error: Exception) -> UpstreamError:
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return timed_out(self.origin, self._transport.limits, is_connecting=True)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return unreachable(self.origin, f"the proxy answered {error.status}")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return unreachable(self.origin, error.certificate_error)
        if isinstance(error, aiohttp.ClientConnectorError):
            return unreachable(self.origin, error.os_error)
        cause: BaseException | None = error
        while cause and not isinstance(cause, ContentEncodingError):
            cause = cause.__cause__
        return undecodable() if cause else broken(self.origin, error)

    async def read(self) -> bytes:
        content = self._content
        assert content
        self.expect_bytes()
        try:
            return await content.readany()
        except (*_FAILURES, RuntimeError) as error:  # RuntimeError: the connection had gone before this read
            # aiohttp raises as soon as a connection breaks, and has no public way to the bytes that came before.
            if self._is_wanted and (unread := content._read_nowait(-1)):
                return unread
            raise self._error or self._explain(error) from None
        finally:
            self._deadline = math.inf

    def _has_ended(self) -> bool:
        return self._content is not None and self._content.is_eof()

    def _discard_rest(self) -> None:
        assert self._content
        with suppress(*_FAILURES, RuntimeError):
            self._content.read_nowait()

    def _disconnect(self) -> None:
        if self._interrupt:
            self._interrupt.reschedule(0)
        elif self._content:
            if not self._content.exception():
                self._content.set_exception(aiohttp.ClientConnectionError("Connection closed"))
            self._drop_connection()
