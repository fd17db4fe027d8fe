"""Reads a request's JSON body, within the limits."""

import asyncio
import zlib
from typing import Any

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.server.context import GATEWAY, RECORD
from oci_proxy.settings import Limits

LARGE_BODY = 1024 * 1024  # a larger one is parsed in a thread, so that other streams move between its steps
TRACE_MARKER = "+TRACE_"
TRACE_LENGTH = len(TRACE_MARKER) + 30


async def read_json(request: web.Request) -> Json:
    limits = request.app[GATEWAY].settings.limits
    incoming = _Incoming(limits)
    await _read(request, incoming, limits)
    parse = incoming.parse
    body, request[RECORD].trace = await asyncio.to_thread(parse) if len(incoming.data) > LARGE_BODY else parse()
    return body


class _Incoming:
    """Checks a body piece by piece as it arrives, since one pass over a large one would stall other streams."""

    def __init__(self, limits: Limits) -> None:
        self.data = bytearray()
        self._limits = limits
        self._values = self._counted = 0
        self._may_have_trace = False

    def add(self, piece: bytes) -> None:
        data, limits = self.data, self._limits
        if len(data) + len(piece) > limits.request_bytes:
            raise _too_large(limits)
        overlap = max(0, len(data) - len(TRACE_MARKER))
        data += piece
        self._may_have_trace |= data.find(b"TRACE_", overlap) >= 0  # some encoders escape the plus sign
        # A parsed value takes some 30 times the bytes that it does in the body, so they are counted first.
        if len(data) > limits.json_values:
            self._values += sum(data.count(mark, self._counted) for mark in b",[{")
            self._counted = len(data)
            if self._values > limits.json_values:
                problem = f"holds more than {limits.json_values} commas and opening brackets (limits.json_values)"
                raise BadRequest(f"The request body {problem}.", code="request_too_complex")

    def parse(self) -> tuple[Json, str | None]:
        body = jsonio.parse_request(self.data, self._limits.json_depth)
        return body, _last_trace(body) if self._may_have_trace else None


async def _read(request: web.Request, incoming: _Incoming, limits: Limits) -> None:
    if (request.content_length or 0) > limits.request_bytes:
        raise _too_large(limits)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise ProxyError(415, "The request's Content-Encoding must be gzip or deflate.", code="unsupported_encoding")
    content = request.content
    if encoding == "identity" and content.is_eof() and not content.exception():  # it came with its headers
        incoming.add(content.read_nowait())
        return
    try:
        async with asyncio.timeout(limits.client_send_timeout):
            if encoding != "identity":
                await _inflate(content, incoming)
            while piece := await content.readany():
                incoming.add(piece)
    except TimeoutError:
        problem = f"took more than {limits.client_send_timeout:g} s to arrive (limits.client_send_timeout)"
        raise ProxyError(408, f"The request {problem}.", code="request_timeout") from None
    except (web.RequestPayloadError, HttpProcessingError, zlib.error):
        raise BadRequest("The request body is damaged, or does not match its Content-Encoding.") from None


async def _inflate(content: StreamReader, incoming: _Incoming) -> None:
    """Not left to aiohttp, which goes on inflating the body of a request that has been refused."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    while not inflater.eof:
        packed = inflater.unconsumed_tail or await content.readany()
        piece = inflater.decompress(packed, LARGE_BODY)
        if not packed and not piece:
            raise zlib.error("cut short")
        incoming.add(piece)
        await asyncio.sleep(0)
    if inflater.unused_data or await content.readany():
        raise zlib.error("more follows its end")


def _too_large(limits: Limits) -> ProxyError:
    problem = f"The request body is larger than {limits.request_bytes} bytes (limits.request_bytes)."
    return ProxyError(413, problem, code="request_too_large")


def _last_trace(value: Any) -> str | None:
    if type(value) is str:
        at = value.rfind(TRACE_MARKER)
        return value[at : at + TRACE_LENGTH] if at >= 0 else None
    children = value.values() if type(value) is dict else value if type(value) is list else ()
    return next(filter(None, map(_last_trace, reversed(children))), None)
