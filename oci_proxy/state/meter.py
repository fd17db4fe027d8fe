"""Sends one worker's admissions and usage to the store, and applies limits locally while the store is down.

Everything pending goes in one transaction, so the cost of a request falls as the load rises. Usage travels in
numbered batches, and the store keeps each worker's latest number: a batch sent twice is counted once.
"""

import asyncio
import secrets
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import structlog

from oci_proxy.settings import ApiKey
from oci_proxy.state import ledger
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.expiry import CLOCK, record_time
from oci_proxy.state.limits import DAY, LEASE, Changes, Denial, KeyUsage, Ticket, charge, last_minute
from oci_proxy.state.store import StoreError, Transaction
from oci_proxy.state.timings import Timings

RELEASE_DELAY = 0.01  # A freed slot is reported within this time, in case an admission can share its transaction.
ACCOUNT = "account/"
WORKER = "worker/"
RECEIPT_LIFETIME = 90 * DAY

Outcome = Ticket | Denial


@dataclass(slots=True)
class PendingAdmission:
    """A request that waits for the store to admit or refuse it."""

    key: ApiKey
    tokens: int
    outcome: asyncio.Future[Outcome]


@dataclass(slots=True)
class _Sync:
    """One transaction. It runs in the executor's thread, so nothing that it holds may be changed afterwards."""

    worker: str
    number: int
    batch: dict[str, Changes]
    in_flight: dict[str, tuple[int, int]]  # requests and tokens, for every key that it touches
    admissions: list[PendingAdmission]
    probe: bool  # write in any case, since a full disk can still be read

    def __call__(self, tx: Transaction) -> tuple[list[Outcome], dict[str, Any]]:
        now, receipt = tx.now, WORKER + self.worker
        usage = {
            ledger.row_name(hour, key, model): counts
            for key, changes in self.batch.items()
            for (hour, model), counts in changes.usage.items()
        }
        rows = tx.get_many([receipt, *usage, *(ACCOUNT + key for key in self.in_flight)])
        by_key = {key: KeyUsage.load(rows.get(ACCOUNT + key), now) for key in self.in_flight}
        if receipt not in rows or rows[receipt]["batch"] < self.number:
            for name, counts in usage.items():
                tx.put(name, ledger.add(rows.get(name), counts))
            for key, changes in self.batch.items():
                by_key[key].apply(changes, now)
        if self.batch or self.probe:
            tx.put(receipt, {"batch": self.number, "time": now})
        for key, (requests, tokens) in self.in_flight.items():
            by_key[key].hold(self.worker, requests, tokens, now)
        outcomes = [by_key[each.key.name].admit(each.key, each.tokens, self.worker, now) for each in self.admissions]
        seen = {key: by_key[key].dump() for key in by_key}
        for key, row in seen.items():
            if row != rows.get(ACCOUNT + key):
                tx.put(ACCOUNT + key, row)
        return outcomes, seen


