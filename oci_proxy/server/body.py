"""Reads a request's JSON body, within the limits."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.bodies import COPIES, LARGE_BYTES, parse_body, reservation_of
from oci_proxy.gateway.memory import Reservation
from oci_proxy.gateway.offload import offload
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.settings import Limits

TRACE_MARKER = "+TRACE_"
TRACE_LENGTH = len(TRACE_MARKER) + 30


async def read_json(request: web.Request) -> Json:
    """A body that has no room in `limits.memory_bytes` waits, unread."""
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    incoming = _Incoming(gateway.settings.limits, reservation_of(gateway, caller, record))
    await incoming.read(request)
    body = await parse_body(gateway, caller, record, incoming.data)
    if incoming.may_have_trace:
        record.trace = await offload(record, _last_trace, body)
    return body


class _Incoming:
    """Checks a body piece by piece as it arrives, since one pass over a large one would stall other streams."""

    def __init__(self, limits: Limits, memory: Reservation) -> None:
        self.data: bytes | bytearray = b""
        self.may_have_trace = False
        self._limits = limits
        self._memory = memory

    async def read(self, request: web.Request) -> None:
        limits, content, length = self._limits, request.content, request.content_length or 0
        if length > limits.request_bytes:
            raise _too_large(limits)
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            problem = "The request's Content-Encoding must be gzip or deflate."
            raise ProxyError(415, problem, code="unsupported_encoding")
        if encoding == "identity" and content.is_eof() and not content.exception():  # it came with its headers
            self._add(content.read_nowait())
            return
        self.data = bytearray()  # One piece needs no copy, but many need a buffer that grows.
        await self._memory.resize(COPIES * length)
        try:
            async with asyncio.timeout(limits.client_send_timeout) as deadline:
                async for piece in content.iter_any() if encoding == "identity" else _inflate(content):
                    self._add(piece)
                    if COPIES * len(self.data) > self._memory.size:
                        await self._reserve_more(deadline)
        except TimeoutError:
            raise too_slow(limits) from None
        except (web.RequestPayloadError, HttpProcessingError, zlib.error):
            raise BadRequest("The request body is damaged, or does not match its Content-Encoding.") from None

    def _add(self, piece: bytes) -> None:
        if len(self.data) + len(piece) > self._limits.request_bytes:
            raise _too_large(self._limits)
        overlap = max(0, len(self.data) - len(TRACE_MARKER))
        self.data += piece
        self.may_have_trace |= self.data.find(b"TRACE_", overlap) >= 0  # some encoders escape the plus sign

    async def _reserve_more(self, deadline: asyncio.Timeout) -> None:
        """A chunked or compressed body shows its size only as it arrives. The wait is not counted as the client's."""
        loop = asyncio.get_running_loop()
        time_left = (deadline.when() or 0) - loop.time()
        deadline.reschedule(None)
        await self._memory.resize(COPIES * min(2 * len(self.data), self._limits.request_bytes))
        deadline.reschedule(loop.time() + time_left)


async def _inflate(content: StreamReader) -> AsyncIterator[bytes]:
    """Not left to aiohttp, which goes on inflating the body of a request that has been refused."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    while not inflater.eof:
        packed = inflater.unconsumed_tail or await content.readany()
        piece = inflater.decompress(packed, LARGE_BYTES // 4)
        if not packed and not piece:
            raise zlib.error("cut short")
        yield piece
        await asyncio.sleep(0)
    if inflater.unused_data or await content.readany():
        raise zlib.error("more follows its end")


def too_slow(limits: Limits) -> ProxyError:
    problem = f"The request took more than {limits.client_send_timeout:g} s to arrive (limits.client_send_timeout)."
    return ProxyError(408, problem, code="request_timeout")


def _too_large(limits: Limits) -> ProxyError:
    problem = f"The request body is larger than {limits.request_bytes} bytes (limits.request_bytes)."
    return ProxyError(413, problem, code="request_too_large")


def _last_trace(value: Any) -> str | None:
    if type(value) is str:
        at = value.rfind(TRACE_MARKER)
        return value[at : at + TRACE_LENGTH] if at >= 0 else None
    children = value.values() if type(value) is dict else value if type(value) is list else ()
    return next(filter(None, map(_last_trace, reversed(children))), None)
