"""Adds up the ledger, for `oci-proxy usage` and the console alike.

A month can hold a million rows, so they are read in pages, and each group's are parsed and summed in bulk.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Any

import orjson

from oci_proxy.core.times import DAY, HOUR
from oci_proxy.state.ledger import (
    COLUMNS,
    COST,
    DAYS,
    FORMAT_1_HOURS,
    HOURS,
    MONTHS,
    Counts,
    Labels,
    month_of,
)
from oci_proxy.state.store import MAX_TIME, StoreError, Transaction

GROUPS = ("team", "key", "user", "model", "upstream", "day", "hour")
FORMAT_1_WIDTH = COST + 1
PAGE_ROWS = 2000  # few enough that a report never holds up a server
MAX_UNSUMMED_ROWS = 100_000
MAX_REMEMBERED_LABELS = 100_000

UsageRow = dict[str, Any]
"""The labels that it is grouped by, then the COLUMNS. `hour` is in Unix time, and `day` is a date.

`cost` is None if nothing in the row had a price. A row of format 1's usage alone lacks what that did not record.
"""


@dataclass(frozen=True, slots=True)
class Query:
    """Every hour that overlaps the time from `start` up to `end`."""

    start: float
    end: float
    group_by: Sequence[str] = ("key", "model")  # any of GROUPS, or `owner`; none gives one total
    only: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names or patterns, by label


def report(tx: Transaction, query: Query) -> list[UsageRow]:
    """A row for each group, sorted by its labels."""
    totals: dict[tuple[Any, ...], Counts] = {}
    sorter = _Sorter(query)
    try:
        for prefix, start, end in _slices(tx, query):
            when = {"hour": start, "day": time.strftime("%Y-%m-%d", time.gmtime(start))}
            for labels, counts in _sum_slice(tx, sorter, prefix, start, end):
                by_name = when | dict(zip(sorter.names, labels, strict=True))
                group = tuple([by_name[name] for name in query.group_by])
                totals[group] = _add(totals[group], counts) if group in totals else counts
    except (ValueError, TypeError):
        raise StoreError("it holds a damaged row (of the kind 'usage')") from None
    return [dict(zip(query.group_by, group, strict=True)) | _figures(totals.pop(group)) for group in sorted(totals)]


def total(rows: Sequence[UsageRow]) -> UsageRow:
    """The sum of some rows, with every column."""
    return _figures([sum([row.get(column) or 0 for row in rows]) for column in COLUMNS])


def _figures(counts: Counts) -> UsageRow:
    figures: UsageRow = dict(zip(COLUMNS, counts, strict=False))
    figures["cost"] = None if figures.get("unpriced_calls") and not counts[COST] else round(counts[COST], 9)
    return figures


def _add(one: Counts, other: Counts) -> Counts:
    return [a + b for a, b in zip_longest(one, other, fillvalue=0)]


class _Sorter(dict[bytes, list[bytes]]):
    """From a row's labels, as they are stored, to the list that gathers the rows of its group."""

    def __init__(self, query: Query) -> None:
        self.names = [name for name in query.group_by if name in Labels._fields]
        self.groups: defaultdict[tuple[Any, ...], list[bytes]] = defaultdict(list)  # by width, then labels
        self.unwanted: list[bytes] = []
        self._places = [Labels._fields.index(name) for name in self.names]
        self._only = [(Labels._fields.index(name), patterns) for name, patterns in query.only.items() if patterns]

    def __missing__(self, stored: bytes) -> list[bytes]:
        labels, width = orjson.loads(stored), len(COLUMNS)
        if len(labels) != len(Labels._fields):
            key, model = labels
            labels, width = Labels(key, model, owner=key), FORMAT_1_WIDTH
        if self._only and not all(_matches(labels[place], patterns) for place, patterns in self._only):
            rows = self.unwanted
        else:
            rows = self.groups[width, *map(labels.__getitem__, self._places)]
        if len(self) < MAX_REMEMBERED_LABELS:
            self[stored] = rows
        return rows

    def sums(self) -> Iterator[tuple[Sequence[str], Counts]]:
        self.unwanted.clear()
        for group, rows in self.groups.items():
            if rows:
                yield group[1:], _sum_rows(rows, group[0])
                rows.clear()


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _spans(query: Query) -> list[tuple[str, int, int]]:
    """Covers the period once, with the longest kinds of row that fit it and its groups."""
    start = int(min(max(query.start, 0), MAX_TIME)) // HOUR * HOUR
    end = math.ceil(min(max(query.end, 0), MAX_TIME - HOUR) / HOUR) * HOUR
    spans = [(FORMAT_1_HOURS, start, end)]
    first_day, last_day = start + -start % DAY, end - end % DAY
    if "hour" in query.group_by or first_day >= last_day:
        return [*spans, (HOURS, start, end)]
    spans += [(HOURS, start, first_day), (HOURS, last_day, end)]
    first_month, last_month = month_of(month_of(first_day - 1) + 31 * DAY), month_of(last_day)
    if "day" in query.group_by or first_month >= last_month:
        return [*spans, (DAYS, first_day, last_day)]
    return [*spans, (DAYS, first_day, first_month), (MONTHS, first_month, last_month), (DAYS, last_month, last_day)]


def _slices(tx: Transaction, query: Query) -> Iterator[tuple[str, int, int]]:
    """The hours or days that have rows, or whole spans if the groups do not go by time."""
    step = HOUR if "hour" in query.group_by else DAY if "day" in query.group_by else MAX_TIME
    for prefix, start, end in _spans(query):
        while start < end and (names := tx.names(prefix, f"{start:012d}", f"{end:012d}", limit=1)):
            first = int(names[0].removeprefix(prefix).partition("/")[0])
            start = min((first // step + 1) * step, end)
            yield prefix, first, start


def _sum_slice(
    tx: Transaction, sorter: _Sorter, prefix: str, start: int, end: int
) -> Iterator[tuple[Sequence[str], Counts]]:
    unsummed, labels_at = 0, len(f"{prefix}{start:012d}/")
    for names, values in tx.pages(prefix, f"{start:012d}", f"{end:012d}", PAGE_ROWS):
        for name, value in zip(names, values, strict=True):
            sorter[name[labels_at:]].append(value)
        if (unsummed := unsummed + len(names)) >= MAX_UNSUMMED_ROWS:
            yield from sorter.sums()
            unsummed = 0
    yield from sorter.sums()


def _sum_rows(rows: list[bytes], width: int) -> Counts:
    numbers = orjson.loads(b"[%b]" % b",".join(rows).translate(None, b"[]"))
    if len(numbers) != width * len(rows):
        raise ValueError("A row has the wrong length.")
    counts = [sum(numbers[column::width]) for column in range(width)]
    if width == FORMAT_1_WIDTH and 0 in numbers[COST::width]:
        # Format 1 wrote a cost of 0 for tokens that had no price.
        columns = (numbers[column::width] for column in (0, 1, 2, 3, COST))
        free = (
            max(n - errors, 1) for n, errors, sent, made, cost in zip(*columns, strict=True) if sent + made and not cost
        )
        if unpriced := sum(free):
            counts.append(unpriced)
    return counts
