"""From start to exit: listens, tells systemd how things stand, reloads on SIGHUP and drains on SIGTERM."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from typing import Protocol

import structlog

from oci_proxy import __version__
from oci_proxy.process import systemd
from oci_proxy.process.checks import check, keep_fixed, why_refused
from oci_proxy.process.listeners import bind, bound_hosts, raise_open_file_limit, url_of
from oci_proxy.settings import Settings
from oci_proxy.telemetry.logs import configure_logging

log = structlog.get_logger()

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
EXIT_ALLOWANCE = 30  # seconds past the drain that systemd is asked to wait


class Server(Protocol):
    """A worker in this process, or a supervisor of several. Settings that it cannot use raise ConfigError."""

    async def start(self, settings: Settings) -> None: ...

    async def reload(self, settings: Settings) -> None: ...

    async def note_refused_reload(self) -> None: ...

    async def stop(self, hurry: asyncio.Event) -> None: ...


class Lifecycle:
    """Runs a server, and turns signals into reloads and a drain. `load` reads the settings."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load = load
        self._stopping, self._hurry, self._reload_asked = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def run(self, on_ready: Callable[[Settings, str], None] | None = None) -> None:
        """`on_ready` gets the first address's URL. Raises ConfigError if the server cannot start."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_asked.set)
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._on_stop_signal)
        with ExitStack() as stack:
            settings = self._settings = self._load()
            listeners = [stack.enter_context(listener) for listener in self._listen()]
            stack.enter_context(closing(configure_logging(settings)))
            urls = [url_of(listener, settings) for listener in listeners]
            self._server = _server_for(settings, listeners)
            await self._server.start(settings)
            details = {"version": __version__, "workers": settings.workers, "transport": settings.transport}
            for url in urls:
                log.info("listening", url=url, pid=os.getpid(), **details)
            if on_ready:
                on_ready(settings, urls[0])
            await self._serve(f"Serving on {', '.join(urls)}")

    def _listen(self) -> list[socket.socket]:
        raise_open_file_limit()
        settings = self._settings
        listeners = systemd.passed_sockets()
        check(settings, bound_hosts(listeners) if listeners else [settings.host])
        listeners = listeners or bind(settings.host, settings.port)
        self._hosts = bound_hosts(listeners)
        return listeners

    def _on_stop_signal(self) -> None:
        (self._hurry if self._stopping.is_set() else self._stopping).set()

    async def _serve(self, status: str) -> None:
        systemd.notify(READY=1, STATUS=status)
        watchdog = asyncio.create_task(systemd.feed_watchdog())
        reloading = asyncio.create_task(self._reload_when_asked(status))
        await self._stopping.wait()
        reloading.cancel()
        drain = self._settings.limits.drain_timeout
        log.info("stopping", drain_timeout=drain, advice="signal again to end open requests now")
        systemd.notify(STOPPING=1, STATUS="Draining", EXTEND_TIMEOUT_USEC=int(min(drain + EXIT_ALLOWANCE, 1e9) * 1e6))
        await self._server.stop(self._hurry)
        watchdog.cancel()
        log.info("stopped")

    async def _reload_when_asked(self, status: str) -> None:
        while await self._reload_asked.wait():
            self._reload_asked.clear()
            systemd.notify_reloading()
            try:
                settings, unapplied = await asyncio.to_thread(self._read_again)
                await self._server.reload(settings)
            except Exception as error:
                cause = why_refused(error)
                await self._server.note_refused_reload()
                log.error("reload_refused", cause=cause, advice="the old settings stay in use")
                systemd.notify(READY=1, STATUS=f"{status} with the old settings: {cause}")
            else:
                self._settings = settings
                if unapplied:
                    log.warning("restart_needed", settings=unapplied)
                log.info("reloaded", keys=len(settings.api_keys), upstreams=len(settings.upstreams))
                systemd.notify(READY=1, STATUS=status)

    def _read_again(self) -> tuple[Settings, list[str]]:
        settings, unapplied = keep_fixed(self._settings, self._load())
        check(settings, self._hosts)
        return settings, unapplied


def run_to_exit(serving: Coroutine[None, None, None]) -> None:
    asyncio.run(serving)
    for number in (*STOP_SIGNALS, signal.SIGHUP):  # A late signal must not turn a clean stop into a failure.
        signal.signal(number, signal.SIG_IGN)


def _server_for(settings: Settings, listeners: list[socket.socket]) -> Server:
    # The imports are here so that a supervisor does not load the HTTP server.
    if settings.workers > 1:
        from oci_proxy.process.supervisor import Supervisor

        return Supervisor(listeners)
    from oci_proxy.process.worker import Worker

    return Worker(listeners)
