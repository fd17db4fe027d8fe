"""Gives memory back to the system when a worker falls quiet."""

import asyncio
import gc

from oci_proxy.server.gate import Gate

# Seconds of quiet: soon after a burst, and again once its idle connections and threads have gone.
RELEASE_AFTER = (5, 60)


async def release_when_quiet(gate: Gate) -> None:
    quiet, seen = 0, gate.entered
    while True:
        await asyncio.sleep(1)
        quiet = 0 if gate.in_flight or gate.entered != seen else quiet + 1
        seen = gate.entered
        if seen and quiet in RELEASE_AFTER:
            _release()


def _release() -> None:
    import ctypes

    gc.collect()
    # glibc keeps what is freed, in a pool for each of many threads. Other allocators have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
