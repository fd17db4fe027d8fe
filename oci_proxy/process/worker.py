"""One worker's life: it starts, takes new settings, and drains."""

import asyncio
import gc
import socket
import time
from http import HTTPStatus
from pathlib import Path
from typing import cast

import structlog
from aiohttp import web

from oci_proxy.core.errors import ConfigError, ProxyError
from oci_proxy.ipc.connection_counts import ConnectionCounts
from oci_proxy.process.accepting import IDLE_GRACE, Acceptor
from oci_proxy.process.descriptors import share_open_files
from oci_proxy.process.listeners import tls_context
from oci_proxy.process.memory import release_when_quiet
from oci_proxy.server.app import create_app, create_runner
from oci_proxy.server.connections import WatchedServer
from oci_proxy.server.context import GATEWAY
from oci_proxy.settings import Settings

log = structlog.get_logger()

DRAIN_STEP = 0.02
ERROR_FRAME_WAIT = 2


class Worker:
    """Serves the app on the listeners. `folder` is shared with other workers, among which this is number `slot`."""

    def __init__(
        self, listeners: list[socket.socket], folder: Path | None = None, slot: int = 0, idle_grace: float = IDLE_GRACE
    ) -> None:
        self._idle_grace = idle_grace
        self._listeners, self._folder = listeners, folder
        self._counts = ConnectionCounts(folder, slot) if folder else None

    async def start(self, settings: Settings) -> None:
        tls = tls_context(settings)
        settings, max_connections = share_open_files(settings)
        app = create_app(settings, self._folder)
        app.on_response_prepare.append(self._close_if_draining_or_full)
        self._gateway, self._runner = app[GATEWAY], create_runner(app)
        try:
            await self._runner.setup()
        except (ConfigError, OSError) as error:
            await self._runner.cleanup()
            raise ConfigError(str(error)) from None
        gc.freeze()  # What is loaded by now is never freed, so collections need not walk it.
        gc.set_threshold(10_000)  # At the default, one long conversation sets off several useless collections.
        self._server = cast(WatchedServer, self._runner.server)
        self._acceptor = Acceptor(self._listeners, self._server, self._counts, max_connections)
        self._acceptor.tls = tls
        self._acceptor.start()
        self._releasing = asyncio.create_task(release_when_quiet(self._gateway.in_flight))

    async def reload(self, settings: Settings) -> None:
        tls = tls_context(settings)
        await self._gateway.reload(share_open_files(settings)[0])
        self._acceptor.tls = tls

    async def note_refused_reload(self) -> None:
        self._gateway.reload_refused = True

    async def stop(self, hurry: asyncio.Event) -> None:
        self._gateway.ready = False
        self._acceptor.close()
        self._releasing.cancel()
        deadline = time.monotonic() + self._server.limits.drain_timeout
        while self._has_work() and time.monotonic() < deadline and not hurry.is_set():
            await asyncio.sleep(DRAIN_STEP)
        await self._end_requests()
        for opening in self._acceptor.opening:
            opening.cancel()
        for client in self._server.clients:
            client.drop()
        await self._runner.cleanup()

    async def _close_if_draining_or_full(self, request: web.Request, response: web.StreamResponse) -> None:
        if (not self._gateway.ready or self._acceptor.is_full) and response.status != HTTPStatus.SWITCHING_PROTOCOLS:
            response.force_close()
            response.headers["Connection"] = "close"

    def _has_work(self) -> bool:
        return self._close_idle_connections() or bool(self._gateway.unattended)

    def _close_idle_connections(self) -> bool:
        """Returns whether any connection is left."""
        self._acceptor.close_idle_connections(self._idle_grace)
        return bool(self._acceptor.opening) or not all(client.is_finished for client in self._server.clients)

    async def _end_requests(self) -> None:
        if requests := len(self._gateway.open_requests):
            log.warning("drain_cut_short", requests=requests)
        problem = "The proxy stopped before this request could finish (limits.drain_timeout). Send it again."
        reason = ProxyError(503, problem, code="shutting_down", headers={"Retry-After": "1"})
        self._gateway.deadlines.abort_all(reason)
        deadline = time.monotonic() + ERROR_FRAME_WAIT
        while time.monotonic() < deadline and (
            self._gateway.unattended or not all(one.is_idle or one.is_finished for one in self._server.clients)
        ):
            await asyncio.sleep(DRAIN_STEP)
