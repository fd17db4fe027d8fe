"""Carries a generation's events to the client, as a stream or folded into a whole reply."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

from aiohttp import web

from oci_proxy.apis.base import Generation, Writer
from oci_proxy.core import estimate, sse
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, Event
from oci_proxy.server.body import json_response
from oci_proxy.server.exchange import EXCHANGE, Exchange
from oci_proxy.server.fanout import run_all
from oci_proxy.server.generate import generate
from oci_proxy.server.screen import screen

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}


async def respond(
    request: web.Request,
    generation: Generation,
    writer: Writer,
    *,
    before_end: Callable[[], Awaitable[None]] | None = None,
    in_band: Collection[str] = (),
) -> web.StreamResponse:
    """`before_end` runs before the client can see the reply complete.

    `in_band` lists the error codes that a stream reports in a frame even if nothing has been sent yet.
    """
    exchange = request[EXCHANGE]
    exchange.adjusted |= generation.adjusted
    exchange.streamed = generation.stream
    conversations = generation.conversations
    models = exchange.route(generation.model, "chat")
    await exchange.admit(lambda: sum(map(estimate.input_tokens, conversations)))
    for model in models:  # a fallback's rules apply too, since the prompt may reach it
        if rules := model.definition.guardrails:
            conversations = await run_all([partial(screen, exchange, model, rules, one) for one in conversations])

    if not generation.stream:
        exchange.answer = Answer()
        exchange.answer.add(await generate(exchange, models, conversations, None))
        reply = writer.whole(exchange.answer)
        if before_end:
            await before_end()
        return json_response(reply)

    exchange.answer = Answer() if exchange.setup.keeps_content else None
    exchange.stream = stream = ClientStream(request, exchange, writer, in_band)
    last = stream.encode(await generate(exchange, models, conversations, stream.send))
    if before_end:
        await stream.write(last)
        await before_end()
        last = b""
    return await stream.end(last + sse.frames(writer.end()))


class ClientStream:
    """Its 200 goes out with the first content or keep-alive, so that a quick failure keeps its own status."""

    def __init__(self, request: web.Request, exchange: Exchange, writer: Writer, in_band: Collection[str]) -> None:
        self._request, self._exchange, self._writer, self._in_band = request, exchange, writer, in_band
        self._response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._started = False
        self._loop = asyncio.get_running_loop()
        self._interval = exchange.settings.keepalive_interval
        self._last_write = self._loop.time()
        self._timer = self._loop.call_later(self._interval, self._check_silence) if self._interval else None
        self._keeping_alive: asyncio.Task[None] | None = None

    def carries(self, error: ProxyError) -> bool:
        return self._started or error.code in self._in_band

    def encode(self, events: list[Event]) -> bytes:
        if self._exchange.answer:
            self._exchange.answer.add(events)
        if self._started:
            return sse.frames(self._writer.write(events))
        return sse.frames(self._start() + self._writer.write(events))

    def send(self, events: list[Event]) -> Awaitable[None]:
        return self.write(self.encode(events))

    async def write(self, data: bytes) -> None:
        if not self._response.prepared:
            await self._prepare()
        if data:
            self._last_write = self._loop.time()
            await self._response.write(data)

    async def end(self, data: bytes) -> web.StreamResponse:
        self.close()
        if not self._response.prepared:
            await self._prepare()
        await self._response.write_eof(data)
        return self._response

    async def fail(self, error: ProxyError) -> web.StreamResponse:
        with suppress(ConnectionError):
            await self.end(sse.frames(self._start() + self._writer.fail(error)))
        return self._response

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._keeping_alive:
            self._keeping_alive.cancel()

    def _start(self) -> list[sse.ClientEvent]:
        first, self._started = not self._started, True
        return self._writer.start() if first else []

    async def _prepare(self) -> None:
        self._response.headers.update(self._exchange.reply_headers())
        await self._response.prepare(self._request)

    def _check_silence(self) -> None:
        # One timer an interval, not one a write: re-arming it for each token would cost more than translating it.
        wait = self._last_write + self._interval - self._loop.time()
        if wait < 0.001:
            wait = self._interval
            transport = self._request.transport
            if transport and not transport.get_write_buffer_size():
                self._keeping_alive = asyncio.create_task(self._keep_alive())
        self._timer = self._loop.call_later(wait, self._check_silence)

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            await self.write(sse.frames(self._start() + self._writer.keep_alive()))
