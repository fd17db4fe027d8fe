"""An OCI that costs next to nothing. It runs in the load generator's process, and streams only when told to."""

import asyncio
import re
import time
from typing import cast

from benchmarks.overhead.payloads import MANIFEST, MARK

EVENT_END = b"~"
"""Ends each event's text. One byte cannot be split between reads, so events can be counted as they arrive."""
LARGE_BODY = 8_000_000
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
MESSAGE = b'"message":{"role":"ASSISTANT","content":[{"type":"TEXT","text":"%b"}]}'
USAGE = b'"usage":{"completionTokens":4,"promptTokens":21,"totalTokens":25}'
EVENT = b'{"index":0,' + MESSAGE + b',"pad":"aaaaaa"}'
WHOLE = (
    (
        b'{"modelId":"meta.llama-3.3-70b-instruct","modelVersion":"1.0.0","chatResponse":{"apiFormat":"GENERIC",'
        b'"timeCreated":"2026-10-01T08:00:00.123Z","choices":[{"index":0,' + MESSAGE + b',"finishReason":"stop"}],'
    )
    + USAGE
    + b"}}"
)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def reply_prefix(number: int, signed: bool) -> str:
    """How every reply's text starts."""
    return f"Reply to {'signed' if signed else 'unsigned'} request {number}. "


def _chunk(event: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(event) + 8, event)


class Stream:
    """An open reply. Each event's text is its position and the time at which it was sent."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.sent = 0

    def send(self, events: int) -> None:
        now = time.monotonic_ns()
        texts = (b"%d:%d%b" % (position, now, EVENT_END) for position in range(self.sent, self.sent + events))
        self.sent += events
        if not self._transport.is_closing():
            self._transport.write(b"".join(_chunk(EVENT % text) for text in texts))

    def finish(self) -> None:
        ending = (b'{%b,"finishReason":"stop","pad":"aa"}' % (MESSAGE % b""), b'{%b,"pad":"a"}' % USAGE, b"[DONE]")
        self._transport.write(b"".join(map(_chunk, ending)) + b"0\r\n\r\n")


class UpstreamProtocol(asyncio.Protocol):
    """Puts each stream that it opens into `streams`, under its request's number."""

    def __init__(self, streams: dict[int, Stream]) -> None:
        self._streams = streams
        self._buffer = bytearray()
        self._head = b""
        self._size = self._missing = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._head:
            self._missing -= len(data)
            # Gathering an image would stall this process, and show as the subject's lag.
            if self._size < LARGE_BODY or len(self._buffer) < 65536:
                self._buffer += data
        else:
            self._buffer += data
            head, found, body = self._buffer.partition(b"\r\n\r\n")
            if not found:
                return
            length = CONTENT_LENGTH.search(head)
            self._head, self._buffer, self._size = bytes(head), body, int(length[1]) if length else 0
            self._missing = self._size - len(body)
        if self._missing <= 0:
            self._answer()
            self._head, self._buffer = b"", bytearray()

    def _answer(self) -> None:
        manifest = MANIFEST.search(self._buffer)
        if not manifest or self._buffer.count(MARK) != int(manifest[3]) or self._size < int(manifest[4]):
            self._reply(b"400 Bad Request", b'{"code":"400","message":"Part of the request was lost on the way."}')
            return
        number = int(manifest[1])
        text = reply_prefix(number, signed=b"\r\nauthorization: signature " in self._head.lower()).encode()
        if manifest[2] == b"whole":
            self._reply(b"200 OK", WHOLE % text)
            return
        self._transport.write(STREAM_HEAD + _chunk(EVENT % (text + EVENT_END)))
        self._streams[number] = Stream(self._transport)

    def _reply(self, status: bytes, body: bytes) -> None:
        head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        self._transport.write(head + body)
