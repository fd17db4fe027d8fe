"""A subject while it runs: starting it, reading its CPU time and memory from Linux, and profiling it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.overhead import payloads
from benchmarks.overhead.client import SubjectFailed
from benchmarks.overhead.load import Target
from benchmarks.overhead.rig import Rig
from benchmarks.overhead.subjects import KEY, Subject


class Process:
    """A subject's process group, which can be started again after it is stopped."""

    def __init__(self, subject: Subject, rig: Rig, log: Path) -> None:
        self.subject = subject
        self.rig = rig
        self.log = log
        self.start_up = 0.0
        self._port = 0
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None

    @property
    def pid(self) -> int:
        if self._child is None or self._child.poll() is not None:
            raise SubjectFailed(f"it exited; see build/bench/{self.log.name}")
        return self._child.pid

    def target(self, tls: bool = False, key: str = KEY) -> Target:
        """A gateway reaches the TLS upstream by a model's name, and a relay by a path."""
        prefix = "tls" if tls and not self.subject.translates else "v1"
        return Target(
            self._port, f"/{prefix}/chat/completions", key, "tls" if tls else "plain", self.subject.translates
        )

    async def start(self) -> None:
        """Start-up lasts until the first right answer, so that work put off until then counts too."""
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._port = spare.getsockname()[1]
        folder = Path(mkdtemp(dir=self.rig.folder))
        command, variables = self.subject.launch(self.rig, folder, self._port)
        # None of the user's settings, proxies or credentials reach it.
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        environment = inherited | {"HOME": str(folder), "LANG": "C.UTF-8"} | variables
        started, target = time.monotonic(), self.target()
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        while self.pid:
            with suppress(ConnectionRefusedError):
                await self.rig.load.connect(target)
                break
            await asyncio.sleep(0.005)
        await self.rig.load.requests(target, payloads.small(target.model))
        self.start_up = time.monotonic() - started

    def stop(self) -> None:
        if self._child is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
            self._child = None

    def _process_group(self) -> list[int]:
        leader, members = self.pid, []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if os.getpgid(int(name)) == leader:
                    members.append(int(name))
        return members

    def cpu(self) -> float:
        """Seconds of user and system time, to the nanosecond, ended threads included."""
        # This is the clock that clock_getcpuclockid(3) returns, which Python does not wrap.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._process_group())

    def memory(self) -> int:
        """Resident bytes."""
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self._process_group())
        return pages * os.sysconf("SC_PAGE_SIZE")


def find_py_spy() -> str | None:
    return shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ.get('PATH', '')}")


@contextmanager
def profiling(process: Process, output: Path) -> Iterator[None]:
    """Saves collapsed stacks, which flame-graph tools read, and prints the busiest functions."""
    output.unlink(missing_ok=True)
    options = f"record --format raw --rate 250 --nonblocking --function --pid {process.pid} --output".split()
    spy = subprocess.Popen([find_py_spy() or "py-spy", *options, output], stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        spy.wait()
    innermost: Counter[str] = Counter()
    for line in output.read_text().splitlines() if output.exists() else []:
        stack, _, samples = line.rpartition(" ")
        innermost[stack.rpartition(";")[2] or "(outside Python)"] += int(samples)
    print(f"{innermost.total()} samples in {output}", file=sys.stderr)
    for function, count in innermost.most_common(15):
        print(f"  {count / innermost.total():6.1%}  {function}", file=sys.stderr)
