"""Sends one worker's admissions and usage to the store, and applies limits locally while the store is down.

All the admissions that wait go in one transaction, so the cost of a request falls as the load rises. It carries only
the accounts that have limits. The ledger and the other accounts, which nothing waits for, go at each flush.
"""

import asyncio
import secrets
from collections import defaultdict
from typing import Any

import structlog

from oci_proxy.core.times import DAY, HOUR
from oci_proxy.settings.sections import Allowance
from oci_proxy.state import ledger, limits
from oci_proxy.state.admission import Demand, Outcome, Ticket
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.expiry import CLOCK, record_time
from oci_proxy.state.limits import IDLE, LEASE, AccountUsage, Changes, InFlight, charge, last_minute
from oci_proxy.state.store import StoreError, Transaction
from oci_proxy.state.sync import WORKER, Batch, PendingAdmission, Sync
from oci_proxy.state.timings import Timings

RELEASE_DELAY = 0.01  # A freed slot is reported within this time, in case an admission can share its transaction.
RECEIPT_LIFETIME = 90 * DAY
MAX_WAITING_LINES = 10_000  # Past this, as in a long outage, further end users are not told apart.


class Meter:
    """Admits requests and counts their usage, for one worker."""

    def __init__(self, executor: StoreExecutor, timings: Timings) -> None:
        self.max_users = 0  # of one key in a month
        self._executor = executor
        self._clock = executor.clock
        self._timings = timings
        self._worker = secrets.token_hex(8)
        self._tickets: set[Ticket] = set()
        self._in_flight: dict[str, InFlight] = {}
        self._pending: defaultdict[str, Changes] = defaultdict(Changes)
        self._lines: ledger.Lines = {}
        self._released: set[str] = set()  # accounts on which a request has ended since the last sync
        self._batch = Batch()  # sent, and not known to have arrived
        self._number = 0
        self._seen: dict[str, Any] = {}  # each account's row as the store last had it
        self._admissions: list[PendingAdmission] = []
        self._flushes: list[asyncio.Event] = []
        self._wake = asyncio.Event()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._release_timer: asyncio.TimerHandle | None = None
        self._renewed = 0.0
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        def prepare(tx: Transaction) -> None:
            record_time(tx)
            receipts = tx.get_many(tx.names(WORKER))
            tx.delete(name for name, row in receipts.items() if row["time"] < tx.now - RECEIPT_LIFETIME)

        try:
            await self._executor.write(prepare, WORKER, CLOCK)
        except Exception as error:
            self._report(error)
        self._task = asyncio.create_task(self._run())

    async def aclose(self) -> None:
        if not (task := self._task):
            return
        for ticket in list(self._tickets):
            self._release(ticket)
        await self.flush()
        self._task = None
        self._wake.set()
        await task
        for lines in (self._batch.lines, self._lines):
            for (hour, labels), counts in lines.items():
                figures = dict(zip(ledger.COLUMNS, counts, strict=True))
                structlog.get_logger().error("usage_not_stored", hour=hour, **labels._asdict(), **figures)

    async def flush(self) -> None:
        """Returns once all that was settled is in the store, or the store has failed."""
        if self._task:
            self._flushes.append(done := asyncio.Event())
            self._wake.set()
            await done.wait()

    async def admit(self, holders: dict[str, Allowance], demand: Demand) -> Outcome:
        outcome = await self._ask(holders, demand)
        for pause in self._timings.admission_retries:
            if isinstance(outcome, Ticket) or not outcome.transient:
                break
            await asyncio.sleep(pause)
            outcome = await self._ask(holders, demand)
        return outcome

    def count(self, lines: list[tuple[ledger.Labels, ledger.Counts]], accounts: list[str]) -> tuple[int, float]:
        """Adds a request to the ledger, and its tokens and cost, which it returns, to the accounts."""
        now, tokens, cost = int(self._clock()), 0, 0.0
        for labels, counts in lines:
            line = (now - now % HOUR, labels)
            if len(self._lines) >= MAX_WAITING_LINES and labels.user and line not in self._lines:
                line = (line[0], labels._replace(user=ledger.OTHER_USERS))
            self._lines[line] = ledger.add(self._lines.get(line), counts)
            more_tokens, more_cost = ledger.spending(counts)
            tokens, cost = tokens + more_tokens, cost + more_cost
        for account in accounts:
            self._pending[account].spend(now // DAY, tokens, cost)
        return tokens, cost

    def finish(self, ticket: Ticket, tokens: int, cost: float) -> None:
        if not self._release(ticket):
            return
        # An estimate that was too high is taken back where it was charged; anything more counts from now.
        extra = tokens - ticket.demand.prompt_tokens
        for account in ticket.accounts:
            charge(self._pending[account].window, self._clock() if extra > 0 else ticket.time, 0, extra)
        if self._executor.health.problem or not self._task:
            return
        demand = ticket.demand
        if 4 * max(tokens, demand.tokens) >= ticket.spare_tokens or 4 * max(cost, demand.cost) >= ticket.spare_cost:
            self._wake.set()
        elif ticket.holds_slot and not self._release_timer:
            self._release_timer = asyncio.get_running_loop().call_later(RELEASE_DELAY, self._wake.set)

    def refund(self, outcome: Outcome) -> None:
        if isinstance(outcome, Ticket) and self._release(outcome):
            for account in outcome.accounts:
                charge(self._pending[account].window, outcome.time, -1, -outcome.demand.prompt_tokens)
            self._wake.set()

    async def _ask(self, holders: dict[str, Allowance], demand: Demand) -> Outcome:
        if self._executor.health.problem or not self._task:
            return self._decide_locally(holders, demand)
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._admissions.append(PendingAdmission(holders, demand, outcome))
        self._wake.set()
        try:
            return await outcome
        except asyncio.CancelledError:
            if outcome.done() and not outcome.cancelled():
                self.refund(outcome.result())
            raise

    def _decide_locally(self, holders: dict[str, Allowance], demand: Demand) -> Outcome:
        now, usages = self._clock(), {}
        for account in holders:
            pending = self._pending[account]
            pending.window = last_minute(pending.window, now)
            usage = usages[account] = AccountUsage.load(self._seen.get(account), now)
            usage.apply(self._batch.accounts.get(account) or Changes(), now)
            usage.apply(pending, now)
            usage.hold(self._worker, self._in_flight.get(account, IDLE), now)
        outcome = limits.admit(holders, usages, demand, self._worker, now)
        if isinstance(outcome, Ticket):
            for account in holders:
                charge(self._pending[account].window, now, 1, demand.prompt_tokens)
            self._take(outcome)
        return outcome

    def _take(self, ticket: Ticket) -> None:
        self._tickets.add(ticket)
        for account in ticket.accounts:
            requests, tokens, cost = self._in_flight.get(account, IDLE)
            self._in_flight[account] = requests + 1, tokens + ticket.demand.tokens, cost + ticket.demand.cost

    def _release(self, ticket: Ticket) -> bool:
        if ticket not in self._tickets:
            return False
        self._tickets.remove(ticket)
        for account in ticket.accounts:
            requests, tokens, cost = self._in_flight.pop(account)
            if requests > 1:
                self._in_flight[account] = requests - 1, tokens - ticket.demand.tokens, cost - ticket.demand.cost
        self._released.update(ticket.accounts)
        return True

    def _flush_is_due(self) -> None:
        self._flush_timer = None
        self._wake.set()

    async def _run(self) -> None:
        health, loop = self._executor.health, asyncio.get_running_loop()
        while self._task or self._admissions or self._flushes:
            if not self._flush_timer:
                interval = self._timings.retry_interval if health.problem else self._timings.flush_interval
                self._flush_timer = loop.call_later(interval, self._flush_is_due)
            await self._wake.wait()
            self._wake.clear()
            if self._release_timer:
                self._release_timer.cancel()
                self._release_timer = None
            flushes, self._flushes = self._flushes, []
            # Renewing leases also shows, on an idle worker, whether the store is there.
            renew = bool(self._task and (health.problem or abs(self._clock() - self._renewed) > LEASE / 4))
            everything = bool(renew or flushes or not self._flush_timer)
            has_news = self._released or (everything and (self._pending or self._lines))
            if renew or self._admissions or (has_news and (self._task or flushes)):
                await self._deliver(renew, everything)
            for done in flushes:
                done.set()
        if self._flush_timer:
            self._flush_timer.cancel()

    async def _deliver(self, renew: bool, everything: bool) -> None:
        admissions: list[PendingAdmission] = []
        try:
            if self._batch:
                await self._sync([], renew)
            admissions, self._admissions = self._admissions, []
            self._batch = self._next_batch(admissions, everything)
            self._number += 1
            await self._sync(admissions, renew)
        except Exception as error:  # Whatever it was, the requests that wait must get an answer.
            self._report(error)
            admissions, self._admissions = admissions + self._admissions, []
            for each in admissions:
                self._released.update(each.holders)  # the store may have given it a slot
                if not each.outcome.done():
                    each.outcome.set_result(self._decide_locally(each.holders, each.demand))

    def _next_batch(self, admissions: list[PendingAdmission], everything: bool) -> Batch:
        """What an ended request spent travels with the news that its hold is gone, so that no budget misses both."""
        batch = Batch({account: self._pending.pop(account, Changes()) for account in self._released})
        self._released = set()
        asking = [account for each in admissions for account in each.holders]
        for account in list(self._pending) if everything else asking:
            if account in self._pending:
                batch.accounts[account] = self._pending.pop(account)
        if everything:
            batch.lines, self._lines = self._lines, {}
        return batch

    def _report(self, error: Exception) -> None:
        if not isinstance(error, StoreError):  # The executor reports those itself.
            self._executor.health.failed(f"using it raised {type(error).__name__}", "this worker", exc_info=error)

    async def _sync(self, admissions: list[PendingAdmission], renew: bool) -> None:
        asking = [account for each in admissions for account in each.holders]
        accounts = {*self._batch.accounts, *asking, *(self._in_flight if renew else ())}
        in_flight = {account: self._in_flight.get(account, IDLE) for account in accounts}
        probe, began = bool(self._executor.health.problem), self._clock()
        work = Sync(self._worker, self._number, self._batch, in_flight, admissions, self.max_users, probe)
        outcomes, seen = await self._executor.write(work, *work.guards)
        self._batch = Batch()
        self._seen |= seen
        if renew:
            self._renewed = began
        for each, outcome in zip(admissions, outcomes, strict=True):
            if isinstance(outcome, Ticket):
                self._take(outcome)
            if each.outcome.cancelled():
                self.refund(outcome)
            else:
                each.outcome.set_result(outcome)
