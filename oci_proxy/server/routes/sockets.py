"""Responses over a WebSocket. Each message is a request of its own, with its own key check, limits and log line."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import orjson
from aiohttp import WSCloseCode, WSMsgType, web

from oci_proxy.apis.fields import invalid, optional
from oci_proxy.apis.openai import error_body
from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.bodies import parse_body
from oci_proxy.gateway.memory import Reservation
from oci_proxy.gateway.pipeline import settle
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.socket_turns import ChainCache, SocketTurns
from oci_proxy.server.access import allows_origin, authenticate
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import reply_headers
from oci_proxy.server.route import Route
from oci_proxy.server.socket_intake import SocketIntake
from oci_proxy.settings import Settings

CHAINS = web.AppKey("chains", ChainCache)
LIFETIME = 3600  # seconds, as Open Responses sets it
CHECK_INTERVAL = 0.5  # how often an idle socket looks for a drain or the end of its time
MAX_WAITING_TURNS = 16  # Past this, the socket is not read until a turn ends.


async def open_socket(request: web.Request) -> web.StreamResponse:
    gateway, record = request.app[GATEWAY], request[RECORD]
    # Without compression, a message takes no more memory than it took to send.
    limit = gateway.settings.limits.request_bytes
    socket = web.WebSocketResponse(compress=False, max_msg_size=limit + 1, decode_text=False, timeout=1)
    if not socket.can_prepare(request):
        # Codex falls back to POST at once on this status, which helps behind a proxy that passes no upgrade.
        problem = "This route takes POST, or a GET that upgrades to a WebSocket."
        raise ProxyError(426, problem, code="upgrade_required", headers={"Upgrade": "websocket"})
    if not gateway.ready:
        raise _stopping()
    _check_origin(request, gateway.settings)
    socket.headers.update(reply_headers(record))
    await socket.prepare(request)
    record.status = socket.status
    settle(gateway, request[CALLER], record)
    if request.transport:
        await _Session(request, socket, request.transport).run()
    return socket


def _check_origin(request: web.Request, settings: Settings) -> None:
    """Browsers apply no CORS to a socket. A page cannot give it a key, so this matters only where none is needed."""
    origin = request.headers.get("origin")
    if origin is None or request[CALLER].key or allows_origin(settings, origin):
        return
    with suppress(ValueError):
        if urlsplit(origin).netloc == request.host:
            return
    raise ProxyError(403, "The socket's Origin is not in `cors_origins`.", code="origin_not_allowed")


def _stopping() -> ProxyError:
    problem = "The proxy is stopping. Open a new socket, and send the turn again."
    return ProxyError(503, problem, code="shutting_down", headers={"Retry-After": "1"})


@dataclass(slots=True)
class _Message:
    data: bytes
    memory: Reservation | None = None  # what a large one has held since it began to arrive


class _Session:
    """Runs a socket's turns in order. It reads on meanwhile, to answer pings and to notice that the client left."""

    def __init__(
        self, request: web.Request, socket: "web.WebSocketResponse[bool]", transport: asyncio.Transport
    ) -> None:
        self._request = request
        self._socket = socket
        self._gateway = request.app[GATEWAY]
        self._turns = SocketTurns(self._gateway, request.app[CHAINS])
        self._waiting: asyncio.Queue[_Message] = asyncio.Queue(MAX_WAITING_TURNS)
        self._intake = SocketIntake(transport, self._gateway, request[CALLER].owner, self._waiting.join)
        self._ends = time.monotonic() + LIFETIME

    async def run(self) -> None:
        reading, answering = tasks = asyncio.create_task(self._read()), asyncio.create_task(self._answer())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
            answering.cancel()
            ending = asyncio.gather(*tasks, return_exceptions=True)
            ending.add_done_callback(lambda _: self._let_go())
            await ending
        if not answering.cancelled():
            with suppress(ConnectionError):
                await self._socket.close(code=answering.result())

    def _let_go(self) -> None:
        self._turns.close()
        self._intake.close()
        while not self._waiting.empty():
            if memory := self._waiting.get_nowait().memory:
                memory.release()

    async def _read(self) -> None:
        async for message in self._socket:
            if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                return
            turn = _Message(message.data)
            await self._waiting.put(turn)
            turn.memory = self._intake.take()
            del message, turn

    async def _answer(self) -> WSCloseCode:
        idle_since = time.monotonic()
        while self._gateway.ready or not self._waiting.empty():
            if time.monotonic() > self._ends:
                problem = f"A socket lasts {LIFETIME // 60} minutes. Open a new one to continue."
                error = ProxyError(400, problem, code="websocket_connection_limit_reached")
                await SocketSink(self._request, self._socket).refuse(error)
                return WSCloseCode.OK
            if self._waiting.empty() and (failure := self._intake.problem):
                await SocketSink(self._request, self._socket).refuse(failure)
                return WSCloseCode.TRY_AGAIN_LATER
            if time.monotonic() - idle_since > self._gateway.settings.limits.client_idle_timeout:
                return WSCloseCode.OK
            try:
                async with asyncio.timeout(CHECK_INTERVAL):
                    message = await self._waiting.get()
            except TimeoutError:
                continue
            if await self._run_turn(message) == 401:
                return WSCloseCode.POLICY_VIOLATION
            del message
            self._waiting.task_done()
            idle_since = time.monotonic()
        return WSCloseCode.SERVICE_RESTART

    async def _run_turn(self, message: _Message) -> int:
        """Returns the turn's status."""
        gateway, record = self._gateway, RequestRecord("responses", memory=message.memory)
        caller = replace(self._request[CALLER], key=None, team=None)
        sink = SocketSink(self._request, self._socket)
        try:
            await authenticate(self._request, gateway, "key", caller, record)
            body = await parse_body(gateway, caller, record, message.data)
            message.data = b""  # A turn can last minutes.
            sink.lane = _lane_of(body)
            if body.get("type") != "response.create":
                raise invalid("type", "must be response.create")
            if not gateway.ready:
                raise _stopping()
            await self._turns.serve(caller, body, sink.lane, sink, record)
        except (asyncio.CancelledError, ConnectionError):
            record.status = CLIENT_LEFT
            raise
        except Exception as failure:
            await sink.refuse(record.fail(failure, expose_internals=gateway.settings.expose_internal_errors))
        finally:
            if not record.is_settled:
                settle(gateway, caller, record)
        return record.status


