"""Ends requests that take too long, or that a stopping worker cannot wait for."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from oci_proxy.core.errors import ProxyError


class Deadlines:
    """The deadlines of the requests in flight."""

    def __init__(self) -> None:
        self._running: set[asyncio.Timeout] = set()
        self._abort_reason: ProxyError | None = None

    @asynccontextmanager
    async def within(self, seconds: float | None) -> AsyncIterator[None]:
        """Interrupts its block with a ProxyError when the time is up, or on `abort_all`."""
        if self._abort_reason:
            raise self._abort_reason.copy()
        deadline = asyncio.timeout(seconds)
        self._running.add(deadline)
        try:
            async with deadline:
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            if self._abort_reason:
                raise self._abort_reason.copy() from None
            problem = f"The request took more than {seconds} s (limits.request_timeout)."
            raise ProxyError(504, problem, code="request_timeout") from None
        finally:
            self._running.discard(deadline)

    def abort_all(self, reason: ProxyError) -> None:
        """End every request, and any that comes later, with this error."""
        self._abort_reason = reason
        for deadline in self._running:
            if not deadline.expired():
                deadline.reschedule(0)
