"""Writes usage down by hour, key, model, team, upstream and end user. `reports` reads it.

Each count goes in a row for its hour, its day and its month, so that a long period is read from few rows.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add as plus
from typing import NamedTuple

import orjson

from oci_proxy.core.billing import Charge
from oci_proxy.core.events import Usage
from oci_proxy.core.times import DAY
from oci_proxy.state.prices import PriceTable
from oci_proxy.state.store import Transaction

FORMAT_1_HOURS = "usage/"  # Digits follow it, so these rows sort apart from the others.
HOURS, DAYS, MONTHS = "usage/hour/", "usage/day/", "usage/month/"
END_USERS = "users/"
OTHER_USERS = "(other)"
MAX_NAME = 256
MAX_TOKENS = 2**32  # in one call; keeps a nonsensical count from overflowing the sums
COLUMNS = (
    "requests",
    "errors",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "estimated_requests",
    "cost",
    # Rows from format 1 end here.
    "unpriced_calls",
    "calls",
    "characters",
    "search_units",
    "hosted_calls",
    "cache_hits",
)
COST = COLUMNS.index("cost")

Counts = Sequence[float]  # in the order of COLUMNS


class Labels(NamedTuple):
    """Whose usage a row holds, and of what. Rows from format 1 have only the first two."""

    key: str
    model: str
    team: str = ""
    upstream: str = ""
    user: str = ""
    owner: str = ""


Lines = dict[tuple[int, Labels], Counts]  # by the start of the hour, and the labels


@dataclass(slots=True)
class Entry:
    """How one request ended."""

    key: str
    model: str
    usage: Usage
    failed: bool = False
    charges: Sequence[Charge] = ()  # `usage` call by call. Without them, it counts as one call.
    upstream: str = ""
    user: str = ""
    owner: str = ""  # the key's, where that is not its name
    team: str = ""
    team_owner: str = ""
    cache_hit: bool = False


def count(entry: Entry, prices: PriceTable) -> list[tuple[Labels, Counts]]:
    """A line for each call. The request itself counts once, under the model and upstream that it ended on."""
    usage, owner = entry.usage, entry.owner or entry.key
    own = Labels(entry.key, entry.model, entry.team, entry.upstream, entry.user, owner)
    charges = entry.charges or ([Charge(usage)] if (usage.input or usage.output) and not entry.cache_hit else ())
    lines = []
    for charge in charges:
        labels = own
        if charge.model is not None and (charge.model != own.model or charge.upstream != own.upstream):
            labels = own._replace(model=charge.model, upstream=charge.upstream or "")
        lines.append((labels, _call_counts(charge, labels.model, prices)))
    if not lines or lines[-1][0] is not own:
        lines.append((own, [0] * len(COLUMNS)))
    counts = lines[-1][1]
    counts[0], counts[1], counts[6], counts[-1] = 1, int(entry.failed), int(usage.estimated), int(entry.cache_hit)
    return [*lines]


def _call_counts(charge: Charge, model: str, prices: PriceTable) -> list[float]:
    usage = charge.usage
    tokens: Sequence[int] = (usage.input, usage.output, usage.cached, usage.reasoning)
    if min(tokens) < 0 or max(tokens) > MAX_TOKENS:
        tokens = [min(max(number, 0), MAX_TOKENS) for number in tokens]
        charge = replace(charge, usage=replace(usage, input=tokens[0], output=tokens[1], cached=tokens[2]))
    cost, is_priced = prices.cost(model, charge)
    units = charge.characters + usage.speech_characters, charge.search_units, len(usage.hosted_calls)
    return [0, 0, *tokens, 0, cost, int(not is_priced), 1, *units, 0]


def spending(counts: Counts) -> tuple[int, float]:
    """The tokens and the money that count against limits."""
    return int(counts[2] + counts[3]), counts[COST]


def add(total: Counts | None, counts: Counts) -> Counts:
    if not total:
        return counts
    if len(total) != len(counts):
        raise ValueError("The counts differ in length.")
    return list(map(plus, total, counts))


def month_of(moment: int) -> int:
    """The start of its month."""
    return moment - moment % DAY - (time.gmtime(moment).tm_mday - 1) * DAY


def row_names(hour: int, labels: Labels) -> list[str]:
    stored = orjson.dumps([label[:MAX_NAME].encode(errors="replace").decode() for label in labels]).decode()
    starts = ((HOURS, hour), (DAYS, hour - hour % DAY), (MONTHS, month_of(hour)))
    return [f"{prefix}{start:012d}/{stored}" for prefix, start in starts]


def labels_in(name: str) -> Labels:
    labels = Labels(*orjson.loads(name[name.index("[") :]))
    return labels if labels.owner else labels._replace(owner=labels.key)


def write(tx: Transaction, lines: Lines, max_users: int) -> None:
    """Adds the lines to their rows. The accounts of their owners must be among the guards."""
    bounded = _bound_users(tx, lines, max_users)
    named = [(name, counts) for hour, labels, counts in bounded for name in row_names(hour, labels)]
    rows = tx.get_many([name for name, _ in named])
    for name, counts in named:
        rows[name] = add(rows.get(name), counts)
        tx.put(name, rows[name])


def _bound_users(tx: Transaction, lines: Lines, max_users: int) -> list[tuple[int, Labels, Counts]]:
    """Each key's first end users of a month keep their names, whichever worker saw them."""
    lists = {
        (hour, labels.owner): f"{END_USERS}{time.strftime('%Y-%m', time.gmtime(hour))}/{labels.owner}"
        for hour, labels in lines
        if labels.user
    }
    stored = tx.get_many({*lists.values()})
    known = {name: set(stored.get(name, ())) for name in lists.values()}
    bounded = []
    for (hour, labels), counts in lines.items():
        if labels.user and labels.user != OTHER_USERS:
            users = known[lists[hour, labels.owner]]
            if len(users) < max_users:
                users.add(labels.user)
            elif labels.user not in users:
                labels = labels._replace(user=OTHER_USERS)
        bounded.append((hour, labels, counts))
    for name, users in known.items():
        if len(users) > len(stored.get(name, ())):
            tx.put(name, sorted(users))
    return bounded
