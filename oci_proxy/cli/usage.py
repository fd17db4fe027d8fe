"""`oci-proxy usage`: prints the ledger. It only reads, so the server need not be running."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

import click
import orjson

from oci_proxy.cli.options import config_option
from oci_proxy.settings import load_settings
from oci_proxy.state import periods, reports
from oci_proxy.state.ledger import COLUMNS
from oci_proxy.state.location import make_store, state_file
from oci_proxy.state.reports import GROUPS, Query, UsageRow
from oci_proxy.state.store import StoreError, Transaction, is_readable, run_work
from oci_proxy.state.usage_csv import as_csv

TIMEOUT = 5
UNPRICED = "unpriced"
# The table leaves out any of these that is zero throughout.
OPTIONAL_TITLES = {
    "characters": "Characters",
    "search_units": "Search units",
    "hosted_calls": "Hosted calls",
    "cache_hits": "Cache hits",
    "unpriced_calls": "Unpriced calls",
}
TITLES = {column: column.partition("_")[0].title() for column in COLUMNS[: COLUMNS.index("cost")]}


def _groups(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    groups = list(dict.fromkeys(" ".join(given).lower().replace(",", " ").split()))
    if unknown := [group for group in groups if group not in GROUPS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(GROUPS)}.")
    return groups or ["key", "model"]


def _filter_option(label: str, noun: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        f"--{label}", multiple=True, metavar="NAME", help=f"Only this {noun} or pattern. Can be repeated."
    )


@click.command("usage")
@config_option
@click.option(
    "--period",
    metavar="PERIOD",
    help=f"A month (2026-11), a day, or one of {', '.join(periods.PERIODS)}; in UTC. Default: the last 30 days.",
)
@click.option("--since", metavar="WHEN", help="A date, a time, or an age such as 24h, 7d or 2w. UTC unless it says.")
@click.option("--until", metavar="WHEN", help="The same forms. A date includes its whole day.")
@click.option(
    "--group-by",
    multiple=True,
    metavar="A,B",
    callback=_groups,
    help=f"Any of {', '.join(GROUPS)}. Default: key,model.",
)
@_filter_option("team", "team")
@_filter_option("key", "key")
@_filter_option("user", "end user")
@_filter_option("model", "model")
@_filter_option("upstream", "upstream")
@click.option("--by-hour", is_flag=True, help="A row for each hour.")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"], case_sensitive=False), default="table")
def command(
    config: Path | None,
    period: str | None,
    since: str | None,
    until: str | None,
    group_by: list[str],
    by_hour: bool,
    form: str,
    **only: tuple[str, ...],
) -> None:
    """Show requests, tokens and cost by team, key, end user, model, upstream or day."""
    start, end = choose_period(period, since, until)
    labels = ["hour", *group_by] if by_hour and "hour" not in group_by else group_by
    rows = _read(load_settings(config).state, Query(start.timestamp(), end.timestamp(), labels, only))
    for row in rows if "hour" in labels else ():
        row["hour"] = time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime(row["hour"]))
    if form == "json":
        click.echo(orjson.dumps(rows, option=orjson.OPT_INDENT_2))
    elif form == "csv":
        click.echo(as_csv(rows, labels), nl=False)
    else:
        beginning = "the beginning" if start == periods.EPOCH else f"{start:%Y-%m-%d %H}:00"
        click.echo(_as_table(rows, labels, f"from {beginning} to {end:%Y-%m-%d %H:%M} UTC"))
    if unpriced := sum(row.get("unpriced_calls", 0) for row in rows):
        advice = "`--group-by model` shows which models need one in `prices`."
        click.echo(f"The cost leaves out calls that had no price: {unpriced:,}. {advice}", err=True)


def choose_period(
    period: str | None, since: str | None, until: str | None, clock: Callable[[], float] = time.time
) -> tuple[datetime, datetime]:
    try:
        return periods.choose(period, since, until, clock())
    except periods.PeriodError as error:
        raise click.UsageError(str(error)) from None


def _read(location: str | None, query: Query) -> list[UsageRow]:
    def report(tx: Transaction) -> list[UsageRow]:
        if not tx.version:
            raise click.ClickException(f"{store.place} is empty: no proxy has used it. {missing}")
        if not is_readable(tx.version):
            raise StoreError("it has an older format, which `oci-proxy serve` upgrades when it starts")
        return reports.report(tx, query)

    missing = "Give the server's config with --config, and run this as the server's user; `state` names the store."
    path = state_file(location)
    with closing(make_store(location, TIMEOUT, read_only=True)) as store:
        try:
            if path and not path.exists():
                raise click.ClickException(f"There is no state file at {path}. {missing}")
            return store.transact(lambda tx: run_work(report, tx), ())
        except (StoreError, OSError) as error:
            cause = error.cause if isinstance(error, StoreError) else error
            barred = path and not os.access(path.parent, os.W_OK)
            advice = " SQLite needs to write in its folder, so run this as the server's user." if barred else ""
            raise click.ClickException(f"{store.place}: cannot be read: {cause}.{advice}") from None


def _as_table(rows: list[UsageRow], labels: list[str], period: str) -> str:
    """As wide as it needs to be. It is laid out here, since rich takes a millisecond for each row."""
    from rich.cells import cell_len

    if not rows:
        return f"No usage {period}."
    total = reports.total(rows)
    titles = TITLES | {column: title for column, title in OPTIONAL_TITLES.items() if total[column]}

    def line(names: Sequence[str], row: UsageRow) -> list[str]:
        printable = [name if name.isprintable() else re.sub(".", _printable, name, flags=re.S) for name in names]
        counts = [f"{row[column]:,}" if column in row else "" for column in titles]
        return [*printable, *counts, UNPRICED if row["cost"] is None else f"{row['cost']:,.6f}"]

    lines = [[*map(str.title, labels), *titles.values(), "Cost"]]
    lines += [line([row[name] or "-" for name in labels], row) for row in rows]
    lines.append(line(["Total", *[""] * (len(labels) - 1)], total))
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def aligned(cells: list[str]) -> str:
        left = [
            cell + " " * (width - cell_len(cell)) for cell, width in zip(cells[: len(labels)], widths, strict=False)
        ]
        return "  ".join([*left, *map(str.rjust, cells[len(labels) :], widths[len(labels) :])])

    return "\n".join([f"Usage {period}\n", *map(aligned, lines)])


def _printable(character: re.Match[str]) -> str:
    return character[0] if character[0].isprintable() else "?"
