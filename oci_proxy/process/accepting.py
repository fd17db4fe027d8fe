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
from oci_proxy.server.connections import WatchedServer

log = structlog.get_logger()

ACCEPTS_AT_ONCE = 128
ACCEPTS_OUT_OF_TURN = 8
TURN_WAIT = 0.005
SHORTAGE_WAIT = 0.5


class Acceptor:
    """Accepts connections for one worker, and pauses while another worker has fewer."""

    def __init__(self, listeners: list[socket.socket], server: WatchedServer, counts: ConnectionCounts | None) -> None:
        self.tls: ssl.SSLContext | None = None
        self.opening: set[asyncio.Task[None]] = set()  # accepted, and perhaps in a TLS handshake
        self._listeners, self._server, self._counts = listeners, server, counts
        server.on_closed = self.report
        self._loop = asyncio.get_running_loop()
        self._closed = False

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

    def _accept(self, listener: socket.socket, out_of_turn: int = 0) -> None:
        for taken in range(ACCEPTS_AT_ONCE):
            if self._counts and taken >= out_of_turn and self._counts.is_ahead:
                return self._pause(listener, TURN_WAIT)
            try:
                self._take(listener)
            except (BlockingIOError, ConnectionError):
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
