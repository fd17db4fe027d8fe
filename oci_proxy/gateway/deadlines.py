"""Ends requests that take too long, or that a stopping worker cannot wait for."""

import asyncio
from types import TracebackType

from oci_proxy.core.errors import ProxyError


class Deadlines:
    """The deadlines of the requests in flight."""

    def __init__(self) -> None:
        self.running: set[asyncio.Timeout] = set()
        self.abort_reason: ProxyError | None = None

    def within(self, seconds: float | None) -> "_Deadline":
        """Interrupts its block with a ProxyError when the time is up, or on `abort_all`."""
        if self.abort_reason:
            raise self.abort_reason.copy()
        return _Deadline(self, seconds)

    def abort_all(self, reason: ProxyError) -> None:
        """End every request, and any that comes later, with this error."""
        self.abort_reason = reason
        for timeout in self.running:
            if not timeout.expired():
                timeout.reschedule(0)


class _Deadline:
    """A class, since the loop keeps track of every asynchronous generator, at a cost to each request."""

    __slots__ = ("_deadlines", "_seconds", "_timeout")

    def __init__(self, deadlines: Deadlines, seconds: float | None) -> None:
        self._deadlines = deadlines
        self._seconds = seconds
        self._timeout = asyncio.timeout(seconds)

    async def __aenter__(self) -> None:
        self._deadlines.running.add(await self._timeout.__aenter__())

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._deadlines.running.discard(self._timeout)
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            if reason := self._deadlines.abort_reason:
                raise reason.copy() from None
            problem = f"The request took more than {self._seconds} s (limits.request_timeout)."
            raise ProxyError(504, problem, code="request_timeout") from None