class Meter:
    """Admits requests and counts their usage, for one worker."""

    def __init__(self, executor: StoreExecutor, timings: Timings) -> None:
        self._executor = executor
        self._clock = executor.clock
        self._timings = timings
        self._worker = secrets.token_hex(8)
        self._tickets: set[Ticket] = set()
        self._in_flight: dict[str, tuple[int, int]] = {}
        self._pending: defaultdict[str, Changes] = defaultdict(Changes)
        self._batch: dict[str, Changes] = {}  # sent, and not known to have arrived
        self._number = 0
        self._seen: dict[str, Any] = {}  # each key's row as the store last had it
        self._admissions: list[PendingAdmission] = []
        self._flushes: list[asyncio.Event] = []
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._renewed = 0.0
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        def prepare(tx: Transaction) -> None:
            record_time(tx)
            # Receipts are not expiring rows, since release 0.1.0 reads them all and may share the store.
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
        for batch in (self._batch, self._pending):
            for key, changes in batch.items():
                for (hour, model), counts in changes.usage.items():
                    figures = dict(zip(ledger.COLUMNS, counts, strict=True))
                    structlog.get_logger().error("usage_not_stored", hour=hour, key=key, model=model, **figures)

    async def flush(self) -> None:
        """Returns once all that was settled is in the store, or the store has failed."""
        if self._task:
            self._flushes.append(done := asyncio.Event())
            self._wake.set()
            await done.wait()

    async def admit(self, key: ApiKey, tokens: int) -> Outcome:
        outcome = await self._ask(key, tokens)
        for pause in self._timings.admission_retries:
            if isinstance(outcome, Ticket) or not outcome.transient:
                break
            await asyncio.sleep(pause)
            outcome = await self._ask(key, tokens)
        return outcome

    def count(self, key: str, model: str, counts: ledger.Counts) -> None:
        usage, group = self._pending[key].usage, (int(self._clock()) // ledger.HOUR * ledger.HOUR, model)
        usage[group] = ledger.add(usage.get(group), counts)

    def finish(self, ticket: Ticket, tokens: int, cost: float) -> None:
        if not self._release(ticket):
            return
        # An estimate that was too high is taken back where it was charged; anything more counts from now.
        extra = tokens - ticket.tokens
        charge(self._pending[ticket.key].window, self._clock() if extra > 0 else ticket.time, 0, extra)
        if self._executor.health.problem or not self._task:
            return
        if 4 * tokens >= ticket.spare_tokens or 4 * cost >= ticket.spare_cost:
            self._wake.set()
        elif ticket.holds_slot:
            self._wake_within(RELEASE_DELAY)

    async def _ask(self, key: ApiKey, tokens: int) -> Outcome:
        if self._executor.health.problem or not self._task:
            return self._decide_locally(key, tokens)
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._admissions.append(PendingAdmission(key, tokens, outcome))
        self._wake.set()
        try:
            return await outcome
        except asyncio.CancelledError:
            if outcome.done() and not outcome.cancelled():
                self.refund(outcome.result())
            raise

    def _decide_locally(self, key: ApiKey, tokens: int) -> Outcome:
        now, pending = self._clock(), self._pending[key.name]
        pending.window = last_minute(pending.window, now)
        usage = KeyUsage.load(self._seen.get(key.name), now)
        usage.apply(self._batch.get(key.name) or Changes(), now)
        usage.apply(pending, now)
        usage.hold(self._worker, *self._in_flight.get(key.name, (0, 0)), now)
        outcome = usage.admit(key, tokens, self._worker, now)
        if isinstance(outcome, Ticket):
            charge(pending.window, now, 1, tokens)
            self._take(outcome)
        return outcome

    def _take(self, ticket: Ticket) -> None:
        self._tickets.add(ticket)
        requests, tokens = self._in_flight.get(ticket.key, (0, 0))
        self._in_flight[ticket.key] = requests + 1, tokens + ticket.tokens

    def _release(self, ticket: Ticket) -> bool:
        if ticket not in self._tickets:
            return False
        self._tickets.remove(ticket)
        requests, tokens = self._in_flight.pop(ticket.key)
        if requests > 1:
            self._in_flight[ticket.key] = requests - 1, tokens - ticket.tokens
        self._pending.setdefault(ticket.key, Changes())  # so that the next sync tells the store
        return True

    def refund(self, outcome: Outcome) -> None:
        if isinstance(outcome, Ticket) and self._release(outcome):
            charge(self._pending[outcome.key].window, outcome.time, -1, -outcome.tokens)
            self._wake.set()

    def _wake_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer:
            if self._timer.when() <= loop.time() + seconds:
                return
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self._wake.set)

    async def _run(self) -> None:
        health = self._executor.health
        while self._task or self._admissions or self._flushes:
            self._wake_within(self._timings.retry_interval if health.problem else self._timings.flush_interval)
            await self._wake.wait()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            self._wake.clear()
            flushes, self._flushes = self._flushes, []
            # Renewing leases also shows, on an idle worker, whether the store is there.
            renew = bool(self._task and (health.problem or abs(self._clock() - self._renewed) > LEASE / 4))
            if renew or self._admissions or (self._pending and (self._task or flushes)):
                await self._deliver(renew)
            for done in flushes:
                done.set()

    async def _deliver(self, renew: bool) -> None:
        admissions: list[PendingAdmission] = []
        try:
            if self._batch:
                await self._sync([], renew)
            admissions, self._admissions = self._admissions, []
            self._batch, self._pending = self._pending, defaultdict(Changes)
            self._number += 1
            await self._sync(admissions, renew)
        except Exception as error:  # Whatever it was, the requests that wait must get an answer.
            self._report(error)
            admissions, self._admissions = admissions + self._admissions, []
            for each in admissions:
                self._pending.setdefault(each.key.name, Changes())  # the store may have given it a slot
                if not each.outcome.done():
                    each.outcome.set_result(self._decide_locally(each.key, each.tokens))

    def _report(self, error: Exception) -> None:
        if not isinstance(error, StoreError):  # The executor reports those itself.
            self._executor.health.failed(f"using it raised {type(error).__name__}", "this worker", exc_info=error)

    async def _sync(self, admissions: list[PendingAdmission], renew: bool) -> None:
        keys = {*self._batch, *(each.key.name for each in admissions), *(self._in_flight if renew else ())}
        in_flight = {key: self._in_flight.get(key, (0, 0)) for key in keys}
        probe, began = bool(self._executor.health.problem), self._clock()
        work = _Sync(self._worker, self._number, self._batch, in_flight, admissions, probe)
        guards = [ACCOUNT + key for key in keys] or [WORKER]
        outcomes, seen = await self._executor.write(work, *guards)
        self._batch = {}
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
