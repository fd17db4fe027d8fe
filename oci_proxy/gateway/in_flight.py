"""The limit on requests in flight, with a short queue before it."""

import asyncio
import time

import structlog

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import Settings

log = structlog.get_logger()

NEARLY_FULL = 0.8
WARNING_INTERVAL = 60


class InFlightLimiter:
    """A request holds a place for as long as it is inside `async with limiter`."""

    def __init__(self, settings: Settings) -> None:
        self.count = 0
        self.entered = 0
        self.waiting = 0
        self._settings = settings
        self.limit = settings.in_flight_limit
        self._places = asyncio.Semaphore(self.limit)
        self._next_warning = 0.0

    async def __aenter__(self) -> None:
        if self._places.locked():
            await self._wait()
        else:
            await self._places.acquire()
        self.count += 1
        self.entered += 1
        if self.count >= NEARLY_FULL * self.limit and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL
            advice = "raise `workers` or `limits.in_flight`"
            if self._settings.transport == "thread":
                advice = f"set `transport: asyncio`, or {advice}"
            log.warning("nearly_full", in_flight=self.count, limit=self.limit, advice=advice)

    async def __aexit__(self, *_: object) -> None:
        self.count -= 1
        self._places.release()

    async def _wait(self) -> None:
        limits = self._settings.limits
        if self.waiting >= limits.queue_size:
            raise self._full()
        self.waiting += 1
        try:
            async with asyncio.timeout(limits.queue_timeout):
                await self._places.acquire()
        except TimeoutError:
            raise self._full() from None
        finally:
            self.waiting -= 1

    def _full(self) -> ProxyError:
        message = f"The proxy's rate limit of {self.limit} requests in flight was reached (limits.in_flight)."
        return ProxyError(429, message, code="rate_limit_exceeded", headers={"Retry-After": "1"})
