"""The parts of the state, put together for one worker."""

import asyncio
import time
from collections.abc import Callable
from typing import assert_never

import structlog

from oci_proxy.settings import ApiKey, Settings
from oci_proxy.state import ledger
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.expiry import remove_expired
from oci_proxy.state.history import HistoryWriter
from oci_proxy.state.limits import Denial, Ticket, is_limited
from oci_proxy.state.location import make_store
from oci_proxy.state.meter import Meter
from oci_proxy.state.responses import ResponseStore
from oci_proxy.state.store import StoreError
from oci_proxy.state.timings import Timings


class State:
    """One worker's access to limits, usage, stored responses, history and the store itself."""

    def __init__(
        self, settings: Settings, clock: Callable[[], float] = time.time, timings: Timings | None = None
    ) -> None:
        self._location = settings.state
        self._clock = clock
        self._timings = timings = timings or Timings()
        self._limits = StoreExecutor("limits", timings.admission_deadline, clock)
        self._responses = StoreExecutor("responses", timings.deadline, clock)
        self._executors = {"limits": self._limits, "responses": self._responses}
        self._meter = Meter(self._limits, timings)
        self._sweeper: asyncio.Task[None] | None = None
        self.responses = ResponseStore(self._responses, settings.responses)
        self.history = HistoryWriter(settings.history)
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Applies every setting but `state`, which needs a restart."""
        self._required = settings.state_required
        self._prices = ledger.PriceTable(settings.prices, settings.models)
        self.responses.settings = settings.responses
        self.history.settings = settings.history

    async def start(self) -> None:
        """Raises only ConfigError. A store that cannot be used is a `problem`, and is tried until it can."""
        self._limits.open(make_store(self._location, self._timings.admission_timeout))
        self._responses.open(make_store(self._location, self._timings.timeout))
        await self._meter.start()
        self._sweeper = asyncio.create_task(self._sweep_forever())

    async def aclose(self) -> None:
        sweeper, self._sweeper = self._sweeper, None
        if sweeper:
            sweeper.cancel()
            await asyncio.wait([sweeper])
        await asyncio.gather(self._meter.aclose(), self.history.aclose())
        for executor in self._executors.values():
            await executor.aclose()

    def executor(self, part: str, deadline: float | None = None) -> StoreExecutor:
        """A feature's own way to the store, made on first use after `start`. Its failures are not a `problem`."""
        if part not in self._executors:
            if not self._sweeper:
                raise StoreError("it is not open")
            self._executors[part] = StoreExecutor(part, deadline or self._timings.deadline, self._clock)
            self._executors[part].open(make_store(self._location, self._timings.timeout))
        return self._executors[part]

    @property
    def problem(self) -> str | None:
        """Why the store cannot be used right now."""
        return self._limits.health.problem or self._responses.health.problem

    async def admit(self, key: ApiKey | None, estimated_tokens: int) -> Ticket | None:
        """A ticket for `settle`, or None if the key has no limits. Raises a 429, or under `state_required` a 503."""
        self._require_store()
        if key is None or not is_limited(key):
            return None
        outcome = await self._meter.admit(key, min(max(estimated_tokens, 0), ledger.MAX_TOKENS))
        if self._required and self._limits.health.problem:  # this request was the one to find out
            self._meter.refund(outcome)
            self._require_store()
        match outcome:
            case Ticket():
                return outcome
            case Denial():
                raise outcome.error()
            case _:
                assert_never(outcome)

    def settle(self, entry: ledger.Entry, ticket: Ticket | None = None) -> None:
        """Counts a request that has ended, and frees what it held. Never waits or raises."""
        tokens, cost = 0, 0.0
        try:
            counts = self._prices.count(entry)
            self._meter.count(ledger.storable(entry.key), ledger.storable(entry.model), counts)
            tokens, cost = ledger.spending(counts)
        except Exception:
            structlog.get_logger().exception("usage_not_counted")
        if ticket:
            self._meter.finish(ticket, tokens, cost)

    async def usage(self, start: float, end: float, by_hour: bool = False) -> list[ledger.UsageRow]:
        """Every worker's totals for the hours that overlap the period, sorted. Raises a 503 if the store is down."""
        await self._meter.flush()
        executor = self.executor("usage", self._timings.report_deadline)
        return await executor.read(lambda tx: ledger.report(tx, start, end, by_hour))

    async def sweep(self) -> bool:
        """Removes some of what has expired, and returns whether more may be left."""
        more_rows = await remove_expired(self._responses)
        return await self.responses.sweep() or more_rows

    async def _sweep_forever(self) -> None:
        more = False
        while True:
            await asyncio.sleep(0.05 if more else self._timings.sweep_interval)
            more = False
            try:
                more = await self.sweep()
            except StoreError:
                pass  # The executor has logged it.
            except Exception:
                structlog.get_logger().exception("state_not_swept")

    def _require_store(self) -> None:
        if self._required and (problem := self._limits.health.problem):
            raise StoreError(f"{problem} (state_required)")
