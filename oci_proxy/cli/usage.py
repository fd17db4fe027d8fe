"""`oci-proxy usage`: prints the ledger. It only reads, so the server need not be running."""

import gc
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path

import click
import orjson

from oci_proxy.cli.options import config_option
from oci_proxy.settings import load_settings
from oci_proxy.settings.sections import is_one_line
from oci_proxy.state import periods, reports
from oci_proxy.state.ledger import COLUMNS
from oci_proxy.state.location import make_store, state_file
from oci_proxy.state.reports import GROUPS, Query, UsageRow
from oci_proxy.state.store import StoreError, Transaction, is_readable, run_work
from oci_proxy.state.usage_csv import as_csv

TIMEOUT = 5
PAGE_ROWS = 500  # They are printed together, so that a long report is never in memory whole.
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
    location, unpriced, is_empty = load_settings(config).state, 0, True
    gc.freeze()  # What start-up has loaded stays, and searching it for garbage takes a tenth of a report's time.

    def pages() -> Iterator[list[UsageRow]]:
        nonlocal unpriced, is_empty
        for page in _read(location, Query(start.timestamp(), end.timestamp(), labels, only)):
            is_empty = False
            unpriced += sum([row.get("unpriced_calls", 0) for row in page])
            for row in page if "hour" in labels else ():
                row["hour"] = time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime(row["hour"]))
            yield page

    if form == "json":
        _print_json(pages())
    elif form == "csv":
        _print_csv(pages(), labels)
    else:
        beginning = "the beginning" if start == periods.EPOCH else f"{start:%Y-%m-%d %H}:00"
        _print_table(pages(), labels, f"from {beginning} to {end:%Y-%m-%d %H:%M} UTC")
    if is_empty and (filters := [name for name in only if only[name]]):
        advice = f"Names must match in case too, and `--group-by {','.join(filters)}` alone lists them."
        click.echo(f"No usage in this period matches --{' and --'.join(filters)}. {advice}", err=True)
    if unpriced:
        advice = "`--group-by model` shows which models need one in `prices`."
        click.echo(f"The cost leaves out calls that had no price: {unpriced:,}. {advice}", err=True)


def choose_period(
    period: str | None, since: str | None, until: str | None, clock: Callable[[], float] = time.time
) -> tuple[datetime, datetime]:
    try:
        return periods.choose(period, since, until, clock())
    except periods.PeriodError as error:
        raise click.UsageError(str(error)) from None


def _read(location: str | None, query: Query) -> Iterator[list[UsageRow]]:
    def report(tx: Transaction) -> Iterator[UsageRow]:
        if not tx.version:
            raise click.ClickException(f"{store.place} is empty: no proxy has used it. {missing}")
        if not is_readable(tx.version):
            raise StoreError("it has an older format, which `oci-proxy serve` upgrades when it starts")
        return reports.iter_report(tx, query)

    missing = "Give the server's config with --config, and run this as the server's user; `state` names the store."
    path = state_file(location)
    with closing(make_store(location, TIMEOUT, read_only=True)) as store:
        try:
            if path and not path.exists():
                raise click.ClickException(f"There is no state file at {path}. {missing}")
            rows = store.transact(lambda tx: run_work(report, tx), ())
            while page := list(islice(rows, PAGE_ROWS)):
                yield page
        except (StoreError, OSError) as error:
            cause = error.cause if isinstance(error, StoreError) else error
            barred = path and not os.access(path.parent, os.W_OK)
            advice = " SQLite needs to write in its folder, so run this as the server's user." if barred else ""
            raise click.ClickException(f"{store.place}: cannot be read: {cause}.{advice}") from None


def _print_json(pages: Iterable[list[UsageRow]]) -> None:
    has_begun = False
    for page in pages:
        items = orjson.dumps(page, option=orjson.OPT_INDENT_2).removeprefix(b"[").removesuffix(b"\n]")
        click.echo((b"," if has_begun else b"[") + items, nl=False)
        has_begun = True
    click.echo("\n]" if has_begun else "[]")


def _print_csv(pages: Iterator[list[UsageRow]], labels: list[str]) -> None:
    """As bytes, so that the file is UTF-8 and holds every name exactly, whatever the terminal takes."""
    click.echo(as_csv(next(pages, []), labels).encode(), nl=False)
    for page in pages:
        click.echo(as_csv(page, labels, has_header=False).encode(), nl=False)


def _print_table(pages: Iterable[list[UsageRow]], labels: list[str], period: str) -> None:
    """As wide as it needs to be. It is laid out here, since rich takes a millisecond for each row."""
    from rich.cells import cell_len

    titles = {name: name.title() for name in labels} | TITLES | OPTIONAL_TITLES | {"cost": "Cost"}
    widths = list(map(len, titles.values()))
    figures = [*TITLES, *OPTIONAL_TITLES]
    shown = cache(lambda name: re.sub(".", _printable, name, flags=re.S) or "-")

    def measured(rows: list[UsageRow]) -> str:
        """Its columns as one text, which takes little memory until all the widths are known."""
        columns = [[shown(row[name]) for row in rows] for name in labels]
        columns += [[f"{row[name]:,}" if name in row else "" for row in rows] for name in figures]
        columns.append([UNPRICED if row["cost"] is None else f"{row['cost']:,.6f}" for row in rows])
        for at, column in enumerate(columns):
            widths[at] = max(widths[at], *map(cell_len if at < len(labels) else len, set(column)))
        return "\n".join(map("\t".join, columns))

    texts, sums = [], []
    for page in pages:
        texts.append(measured(page))
        sums.append(reports.total(page))
    if not texts:
        click.echo(f"No usage {period}.")
        return
    total = reports.total(sums)
    texts.append(measured([total | dict.fromkeys(labels, " ") | {labels[0]: "Total"}]))
    padded = cache(lambda cell, width: cell + " " * (width - cell_len(cell)))
    click.echo(f"Usage {period}\n")
    for text in ["\n".join(titles.values()), *texts]:
        columns = [
            [padded(cell, width) if name in labels else cell.rjust(width) for cell in column.split("\t")]
            for name, width, column in zip(titles, widths, text.split("\n"), strict=True)
            if name not in OPTIONAL_TITLES or total[name]
        ]
        click.echo("\n".join(map("  ".join, zip(*columns, strict=True))))


def _printable(character: re.Match[str]) -> str:
    return character[0] if is_one_line(character[0]) else "?"
