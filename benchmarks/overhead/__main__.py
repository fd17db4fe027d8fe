"""The command: `python -m benchmarks.overhead`."""

import asyncio
import json
import resource
import signal
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from datetime import date

import click

from benchmarks.machine import describe_machine
from benchmarks.manual import DOCS, write_figures
from benchmarks.overhead import chart, report
from benchmarks.overhead.guard import measure_guard
from benchmarks.overhead.overrides import BadOverride, Override, parse_override
from benchmarks.overhead.process import find_py_spy
from benchmarks.overhead.results import Results
from benchmarks.overhead.rig import open_rig
from benchmarks.overhead.schedule import measure
from benchmarks.overhead.subjects import RELEASED, ROOT, SUBJECTS, Unavailable, with_overrides
from benchmarks.overhead.targets import TRANSPORTS, judge
from benchmarks.overhead.workloads import WORKLOADS
from benchmarks.released import InstallError

FOLDER = ROOT / "build/bench"
CHART = DOCS / "overhead.svg"
OPEN_FILES = 8192
GUARD = "guard"
ALL_WORKLOADS = [*WORKLOADS, GUARD]


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(given: str) -> list[str]:
        names = set(known) if given == "all" else set(given.replace(",", " ").split())
        if not names or not names <= set(known):
            raise ValueError(f"choose from {', '.join(known)}.")
        return [name for name in known if name in names]

    return parse


def _run(
    subjects: list[str],
    workloads: list[str],
    overrides: Sequence[Override],
    rounds: int,
    guard_rounds: int,
    limit: float,
    profile: bool,
) -> Results:
    if sys.platform != "linux":
        raise click.ClickException("The benchmark reads CPU time and memory from Linux, and runs only there.")
    if profile and not find_py_spy():
        raise click.ClickException("--profile needs py-spy: pip install py-spy")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    results = Results(date.today().isoformat(), describe_machine(), rounds)
    results.overrides = [f"{path}={json.dumps(value, default=str)}" for path, value in overrides]
    for name in subjects:
        try:
            results.versions[name] = SUBJECTS[name].prepare()
        except Unavailable as reason:
            results.skipped[name] = str(reason)
        except InstallError as error:
            raise click.ClickException(str(error)) from None
    ready = {name: with_overrides(name, overrides) for name in results.versions}

    async def measure_all() -> None:
        async with open_rig() as rig:
            await measure(results, ready, rig, [name for name in workloads if name != GUARD], limit, FOLDER, profile)
            if GUARD in workloads:
                await measure_guard(results, ready, rig, guard_rounds, limit, FOLDER)

    # However it is stopped, the subjects are stopped with it.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        asyncio.run(measure_all())
    except* BadOverride as group:
        raise click.UsageError(str(group.exceptions[0])) from None
    return results


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--subjects", type=_some_of(SUBJECTS), default="all", metavar="A,B", help=", ".join(SUBJECTS))
@click.option("--workloads", type=_some_of(ALL_WORKLOADS), default="all", metavar="A,B", help=", ".join(ALL_WORKLOADS))
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns that each subject gets at a workload.")
@click.option("--guard-rounds", type=click.IntRange(min=1), default=9, help="Rounds of the guard beside the release.")
@click.option(
    "--set",
    "overrides",
    type=parse_override,
    multiple=True,
    metavar="NAME=VALUE",
    help="An extra setting for the working tree's subjects alone. Can be repeated.",
)
@click.option("--limit", type=click.FloatRange(min=1), default=20, help="Seconds that one turn may take.")
@click.option("--profile", is_flag=True, help="Run py-spy on oci-proxy, which makes its figures worse.")
@click.option("--write-docs", is_flag=True, help="Put the figures of a full run into docs/performance.md.")
@click.option("--reuse", is_flag=True, help="Report the last full run again, and measure nothing.")
@click.option("--check", is_flag=True, help="Exit with 1 if a target is missed.")
def main(
    subjects: list[str],
    workloads: list[str],
    rounds: int,
    guard_rounds: int,
    overrides: tuple[Override, ...],
    limit: float,
    profile: bool,
    write_docs: bool,
    reuse: bool,
    check: bool,
) -> None:
    """Measure oci-proxy beside its peers, on loopback. Logs, raw figures and profiles go to build/bench."""
    full = (subjects, workloads, profile, overrides) == (list(SUBJECTS), ALL_WORKLOADS, False, ())
    if (write_docs or reuse) and not full:
        raise click.UsageError(
            "--write-docs and --reuse take a full run: no --subjects, --workloads, --set or --profile."
        )
    if workloads == [GUARD] and not any(set(pair) <= set(subjects) for pair in RELEASED.items()):
        raise click.UsageError("The guard needs a transport and its release, as in --subjects thread,released-thread.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    raw, picture = (FOLDER / "full.json", CHART) if full else (FOLDER / "partial.json", FOLDER / "partial.svg")
    if reuse and not raw.exists():
        raise click.ClickException(f"There is no full run in {raw}.")
    if reuse:
        results = Results(**json.loads(raw.read_text()))
    else:
        results = _run(subjects, workloads, overrides, rounds, guard_rounds, limit, profile)
    raw.write_text(json.dumps(asdict(results), indent=1))
    click.echo(report.render(results))
    if workloads != [GUARD]:
        picture.write_text(chart.draw(results))
        click.echo(f"\nDrew {picture.relative_to(ROOT)}", err=True)
    if write_docs:
        write_figures("performance.md", "overhead", report.for_manual(results, CHART.name))
    failed = any(results.failure(workload, transport) for workload in results.failures for transport in TRANSPORTS)
    sys.exit(failed or (check and any(verdict.outcome == "MISSED" for verdict in judge(results))))


if __name__ == "__main__":
    main()
