"""`oci-proxy usage`: prints the ledger. It only reads, so the server need not be running."""

import csv
import io
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

import click
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from oci_proxy.cli.options import config_option
from oci_proxy.settings import load_settings
from oci_proxy.state import ledger
from oci_proxy.state.location import make_store, state_file
from oci_proxy.state.store import StoreError, Transaction, is_current, run_work

DEFAULT_DAYS = 30
TIMEOUT = 5
PERIODS = ["today", "yesterday", "month", "last-month", "all"]
UNITS = {"h": "hours", "d": "days", "w": "weeks"}
EPOCH = datetime.fromtimestamp(0, UTC)


@click.command("usage")
@config_option
@click.option("--period", type=click.Choice(PERIODS, case_sensitive=False), help="In UTC. Default: the last 30 days.")
@click.option("--since", metavar="WHEN", help="A date, a time, or an age such as 24h, 7d or 2w. UTC unless it says.")
@click.option("--until", metavar="WHEN", help="The same forms. A date includes its whole day.")
@click.option("--key", "keys", multiple=True, metavar="NAME", help="Only this key or pattern. Can be repeated.")
@click.option("--model", "models", multiple=True, metavar="NAME", help="Only this model or pattern. Can be repeated.")
@click.option("--by-hour", is_flag=True, help="A row for each hour.")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"], case_sensitive=False), default="table")
def command(
    config: Path | None,
    period: str | None,
    since: str | None,
    until: str | None,
    keys: tuple[str, ...],
    models: tuple[str, ...],
    by_hour: bool,
    form: str,
) -> None:
    """Show requests, tokens and cost by key and model."""
    start, end = choose_period(period, since, until)
    found = _read(load_settings(config).state, start.timestamp(), end.timestamp(), by_hour)
    rows = [row for row in found if _chosen(row["key"], keys) and _chosen(row["model"], models)]
    for row in rows if by_hour else ():
        row["hour"] = time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime(row["hour"]))
    labels = ["hour", "key", "model"] if by_hour else ["key", "model"]
    if form == "json":
        click.echo(json.dumps(rows, indent=2))
    elif form == "csv":
        click.echo(_as_csv(rows, labels), nl=False)
    else:
        beginning = "the beginning" if start == EPOCH else f"{start:%Y-%m-%d %H}:00"
        _print_table(rows, labels, f"from {beginning} to {end:%Y-%m-%d %H:%M} UTC")


def choose_period(
    period: str | None, since: str | None, until: str | None, clock: Callable[[], float] = time.time
) -> tuple[datetime, datetime]:
    now = datetime.fromtimestamp(clock(), UTC)
    if period:
        if since or until:
            raise click.UsageError("Give --period, or --since and --until, but not both.")
        today, day = now.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(days=1)
        month = today.replace(day=1)
        return {
            "today": (today, now),
            "yesterday": (today - day, today),
            "month": (month, now),
            "last-month": ((month - day).replace(day=1), month),
            "all": (EPOCH, now),
        }[period]
    end = _moment(until, "--until", now) if until else now
    start = _moment(since, "--since", now) if since else max(end - timedelta(days=DEFAULT_DAYS), EPOCH)
    if start >= end:
        raise click.UsageError(f"The period would start at {start:%Y-%m-%d %H:%M} UTC, which is not before its end.")
    return start, end


def _moment(text: str, option: str, now: datetime) -> datetime:
    text = text.strip()
    try:
        if age := re.fullmatch(r"(\d+) ?([hdw])", text.lower()):
            return max(now - timedelta(**{UNITS[age[2]]: int(age[1])}), EPOCH)
        moment = datetime.fromisoformat(text.upper())
        if option == "--until" and len(text) <= len("2026-12-25"):
            moment += timedelta(days=1)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC), EPOCH)
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not a date (2026-12-25), a time (2026-12-25T14:00) or an age (24h, 7d, 2w).",
            param_hint=option,
        ) from None


def _read(location: str | None, start: float, end: float, by_hour: bool) -> list[ledger.UsageRow]:
    def report(tx: Transaction) -> list[ledger.UsageRow]:
        if tx.version and not is_current(tx.version):
            raise StoreError("it has an older format, which `oci-proxy serve` upgrades when it starts")
        return ledger.report(tx, start, end, by_hour) if tx.version else []

    path = state_file(location)
    with closing(make_store(location, TIMEOUT, read_only=True)) as store:
        try:
            if path and not path.exists():
                click.echo(f"There is no state file at {path} yet. The `state` setting names it.", err=True)
                return []
            return store.transact(lambda tx: run_work(report, tx), ())
        except (StoreError, OSError) as error:
            cause = error.cause if isinstance(error, StoreError) else error
            barred = path and not os.access(path.parent, os.W_OK)
            advice = " SQLite needs to write in its folder, so run this as the server's user." if barred else ""
            raise click.ClickException(f"{store.place}: cannot be read: {cause}.{advice}") from None


def _chosen(name: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _as_csv(rows: list[ledger.UsageRow], labels: list[str]) -> str:
    def label(text: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{text}" if re.match(r"[\t\r\n]|\s*[=+\-@]", text) else text

    writer = csv.writer(out := io.StringIO())
    writer.writerow([*labels, *ledger.COLUMNS])
    for row in rows:
        counts = [row[column] for column in ledger.COLUMNS[:-1]]
        writer.writerow([*(label(row[name]) for name in labels), *counts, f"{row['cost']:.9f}"])
    return out.getvalue()


def _print_table(rows: list[ledger.UsageRow], labels: list[str], period: str) -> None:
    if not rows:
        click.echo(f"No usage {period}.")
        return
    totals = {column: sum(row[column] for row in rows) for column in ledger.COLUMNS}
    styles = {column: ",.6f" if column == "cost" else "," for column in totals if totals[column] or column != "cost"}
    table = Table(box=None, pad_edge=False, show_footer=True)
    for name in labels:
        table.add_column(name.title(), "Total" if name == labels[0] else "")
    for column, style in styles.items():
        table.add_column(column.partition("_")[0].title(), format(totals[column], style), justify="right")
    for row in rows:
        names = (Text("".join(char if char.isprintable() else "?" for char in row[name])) for name in labels)
        table.add_row(*names, *(format(row[column], style) for column, style in styles.items()))
    console = Console()
    # As wide as it needs to be: a number that is cut short is worse than a line that wraps.
    console.width = Measurement.get(console, console.options.update_width(10_000), table).maximum
    click.echo(f"Usage {period}\n")
    console.print(table)
