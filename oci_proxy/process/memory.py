"""Gives memory back to the system when a worker falls quiet."""

import asyncio
import gc
from collections.abc import Awaitable, Callable

from oci_proxy.gateway.in_flight import InFlightLimiter

# Seconds of quiet: soon after a burst, and again once its idle connections and threads have gone.
RELEASE_AFTER = (5, 60)


def _release() -> None:
    import ctypes

    gc.collect()
    # glibc keeps what is freed, in a pool for each of many threads. Other allocators have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


async def release_when_quiet(
    in_flight: InFlightLimiter,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    release: Callable[[], None] = _release,
) -> None:
    quiet, seen = 0, in_flight.entered
    while True:
        await sleep(1)
        quiet = 0 if in_flight.count or in_flight.entered != seen else quiet + 1
        seen = in_flight.entered
        if seen and quiet in RELEASE_AFTER:
            release()
