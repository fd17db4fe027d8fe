"""The seam to a store: JSON rows, ordered by name, changed in transactions. Every call here blocks."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.errors import ProxyError
from oci_proxy.state.row_shapes import is_sound

T = TypeVar("T")
Row = tuple[str, bytes]

# An expiring row starts with this mark and twelve digits of Unix time. No JSON starts that way.
EXPIRING = b"@"
HEADER_SIZE = 13
MAX_TIME = 10**12 - 1
EXPIRY_INDEX = "expiry/"


class StoreError(ProxyError):
    """The store cannot be used, which is a 503. Clients see the cause, so it holds no path or address."""

    cause: str

    def __init__(self, cause: str) -> None:
        message = f"The proxy's state store cannot be used: {cause}."
        super().__init__(503, message, code="state_unavailable", headers={"Retry-After": "1"})
        self.cause = cause


class Reader(Protocol):
    """How a transaction reads what is committed."""

    def fetch(self, names: Sequence[str]) -> dict[str, bytes]:
        """Those of the rows that exist."""

    def scan(self, low: bytes, high: bytes, limit: int) -> list[str]:
        """Names from `low` up to but not including `high`, in UTF-8 order; all of them if `limit` is -1."""

    def scan_rows(self, low: bytes, high: bytes, limit: int) -> tuple[bytes, bytes]:
        """The names that `scan` gives, and their values, each joined by line breaks."""


class Transaction:
    """Reads rows, and keeps changes until the store commits them together."""

    def __init__(self, reader: Reader, version: int) -> None:
        self.version = version
        self.now = 0.0  # `transact` sets it from the clock.
        self.changes: dict[str, bytes | None] = {}
        self._reader = reader
        self._names_read: list[str] = []

    def fetch(self, names: Collection[str]) -> dict[str, bytes]:
        """Rows as they are stored, expired ones included, with this transaction's changes."""
        unread = [name for name in names if name not in self.changes]
        self._names_read += unread
        rows = self._reader.fetch(unread) if unread else {}
        if len(unread) < len(names):
            rows.update((name, value) for name in names if (value := self.changes.get(name)))
        return rows

    def get_many(self, names: Collection[str]) -> dict[str, Any]:
        """Those of the rows that exist and have not expired."""
        rows = {}
        for name, value in self.fetch(names).items():
            if value[:1] != EXPIRING:
                rows[name] = orjson.loads(value)
            elif expiry_of(value) > self.now:
                rows[name] = orjson.loads(value[HEADER_SIZE:])
        return rows

    def get(self, name: str) -> Any:
        return self.get_many([name]).get(name)

    def names(self, prefix: str, start: str = "", end: str | None = None, limit: int = -1) -> list[str]:
        """Committed names, in order. An expired row is listed until it is removed."""
        high = b"\xff" if end is None else end.encode()  # No UTF-8 text holds that byte.
        return self._reader.scan((prefix + start).encode(), prefix.encode() + high, limit)

    def pages(self, prefix: str, start: str, end: str, size: int) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """Committed names and their values as stored, in bulk. No name in the range may hold a line break."""
        low, high = (prefix + start).encode(), (prefix + end).encode()
        while (page := self._reader.scan_rows(low, high, size))[0]:
            names = page[0].split(b"\n")
            yield names, page[1].split(b"\n")
            low = max(names) + b"\0"

    def put(self, name: str, value: Any, expires: float | None = None) -> None:
        """Bytes are taken as JSON. To make an expiring row permanent, have its name among the guards."""
        row = value if isinstance(value, bytes) else jsonio.compact(value)
        if expires is not None:
            second = math.ceil(min(max(expires, 0), MAX_TIME))
            row = b"%b%012d%b" % (EXPIRING, second, row)
            # Rounding up to the minute keeps the index small when a row is written often.
            self.changes[f"{EXPIRY_INDEX}{min(second + -second % 60, MAX_TIME):012d}/{name}"] = b"0"
        self.changes[name] = row

    def delete(self, names: Iterable[str]) -> None:
        self.changes.update(dict.fromkeys(names))

    def check_rows(self) -> None:
        """Raises StoreError if a row that was read is damaged."""
        by_kind = defaultdict(list)
        for name, value in self._reader.fetch(self._names_read).items() if self._names_read else ():
            has_header = value[:1] == EXPIRING and value[1:HEADER_SIZE].isdigit()
            by_kind[name.partition("/")[0]].append(value[HEADER_SIZE:] if has_header else value)
        for kind, values in by_kind.items():
            if not is_sound(kind, values):
                raise StoreError(f"it holds a damaged row (of the kind '{kind}')")


