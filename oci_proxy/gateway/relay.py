"""Carries a reply to whoever asked, whole or as a stream."""

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import suppress
from typing import Protocol, cast, runtime_checkable

from oci_proxy.apis.base import Writer
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Event
from oci_proxy.core.sse import ClientEvent


class Sink(Protocol):
    """Where a reply goes. It gets `reply`, or `refuse`, or any number of `send` and then `end`.

    `send` and `end` raise ConnectionError if the client has left.
    """

    @property
    def is_backed_up(self) -> bool:
        """Whether earlier events still wait for the client to read them."""

    async def reply(self, body: Json) -> None: ...

    async def refuse(self, error: ProxyError) -> None: ...

    async def send(self, events: list[ClientEvent]) -> None: ...

    async def end(self, events: list[ClientEvent]) -> None: ...


@runtime_checkable
class PartSink(Protocol):
    """A sink that can also take one JSON reply in parts, so that a large one is never held whole."""

    async def reply_part(self, data: bytes, *, is_last: bool) -> None: ...

    async def break_off(self, error: ProxyError) -> None:
        """Ends an unfinished reply in such a way that no client can take it for a whole one."""


class Relay:
    """A stream starts with its first content or keep-alive, so that a quick failure is still a plain refusal."""

    _writer: Writer
    _has_sent_parts = False

    def __init__(self, sink: Sink, keepalive_interval: float) -> None:
        self._sink = sink
        self._interval = keepalive_interval
        self._in_band: Collection[str] = ()
        self._has_started = False
        self._loop = asyncio.get_running_loop()
        self._last_write = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._keeping_alive: asyncio.Task[None] | None = None

    def reply(self, body: Json) -> Awaitable[None]:
        return self._sink.reply(body)

    @property
    def takes_parts(self) -> bool:
        return isinstance(self._sink, PartSink)

    def reply_part(self, data: bytes, *, is_last: bool = False) -> Awaitable[None]:
        self._has_sent_parts = True
        return cast(PartSink, self._sink).reply_part(data, is_last=is_last)

    def open_stream(self, writer: Writer, in_band: Collection[str]) -> None:
        """`in_band` lists the error codes that the stream reports in an event even if it has not started."""
        self._writer, self._in_band = writer, in_band
        if self._interval:
            self._last_write = self._loop.time()
            self._timer = self._loop.call_later(self._interval, self._check_silence)

    def send(self, events: list[Event]) -> Awaitable[None]:
        if self._has_started:
            return self._write(self._writer.write(events))
        return self._write(self._opening() + self._writer.write(events))

    async def end(self, events: list[Event]) -> None:
        self.close()
        await self._sink.end(self._opening() + self._writer.write(events) + self._writer.end())

    async def fail(self, error: ProxyError) -> None:
        self.close()
        with suppress(ConnectionError):
            if self._has_sent_parts:
                await cast(PartSink, self._sink).break_off(error)
            elif self._has_started or error.code in self._in_band:
                await self._sink.end(self._opening() + self._writer.fail(error))
            else:
                await self._sink.refuse(error)

    def close(self) -> None:
        """Stop the keep-alives."""
        if self._timer:
            self._timer.cancel()
        if self._keeping_alive:
            self._keeping_alive.cancel()

    def _opening(self) -> list[ClientEvent]:
        if self._has_started:
            return []
        self._has_started = True
        return self._writer.start()

    def _write(self, events: list[ClientEvent]) -> Awaitable[None]:
        if events:
            self._last_write = self._loop.time()
        return self._sink.send(events)

    def _check_silence(self) -> None:
        # One timer runs per interval. Resetting it for each token would cost more than translating the token.
        wait = self._last_write + self._interval - self._loop.time()
        if wait < 0.001:
            wait = self._interval
            if not self._sink.is_backed_up:
                self._keeping_alive = asyncio.create_task(self._keep_alive())
        self._timer = self._loop.call_later(wait, self._check_silence)

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            await self._write(self._opening() + self._writer.keep_alive())
