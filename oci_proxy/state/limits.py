"""The rules for a key or a team: what it has used, and whether it may make another request. No I/O."""

import calendar
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from oci_proxy.core.times import DAY
from oci_proxy.settings.sections import Allowance, Budget
from oci_proxy.state.admission import Demand, Denial, Outcome, Ticket

MINUTE = 60
LEASE = 10  # seconds for which a silent worker keeps its slots and its jobs
MAX_PERIODS = 8  # days and months whose spending is kept
REQUESTS, TOKENS, COST = 1, 2, 3  # places in a hold, and the first two in a window's entry
KEY_ACCOUNT, TEAM_ACCOUNT = "account/", "team-account/"

Window = dict[int, list[Any]]  # by second: [the latest moment in it, requests, tokens]
InFlight = tuple[int, int, float]  # requests, and the tokens and money that they may use
Gauge = tuple[float, str, float, float]  # remaining, kind, limit, seconds until it resets
IDLE: InFlight = (0, 0, 0)


def is_limited(holder: Allowance) -> bool:
    return bool(holder.requests_per_minute or holder.tokens_per_minute or holder.max_concurrent or holder.budget)


def account_of(holder: Allowance) -> str:
    """The name of the row that holds what a key or team has used."""
    return (TEAM_ACCOUNT if holder.noun == "team" else KEY_ACCOUNT) + holder.owner


@dataclass(slots=True)
class Changes:
    """What a worker has yet to tell the store about one account."""

    window: Window = field(default_factory=dict)
    spent: dict[int, tuple[int, float]] = field(default_factory=dict)  # by the number of the day

    def spend(self, day: int, tokens: int, cost: float) -> None:
        old_tokens, old_cost = self.spent.get(day, (0, 0))
        self.spent[day] = old_tokens + tokens, old_cost + cost


def charge(window: Window, moment: float, requests: int, tokens: int) -> None:
    latest, old_requests, old_tokens = window.get(int(moment), (moment, 0, 0))
    window[int(moment)] = [max(latest, moment), old_requests + requests, old_tokens + tokens]


def last_minute(window: Window, now: float) -> Window:
    return {second: entry for second, entry in window.items() if -MINUTE < now - entry[0] < MINUTE}


def admit(
    holders: Mapping[str, Allowance], usages: Mapping[str, "AccountUsage"], demand: Demand, worker: str, now: float
) -> Outcome:
    """Passes the limits of all the holders, or consumes none. Both mappings go by account."""
    ticket = Ticket(tuple(holders), now, demand)
    denials: list[Denial] = []
    gauges: list[Gauge] = []
    for account, holder in holders.items():
        denials += usages[account].denials(holder, demand, now)
    for account, holder in holders.items():
        if not denials:
            usages[account].take(demand, worker, now)
        gauges += usages[account].gauges(holder, ticket, now)
    # Of several limits of one kind, the headers give the one that has least left.
    for kind, (remaining, _, size, reset) in {gauge[1]: gauge for gauge in sorted(gauges, reverse=True)}.items():
        ticket.headers[f"x-ratelimit-limit-{kind}"] = _decimal(size)
        ticket.headers[f"x-ratelimit-remaining-{kind}"] = _decimal(max(remaining, 0))
        ticket.headers[f"x-ratelimit-reset-{kind}"] = _duration(reset)
    if not denials:
        return ticket
    denial = max(denials, key=lambda denial: (denial.final, not denial.transient, denial.wait))
    denial.headers = ticket.headers
    return denial


