"""The rules for one key: what it has used, and whether it may make another request. No I/O."""

import calendar
import math
import time
from dataclasses import dataclass, field
from typing import Any, Self

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings.sections import ApiKey, Budget
from oci_proxy.state import ledger

MINUTE = 60
DAY = 86400
LEASE = 10  # seconds for which a silent worker keeps its slots and its jobs
MAX_PERIODS = 8  # days and months whose spending is kept
REQUESTS, TOKENS = 1, 2  # places in a window's entry

Window = dict[int, list[Any]]  # by second: [the latest moment in it, requests, tokens]


def is_limited(key: ApiKey) -> bool:
    budget = key.budget and (key.budget.tokens or key.budget.cost)
    return bool(key.requests_per_minute or key.tokens_per_minute or key.max_concurrent or budget)


@dataclass(slots=True, eq=False)
class Ticket:
    """An admitted request of a key with limits."""

    key: str
    time: float
    tokens: int  # the estimate
    holds_slot: bool
    headers: dict[str, str] = field(default_factory=dict)
    # What the key had left. Other workers hear at once of a request that ends near a limit.
    spare_tokens: float = math.inf
    spare_cost: float = math.inf


@dataclass(slots=True)
class Denial:
    """Why a request is refused, and the seconds until it may be admitted."""

    message: str
    wait: float
    code: str = "rate_limit_exceeded"
    final: bool = False  # a client's own retries cannot outwait it
    transient: bool = False  # it ends as soon as a request in flight does
    headers: dict[str, str] = field(default_factory=dict)

    def error(self) -> ProxyError:
        headers = {**self.headers, "Retry-After": str(max(1, math.ceil(self.wait)))}
        if self.final:
            headers["x-should-retry"] = "false"
        return ProxyError(429, self.message, code=self.code, headers=headers)


@dataclass(slots=True)
class Changes:
    """What a worker has yet to tell the store about one key."""

    window: Window = field(default_factory=dict)
    usage: dict[tuple[int, str], ledger.Counts] = field(default_factory=dict)  # by hour and model


def charge(window: Window, moment: float, requests: int, tokens: int) -> None:
    latest, old_requests, old_tokens = window.get(int(moment), (moment, 0, 0))
    window[int(moment)] = [max(latest, moment), old_requests + requests, old_tokens + tokens]


def last_minute(window: Window, now: float) -> Window:
    return {second: entry for second, entry in window.items() if -MINUTE < now - entry[0] < MINUTE}


