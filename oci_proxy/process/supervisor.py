"""Several workers on one port: each is a process, and one that dies or hangs is replaced."""

import asyncio
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import structlog

from oci_proxy.core.errors import ConfigError
from oci_proxy.ipc.channel import Channel
from oci_proxy.ipc.connection_counts import ABSENT, ConnectionCounts
from oci_proxy.settings import Settings

log = structlog.get_logger()

PING_INTERVAL = 5
ANSWER_WAIT = 60  # A worker whose loop is stuck for longer is killed.
EXIT_WAIT = 15  # seconds after the drain, in which a worker writes its state
FIRST_BACKOFF, MAX_BACKOFF = 0.1, 30
STEADY_AFTER = 30  # seconds of life that reset the back-off


class Child:
    """The supervisor's handle on a process that runs `child.py`."""

    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process, self.channel = process, channel
        self.born = time.monotonic()
        self.exited = asyncio.create_task(process.wait())
        self._turn = asyncio.Lock()

    @classmethod
    async def spawn(cls, folder: Path, slot: int, listeners: list[socket.socket]) -> Self:
        ours, theirs = socket.socketpair()
        descriptors = [one.fileno() for one in (theirs, *listeners)]
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.child", *map(str, (folder, slot, *descriptors))),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,  # Ctrl-C must reach it only through the supervisor.
            )
        return cls(process, Channel(*await asyncio.open_connection(sock=ours)))

    async def ask(self, topic: str, settings: Settings | None, wait: float) -> str | None:
        """What went wrong, if anything. Raises EOFError if it died, or was killed for not answering."""
        async with self._turn:
            try:
                async with asyncio.timeout(wait + (settings.discovery_wait if settings else 0)):
                    # JSON would mask the secrets. Only the supervisor and this worker hold the socket pair.
                    problem: str | None = await self.channel.ask(topic, pickle.dumps(settings).hex())
                    return problem
            except TimeoutError:
                log.error("worker_stuck", pid=self.process.pid)
                self.kill()
                raise EOFError from None

    def kill(self) -> None:
        # `process.kill` polls first, which can take the exit status from under asyncio's watcher.
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGKILL)


class Supervisor:
    """Starts the workers, passes reloads and the stop on to them, and replaces any that dies or hangs."""

    def __init__(
        self, listeners: list[socket.socket], ping_interval: float = PING_INTERVAL, answer_wait: float = ANSWER_WAIT
    ) -> None:
        self._ping_interval, self._answer_wait = ping_interval, answer_wait
        self._listeners = listeners
        self._children: dict[int, Child] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self._reload_refused = False
        self._changing = asyncio.Lock()  # A replacement must not miss a reload.

    async def start(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = _private_folder()
        ConnectionCounts.create(self._folder, settings.workers)
        slots = range(settings.workers)
        if problem := next(filter(None, await asyncio.gather(*map(self._launch, slots))), None):
            await self.stop(asyncio.Event())
            raise ConfigError(problem)
        self._keepers = [asyncio.create_task(self._keep(slot)) for slot in slots]

    async def reload(self, settings: Settings) -> None:
        async with self._changing:
            if problem := await self._reload_all(settings):
                await self._reload_all(self._settings)  # Some may have accepted the new ones.
                raise ConfigError(problem)
            self._settings, self._reload_refused = settings, False

    async def note_refused_reload(self) -> None:
        async with self._changing:
            self._reload_refused = True
            asked = (child.ask("refused", None, self._answer_wait) for child in self._children.values())
            await asyncio.gather(*asked, return_exceptions=True)

    async def stop(self, hurry: asyncio.Event) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        for listener in self._listeners:
            listener.close()
        self._tell_all("drain")
        exited = asyncio.gather(*(child.exited for child in self._children.values()))
        hurried = asyncio.create_task(hurry.wait())
        exited.add_done_callback(lambda _: hurried.cancel())
        await asyncio.wait([hurried], timeout=self._settings.limits.drain_timeout)
        self._tell_all("hurry")
        await asyncio.wait([exited], timeout=EXIT_WAIT)
        for child in self._children.values():
            child.kill()
            child.channel.close()
        await asyncio.wait([exited], timeout=EXIT_WAIT)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _tell_all(self, topic: str) -> None:
        for child in self._children.values():
            child.channel.send([topic, None])

    async def _reload_all(self, settings: Settings) -> str | None:
        asked = (child.ask("reload", settings, self._answer_wait) for child in self._children.values())
        answers = await asyncio.gather(*asked, return_exceptions=True)  # A dead worker's replacement gets them.
        return next((answer for answer in answers if isinstance(answer, str)), None)

    async def _launch(self, slot: int) -> str | None:
        try:
            child = self._children[slot] = await Child.spawn(self._folder, slot, self._listeners)
            problem = await child.ask("start", self._settings, self._answer_wait)
            if self._reload_refused and not problem:
                await child.ask("refused", None, self._answer_wait)
        except (OSError, EOFError) as error:
            return f"A worker could not start: {str(error) or 'it exited'}."
        if problem is None:
            log.info("worker_started", worker=slot, pid=child.process.pid)
        return problem

    async def _keep(self, slot: int) -> None:
        counts = ConnectionCounts(self._folder, slot)
        backoff = FIRST_BACKOFF
        while True:
            lived = 0.0
            if child := self._children.get(slot):
                await self._ping_until_exit(child)
                lived = time.monotonic() - child.born
                del self._children[slot]
                child.channel.close()
                counts.report(ABSENT)
                (self._folder / f"{child.process.pid}.sock").unlink(missing_ok=True)
                log.error("worker_died", worker=slot, pid=child.process.pid, exit_code=child.process.returncode)
            backoff = FIRST_BACKOFF if lived > STEADY_AFTER else backoff
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, MAX_BACKOFF)
            async with self._changing:
                if problem := await self._launch(slot):
                    log.error("worker_not_started", worker=slot, cause=problem, retry_in=backoff)

    async def _ping_until_exit(self, child: Child) -> None:
        while not child.exited.done():
            with suppress(EOFError):
                await child.ask("ping", None, self._answer_wait)
            await asyncio.wait([child.exited], timeout=self._ping_interval)


def _private_folder() -> Path:
    # A socket's path has room for about 100 bytes, and cleaners remove old files from /tmp.
    places = (os.environ.get("RUNTIME_DIRECTORY", "").partition(":")[0], os.environ.get("TMPDIR"), "/tmp")
    for place in places:
        if place and len(os.fsencode(place)) < 64:
            with suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="oci-proxy-", dir=place))
    raise ConfigError("workers: they need a temporary folder to share. Set TMPDIR to one that can be written.")
