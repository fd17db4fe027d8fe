"""Measures CPU beside the release, closely enough to tell a few percent apart.

A machine's speed drifts within a second, and two processes of the same code differ by their memory layout. So each
round starts a new pair of processes, and gives them the same work in short slices that alternate between them.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from benchmarks.overhead import payloads
from benchmarks.overhead.load import Clients
from benchmarks.overhead.process import Process
from benchmarks.overhead.results import Results
from benchmarks.overhead.rig import Rig
from benchmarks.overhead.schedule import attempt, start
from benchmarks.overhead.subjects import KEY, MEMBER_KEY, RELEASED, Subject
from benchmarks.overhead.workloads import CLIENTS, SETTLE_SECONDS, open_streams

SLICES = 16
"""For each process, workload and round. One takes about 50 ms."""
WARM_UP_SLICES = 3

Slice = Callable[[], Awaitable[int]]
"""Does a fixed amount of work, and returns its count of requests or events."""
Check = Callable[[], Awaitable[None]]
"""Ends the work, and raises `SubjectFailed` if a reply was wrong."""


async def _requests(
    process: Process, make: Callable[[str], payloads.Payload], count: int, each: int, key: str = KEY
) -> tuple[Slice, Check]:
    target = process.target(key=key)
    clients = Clients(process.rig.load, target)
    await clients.open(count)
    return partial(clients.send, make(target.model), each), clients.finish


async def _events(process: Process) -> tuple[Slice, Check]:
    streams = await open_streams(process, process.target(), 50)
    return partial(streams.pace, 3, 0.02), streams.finish


GUARD_WORKLOADS: dict[str, Callable[[Process], Awaitable[tuple[Slice, Check]]]] = {
    "guard-small": partial(_requests, make=payloads.small, count=CLIENTS, each=4),
    "guard-team": partial(_requests, make=payloads.small, count=CLIENTS, each=4, key=MEMBER_KEY),
    "guard-agent": partial(_requests, make=payloads.agent, count=CLIENTS // 2, each=2),
    "guard-events": _events,
}


async def measure_guard(
    results: Results, subjects: dict[str, Subject], rig: Rig, rounds: int, limit: float, folder: Path
) -> None:
    """Adds a figure per round to `results`, for each transport that is among the subjects with its release."""
    pairs = [pair for pair in RELEASED.items() if set(pair) <= set(subjects)]
    started = time.monotonic()
    for round_number in range(rounds):
        if not pairs:
            return
        for pair in list(pairs):
            names = pair[:: -1 if round_number % 2 else 1]
            processes = [Process(subjects[name], rig, folder / f"{name}.log") for name in names]
            try:
                outcome = await attempt(rig, partial(_round, processes, limit), limit)
            finally:
                for process in processes:
                    process.stop()
            for workload in GUARD_WORKLOADS:
                if isinstance(outcome, str):
                    results.failures.setdefault(workload, {})[pair[0]] = outcome
                    continue
                for name, cpu in zip(names, outcome[workload], strict=True):
                    results.figures.setdefault(workload, {}).setdefault(name, []).append({"cpu": cpu})
            if isinstance(outcome, str):
                pairs.remove(pair)
        print(f"guard, round {round_number + 1} of {rounds}: {time.monotonic() - started:.0f} s", file=sys.stderr)


async def _round(processes: list[Process], limit: float) -> dict[str, list[float]]:
    async with asyncio.TaskGroup() as group:
        for process in processes:
            group.create_task(start(process))
    costs = {}
    for name, begin in GUARD_WORKLOADS.items():
        async with asyncio.timeout(limit):
            work = [await begin(process) for process in processes]
            slices = [one_slice for one_slice, _ in work]
            await _alternate(slices, WARM_UP_SLICES)
            # The clocks are read around all the slices, so that work put off until a pause counts too.
            before = [process.cpu() for process in processes]
            counts = await _alternate(slices, SLICES)
            after = [process.cpu() for process in processes]
            for _, check in work:
                await check()
        costs[name] = [(last - first) / count for first, last, count in zip(before, after, counts, strict=True)]
    return costs


async def _alternate(slices: list[Slice], times: int) -> list[int]:
    """Runs them in the order AB, BA, AB and so on, in which a steady drift cancels. Returns each one's count."""
    counts = [0] * len(slices)
    for turn in range(times):
        for index in range(len(slices))[:: -1 if turn % 2 else 1]:
            counts[index] += await slices[index]()
    await asyncio.sleep(SETTLE_SECONDS)
    return counts