@dataclass(slots=True)
class KeyUsage:
    """What one key has used and has in flight, over all workers."""

    window: Window
    holds: dict[str, list[Any]]  # by worker: [end of its lease, requests in flight, their estimated tokens]
    spent: dict[str, list[Any]]  # by day and by month, as 2026-12-25 and 2026-12: [tokens, cost]

    @classmethod
    def load(cls, row: dict[str, Any] | None, now: float) -> Self:
        """Leaves out what no longer counts. Changing the result never changes `row`."""
        if row is None:
            return cls({}, {}, {})
        oldest, newest = now - MINUTE, now + MINUTE
        return cls(
            {int(entry[0]): entry for entry in row["window"] if oldest < entry[0] < newest},
            # An end that is too far ahead was written under a wrong clock.
            {worker: hold for worker, hold in row["holds"].items() if 0 < hold[0] - now < MINUTE},
            {**row["spent"]},
        )

    def dump(self) -> dict[str, Any]:
        return {"window": list(self.window.values()), "holds": self.holds, "spent": self.spent}

    def apply(self, changes: Changes, now: float) -> None:
        for entry in last_minute(changes.window, now).values():
            charge(self.window, *entry)
        for (hour, _), counts in changes.usage.items():
            day = _date(hour)
            for period in (day, day[:7]):
                self.spent[period] = list(ledger.add(self.spent.pop(period, None), ledger.spending(counts)))
        # Periods go in the order of their last use, not by date, so that a jump of the clock loses no spending.
        for period in list(self.spent)[:-MAX_PERIODS]:
            del self.spent[period]

    def hold(self, worker: str, requests: int, tokens: int, now: float) -> None:
        """A worker states all that it has in flight, so that the next update corrects a lost one."""
        if requests:
            self.holds[worker] = [now + LEASE, requests, tokens]
        else:
            self.holds.pop(worker, None)

    def admit(self, key: ApiKey, tokens: int, worker: str, now: float) -> Ticket | Denial:
        denials = self._over_budget(key, now) + self._over_rate(key, tokens, now)
        if denials:
            denial = max(denials, key=lambda denial: (denial.final, not denial.transient, denial.wait))
            denial.headers = self._describe(key, tokens, now).headers
            return denial
        charge(self.window, now, 1, tokens)
        _, held, held_tokens = self.holds.get(worker, (0, 0, 0))
        self.hold(worker, held + 1, held_tokens + tokens, now)
        return self._describe(key, tokens, now)

    def _over_budget(self, key: ApiKey, now: float) -> list[Denial]:
        if not (budget := key.budget):
            return []
        tokens, cost, renewal = self._period(budget, now)
        for used, limit, unit in ((tokens, budget.tokens, "tokens"), (cost, budget.cost, "in cost")):
            if limit and used >= limit:
                message = (
                    f"The key '{key.name}' has used up its {budget.period} budget of {_decimal(limit)} {unit} "
                    f"(budget). It starts afresh on {_date(renewal)} at 00:00 UTC."
                )
                return [Denial(message, renewal - now, "insufficient_quota", final=True)]
        if budget.tokens and tokens + self._in_flight(TOKENS) >= budget.tokens:
            reason = f"its requests in flight may use up the rest of its {budget.period} budget (budget)"
            return [_rate_limit(key, reason, 1, transient=True)]
        return []

    def _over_rate(self, key: ApiKey, tokens: int, now: float) -> list[Denial]:
        denials = []
        if (limit := key.requests_per_minute) and (wait := self._wait(REQUESTS, limit - 1, now)):
            denials.append(_rate_limit(key, f"{limit} requests per minute (requests_per_minute)", wait))
        if limit := key.tokens_per_minute:
            reason = f"{limit} tokens per minute (tokens_per_minute)"
            if tokens > limit:
                message = (
                    f"This request, of about {tokens} tokens, can never fit the rate limit "
                    f"for the key '{key.name}': {reason}."
                )
                denials.append(Denial(message, MINUTE, final=True))
            elif wait := self._wait(TOKENS, limit - max(tokens, 1), now):
                denials.append(_rate_limit(key, reason, wait))
        if (limit := key.max_concurrent) and self._in_flight(REQUESTS) >= limit:
            denials.append(_rate_limit(key, f"{limit} concurrent requests (max_concurrent)", 1, transient=True))
        return denials

    def _describe(self, key: ApiKey, tokens: int, now: float) -> Ticket:
        """Of a token rate and a token budget, the headers give the one that has less left."""
        ticket = Ticket(key.name, now, tokens, holds_slot=bool(key.max_concurrent))
        newest_first = sorted(self.window, reverse=True)
        gauges: list[tuple[float, str, float, float]] = []  # remaining, kind, limit, seconds until it resets
        if (limit := key.max_concurrent) and not key.requests_per_minute:
            gauges.append((limit - self._in_flight(REQUESTS), "requests", limit, 1))
        for kind, column, limit in (
            ("requests", REQUESTS, key.requests_per_minute),
            ("tokens", TOKENS, key.tokens_per_minute),
        ):
            if limit:
                entries = (self.window[second] for second in newest_first)
                latest = next((entry[0] for entry in entries if entry[column] > 0), now - MINUTE)
                gauges.append((limit - self._used(column), kind, limit, latest + MINUTE - now))
        if budget := key.budget:
            spent_tokens, cost, renewal = self._period(budget, now)
            if budget.tokens:
                gauges.append((budget.tokens - spent_tokens, "tokens", budget.tokens, renewal - now))
            if budget.cost:
                ticket.spare_cost = round(budget.cost - cost, 9)
                gauges.append((ticket.spare_cost, "cost", budget.cost, renewal - now))
        for remaining, kind, size, reset in sorted(gauges, reverse=True):
            ticket.headers[f"x-ratelimit-limit-{kind}"] = _decimal(size)
            ticket.headers[f"x-ratelimit-remaining-{kind}"] = _decimal(max(remaining, 0))
            ticket.headers[f"x-ratelimit-reset-{kind}"] = _duration(reset)
            if kind == "tokens":
                ticket.spare_tokens = remaining
        return ticket

    def _used(self, column: int) -> int:
        return sum([entry[column] for entry in self.window.values() if entry[column] > 0])

    def _in_flight(self, column: int) -> int:
        return sum(hold[column] for hold in self.holds.values())

    def _wait(self, column: int, allowed: int, now: float) -> float:
        """Seconds until the last minute holds no more than `allowed`."""
        excess = self._used(column) - allowed
        if excess > 0:
            for entry in sorted(self.window.values()):
                excess -= max(entry[column], 0)
                if excess <= 0:
                    return float(min(MINUTE - (now - entry[0]), MINUTE))
        return 0

    def _period(self, budget: Budget, now: float) -> tuple[int, float, float]:
        """The tokens and money spent in the budget's period, and when that ends."""
        period, end = _date(now), (now // DAY + 1) * DAY
        if budget.period == "monthly":
            year, month = time.gmtime(now)[:2]
            period, end = period[:7], calendar.timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))
        tokens, cost = self.spent.get(period, (0, 0))
        return tokens, round(cost, 9), end


def _rate_limit(key: ApiKey, reason: str, wait: float, transient: bool = False) -> Denial:
    message = f"The key '{key.name}' has reached a rate limit: {reason}. Try again in {math.ceil(wait)}s."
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
