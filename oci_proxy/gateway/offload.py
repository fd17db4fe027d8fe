"""Keeps the work on a large request off the event loop."""

from collections.abc import Callable
from typing import TypeVar

from oci_proxy.gateway.record import RequestRecord

T = TypeVar("T")


async def offload(record: RequestRecord, work: Callable[..., T], *args: object) -> T:
    """Runs `work` in a thread if the request is large, so it must change nothing that other requests share."""
    if record.memory and record.memory.is_large:
        return await record.memory.offload(work, *args)
    return work(*args)
