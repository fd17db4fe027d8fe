"""Sending a reply: its pacing, and the faults that a script asks for."""

import asyncio
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from http.client import responses
from typing import Any, Literal, assert_never

import orjson
from aiohttp import web

from oci_proxy.emulator.errors import Json

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
RESET_GRACE_SECONDS = 0.05


@dataclass(frozen=True)
class Script:
    """A reply to play. With status 200 and no body, events or chunks, it is the normal answer, paced or cut as told."""

    status: int = 200
    body: Any = None
    """JSON, or bytes or text to send as they are."""
    events: Sequence[Json | str] | None = None
    """Each is sent as a data line. No `[DONE]` is added."""
    chunks: Sequence[bytes] | None = None
    """Raw writes."""
    content_type: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    """Seconds before the headers."""
    interval: float = 0
    """Seconds between writes."""
    hold: asyncio.Event | None = None
    """Awaited before the headers."""
    end: Literal["close", "hang", "reset"] = "close"
    """After the last write: end the body properly, stay silent, or cut the connection."""
    after: int | None = None
    """Come to that end after so many events or chunks, or halfway through a whole body."""
    times: int | None = 1
    """How many calls it answers; None for ever."""
    path: str | None = None
    """How the path of those calls ends. Default: any call to a model."""

    def __post_init__(self) -> None:
        if self.end not in ("close", "hang", "reset"):
            raise ValueError(f"end must be close, hang or reset, not {self.end!r}")
        if self.times is not None and self.times < 1:
            raise ValueError("times must be at least 1")
        if not 200 <= self.status <= 599:
            raise ValueError("status must be from 200 to 599")

    def matches(self, path: str) -> bool:
        if self.path is None:
            return "/actions/" in path or path.endswith(("/responses", "/audio/speech"))
        return path.endswith(self.path)

    def own_reply(self) -> "Reply | None":
        if self.chunks is not None:
            return Reply([(0, chunk) for chunk in self.chunks], EVENT_STREAM, streamed=True)
        if self.events is not None:
            return Reply([(0, b"data: %s\n\n" % encode(event)) for event in self.events], EVENT_STREAM, streamed=True)
        if self.body is not None:
            return Reply.of(self.body)
        if self.status != 200:
            phrase = responses.get(self.status, "Error")
            return Reply.of({"code": "NotAuthenticated" if self.status == 401 else str(self.status), "message": phrase})
        return None


@dataclass(slots=True)
class Reply:
    """A reply's headers, and its body as timed writes."""

    writes: list[tuple[float, bytes]]
    """Each write, after the seconds from the start at which it is due."""
    content_type: str = JSON
    streamed: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    stays_open: bool = False

    @classmethod
    def of(cls, body: Any, due: float = 0) -> "Reply":
        return cls([(due, encode(body))])


def encode(value: Any) -> bytes:
    return value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else orjson.dumps(value)


async def play(request: web.Request, reply: Reply, script: Script, start: float) -> web.StreamResponse:
    """Times count from `start` on the loop's clock, so that a late write does not delay the next."""
    loop = asyncio.get_running_loop()

    async def wait_until(due: float) -> None:
        if (seconds := start + due - loop.time()) > 0:
            await asyncio.sleep(seconds)

    if reply.stays_open and script.end == "close" and script.after is None:
        script = replace(script, end="hang")
    # The SDK compares the whole content type, so there must be no charset.
    response = web.StreamResponse(status=script.status, headers=reply.headers)
    response.headers["Content-Type"] = script.content_type or reply.content_type
    writes = reply.writes
    if reply.streamed:
        response.headers["Cache-Control"] = "no-cache"
    response.headers.update(script.headers)
    if not reply.streamed:
        due, body = writes[0]
        await wait_until(due)
        if script.end == "close" and script.after is None:
            response = web.Response(body=body, status=script.status, headers=response.headers)
            await response.prepare(request)
            await response.write_eof()
            return response
        writes = [(due, body if script.after is None else body[: len(body) // 2])]
    if script.interval:
        writes = [(writes[0][0] + index * script.interval, data) for index, (_, data) in enumerate(writes)]

    await response.prepare(request)
    for due, data in writes[: script.after]:
        await wait_until(due)
        await response.write(data)
    if script.end == "close":
        await response.write_eof()
    elif script.end == "hang":
        await loop.create_future()
    elif script.end == "reset":
        await asyncio.sleep(RESET_GRACE_SECONDS)  # A reset may discard what the peer has not read yet.
        if transport := request.transport:
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            transport.abort()
    else:
        assert_never(script.end)
    return response
