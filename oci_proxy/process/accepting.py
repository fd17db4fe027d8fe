"""Takes connections off the listening sockets, leaving them to a worker that has fewer.

asyncio's own server would let whichever worker wakes first take a whole burst, and loses a connection that it
accepts just as it closes.
"""

import asyncio
import socket
import ssl
from contextlib import suppress

import structlog

from oci_proxy.ipc.connection_counts import ABSENT, ConnectionCounts
from oci_proxy.server.connections import Connection, WatchedServer

log = structlog.get_logger()

ACCEPTS_AT_ONCE = 128
ACCEPTS_OUT_OF_TURN = 8
TURN_WAIT = 0.005
SHORTAGE_WAIT = 0.5
FULL_WAIT = 0.02
WARNING_INTERVAL = 60
IDLE_GRACE = 1  # seconds in which a kept-alive client's next request is still served


class Acceptor:
    """Accepts connections for one worker, and pauses while it has `limit` of them or another worker has fewer."""

    def __init__(
        self, listeners: list[socket.socket], server: WatchedServer, counts: ConnectionCounts | None, limit: int
    ) -> None:
        self.tls: ssl.SSLContext | None = None
        self.opening: set[asyncio.Task[None]] = set()  # accepted, and perhaps in a TLS handshake
        self._listeners, self._server, self._counts = listeners, server, counts
        server.on_closed = self.report
        self._loop = asyncio.get_running_loop()
        self._closed = False
        self._limit = limit
        self._idle_since: dict[Connection, float] = {}
        self._next_warning = 0.0

    @property
    def is_full(self) -> bool:
        return self._server.count + len(self.opening) >= self._limit

    def start(self) -> None:
        self.report()
        for listener in self._listeners:
            listener.setblocking(False)
            self._loop.add_reader(listener, self._accept, listener)

    def close(self) -> None:
        """Connections in the kernel's queue are accepted first, since closing would reset them."""
        self._closed = True
        for listener in self._listeners:
            self._loop.remove_reader(listener)
            with suppress(OSError):
                while True:
                    self._take(listener)
            listener.close()
        self.report()

    def report(self) -> None:
        if self._counts:
            self._counts.report(ABSENT if self._closed else self._server.count + len(self.opening))

    def close_idle_connections(self, grace: float) -> None:
        """Closes those that have been idle at each call over `grace` seconds.

        Closing one at once could cross with its next request. After the grace, a client in steady use has sent
        that request, and its reply has told it to reconnect.
        """
        now = self._loop.time()
        idle = [client for client in self._server.clients if client.is_idle]
        self._idle_since = {client: self._idle_since.get(client, now) for client in idle}
        for client, since in self._idle_since.items():
            if now - since > grace:
                client.force_close()

    def _make_room(self, listener: socket.socket) -> None:
        """New clients wait in the kernel's queue, where they take no descriptor."""
        if self._loop.time() >= self._next_warning:
            self._next_warning = self._loop.time() + WARNING_INTERVAL
            log.warning("connections_wait", connections=self._limit, advice="raise the limit on open files")
        self.close_idle_connections(IDLE_GRACE)
        self._pause(listener, FULL_WAIT)

    def _accept(self, listener: socket.socket, out_of_turn: int = 0) -> None:
        for taken in range(ACCEPTS_AT_ONCE):
            if self.is_full:
                return self._make_room(listener)
            if self._counts and taken >= out_of_turn and self._counts.is_ahead:
                return self._pause(listener, TURN_WAIT)
            try:
                self._take(listener)
            except (BlockingIOError, ConnectionError):
                self._idle_since.clear()  # Nobody is waiting any more.
                return None
            except OSError as error:
                log.error("cannot_accept", cause=error.strerror, advice="raise the limit on open files")
                return self._pause(listener, SHORTAGE_WAIT)
        return None

    def _pause(self, listener: socket.socket, seconds: float) -> None:
        self._loop.remove_reader(listener)
        self._loop.call_later(seconds, self._resume, listener)

    def _resume(self, listener: socket.socket) -> None:
        if not self._closed:
            self._loop.add_reader(listener, self._accept, listener)
            self._accept(listener, ACCEPTS_OUT_OF_TURN)  # The workers that have fewer may be stuck.

    def _take(self, listener: socket.socket) -> None:
        task = self._loop.create_task(self._open(listener.accept()[0]))
        self.opening.add(task)
        task.add_done_callback(self._opened)
        self.report()

    async def _open(self, client: socket.socket) -> None:
        with suppress(OSError):  # a failed handshake, which has closed the socket
            await self._loop.connect_accepted_socket(
                self._server,
                client,
                ssl=self.tls,
                ssl_handshake_timeout=self._server.limits.client_send_timeout if self.tls else None,
                ssl_shutdown_timeout=self._server.limits.client_read_timeout if self.tls else None,
            )

    def _opened(self, task: asyncio.Task[None]) -> None:
        self.opening.discard(task)
        self.report()
