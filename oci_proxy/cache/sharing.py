"""One call to OCI for identical requests that are in flight in the same worker."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Event
from oci_proxy.gateway.reply_cache import Emit


@dataclass(slots=True)
class Progress:
    """What one request has read of a shared call."""

    emit: Emit | None = None
    emitted: int = 0


@dataclass(slots=True, eq=False)
class SharedCall:
    """A call that runs in a task of its own, with the events that it has given so far."""

    task: asyncio.Task[Any] = field(init=False)
    events: list[Event] = field(default_factory=list)
    followers: int = 0
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def add(self, events: list[Event]) -> None:
        self.events += events
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def read(self, progress: Progress) -> None:
        """Passes the events on at this reader's own pace, until the call has ended."""
        while True:
            if progress.emit and (fresh := self.events[progress.emitted :]):
                progress.emitted += len(fresh)
                await progress.emit(fresh)
            elif self.task.done():
                return
            else:
                await self._changed.wait()

    async def outlast_followers(self) -> None:
        while self.followers and not self.task.done():
            await self._changed.wait()


class SharedCalls:
    """The calls in flight, by what they ask."""

    def __init__(self) -> None:
        self._calls: dict[str, SharedCall] = {}

    def find(self, name: str) -> SharedCall | None:
        return self._calls.get(name)

    async def lead(self, name: str, run: Callable[[Emit], Coroutine[Any, Any, Any]], progress: Progress) -> Any:
        """Makes the call. If its client leaves, it stays for the others, so that the call is still paid for."""
        call = SharedCall()
        self._calls.setdefault(name, call)
        call.task = asyncio.create_task(run(call.add))
        call.task.add_done_callback(lambda _: call.notify())
        try:
            await call.read(progress)
            return call.task.result()
        finally:
            if self._calls.get(name) is call:
                del self._calls[name]
            try:
                await call.outlast_followers()
            finally:
                call.task.cancel()
                await asyncio.gather(call.task, return_exceptions=True)

    async def follow(self, call: SharedCall, progress: Progress) -> Any:
        """The call's result, or None if it failed before this request had any of it."""
        call.followers += 1
        try:
            await call.read(progress)
        finally:
            call.followers -= 1
            call.notify()
        failure = _stopped() if call.task.cancelled() else call.task.exception()
        if failure and progress.emitted:
            raise failure.copy() if isinstance(failure, ProxyError) else failure
        return None if failure else call.task.result()


def _stopped() -> ProxyError:
    return ProxyError(503, "The call that this request shared was stopped. Send it again.", code="shared_call_stopped")