def expiry_of(row: bytes) -> float:
    return int(row[1:HEADER_SIZE]) if row[:1] == EXPIRING else math.inf


class Store(Protocol):
    """One connection, made on first use and again after a failure."""

    place: str  # for the operator; never holds a password

    def transact(self, work: Callable[[Transaction], T], guards: Collection[str]) -> T:
        """Run `work` and commit its changes and version, or raise StoreError.

        Transactions that share a guard take effect one after another; to that end `work` may run more than once.
        With no guards it may only read, and may see others' commits between its reads.
        Writing an expiring row also makes transactions that guard its name run again.
        After an error the changes were made wholly or not at all, but it is not known which.
        """

    def close(self) -> None: ...


class BulkStore(Store, Protocol):
    """A store that can also be read or written whole, for backups."""

    def snapshot(self) -> AbstractContextManager[tuple[int, Iterator[Row]]]:
        """The format's number and every row, as they were at one moment. Others may go on writing."""

    def replace_all(self, version: int, rows: Iterator[Row], check: Callable[[Iterator[str]], None]) -> None:
        """Swap the whole content in one step. If `rows` raises, or `check` on the present names, nothing changes."""


def _begin(tx: Transaction) -> None:
    """Format 1 starts empty."""


def _admit_new_rows(tx: Transaction) -> None:
    """Format 1's rows are valid in format 2. The number keeps older programs from misreading the rows that it adds."""


# Step N turns format N into format N + 1, on either store. To change the format, add a step.
MIGRATIONS: tuple[Callable[[Transaction], None], ...] = (_begin, _admit_new_rows)


class _Outdated(Exception):
    pass


def is_current(version: int) -> bool:
    """False for a format that can be upgraded. A newer one is refused."""
    if version > len(MIGRATIONS):
        raise StoreError(
            f"it has format {version}, from a newer oci-proxy; this one knows formats up to {len(MIGRATIONS)}"
        )
    return version == len(MIGRATIONS)


def is_readable(version: int) -> bool:
    """Whether a program that must not upgrade the store can read its rows as they are."""
    return is_current(version) or version == 1


def transact(
    store: Store,
    work: Callable[[Transaction], T],
    guards: Collection[str] = (),
    clock: Callable[[], float] = time.time,
) -> T:
    """Run `work` on the current format. It is checked every time, since another replica may be upgraded first."""

    def checked(tx: Transaction) -> T:
        if not is_current(tx.version):
            raise _Outdated
        tx.now = clock()
        result = run_work(work, tx)
        if tx.changes and not guards:
            raise RuntimeError("A transaction that writes needs a guard.")
        return result

    def upgrade(tx: Transaction) -> None:
        if not is_current(tx.version):
            run_work(MIGRATIONS[tx.version], tx)
            tx.version += 1

    while True:
        try:
            return store.transact(checked, guards)
        except _Outdated:
            store.transact(upgrade, ["format"])


def run_work(work: Callable[[Transaction], T], tx: Transaction) -> T:
    """An error that a damaged row explains becomes a StoreError. Any other is a bug, and is raised as it is."""
    try:
        return work(tx)
    except (ValueError, TypeError, LookupError, AttributeError):
        tx.check_rows()
        raise
