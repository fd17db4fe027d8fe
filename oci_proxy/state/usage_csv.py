"""A usage report as CSV, for `oci-proxy usage` and the console alike."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import cache

from oci_proxy.state.ledger import COLUMNS
from oci_proxy.state.reports import UsageRow


def as_csv(rows: Iterable[UsageRow], labels: Sequence[str], has_header: bool = True) -> str:
    @cache
    def label(text: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{text}" if re.match(r"[\t\r\n]|\s*[=+\-@]", text) else text

    writer = csv.writer(out := io.StringIO())
    if has_header:
        writer.writerow([*labels, *COLUMNS])
    for row in rows:
        figures = row | {"cost": None if row["cost"] is None else f"{row['cost']:.9f}"}
        writer.writerow([*map(label, map(row.__getitem__, labels)), *map(figures.get, COLUMNS)])
    return out.getvalue()
