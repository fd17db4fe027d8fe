"""The `asyncio` transport: aiohttp's client, on the event loop."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError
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


class _StaleConnection(aiohttp.ClientError):
    """A kept connection closed without a byte of reply."""


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol: Any = connection.protocol
        was_kept = hasattr(protocol, "latest_body")
        if not was_kept:
            _shrink_tls_buffer(connection.transport)
        try:
            await super().start(connection)
        except aiohttp.ClientConnectionError as error:
            has_begun = not isinstance(getattr(error, "message", ""), str)  # `message` is then the partial head
            if was_kept and not has_begun:
                raise _StaleConnection from None
            raise
        protocol.latest_body = self.content
        if not was_kept and protocol.closed:
            protocol.closed.add_done_callback(partial(_fail_unfinished_body, protocol))
        return self

    def close(self) -> None:
        # An orderly close would wait for unsent bytes, and for the peer to end the TLS session.
        if self.connection and self.connection.transport:
            self.connection.transport.abort()
        # aiohttp would set one error that all replies share, whose traceback then keeps every request that read it.
        if self.content and not self.content.exception():
            self.content.set_exception(aiohttp.ClientConnectionError("Connection closed"))
        super().close()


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


class AsyncioTransport(Transport):
    """Sends on the event loop, through one session that keeps its connections and one that does not."""

    def __init__(self, origins: Origins, sign: Sign, limits: Limits, timings: Timings) -> None:
        super().__init__(origins, sign, limits, timings)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    async def aclose(self) -> None:
        await super().aclose()
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _new_reply(self, origin: Origin, may_reuse: bool) -> BaseReply:
        if may_reuse not in self._sessions:
            reuse: dict[str, Any] = {"keepalive_timeout": self.timings.idle} if may_reuse else {"force_close": True}
            self._sessions[may_reuse] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, **reuse),
                timeout=aiohttp.ClientTimeout(connect=self.limits.connect_timeout, ceil_threshold=math.inf),
                cookie_jar=aiohttp.DummyCookieJar(),
                response_class=_Response,
                read_bufsize=BUFFER_BYTES // 2,  # aiohttp pauses at twice this
                max_field_size=MAX_HEADER_BYTES,
            )
        return _StreamedReply(self, origin, self._sessions[may_reuse])


class _StreamedReply(BaseReply):
    def __init__(self, transport: Transport, origin: Origin, session: aiohttp.ClientSession) -> None:
        super().__init__(transport, origin)
        self._session = session
        self._interrupt: asyncio.Timeout | None = None
        self._response: aiohttp.ClientResponse | None = None

    async def _send(self, request: Request) -> None:
        origin, body = self.origin, request.body
        options: dict[str, Any] = {"ssl": origin.tls or True, "headers": request.headers}
        if proxy := origin.proxy:
            options["proxy"] = proxy.url
            options |= {"proxy_headers": proxy.headers} if origin.tls else {"headers": request.headers | proxy.headers}
        # A TLS connection keeps a buffer as large as its largest write.
        size = TLS_BUFFER_BYTES if origin.tls else SLICE_BYTES
        self.expect_bytes()
        try:
            async with asyncio.timeout(None) as self._interrupt:
                self._response = await self._session.request(
                    request.method,
                    URL(request.url, encoded=True),
                    data=self._slices(body, size) if body and len(body) > size else body,
                    allow_redirects=False,
                    **options,
                )
        except _FAILURES as error:
            self.was_stale = isinstance(error, _StaleConnection)
            raise self._error or self._explain(error) from None
        finally:
            self._interrupt = None
        self.status, self.headers = self._response.status, self._response.headers

    async def _slices(self, body: bytes, size: int) -> AsyncIterator[bytes]:
        for start in range(0, len(body), size):
            yield body[start : start + size]
            if self._interrupt:
                self.expect_bytes()
            if start and start % SIGN_INLINE_BYTES == 0:
                await asyncio.sleep(0)  # a fast peer never makes the writer wait, which would starve other requests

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
        assert self._response
        content = self._response.content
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
        return self._response is not None and self._response.content.is_eof()

    def _discard_rest(self) -> None:
        assert self._response
        with suppress(*_FAILURES, RuntimeError):
            self._response.content.read_nowait()

    def _disconnect(self) -> None:
        if self._interrupt:
            self._interrupt.reschedule(0)
        elif self._response:
            self._response.close()
