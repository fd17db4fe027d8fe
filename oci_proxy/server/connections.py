"""Clients' connections, and one sweep over them that drops those too slow to send or to read."""

import asyncio
import fcntl
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import structlog
from aiohttp import web

from oci_proxy.gateway.service import Gateway
from oci_proxy.server.context import GATEWAY
from oci_proxy.settings import Limits

log = structlog.get_logger()

SHUTDOWN_WAIT = 1  # seconds; a worker has drained before it comes to this


class Connection(web.RequestHandler):
    """A client's connection, which knows whether it is idle and how long it has been stalled.

    It reads two private names, aiohttp's `_waiter` and asyncio's `_ssl_protocol._transport`, since neither library
    tells these facts in public. tests/process/test_library_internals.py fails if either changes.
    """

    __slots__ = ("_head_since", "_limits", "_unread", "_unread_since", "_wire")

    def __init__(self, server: web.Server, limits: Limits) -> None:
        options: dict[str, Any] = {"keepalive_timeout": limits.client_idle_timeout, "access_log": None}
        super().__init__(server, loop=asyncio.get_running_loop(), auto_decompress=False, **options)
        self._limits = limits
        self._head_since: float | None = time.monotonic()  # while a request's headers are due
        self._unread: tuple[int, bytes] | None = None
        self._unread_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).set_write_buffer_limits(self._limits.client_buffer_bytes)
        # A TLS transport does not count what waits in the plain one beneath it, which can be a whole reply.
        tls: Any = getattr(transport, "_ssl_protocol", None)
        self._wire = cast(asyncio.Transport, tls._transport if tls else transport)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self._awaits_request:
            self._head_since = None
        elif data and self._head_since is None:
            self._head_since = time.monotonic()

    @property
    def _awaits_request(self) -> bool:
        return self._waiter is not None and not self._waiter.done()

    @property
    def is_idle(self) -> bool:
        """No request is being served, though one's headers may be on their way."""
        return self._awaits_request and not self._wire.get_write_buffer_size()

    @property
    def is_finished(self) -> bool:
        """It is closed, except perhaps for TLS's close_notify, which a client may never answer."""
        return (self.transport is None or self.transport.is_closing()) and not self._wire.get_write_buffer_size()

    def drop(self) -> None:
        self._wire.abort()

    def passed_limit(self, now: float) -> str | None:
        if self._head_since is not None and now - self._head_since > self._limits.client_send_timeout:
            return "limits.client_send_timeout"
        buffered = self._wire.get_write_buffer_size()
        unread = (buffered, self._kernel_queue()) if buffered else None
        if unread != self._unread:
            self._unread, self._unread_since = unread, now
        elif unread and now - self._unread_since > self._limits.client_read_timeout:
            return "limits.client_read_timeout"
        return None

    def _kernel_queue(self) -> bytes:
        """The kernel's count of unsent bytes, which shows a slow reader's progress long before our buffer does."""
        with suppress(OSError, ValueError):
            return fcntl.ioctl(self._wire.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
        return b""


class WatchedServer(web.Server):
    """Makes each `Connection`, and drops those that pass a limit."""

    def __init__(self, plain: web.Server, gateway: Gateway) -> None:
        # Without handler cancellation, a call to OCI would go on after its client has left.
        super().__init__(plain.request_handler, request_factory=plain.request_factory, handler_cancellation=True)
        self.count = 0
        self.on_closed: Callable[[], None] = lambda: None
        self._gateway = gateway
        self._sweep()

    def __call__(self) -> Connection:
        return Connection(self, self.limits)

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.count += 1

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.count -= 1
        self.on_closed()

    @property
    def limits(self) -> Limits:
        return self._gateway.settings.limits

    @property
    def clients(self) -> list[Connection]:
        return cast(list[Connection], self.connections)

    async def shutdown(self, timeout: float | None = None) -> None:
        self._timer.cancel()
        clients = self.clients
        await super().shutdown(timeout)
        for client in clients:
            client.drop()

    def _sweep(self) -> None:
        interval = min(1, self.limits.client_send_timeout / 4, self.limits.client_read_timeout / 4)
        self._timer = asyncio.get_running_loop().call_later(interval, self._sweep)
        now = time.monotonic()
        for client in self.clients:
            if limit := client.passed_limit(now):
                log.info("client_dropped", limit=limit)
                client.drop()


class WatchedRunner(web.AppRunner):
    """Gives its sites a `WatchedServer` in place of aiohttp's own, which then has no connections."""

    _watched: WatchedServer | None = None

    @property
    def server(self) -> WatchedServer | None:
        return self._watched

    async def setup(self) -> None:
        await super().setup()
        self._watched = WatchedServer(cast(web.Server, super().server), self.app[GATEWAY])

    async def shutdown(self) -> None:
        watched = cast(WatchedServer, self._watched)
        watched.pre_shutdown()
        await super().shutdown()
        await watched.shutdown(SHUTDOWN_WAIT)
