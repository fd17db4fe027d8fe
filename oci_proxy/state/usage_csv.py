"""A usage report as CSV, for `oci-proxy usage` and the console alike."""

import csv
import io
import re
from collections.abc import Sequence

from oci_proxy.state.ledger import COLUMNS
from oci_proxy.state.reports import UsageRow


def as_csv(rows: list[UsageRow], labels: Sequence[str]) -> str:
    def label(text: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{text}" if re.match(r"[\t\r\n]|\s*[=+\-@]", text) else text

    writer = csv.writer(out := io.StringIO())
    writer.writerow([*labels, *COLUMNS])
    for row in rows:
        figures = row | {"cost": None if row["cost"] is None else f"{row['cost']:.9f}"}
        writer.writerow([*(label(row[name]) for name in labels), *map(figures.get, COLUMNS)])
    return out.getvalue()