def _lane_of(body: Json) -> str | None:
    lane = optional(body, "stream_id", str)
    if lane is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,256}", lane):
        raise invalid("stream_id", "must be 1 to 256 letters, digits, dots, hyphens or underscores")
    return lane


class SocketSink:
    """Sends a turn's events, one in each message."""

    def __init__(self, request: web.Request, socket: "web.WebSocketResponse[bool]") -> None:
        self.lane: str | None = None
        self._request = request
        self._socket = socket

    @property
    def is_backed_up(self) -> bool:
        transport = self._request.transport
        return not transport or transport.get_write_buffer_size() > 0

    async def reply(self, body: Json) -> None:
        raise TypeError("A socket's turn is always a stream.")

    async def refuse(self, error: ProxyError) -> None:
        event = {"type": "error", "status": error.status, **error_body(error)}
        event["error"]["code"] = error.code or "server_error"
        await self.send([sse.event(event | ({"headers": error.headers} if error.headers else {}), "error")])

    async def send(self, events: list[sse.ClientEvent]) -> None:
        for name, data in events:
            if name:
                message = b'%b,"stream_id":"%b"}' % (data[:-1], self.lane.encode()) if self.lane else data
                await self._socket.send_frame(message, WSMsgType.TEXT)

    async def end(self, events: list[sse.ClientEvent]) -> None:
        names = [name for name, _ in events]
        if b"error" in names:
            # On a socket `error` ends a turn, so the `response.failed` after it would be taken for the next turn's.
            place = names.index(b"error")
            failed = orjson.loads(events[place + 1][1])
            failed["sequence_number"] -= 1
            events = [*events[:place], sse.event(failed, failed["type"])]
        await self.send(events)


ROUTES = (Route("GET", "/responses", open_socket, "responses_socket"),)
