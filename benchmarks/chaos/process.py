"""A real `oci-proxy` process, its log, and what it holds."""

import asyncio
import json
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

WAIT_TIMEOUT = 60
# As systemd passes a socket: as descriptor 3, with the pid of the process that it is meant for.
ACTIVATE = ("/bin/sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh")


@dataclass(frozen=True, slots=True)
class ResourceUsage:
    """What a process holds at one moment."""

    memory_mib: float
    threads: int
    sockets: int


class ProxyProcess:
    """A running `oci-proxy` command, with its log parsed as it arrives."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.events: list[dict[str, Any]] = []  # the log; a line that is not JSON is the event `text`
        self.keeps_successes = True  # A long run would fill the memory with the lines of requests that went well.
        self._changed = asyncio.Event()
        self._reading = asyncio.create_task(self._read_log())

    @classmethod
    async def start(
        cls,
        arguments: Sequence[str],
        folder: Path,
        listener: socket.socket | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Self:
        """`folder` is its home and working folder, so that it finds nothing of the user's."""
        process = await asyncio.create_subprocess_exec(
            *(ACTIVATE if listener else ()),
            *(sys.executable, "-m", "oci_proxy", *arguments),
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), **(variables or {})},
            stdin=listener.fileno() if listener else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        return cls(process)

    async def _read_log(self) -> None:
        assert self.process.stdout
        async for line in self.process.stdout:
            if not self.keeps_successes and b'"status":200,' in line:
                continue
            try:
                self.events.append(json.loads(line))
            except ValueError:
                self.events.append({"event": "text", "text": line.decode(errors="replace")})
            self._changed.set()
        self._changed.set()

    @property
    def text(self) -> str:
        return "".join(event["text"] for event in self.logged("text"))

    def logged(self, *names: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["event"] in names]

    async def wait_for(self, *names: str, count: int = 1, since: int = 0) -> dict[str, Any]:
        async with asyncio.timeout(WAIT_TIMEOUT):
            while True:
                for event in self.events[since:]:
                    count -= event["event"] in names
                    if not count:
                        return event
                if self._reading.done():
                    raise ChildProcessError(f"The proxy exited before it logged {names}: {self.events[-20:]}")
                since = len(self.events)
                self._changed.clear()
                await self._changed.wait()

    def signal(self, number: int) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    async def reload(self) -> dict[str, Any]:
        """The log's verdict."""
        self.signal(signal.SIGHUP)
        return await self.wait_for("reloaded", "reload_refused", since=len(self.events))

    async def exit_code(self) -> int:
        """Also waits for its workers, which share its output."""
        async with asyncio.timeout(WAIT_TIMEOUT):
            await asyncio.shield(self._reading)
            return await self.process.wait()

    async def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return await self.exit_code()

    async def aclose(self) -> None:
        self.signal(signal.SIGKILL)
        await self.exit_code()

    def resource_usage(self) -> ResourceUsage:
        """Linux only."""
        folder = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        sockets = 0
        for descriptor in (folder / "fd").iterdir():
            with suppress(FileNotFoundError):
                sockets += os.readlink(descriptor).startswith("socket:")
        return ResourceUsage(int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"]), sockets)
