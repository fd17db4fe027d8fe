"""Reader threads, and their way of waking the event loop."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

Job = Callable[[], None]


class Readers:
    """Runs each job at once, in the thread that was busy last, so that spare threads fall idle and end.

    The standard executor never ends a thread, and holds up the process's exit for each.
    """

    def __init__(self, idle_seconds: float, on_retire: Job) -> None:
        self._idle_seconds = idle_seconds
        self._on_retire = on_retire
        self._idle: list[SimpleQueue[Job | None]] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job) -> None:
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="oci-reader", daemon=True).start()
        inbox.put(job)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _work(self, inbox: SimpleQueue[Job | None]) -> None:
        while job := self._next_job(inbox):
            job()
            del job
            with self._lock:
                if self._is_closed:
                    break
                self._idle.append(inbox)
        self._on_retire()

    def _next_job(self, inbox: SimpleQueue[Job | None]) -> Job | None:
        with suppress(Empty):
            return inbox.get(timeout=self._idle_seconds)
        with self._lock:
            if inbox in self._idle:
                self._idle.remove(inbox)
                return None
        return inbox.get()  # it was chosen just as its time ran out


class Waker:
    """Runs jobs on the loop from any thread. Those that come while the loop is busy share one wake-up.

    `call_soon_threadsafe` costs a write and two reads of a socket for every job.
    """

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._is_due = False
        self._lock = threading.Lock()  # so that no thread writes to a closed descriptor
        self._pipe: tuple[int, int] | None = os.pipe()
        asyncio.get_running_loop().add_reader(self._pipe[0], self._run_jobs, self._pipe[0])

    def call(self, job: Job) -> None:
        self._jobs.append(job)
        if not self._is_due:
            self._is_due = True
            with self._lock:
                if self._pipe:
                    os.write(self._pipe[1], b"!")

    def close(self) -> None:
        with self._lock:
            pipe, self._pipe = self._pipe, None
        for descriptor in pipe or ():
            asyncio.get_running_loop().remove_reader(descriptor)
            os.close(descriptor)

    def _run_jobs(self, descriptor: int) -> None:
        os.read(descriptor, 64)
        self._is_due = False
        while self._jobs:
            self._jobs.popleft()()
