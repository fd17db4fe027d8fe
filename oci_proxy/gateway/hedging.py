"""Hedging: asks a second upstream when the first is silent, and keeps whichever has content first."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.errors import is_upstreams_fault
from oci_proxy.gateway.in_flight import Places
from oci_proxy.gateway.record import Attempt
from oci_proxy.upstream.failover import Failover, Target

T = TypeVar("T")
Races = dict["asyncio.Task[Any] | None", "Race[Any]"]  # by the task of each call that is in one


class Race(Generic[T]):
    """One try, and perhaps its hedge. Each runs in a task, which is listed in `races` while it runs."""

    def __init__(
        self, races: Races, places: Places, try_target: Callable[[Target[ServedModel], bool], Awaitable[T]]
    ) -> None:
        self._races, self._places, self._try_target = races, places, try_target
        self._targets: dict[asyncio.Task[T], Target[ServedModel]] = {}
        self._attempts: dict[asyncio.Task[Any] | None, Attempt] = {}
        self._is_won = False

    async def run(
        self, failover: Failover[ServedModel], target: Target[ServedModel], delay: float, *, is_retry: bool
    ) -> tuple[Target[ServedModel], asyncio.Task[T]]:
        """The try that decides the outcome, once it has ended. A failure of the other is told to `failover`."""
        first = self._start(target, is_retry)
        has_place = False
        try:
            await asyncio.wait([first], timeout=delay)
            has_place = not (first.done() or self._is_won) and self._places.try_begin_call()
            if has_place and (spare := failover.hedge(target)):
                self._start(spare, is_retry=False)
            elif has_place:  # No other upstream can take a hedge.
                has_place = False
                self._places.end_call()
            running = set(self._targets)
            while True:
                ended = (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0].pop()
                running.remove(ended)
                if ended.cancelled():
                    continue
                error = ended.exception()
                if not running or self._is_final(ended, error, is_first=ended is first):
                    return self._targets[ended], ended
                if is_upstreams_fault(error):
                    failover.failed(self._targets[ended], error)
        finally:
            for task in self._targets:
                task.cancel()
            try:
                # A cancelled try records its charge as it ends, so both are awaited.
                await asyncio.gather(*self._targets, return_exceptions=True)
            finally:
                for task in self._targets:
                    del self._races[task]
                if has_place:
                    self._places.end_call()

    def entered(self, attempt: Attempt) -> None:
        """The current task is making this call."""
        task = asyncio.current_task()
        self._attempts[task] = attempt
        attempt.is_hedge = task is not next(iter(self._targets))

    def won(self) -> None:
        """The current task has content. The other is cancelled before it can run again, so it never emits any."""
        self._is_won = True
        for task in self._targets:
            if task is not asyncio.current_task() and task.cancel() and task in self._attempts:
                self._attempts[task].is_outrun = True

    def _start(self, target: Target[ServedModel], is_retry: bool) -> asyncio.Task[T]:
        task = asyncio.ensure_future(self._try_target(target, is_retry))
        self._targets[task], self._races[task] = target, self
        return task

    def _is_final(self, task: asyncio.Task[T], error: BaseException | None, *, is_first: bool) -> bool:
        if error is None or (task in self._attempts and self._attempts[task].first_content):
            return True
        return is_first and not is_upstreams_fault(error) and not self._is_won
