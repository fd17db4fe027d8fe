"""A raw HTTP client. Under load it only notes what arrived and when; the reading and checking come afterwards."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import orjson

from benchmarks.overhead.upstream import CONTENT_LENGTH, EVENT_END, reply_prefix

LAST_CHUNK = b"\r\n0\r\n\r\n"
WRITE_SIZE = 512 * 1024


class SubjectFailed(Exception):
    """The subject did not do the work, so it gets no figure."""


@dataclass
class Call:
    """One request, and the bytes of its reply with the time at which each read arrived."""

    number: int
    sent_at: int = field(default_factory=time.monotonic_ns)
    head: bytes = b""
    reads: list[tuple[int, bytes]] = field(default_factory=list)
    events: int = 0
    ended: bool = False

    def describe(self) -> str:
        status = self.head.partition(b"\r\n")[0].decode(errors="replace") or "no reply"
        return f"{status}: {b''.join(data for _, data in self.reads)[-300:]!r}"


class Connection(asyncio.Protocol):
    """A kept-alive connection that carries one call at a time."""

    def __init__(self) -> None:
        self._call = Call(0)
        self._changed = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._pending = b""
        self._missing: int | None = None
        self._awaited = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._call.ended = True
        self._changed.set()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        now, call = time.monotonic_ns(), self._call
        if not call.head:
            self._pending += data
            head, found, data = self._pending.partition(b"\r\n\r\n")
            if not found:
                return
            length = CONTENT_LENGTH.search(head)
            call.head, self._pending, self._missing = head, b"", int(length[1]) if length else None
        call.reads.append((now, data))
        call.events += data.count(EVENT_END)
        if self._missing is None:
            self._pending = (self._pending + data[-7:])[-7:]
            call.ended = self._pending == LAST_CHUNK
        else:
            self._missing -= len(data)
            call.ended = self._missing <= 0
        if call.ended or call.events == self._awaited or 0 < self._awaited < call.events:
            self._changed.set()

    async def send(self, head: bytes, number: int, parts: list[bytes]) -> Call:
        if self.transport.is_closing():
            raise SubjectFailed("it closed a connection")
        size = sum(map(len, parts))
        parts = [b"%bContent-Length: %d\r\n\r\n" % (head, size), *parts]
        self._call, self._pending = Call(number), b""
        for part in [b"".join(parts)] if size < WRITE_SIZE else parts:
            for start in range(0, len(part), WRITE_SIZE):
                if start:
                    await asyncio.sleep(0)
                await self._writable.wait()
                if not self.transport.is_closing():
                    self.transport.write(memoryview(part)[start : start + WRITE_SIZE])
        return self._call

    async def events(self, count: int) -> None:
        self._awaited = count
        while self._call.events < count:
            if self._call.ended:
                raise SubjectFailed(f"a stream ended early: {self._call.describe()}")
            self._changed.clear()
            await self._changed.wait()
        self._awaited = 0

    async def end(self) -> None:
        while not self._call.ended:
            self._changed.clear()
            await self._changed.wait()
        if not self._call.head.startswith(b"HTTP/1.1 200"):
            raise SubjectFailed(self._call.describe())


def _body(call: Call) -> Iterator[tuple[int, bytes]]:
    """The body without its chunk framing, in pieces, each with the time at which it was complete."""
    if CONTENT_LENGTH.search(call.head):
        yield from call.reads
        return
    pending = b""
    for arrived, data in call.reads:
        pending, at = pending + data, 0
        while (line_end := pending.find(b"\r\n", at)) >= 0:
            end = line_end + 2 + int(pending[at:line_end], 16)
            if len(pending) < end + 2:
                break
            yield arrived, pending[line_end + 2 : end]
            at = end + 2
        pending = pending[at:]


def _content(document: dict[str, Any], translated: bool) -> tuple[str, str | None]:
    """The text and the finish reason, from OpenAI's format if `translated`, else from OCI's."""
    if translated:
        choice = (document["choices"] or [{}])[0]
        return (choice.get("delta") or choice.get("message") or {}).get("content") or "", choice.get("finish_reason")
    choice = document["chatResponse"]["choices"][0] if "chatResponse" in document else document
    return choice["message"]["content"][0]["text"] if "message" in choice else "", choice.get("finishReason")


def check_whole(call: Call, translated: bool) -> None:
    try:
        found = _content(orjson.loads(b"".join(data for _, data in _body(call))), translated)
    except (ValueError, LookupError, TypeError):
        found = None
    if found != (reply_prefix(call.number, signed=translated), "stop"):
        raise SubjectFailed(f"a wrong reply: {call.describe()}")


def check_stream(call: Call, translated: bool, events: int) -> tuple[float, list[float]]:
    """Returns the time to the first text and the lag of each later event, in seconds."""
    texts: list[tuple[int, str]] = []
    pending, line, last, finish = b"", b"", b"", None
    try:
        for arrived, data in _body(call):
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                if line.startswith(b"data: ") and (last := line[6:]) != b"[DONE]":
                    text, reason = _content(orjson.loads(last), translated)
                    finish = reason or finish
                    texts += [(arrived, each) for each in text.split(EVENT_END.decode()) if each]
        (first_at, first), *rest = texts
        stamped = [(arrived, *map(int, text.split(":"))) for arrived, text in rest]
        in_order = [position for _, position, _ in stamped] == list(range(events))
    except (ValueError, LookupError, TypeError):
        raise SubjectFailed(f"a wrong event: {line[:300]!r}") from None
    if not (first == reply_prefix(call.number, translated) and in_order and (finish, last) == ("stop", b"[DONE]")):
        raise SubjectFailed(f"a wrong stream, with {len(rest)} of {events} events: {call.describe()}")
    return (first_at - call.sent_at) / 1e9, [(arrived - sent) / 1e9 for arrived, _, sent in stamped]
