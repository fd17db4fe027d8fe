"""Runs each workload's rounds, with the subjects taking turns inside each round so that the machine's drift cancels."""

import asyncio
import gc
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import TypeVar

from benchmarks.overhead.client import SubjectFailed
from benchmarks.overhead.process import Process, profiling
from benchmarks.overhead.results import Results
from benchmarks.overhead.rig import Rig
from benchmarks.overhead.subjects import Subject
from benchmarks.overhead.workloads import WORKLOADS, Figures, Workload

START_TIMEOUT = 120

T = TypeVar("T")


async def measure(
    results: Results,
    subjects: dict[str, Subject],
    rig: Rig,
    workloads: list[str],
    limit: float,
    folder: Path,
    profile: bool,
) -> None:
    """Adds each workload's figures and failures to `results`."""
    processes = {name: Process(subject, rig, folder / f"{name}.log") for name, subject in subjects.items()}
    with ExitStack() as cleanup:
        for process in processes.values():
            cleanup.callback(process.stop)
        for name in workloads:
            started = time.monotonic()
            taking_part = [s for s in processes if subjects[s].ours or not WORKLOADS[name].ours_only]
            for round_number in range(results.rounds):
                for subject in taking_part[:: -1 if round_number % 2 else 1]:
                    if results.failure(name, subject):
                        continue
                    stacks = folder / f"profile-{subject}-{name}.txt" if profile and subjects[subject].ours else None
                    outcome = await run_workload(processes[subject], WORKLOADS[name], limit, stacks)
                    if isinstance(outcome, str):
                        results.failures.setdefault(name, {})[subject] = outcome
                        print(f"{name}, {subject}: {outcome}", file=sys.stderr)
                    else:
                        results.figures.setdefault(name, {}).setdefault(subject, []).append(outcome)
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)


async def run_workload(process: Process, workload: Workload, limit: float, stacks: Path | None = None) -> Figures | str:
    """Returns the figures, or why there are none."""

    async def run() -> Figures:
        if workload.fresh or not process.running:
            process.stop()
            await start(process)
        with profiling(process, stacks) if stacks else nullcontext():
            async with asyncio.timeout(limit):
                return await workload.run(process)

    outcome = await attempt(process.rig, run, limit)
    if isinstance(outcome, str):
        # Its backlog would take CPU from the next subject.
        process.stop()
    return outcome


async def start(process: Process) -> None:
    try:
        async with asyncio.timeout(START_TIMEOUT):
            await process.start()
    except TimeoutError:
        raise SubjectFailed(f"not started after {START_TIMEOUT} s") from None


async def attempt(rig: Rig, work: Callable[[], Awaitable[T]], limit: float) -> T | str:
    """Returns the work's result, or why it failed. `limit` is the timeout that the work sets itself."""
    # A collection in this process would show as the subject's lag.
    gc.disable()
    try:
        with rig.load.scope():
            return await work()
    except* TimeoutError:
        reason = f"not done after {limit:g} s"
    except* (SubjectFailed, OSError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = str(error)
    finally:
        gc.enable()
        gc.collect()
    return reason
