"""The parts of the state, put together for one worker."""

import asyncio
import time
from collections.abc import Callable
from typing import assert_never

import structlog

from oci_proxy.settings import ApiKey, Settings, Team
from oci_proxy.settings.sections import Allowance
from oci_proxy.state import ledger
from oci_proxy.state.admission import Demand, Denial, Ticket
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.expiry import remove_expired
from oci_proxy.state.files import FileStore
from oci_proxy.state.history import HistoryWriter
from oci_proxy.state.limits import KEY_ACCOUNT, TEAM_ACCOUNT, account_of, is_limited
from oci_proxy.state.location import make_store
from oci_proxy.state.meter import Meter
from oci_proxy.state.prices import PriceTable
from oci_proxy.state.reports import Query, UsageRow, report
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
        self.files = FileStore(settings, self.executor)
        self.history = HistoryWriter(settings.history)
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Applies every setting but `state`, which needs a restart."""
        self._required = settings.state_required
        self.prices = PriceTable(settings.prices, settings.models)
        self._meter.max_users = settings.end_users.max_per_key
        self.responses.settings = settings.responses
        self.files.limits = settings.files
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

    async def admit(self, key: ApiKey | None, demand: Demand | int, team: Team | None = None) -> Ticket | None:
        """A ticket for `settle`, or None if neither has limits. Raises a 429, or under `state_required` a 503.

        A number stands for one call with a prompt of that many tokens.
        """
        self._require_store()
        holders: dict[str, Allowance] = {
            account_of(holder): holder for holder in (key, team) if holder and is_limited(holder)
        }
        if not holders:
            return None
        outcome = await self._meter.admit(holders, Demand(demand, demand) if isinstance(demand, int) else demand)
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

    def refund(self, ticket: Ticket) -> None:
        """Takes back an admission, so that the request counts against no limit."""
        self._meter.refund(ticket)

    def settle(self, entry: ledger.Entry, ticket: Ticket | None = None) -> None:
        """Counts a request that has ended, and frees what it held. Never waits or raises."""
        tokens, cost = 0, 0.0
        try:
            accounts = [KEY_ACCOUNT + (entry.owner or entry.key)]
            if entry.team:
                accounts.append(TEAM_ACCOUNT + (entry.team_owner or entry.team))
            tokens, cost = self._meter.count(ledger.count(entry, self.prices), accounts)
        except Exception:
            structlog.get_logger().exception("usage_not_counted")
        if ticket:
            self._meter.finish(ticket, tokens, cost)

    async def report(self, query: Query) -> list[UsageRow]:
        """Every worker's totals, sorted. Raises a 503 if the store is down."""
        await self._meter.flush()
        return await self.executor("usage", self._timings.report_deadline).read(lambda tx: report(tx, query))

    async def usage(self, start: float, end: float, by_hour: bool = False) -> list[UsageRow]:
        """The report by key and model."""
        return await self.report(Query(start, end, ("hour", "key", "model") if by_hour else ("key", "model")))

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
