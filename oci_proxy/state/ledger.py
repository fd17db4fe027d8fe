"""Usage by hour, key and model, and what it costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import orjson

from oci_proxy.core.events import Usage
from oci_proxy.settings.models import ModelDefinition
from oci_proxy.settings.money import Price
from oci_proxy.state.store import MAX_TIME, Transaction

HOUR = 3600
PREFIX = "usage/"
MAX_NAME = 256
MAX_TOKENS = 2**32  # in one request; keeps a nonsensical count from overflowing the sums
COLUMNS = (
    "requests",
    "errors",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "reasoning_tokens",
    "estimated_requests",
    "cost",
)

Counts = Sequence[float]  # in the order of COLUMNS
UsageRow = dict[str, Any]  # `key`, `model`, the COLUMNS and, in an hourly report, `hour`: its start in Unix time


@dataclass(slots=True)
class Entry:
    """How one request ended."""

    key: str
    model: str
    usage: Usage
    failed: bool = False


class PriceTable:
    """Finds a model's price, and turns a request's usage into the ledger's counts."""

    def __init__(self, prices: dict[str, Price], models: Sequence[ModelDefinition] = ()) -> None:
        self._prices = prices
        # Another name for a model must not make it free. An endpoint's `model_id` says nothing of its price.
        self._oci_names = {one.name: one.model_id for one in models if one.model_id and not one.endpoint_id}
        self.price = lru_cache(1024)(self._find)

    def count(self, entry: Entry) -> Counts:
        usage = entry.usage
        tokens: Sequence[int] = (usage.input, usage.output, usage.cached, usage.reasoning)
        if min(tokens) < 0 or max(tokens) > MAX_TOKENS:
            tokens = [min(max(count, 0), MAX_TOKENS) for count in tokens]
        sent, made, cached, reasoning = tokens
        cost = 0.0
        if price := self.price(entry.model):
            cheap = 0 if price.cached is None else min(cached, sent)
            cost = ((sent - cheap) * price.input + cheap * (price.cached or 0) + made * price.output) / 1e6
        cost = cost if math.isfinite(cost) else 0
        return 1, int(entry.failed), sent, made, cached, reasoning, int(usage.estimated), cost

    def names(self, model: str) -> tuple[str, str]:
        """The names that a model's price can be given under."""
        return model, self._oci_names.get(model, model)

    def _find(self, model: str) -> Price | None:
        names = self.names(model)
        patterns = (pattern for pattern in self._prices if any(fnmatchcase(name, pattern) for name in names))
        return next((self._prices[name] for name in (*names, *patterns) if name in self._prices), None)


def spending(counts: Counts) -> tuple[int, float]:
    """The tokens and the money that count against limits."""
    return int(counts[2] + counts[3]), counts[7]


def add(total: Counts | None, counts: Counts) -> Counts:
    return [a + b for a, b in zip(total, counts, strict=True)] if total else counts


def storable(name: str) -> str:
    return name[:MAX_NAME].encode(errors="replace").decode()


def row_name(hour: int, key: str, model: str) -> str:
    return f"{PREFIX}{hour:012d}/{orjson.dumps([key, model]).decode()}"


def report(tx: Transaction, start: float, end: float, by_hour: bool) -> list[UsageRow]:
    """Totals for every hour that overlaps the time from `start` up to `end`."""
    low, high = (min(max(moment, 0), MAX_TIME) for moment in (start, end))
    names = tx.names(PREFIX, f"{int(low) // HOUR * HOUR:012d}", f"{math.ceil(high):012d}")
    totals: dict[tuple[int, str, str], Counts] = {}
    for first in range(0, len(names), 2000):  # in parts, so that a long report never blocks a server for long
        for name, counts in tx.get_many(names[first : first + 2000]).items():
            _, hour, labels = name.split("/", 2)
            key, model = orjson.loads(labels)
            group = (int(hour) if by_hour else 0, key, model)
            totals[group] = add(totals.get(group), counts)
    rows = []
    for (hour_start, key, model), counts in sorted(totals.items()):
        row = {"key": key, "model": model, **dict(zip(COLUMNS, counts, strict=True)), "cost": round(counts[-1], 9)}
        rows.append({"hour": hour_start, **row} if by_hour else row)
    return rows
