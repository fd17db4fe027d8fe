"""A whole store as a JSON Lines file: a header, one `[name, value]` per row, and the number of rows at the end."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, TextIO

from oci_proxy.state.store import BulkStore, Row, StoreError, is_current

MARK = "oci_proxy_state"
NOT_AN_EXPORT = "it was not written by `oci-proxy state export`."
# What a running proxy writes by itself, which an import may overwrite without asking.
HOUSEKEEPING = ("clock", "probe", "audit-config", "worker/", "expiry/", "lease/", "quota/")


class BadBackup(Exception):
    """The file is not a whole export. The message names the line."""


def export_rows(store: BulkStore, file: TextIO) -> int:
    """Writes the store as it was at one moment, and returns the number of rows."""
    count = 0
    with store.snapshot() as (version, rows):
        if not version:
            raise StoreError("it holds nothing of oci-proxy's")
        file.write(json.dumps({MARK: version, "exported": int(time.time())}) + "\n")
        for name, value in rows:
            # The standard library's JSON can carry the bytes of a damaged row, which orjson refuses.
            file.write(json.dumps([name, value.decode(errors="surrogateescape")]) + "\n")
            count += 1
    file.write(json.dumps({"rows": count}) + "\n")
    return count


def import_rows(store: BulkStore, file: TextIO, *, replace: bool) -> int:
    """Makes the file the store's whole content in one step, or changes nothing. Returns the number of rows."""
    count = 0

    def rows() -> Iterator[Row]:
        nonlocal count
        for number, entry in entries:
            match entry:
                case [str(name), str(value)]:
                    count += 1
                    yield name, value.encode(errors="surrogateescape")
                case {"rows": int(expected)} if expected != count:
                    raise BadBackup(f"line {number}: the export had {expected:,} rows, but the file holds {count:,}.")
                case {"rows": int()}:
                    if extra := next(entries, None):
                        raise BadBackup(f"line {extra[0]}: more follows the end of the export.")
                    return
                case _:
                    raise BadBackup(f"line {number}: is not a row of an export.")
        raise BadBackup(f"it is cut short after {count:,} rows.")

    def check_target(names: Iterator[str]) -> None:
        if not replace and any(not name.startswith(HOUSEKEEPING) for name in names):
            raise StoreError("it already holds data; export that first, and then pass --replace")

    with closing(_entries(file)) as entries:
        match next(entries, None):
            case (_, {"oci_proxy_state": int(version)}) if version > 0:
                pass
            case _:
                raise BadBackup(NOT_AN_EXPORT)
        try:
            is_current(version)  # An older format is upgraded when it is first used.
        except StoreError as error:
            raise BadBackup(f"{error.cause}.") from None
        store.replace_all(version, rows(), check_target)
    return count


def _entries(file: TextIO) -> Generator[tuple[int, Any], None, None]:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                if number == 1:
                    raise BadBackup(f"{NOT_AN_EXPORT} If it is compressed, unpack it first.") from None
                raise BadBackup(f"line {number}: is not a line of an export, or is cut short.") from None
