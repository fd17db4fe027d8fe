"""The transaction in which a worker delivers usage and has its requests admitted.

Usage travels in numbered batches, and the store keeps each worker's latest number: a batch sent twice is counted once.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.settings.sections import Allowance
from oci_proxy.state import ledger
from oci_proxy.state.admission import Demand, Outcome
from oci_proxy.state.limits import KEY_ACCOUNT, AccountUsage, Changes, InFlight, admit
from oci_proxy.state.store import Transaction

WORKER = "worker/"


@dataclass(slots=True)
class PendingAdmission:
    """A request that waits for the store to admit or refuse it."""

    holders: dict[str, Allowance]  # its key and its team, where they have limits, by account
    demand: Demand
    outcome: asyncio.Future[Outcome]


@dataclass(slots=True)
class Batch:
    """What a worker has counted, and the store has not."""

    accounts: dict[str, Changes] = field(default_factory=dict)
    lines: ledger.Lines = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.accounts or self.lines)


@dataclass(slots=True)
class Sync:
    """One transaction. It runs in the executor's thread, so nothing that it holds may be changed afterwards."""

    worker: str
    number: int
    batch: Batch
    in_flight: dict[str, InFlight]  # for every account that it touches
    admissions: list[PendingAdmission]
    max_users: int
    probe: bool  # write in any case, since a full disk can still be read

    @property
    def guards(self) -> set[str]:
        return {*self.in_flight, *(KEY_ACCOUNT + labels.owner for _, labels in self.batch.lines)} or {WORKER}

    def __call__(self, tx: Transaction) -> tuple[list[Outcome], dict[str, Any]]:
        now, receipt = tx.now, WORKER + self.worker
        rows = tx.get_many([receipt, *self.in_flight])
        usages = {account: AccountUsage.load(rows.get(account), now) for account in self.in_flight}
        if receipt not in rows or rows[receipt]["batch"] < self.number:
            if self.batch.lines:
                ledger.write(tx, self.batch.lines, self.max_users)
            for account, changes in self.batch.accounts.items():
                usages[account].apply(changes, now)
        if self.batch or self.probe:
            tx.put(receipt, {"batch": self.number, "time": now})
        for account, in_flight in self.in_flight.items():
            usages[account].hold(self.worker, in_flight, now)
        outcomes = [admit(each.holders, usages, each.demand, self.worker, now) for each in self.admissions]
        seen = {account: usage.dump() for account, usage in usages.items()}
        for account, row in seen.items():
            if row != rows.get(account):
                tx.put(account, row)
        return outcomes, seen
