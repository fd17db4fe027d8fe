"""Reads the server-sent events that OCI sends, and frames those that the proxy sends."""

from typing import Any

import orjson

from oci_proxy.core.errors import reply_too_large

ClientEvent = tuple[bytes, bytes]  # The event's name, which may be empty, and its JSON data.

# This holds no JSON, so whatever frames events in another way must translate or skip it.
DONE: ClientEvent = (b"", b"[DONE]")


class DataLines:
    """Yields each data line as an event, since OCI sometimes leaves out the blank line between two."""

    __slots__ = ("_limit", "_partial")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        may_overflow = len(self._partial) + len(data) > self._limit
        lines = data.splitlines()  # Unlike text, bytes are split only at CR and LF.
        if len(lines) == 2 and not (lines[1] or self._partial or may_overflow) and data.startswith(b"data: "):
            return [lines[0][6:]]  # Most reads hold exactly one event.
        unfinished = lines.pop() if data and data[-1] not in b"\r\n" else b""
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial = bytearray()
        if unfinished:
            self._partial += unfinished
        if may_overflow and max(map(len, [self._partial, *lines])) > self._limit:
            raise reply_too_large(self._limit)
        return [line[6:] if line[5:6] == b" " else line[5:] for line in lines if line[:5] == b"data:"]

    def end(self) -> list[bytes]:
        return self.feed(b"\n")


def encode(value: Any) -> bytes:
    """JSON for one line of a stream.

    Some clients also break lines at U+2028, U+2029 and U+0085, so those are escaped.
    """
    data = orjson.dumps(value)
    if data.isascii():
        return data
    return (
        data.replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029").replace(b"\xc2\x85", rb"\u0085")
    )


def event(value: Any, name: str = "") -> ClientEvent:
    return name.encode(), encode(value)


def frames(events: list[ClientEvent]) -> bytes:
    """The events as the body of a `text/event-stream` reply."""
    framed = []
    for name, data in events:
        if name:
            framed.append(b"event: %b\ndata: %b\n\n" % (name, data))
        else:
            framed.append(b"data: %b\n\n" % data)
    return b"".join(framed)
