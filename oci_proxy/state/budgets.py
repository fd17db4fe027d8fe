"""How much of each budget is spent, and which of its thresholds have been reported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from oci_proxy.core.times import DAY
from oci_proxy.settings.sections import Allowance
from oci_proxy.state.limits import MAX_PERIODS, AccountUsage, account_of, budget_period
from oci_proxy.state.store import Transaction

ALERTS = "alerts/"


@dataclass(frozen=True, slots=True)
class Standing:
    """One cap of one budget, in its current period."""

    account: str
    holder: str  # "key" or "team"
    name: str
    unit: str  # "tokens" or "cost"
    period: str  # 2026-12, or 2026-12-25
    renews: float
    limit: float
    spent: float

    @property
    def cap(self) -> str:
        """A new period or a new limit starts the thresholds afresh."""
        return f"{self.period} {self.unit} {self.limit}"


def standings(tx: Transaction, holders: Iterable[Allowance]) -> list[Standing]:
    budgeted = {account_of(holder): (holder, holder.budget) for holder in holders if holder.budget}
    rows = tx.get_many(budgeted)
    found = []
    for account, (holder, budget) in budgeted.items():
        tokens, cost, renews = AccountUsage.load(rows.get(account), tx.now).spending(budget, tx.now)
        period, _ = budget_period(budget.period, int(tx.now // DAY))
        for unit, limit, spent in (("tokens", budget.tokens, tokens), ("cost", budget.cost, cost)):
            if limit:
                found.append(Standing(account, holder.noun, holder.name, unit, period, renews, limit, spent))
    return found


def unreported(
    tx: Transaction, holders: Iterable[Allowance], thresholds: Sequence[float]
) -> list[tuple[Standing, float]]:
    """The thresholds, in percent, that have been reached and not yet reported."""
    reached = [
        (standing, threshold)
        for standing in standings(tx, holders)
        for threshold in thresholds
        if standing.spent >= round(standing.limit * threshold / 100, 9)
    ]
    reported = tx.get_many({ALERTS + standing.account for standing, _ in reached})
    return [
        (standing, threshold)
        for standing, threshold in reached
        if threshold not in reported.get(ALERTS + standing.account, {}).get(standing.cap, ())
    ]


def note_reported(tx: Transaction, standing: Standing, threshold: float) -> None:
    caps = tx.get(ALERTS + standing.account) or {}
    caps[standing.cap] = [*caps.pop(standing.cap, ()), threshold]
    tx.put(ALERTS + standing.account, dict(list(caps.items())[-MAX_PERIODS:]))
