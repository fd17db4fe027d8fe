"""`python -m benchmarks.chaos`"""

import asyncio
import os
import platform
import sys
import time
from collections.abc import Callable
from functools import partial

import click

from benchmarks.chaos.cases import Outcome
from benchmarks.chaos.faults import FAULTS
from benchmarks.chaos.run import BLACKOUT_REQUESTS, EVENTS, SILENCE_TIMEOUT, Plan, Result, Run
from benchmarks.manual import write_figures

TRANSPORTS = ("thread", "asyncio")
FULL = Plan(requests=100_000, restarts=4, waits_for_idle=True, clients=128)
SHORT = Plan(requests=1_000, restarts=1, waits_for_idle=False)
STALL_STEP = 0.1
TIME_LIMIT, PROGRESS_INTERVAL = 3600, 15  # seconds


@click.command()
@click.option("--short", is_flag=True, help="A hundredth of the requests, for CI.")
@click.option("--transport", "transports", type=click.Choice(TRANSPORTS), multiple=True, default=TRANSPORTS)
@click.option("--seed", default=1, show_default=True, help="For the choice of requests and faults.")
@click.option("--write-docs", is_flag=True, help="Put the figures of a full run that passes into docs/reliability.md.")
def main(short: bool, transports: tuple[str, ...], seed: int, write_docs: bool) -> None:
    """Drive the proxy through faults, on loopback. Exits with 1 if a promise is broken."""
    if sys.platform != "linux":
        raise click.ClickException("It reads memory, threads and sockets from /proc, so it needs Linux.")
    if write_docs and (short or transports != TRANSPORTS):
        raise click.UsageError("--write-docs needs a full run on both transports.")
    results = asyncio.run(run_all(transports, SHORT if short else FULL, seed))
    figures = table(results)
    click.echo(figures)
    broken = [
        f"{transport}: {line}"
        for transport, result in results.items()
        for line in (*result.broken_promises(), *result.examples)
    ]
    if broken:
        raise click.ClickException("\n".join(["Promises were broken.", *broken]))
    click.echo("Every promise held.")
    if write_docs:
        write_figures("reliability.md", "chaos", figures)


async def run_all(transports: tuple[str, ...], plan: Plan, seed: int) -> dict[str, Result]:
    """Side by side, since much of a run is waiting."""
    click.echo(f"Sending at least {plan.requests:,} requests on each of: {', '.join(transports)}.", err=True)
    runs = [Run(transport, plan, seed) for transport in transports]
    watchers = [asyncio.create_task(_warn_of_stalls()), asyncio.create_task(_show_progress(runs))]
    async with asyncio.timeout(TIME_LIMIT), asyncio.TaskGroup() as group:
        tasks = [group.create_task(run.run()) for run in runs]
    for watcher in watchers:
        watcher.cancel()
    return {transport: task.result() for transport, task in zip(transports, tasks, strict=True)}


async def _show_progress(runs: list[Run]) -> None:
    began = time.monotonic()
    while True:
        await asyncio.sleep(PROGRESS_INTERVAL)
        click.echo(f"After {time.monotonic() - began:.0f} s, {'; '.join(run.progress for run in runs)}.", err=True)


async def _warn_of_stalls() -> None:
    """The regions run on this loop. While it stalls, even the healthy one is silent, and promises may break."""
    while True:
        before = time.monotonic()
        await asyncio.sleep(STALL_STEP)
        if (stall := time.monotonic() - before - STALL_STEP) > SILENCE_TIMEOUT / 2:
            when = time.strftime("%H:%M:%S", time.gmtime())
            click.echo(f"The emulated regions stalled for {stall:.1f} s at {when} UTC. Is the machine busy?", err=True)


def table(results: dict[str, Result]) -> str:
    rows: dict[str, Callable[[Result], str]] = {
        "Requests": lambda result: f"{result.outcomes.total():,}",
        **{f"Replies: {outcome}": partial(_outcomes, outcome) for outcome in Outcome},
        **{f"Injected: {kind}": partial(_injected, kind) for kind in (*FAULTS, *EVENTS)},
        "Memory in MiB, baseline → end": lambda one: f"{one.baseline.memory_mib:.0f} → {one.final.memory_mib:.0f}",
        "Threads, baseline → end": lambda one: f"{one.baseline.threads} → {one.final.threads}",
        "Sockets, baseline → end": lambda one: f"{one.baseline.sockets} → {one.final.sockets}",
        "Calls for each request with all three down": lambda one: f"{one.blackout_calls / BLACKOUT_REQUESTS:.2f}",
        "Seconds": lambda result: f"{result.seconds:.0f}",
    }
    lines = ["| | " + " | ".join(f"`{name}`" for name in results) + " |", "|---|" + "---:|" * len(results)]
    lines += [f"| {label} | {' | '.join(map(cell, results.values()))} |" for label, cell in rows.items()]
    machine = f"Linux on {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    return "\n".join([*lines, "", f"Measured on {machine}.", ""])


def _outcomes(outcome: Outcome, result: Result) -> str:
    return f"{result.outcomes[outcome]:,}"


def _injected(kind: str, result: Result) -> str:
    return f"{result.injected[kind]:,}"


if __name__ == "__main__":
    main()
