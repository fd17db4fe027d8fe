"""Adds up the ledger, for `oci-proxy usage` and the console alike.

A month can hold a million rows, so they are read in pages, and each group's are parsed and summed in bulk. A row
that is alone in its group stays as it was stored until its turn to be printed, which takes far less memory.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest
from operator import itemgetter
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
MAX_UNSUMMED_ROWS = 50_000
FEW_ROWS = 8  # Up to this many are summed sooner row by row than column by column.
MAX_REMEMBERED_LABELS = 100_000

UsageRow = dict[str, Any]
"""The labels that it is grouped by, then the COLUMNS. `hour` is in Unix time, and `day` is a date.

`cost` is None if nothing in the row had a price. A row of format 1's usage alone lacks what that did not record.
"""


_Names = tuple[Any, ...]  # the values of a group's labels, or of its day and hour
_Sums = dict[_Names, Counts | bytes]  # by the values of the labels


@dataclass(frozen=True, slots=True)
class Query:
    """Every hour that overlaps the time from `start` up to `end`."""

    start: float
    end: float
    group_by: Sequence[str] = ("key", "model")  # any of GROUPS, or `owner`; none gives one total
    only: Mapping[str, Sequence[str]] = field(default_factory=dict)  # names or patterns, by label


def report(tx: Transaction, query: Query) -> list[UsageRow]:
    """A row for each group, sorted by its labels."""
    return list(iter_report(tx, query))


def iter_report(tx: Transaction, query: Query) -> Iterator[UsageRow]:
    """Has read the store when it returns, and makes each row when it is asked for."""
    by_time: defaultdict[_Names, _Sums] = defaultdict(dict)
    sorter = _Sorter(query)
    units = [name for name in query.group_by if name not in sorter.names]
    with _damage_explained(), ThreadPoolExecutor(1, "usage-sums") as thread:
        # One page is summed while the store, which needs no lock of Python's, finds the next.
        summing = thread.submit(sorter.flush)
        for prefix, start, end in _slices(tx, query):
            when = {"hour": start, "day": time.strftime("%Y-%m-%d", time.gmtime(start))}
            sums, labels_at = by_time[tuple(when[unit] for unit in units)], len(f"{prefix}{start:012d}/")
            for page in tx.pages(prefix, f"{start:012d}", f"{end:012d}", PAGE_ROWS):
                summing.result()
                summing = thread.submit(sorter.add, sums, *page, labels_at)
        summing.result()
        sorter.flush()
    return _in_order(by_time, units, sorter.names, query.group_by)


def total(rows: Sequence[UsageRow]) -> UsageRow:
    """The sum of some rows, with every column."""
    return _figures([sum([row.get(column) or 0 for row in rows]) for column in COLUMNS])


def _figures(counts: Counts) -> UsageRow:
    return _with_cost(dict(zip(COLUMNS, counts, strict=False)))


def _with_cost(row: UsageRow) -> UsageRow:
    row["cost"] = None if row.get("unpriced_calls") and not row["cost"] else round(row["cost"], 9)
    return row


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError):
        raise StoreError("it holds a damaged row (of the kind 'usage')") from None


def _in_order(
    by_time: dict[_Names, _Sums], units: list[str], names: list[str], group_by: Sequence[str]
) -> Iterator[UsageRow]:
    """Each group's place is one number, with a digit for each label, since numbers sort far sooner than names."""
    groups = {labels for sums in by_time.values() for labels in sums}
    values = {unit: {when[at] for when in by_time} for at, unit in enumerate(units)}
    values |= {name: {labels[at] for labels in groups} for at, name in enumerate(names)}
    digits, weight = {}, 1
    for name in reversed(group_by):
        digits[name] = {value: rank * weight for rank, value in enumerate(sorted(values[name]))}
        weight *= len(values[name])

    def place(labels: list[str], of: _Names) -> int:
        return sum([digits[label][value] for label, value in zip(labels, of, strict=True)])

    places = {labels: place(names, labels) for labels in groups}
    found = []
    while by_time:
        when, sums = by_time.popitem()
        offset = place(units, when)
        found += [(offset + places[labels], when, labels, counts) for labels, counts in sums.items()]
    found.sort(key=itemgetter(0), reverse=True)
    blank, fields = dict.fromkeys([*group_by, *COLUMNS]), [*units, *names, *COLUMNS]
    with _damage_explained():
        while found:
            _, when, labels, counts = found.pop()
            counts = _parsed(counts)
            row = blank.copy()
            row.update(zip(fields, (*when, *labels, *counts), strict=False))
            for column in COLUMNS[len(counts) :]:
                del row[column]
            yield _with_cost(row)


class _Sorter(dict[bytes, list[bytes]]):
    """From a row's labels, as they are stored, to the list that gathers the rows of its group."""

    def __init__(self, query: Query) -> None:
        self.names = [name for name in query.group_by if name in Labels._fields]
        self._groups: defaultdict[tuple[int, _Names], list[bytes]] = defaultdict(list)  # by width and labels
        self._unwanted: list[bytes] = []
        self._places = [Labels._fields.index(name) for name in self.names]
        self._only = [(Labels._fields.index(name), patterns) for name, patterns in query.only.items() if patterns]
        self._sums: _Sums = {}  # where the gathered rows go
        self._unsummed = 0

    def __missing__(self, stored: bytes) -> list[bytes]:
        labels, width = orjson.loads(stored), len(COLUMNS)
        if len(labels) != len(Labels._fields):
            key, model = labels
            labels, width = Labels(key, model, owner=key), FORMAT_1_WIDTH
        if self._only and not all(_matches(labels[place], patterns) for place, patterns in self._only):
            rows = self._unwanted
        else:
            rows = self._groups[width, tuple(map(labels.__getitem__, self._places))]
        if len(self) < MAX_REMEMBERED_LABELS:
            self[stored] = rows
        return rows

    def add(self, sums: _Sums, names: list[bytes], values: list[bytes], labels_at: int) -> None:
        if sums is not self._sums or self._unsummed >= MAX_UNSUMMED_ROWS:
            self.flush()
        self._sums, self._unsummed = sums, self._unsummed + len(names)
        if len(names) != len(values):
            raise ValueError("A row holds a line break.")
        # This appends each value to its group's list, in a quarter less time than a loop takes.
        lists = map(self.__getitem__, map(itemgetter(slice(labels_at, None)), names))
        deque(map(list.append, lists, values), maxlen=0)

    def flush(self) -> None:
        sums, self._unsummed = self._sums, 0
        self._unwanted.clear()
        for (width, labels), rows in self._groups.items():
            if not rows:
                continue
            is_whole = len(rows) == 1 and rows[0].count(b",") == width - 1
            counts = rows[0] if is_whole else _sum_rows(rows, width)
            if labels in sums:
                counts = [a + b for a, b in zip_longest(_parsed(sums[labels]), _parsed(counts), fillvalue=0)]
            sums[labels] = counts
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


def _parsed(counts: Counts | bytes) -> Counts:
    if not isinstance(counts, bytes):
        return counts
    numbers: list[float] = orjson.loads(counts)
    sum(numbers)  # Raises TypeError for anything but numbers.
    return numbers if len(numbers) == len(COLUMNS) else _sum_rows([counts], FORMAT_1_WIDTH)


def _sum_rows(rows: list[bytes], width: int) -> Counts:
    if len(rows) <= FEW_ROWS and width != FORMAT_1_WIDTH:
        counts = list(map(sum, zip(*map(orjson.loads, rows), strict=True)))
        if len(counts) == width:
            return counts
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
