"""Times `oci-proxy usage` on a month of 500,000 hourly rows: `python -m benchmarks.usage`."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import click
import orjson

from oci_proxy.core.times import HOUR
from oci_proxy.state.ledger import COST, FORMAT_1_HOURS, Counts, Labels, add, row_names
from oci_proxy.state.location import make_store
from oci_proxy.state.store import Transaction, transact

MONTH, HOURS = "2026-11", 720
START = int(datetime(2026, 11, 1, tzinfo=UTC).timestamp())
MAX_SECONDS, MAX_MIB = 2, 150
GROUPINGS = ("key,model", "team", "user", "team,day", "key,model,upstream")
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
        if transact(store, lambda tx: tx.names("", limit=1)):
            raise click.ClickException(f"{store.place} is in use. Give an empty one, since it is filled with rows.")
        while transact(store, write_some, ["benchmark"]):
            pass


def _measure(folder: str, groups: str) -> tuple[float, float, float, int]:
    """Seconds on the clock and of CPU, start-up included, then the peak MiB and the requests that it reported."""
    command = [sys.executable, "-m", "oci_proxy", "usage", "--period", MONTH, "--group-by", groups, "--format", "json"]
    environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "HOME": folder}
    started = time.monotonic()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, used = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException("oci-proxy usage failed.")
    seconds = time.monotonic() - started
    return (
        seconds,
        used.ru_utime + used.ru_stime,
        used.ru_maxrss / 1024,
        sum(row["requests"] for row in json.loads(output)),
    )


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--rows", type=click.IntRange(1, 720_000), default=500_000)
@click.option("--state", metavar="URL", help="An empty Valkey or Redis database to fill. Default: a SQLite file.")
@click.option("--format-1", "old_format", is_flag=True, help="Write the rows as release 0.1.0 did.")
def main(rows: int, state: str | None, old_format: bool) -> None:
    """Exits with 1 if a report takes more than 2 s or 150 MiB."""
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        location = state or f"{folder}/state.db"
        Path(folder, "oci-proxy.yaml").write_text(json.dumps({"state": location}))
        _fill(location, rows, old_format)
        click.echo("| `--group-by` | Seconds | CPU seconds | Peak MiB | Outcome |\n|---|---|---|---|---|")
        for groups in GROUPINGS:
            seconds, cpu, memory, requests = _measure(folder, groups)
            if requests != 3 * rows:
                raise click.ClickException(f"It reported {requests} requests, and not {3 * rows}.")
            is_met = seconds <= MAX_SECONDS and memory <= MAX_MIB
            missed |= not is_met
            click.echo(f"| `{groups}` | {seconds:.2f} | {cpu:.2f} | {memory:.0f} | {'met' if is_met else 'MISSED'} |")
    sys.exit(missed)


if __name__ == "__main__":
    main()
