"""`make bench-usage`: times reports of a busy month, and changes to keys, on each store."""

import asyncio
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from statistics import median

import click
import orjson

from benchmarks.manual import write_figures
from oci_proxy.core.times import HOUR
from oci_proxy.state.ledger import COST, FORMAT_1_HOURS, Counts, Labels, add, row_names
from oci_proxy.state.location import make_store
from oci_proxy.state.store import Transaction, transact

ROOT = Path(__file__).parents[1]
STORES, PARTS = ("SQLite", "Valkey"), ("reports", "keys")
MONTH, HOURS, ROWS = "2026-11", 720, 500_000
START = int(datetime(2026, 11, 1, tzinfo=UTC).timestamp())
MAX_SECONDS, MAX_MIB = 2, 150
MAX_CHANGE_SECONDS = 2
ALL_SIX = "team,key,user,model,upstream,day"
GROUPINGS = ("key,model", "team,key,user,model,upstream", "team,day", "user,day", ALL_SIX)
MODELS = ("xai.grok-4.3", "meta.llama-3.3-70b-instruct", "google.gemini-2.5-flash", "openai.gpt-oss-120b", "embed")


def _rows(count: int, old_format: bool) -> Iterator[tuple[str, Counts]]:
    """200 keys in 15 teams, each with 5 end users, on 5 models and 2 upstreams. Format 1 has keys and models only."""
    chance = random.Random(1)
    everyone = [
        Labels(f"key-{key}", model, f"team-{key % 15}", upstream, f"user-{key}-{user}@example.com", f"key-{key}")
        for key in range(200)
        for model in MODELS
        for upstream in (["chicago"] if old_format else ["chicago", "frankfurt"])
        for user in range(1 if old_format else 5)
    ]
    days: dict[str, Counts] = {}
    month: dict[str, Counts] = {}
    for hour in range(HOURS):
        start = START + hour * HOUR
        for labels in chance.sample(everyone, count // HOURS + (hour < count % HOURS)):
            sent, made = chance.randrange(1, 500_000), chance.randrange(20_000)
            counts = [
                3,
                0,
                sent,
                made,
                sent // 2,
                made // 3,
                0,
                sent * 1.25e-6 + made * 2.5e-6,
                0,
                3,
                sent * 4,
                0,
                0,
                0,
            ]
            if old_format:
                yield f"{FORMAT_1_HOURS}{start:012d}/{orjson.dumps(labels[:2]).decode()}", counts[: COST + 1]
            else:
                of_hour, of_day, of_month = row_names(start, labels)
                days[of_day], month[of_month] = add(days.get(of_day), counts), add(month.get(of_month), counts)
                yield of_hour, counts
        if hour % 24 == 23:
            yield from days.items()
            days.clear()
    yield from month.items()


def _fill(location: str, count: int, old_format: bool) -> None:
    rows = _rows(count, old_format)

    def write_some(tx: Transaction) -> bool:
        for name, counts in islice(rows, 5000):
            tx.put(name, counts)
        return bool(tx.changes)

    with closing(make_store(location, 60)) as store:
        while transact(store, write_some, ["benchmark"]):
            pass


@contextmanager
def _empty_store(kind: str) -> Iterator[tuple[Path, str]]:
    """A folder to work in, and the `state` setting."""
    with tempfile.TemporaryDirectory() as folder:
        if kind == "SQLite":
            yield Path(folder), f"{folder}/state.db"
            return
        if not (program := shutil.which("valkey-server") or shutil.which("redis-server")):
            raise click.ClickException("Install Valkey or Redis, or pass --store SQLite.")
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with subprocess.Popen(command, cwd=folder, env={}, stdout=subprocess.PIPE) as server:
            try:
                if not any(b"Ready to accept" in line for line in server.stdout or ()):
                    raise click.ClickException(f"{program} did not start.")
                yield Path(folder), f"redis://127.0.0.1:{port}"
            finally:
                server.kill()


def _run_report(folder: Path, groups: str, rows: int) -> tuple[float, float, int]:
    """Seconds, start-up included, then the peak MiB and the report's lines."""
    command = [sys.executable, "-m", "oci_proxy", "usage", "--period", MONTH, "--group-by", groups, "--format", "json"]
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        with subprocess.Popen(command, cwd=folder, env={"PYTHONPATH": str(ROOT)}, stdout=output) as child:
            _, status, used = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        # A child's peak starts at this process's, so the output is never held whole, nor the store filled here.
        output.seek(0)
        requests = [int(line.split()[1].rstrip(b",")) for line in output if line.startswith(b'    "requests"')]
    if status or sum(requests) != 3 * rows:
        raise click.ClickException(f"oci-proxy usage reported {sum(requests)} requests, and not {3 * rows}.")
    return seconds, used.ru_maxrss / 1024, len(requests)


class Table:
    """Prints each row with its outcome, and keeps the figures alone for the manual."""

    def __init__(self, *titles: str) -> None:
        self.text = f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|\n"
        self.has_failed = False
        click.echo(f"\n| {' | '.join(titles)} | Outcome |\n{'|---' * len(titles)}|---|")

    def add(self, *cells: str, is_met: bool) -> None:
        self.text += f"| {' | '.join(cells)} |\n"
        self.has_failed |= not is_met
        click.echo(f"| {' | '.join(cells)} | {'met' if is_met else 'missed'} |")


def _reports(stores: tuple[str, ...], rows: int, rounds: int) -> Table:
    click.echo(f"Target: a report takes at most {MAX_SECONDS} s and {MAX_MIB} MiB.")
    table = Table("Store", "Written by", "`--group-by`", "Lines", "Seconds", "Peak MiB")
    for kind in stores:
        for old_format in (False, True):
            with _empty_store(kind) as (folder, location):
                (folder / "oci-proxy.yaml").write_text(json.dumps({"state": location}))
                with ProcessPoolExecutor(1) as other_process:
                    other_process.submit(_fill, location, rows, old_format).result()
                for groups in ("key,model", "team,day", ALL_SIX) if old_format else GROUPINGS:
                    runs = [_run_report(folder, groups, rows) for _ in range(rounds)]
                    seconds, memory, lines = map(median, zip(*runs, strict=True))
                    table.add(
                        *(kind, "0.1.0" if old_format else "this release", f"`{groups}`"),
                        *(f"{lines:,.0f}", f"{seconds:.2f}", f"{memory:.0f}"),
                        is_met=seconds <= MAX_SECONDS and memory <= MAX_MIB,
                    )
    table.text += f"\nRounds: {rounds}. Each figure is the median of its rounds.\n"
    return table


def _keys(stores: tuple[str, ...]) -> Table:
    from benchmarks import key_changes  # Imported late, to keep this process small while reports run.

    click.echo(f"\nTarget: a change reaches every worker within {MAX_CHANGE_SECONDS} s.")
    table = Table("Store", "Change", "Median seconds", "Longest")
    for kind in stores:
        with _empty_store(kind) as (folder, location):
            for title, times in asyncio.run(key_changes.measure(folder, location)).items():
                figures = f"{median(times):.2f}", f"{max(times):.2f}"
                table.add(kind, title, *figures, is_met=max(times) <= MAX_CHANGE_SECONDS)
    return table


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--store", "stores", type=click.Choice(STORES, case_sensitive=False), multiple=True, default=STORES)
@click.option("--rows", type=click.IntRange(1, 720_000), default=ROWS)
@click.option("--rounds", type=click.IntRange(1), default=3, help="Each figure of a report is their median.")
@click.option("--write-docs", is_flag=True, help="Put the figures into docs/performance.md.")
def main(parts: tuple[str, ...], stores: tuple[str, ...], rows: int, rounds: int, write_docs: bool) -> None:
    """Prints the figures beside their targets, and exits with 1 on a miss."""
    if write_docs and (stores != STORES or rows != ROWS):
        raise click.UsageError("--write-docs needs both stores and all the rows.")
    tables = {part: _reports(stores, rows, rounds) if part == "reports" else _keys(stores) for part in parts}
    for part, table in tables.items() if write_docs else ():
        write_figures("performance.md", part, table.text)
    sys.exit(any(table.has_failed for table in tables.values()))


if __name__ == "__main__":
    main()
