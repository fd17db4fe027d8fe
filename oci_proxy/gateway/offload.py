"""Keeps the work on a large request off the event loop."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from oci_proxy.gateway.record import RequestRecord

P = ParamSpec("P")
T = TypeVar("T")


async def offload(record: RequestRecord, work: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
    """Runs `work` in a thread if the request is large, so it must change nothing that other requests share."""
    if record.memory and record.memory.is_large:
        return await record.memory.offload(partial(work, *args, **options))
    return work(*args, **options)