@dataclass(slots=True)
class AccountUsage:
    """What one key or team has used and has in flight, over all workers."""

    window: Window
    holds: dict[str, list[Any]]  # by worker: the end of its lease, then what it has in flight
    spent: dict[str, list[Any]]  # by day and by month, as 2026-12-25 and 2026-12: [tokens, cost]
    _sums: dict[int, int] = field(default_factory=dict)  # of the window's columns, shared by a batch of admissions

    @classmethod
    def load(cls, row: dict[str, Any] | None, now: float) -> Self:
        """Leaves out what no longer counts. Changing the result never changes `row`."""
        if row is None:
            return cls({}, {}, {})
        oldest, newest = now - MINUTE, now + MINUTE
        return cls(
            {int(entry[0]): entry for entry in row["window"] if oldest < entry[0] < newest},
            # An end that is too far ahead was written under a wrong clock. A hold from format 1 has no cost.
            {worker: [*hold, 0][:4] for worker, hold in row["holds"].items() if 0 < hold[0] - now < MINUTE},
            {**row["spent"]},
        )

    def dump(self) -> dict[str, Any]:
        return {"window": list(self.window.values()), "holds": self.holds, "spent": self.spent}

    def apply(self, changes: Changes, now: float) -> None:
        self._sums.clear()
        for entry in last_minute(changes.window, now).values():
            charge(self.window, *entry)
        for day, (tokens, cost) in changes.spent.items():
            for kind in ("daily", "monthly"):
                period, _ = budget_period(kind, day)
                old_tokens, old_cost = self.spent.pop(period, (0, 0))
                self.spent[period] = [old_tokens + tokens, old_cost + cost]
        # Periods go in the order of their last use, not by date, so that a jump of the clock loses no spending.
        for period in list(self.spent)[:-MAX_PERIODS]:
            del self.spent[period]

    def hold(self, worker: str, in_flight: InFlight, now: float) -> None:
        """A worker states all that it has in flight, so that the next update corrects a lost one."""
        if in_flight[0]:
            self.holds[worker] = [now + LEASE, *in_flight]
        else:
            self.holds.pop(worker, None)

    def take(self, demand: Demand, worker: str, now: float) -> None:
        charge(self.window, now, 1, demand.prompt_tokens)
        for column in self._sums:
            self._sums[column] += 1 if column == REQUESTS else demand.prompt_tokens
        _, requests, tokens, cost = self.holds.get(worker, (0, *IDLE))
        self.hold(worker, (requests + 1, tokens + demand.tokens, cost + demand.cost), now)

    def spending(self, budget: Budget, now: float) -> tuple[int, float, float]:
        """The tokens and money spent in the budget's period, and when that ends."""
        period, end = budget_period(budget.period, int(now // DAY))
        tokens, cost = self.spent.get(period, (0, 0))
        return tokens, round(cost, 9), end

    def denials(self, holder: Allowance, demand: Demand, now: float) -> list[Denial]:
        denials = self._over_budget(holder, holder.budget, demand, now) if holder.budget else []
        if (limit := holder.requests_per_minute) and (wait := self._wait(REQUESTS, limit - 1, now)):
            denials.append(_rate_limit(holder, f"{limit} requests per minute (requests_per_minute)", wait))
        if limit := holder.tokens_per_minute:
            reason = f"{limit} tokens per minute (tokens_per_minute)"
            if demand.prompt_tokens > limit:
                message = (
                    f"This request, of about {demand.prompt_tokens} tokens, can never fit the rate limit "
                    f"for the {_title(holder)}: {reason}."
                )
                denials.append(Denial(message, MINUTE, final=True))
            elif wait := self._wait(TOKENS, limit - max(demand.prompt_tokens, 1), now):
                denials.append(_rate_limit(holder, reason, wait))
        if (limit := holder.max_concurrent) and self._in_flight(REQUESTS) >= limit:
            denials.append(_rate_limit(holder, f"{limit} concurrent requests (max_concurrent)", 1, transient=True))
        return denials

    def _over_budget(self, holder: Allowance, budget: Budget, demand: Demand, now: float) -> list[Denial]:
        tokens, cost, renewal = self.spending(budget, now)
        denials = []
        for column, unit, limit, used, others in (
            (TOKENS, "tokens", budget.tokens, tokens, demand.other_tokens),
            (COST, "in cost", budget.cost, cost, demand.other_cost),
        ):
            if not limit or used + others + self._in_flight(column) < limit:
                continue
            cap = f"{budget.period} budget of {_decimal(limit)} {unit} (budget)"
            if used >= limit:
                message = (
                    f"The {_title(holder)} has used up its {cap}. It starts afresh on {_date(renewal)} at 00:00 UTC."
                )
                return [Denial(message, renewal - now, "insufficient_quota", final=True)]
            if used + others >= limit:
                message = (
                    f"The calls of this request may use more than the {_decimal(limit - used)} that the "
                    f"{_title(holder)} has left of its {cap}. Ask for fewer choices, inputs or output tokens."
                )
                denials.append(Denial(message, renewal - now, "insufficient_quota", final=True))
            else:
                reason = f"its requests in flight may use up the rest of its {budget.period} budget (budget)"
                denials.append(_rate_limit(holder, reason, 1, transient=True))
        return denials

    def gauges(self, holder: Allowance, ticket: Ticket, now: float) -> list[Gauge]:
        """What is left of each limit. It also notes on the ticket how near they are."""
        gauges: list[Gauge] = []
        if limit := holder.max_concurrent:
            ticket.holds_slot = True
            if not holder.requests_per_minute:
                gauges.append((limit - self._in_flight(REQUESTS), "requests", limit, 1))
        if limit := holder.requests_per_minute:
            gauges.append((limit - self._used(REQUESTS), "requests", limit, self._empties_in(REQUESTS, now)))
        if limit := holder.tokens_per_minute:
            gauges.append((limit - self._used(TOKENS), "tokens", limit, self._empties_in(TOKENS, now)))
            ticket.spare_tokens = min(ticket.spare_tokens, gauges[-1][0])
        if budget := holder.budget:
            tokens, cost, renewal = self.spending(budget, now)
            if budget.tokens:
                gauges.append((budget.tokens - tokens, "tokens", budget.tokens, renewal - now))
                ticket.spare_tokens = min(ticket.spare_tokens, gauges[-1][0] - self._in_flight(TOKENS))
            if budget.cost:
                gauges.append((round(budget.cost - cost, 9), "cost", budget.cost, renewal - now))
                ticket.spare_cost = min(ticket.spare_cost, gauges[-1][0] - self._in_flight(COST))
        return gauges

    def _used(self, column: int) -> int:
        if column not in self._sums:
            self._sums[column] = sum([entry[column] for entry in self.window.values() if entry[column] > 0])
        return self._sums[column]

    def _in_flight(self, column: int) -> float:
        held: float = sum([hold[column] for hold in self.holds.values()])
        return held

    def _empties_in(self, column: int, now: float) -> float:
        current = self.window.get(int(now))
        entries: Sequence[list[Any]] = [current] if current and current[column] > 0 else list(self.window.values())
        latest: float = max([entry[0] for entry in entries if entry[column] > 0], default=now - MINUTE)
        return latest + MINUTE - now

    def _wait(self, column: int, allowed: int, now: float) -> float:
        """Seconds until the last minute holds no more than `allowed`."""
        excess = self._used(column) - allowed
        if excess > 0:
            for entry in sorted(self.window.values()):
                excess -= max(entry[column], 0)
                if excess <= 0:
                    return float(min(MINUTE - (now - entry[0]), MINUTE))
        return 0


@lru_cache(8)
def budget_period(kind: str, day: int) -> tuple[str, float]:
    """The name and the end of the daily or monthly period that holds a day."""
    date = _date(day * DAY)
    if kind == "daily":
        return date, (day + 1) * DAY
    year, month = time.gmtime(day * DAY)[:2]
    return date[:7], calendar.timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))


def _title(holder: Allowance) -> str:
    return f"{holder.noun} '{holder.name}'"


def _rate_limit(holder: Allowance, reason: str, wait: float, transient: bool = False) -> Denial:
    message = f"The {_title(holder)} has reached a rate limit: {reason}. Try again in {math.ceil(wait)}s."
    return Denial(message, wait, transient=transient)


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def _decimal(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.9f}".rstrip("0").rstrip(".")


def _duration(seconds: float) -> str:
    """As OpenAI writes it: 12s, 6m0s, 1h2m3s."""
    minutes, whole = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{whole}s" if hours else f"{minutes}m{whole}s" if minutes else f"{whole}s"
