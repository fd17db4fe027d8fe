"""Several calls to OCI for one request."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
CALLS_AT_ONCE = 8


async def run_all(calls: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """Results come back in order. The first failure cancels the rest and is raised."""
    places = asyncio.Semaphore(CALLS_AT_ONCE)

    async def run(call: Callable[[], Awaitable[T]]) -> T:
        async with places:
            return await call()

    tasks = [asyncio.create_task(run(call)) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)  # so that they are counted before the request settles
