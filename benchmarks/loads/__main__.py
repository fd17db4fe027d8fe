"""Runs the loads, prints a table, and fails if a target is missed."""

import argparse
import asyncio
import statistics
import sys
import time
from collections import Counter

from benchmarks.loads.bodies import CASES, Case, agent_items, request
from benchmarks.loads.rig import Rig, open_rig

MAX_PEAK_MIB = 600
MAX_STALL = 0.25
MAX_STORED_RATIO = 1.3
AGENTS, ITEMS, ROUNDS = 50, 1000, 2


def report(load: str, name: str, transport: str, figures: str, is_met: bool) -> bool:
    print(f"| {load} | {name} | {transport} | {figures} | {'met' if is_met else 'MISSED'} |", flush=True)
    return is_met


async def run_case(rig: Rig, transport: str, case: Case) -> bool:
    body = case.body()
    rig.upstream.delay = 0.5 if case.copies > 1 else 0  # so that the requests are in flight together
    rig.reset()
    outcomes = Counter(await asyncio.gather(*(rig.post(case.path, body) for _ in range(case.copies))))
    peak, stall = rig.peak_mib(), await rig.longest_stall()
    allowed = "served" if case.must_be_served else ("served", "limits.")
    is_met = all(outcome.startswith(allowed) for outcome in outcomes) and peak < MAX_PEAK_MIB
    is_met &= case.copies > 1 or stall <= MAX_STALL  # The target is for one body.
    told = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    return report(case.load, case.name, transport, f"{told}; peak {peak:.0f} MiB; stall {stall:.2f} s", is_met)


async def run_turns(rig: Rig, items: int, store: bool) -> tuple[float, list[float]]:
    """Every agent sends one turn. Returns the CPU of each, and how long another key's stored turns took meanwhile."""
    bodies = [request(input=agent_items(agent, items), store=store) for agent in range(AGENTS)]
    before, waits = rig.cpu(), []
    turns = asyncio.gather(*(rig.post("responses", body) for body in bodies))
    outcomes = []
    while not turns.done():
        started = time.monotonic()
        outcomes.append(await rig.post("responses", request(input="Hello"), key="person"))
        waits.append(time.monotonic() - started)
        await asyncio.wait([turns], timeout=0.2)
    if failures := {*outcomes, *turns.result()} - {"served"}:
        raise RuntimeError(f"A turn {failures.pop()}")
    return (rig.cpu() - before) / AGENTS, waits


async def run_stored_turns(rig: Rig, transport: str) -> bool:
    await run_turns(rig, ITEMS, store=True)  # Every item of the first turn is new.
    cpu, waits = {True: 0.0, False: 0.0}, {True: list[float](), False: list[float]()}
    for turn in range(1, ROUNDS + 1):
        for store in (False, True):
            spent, waited = await run_turns(rig, ITEMS + 4 * turn, store)
            cpu[store] += spent / ROUNDS
            waits[store] += waited
    ratio = cpu[True] / cpu[False]
    figures = f"{cpu[True] * 1000:.1f} ms of CPU stored, {cpu[False] * 1000:.1f} unstored: {ratio:.2f} times; "
    figures += f"another key waits {statistics.mean(waits[True]):.2f} s and {statistics.mean(waits[False]):.2f} s"
    return report("I", f"{AGENTS} agents resend {ITEMS:,} items", transport, figures, ratio <= MAX_STORED_RATIO)


async def run(loads: str, transports: list[str], only: str) -> bool:
    print("| Load | Requests | Transport | Result | Target |\n|---|---|---|---|---|")
    results = []
    cases = [case for case in CASES if case.load in loads and only in case.name]
    # Each burst gets a new process. The single bodies share one.
    groups = [*([case] for case in cases if case.copies > 1), [case for case in cases if case.copies == 1]]
    for transport in transports:
        for group in filter(None, groups):
            async with open_rig(transport) as rig:
                results += [await run_case(rig, transport, case) for case in group]
        if "I" in loads:
            async with open_rig(transport) as rig:
                results.append(await run_stored_turns(rig, transport))
    return bool(results) and all(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-loads", description=__doc__)
    parser.add_argument("--loads", default="FGHI", help="the letters of the loads to run")
    parser.add_argument("--transport", choices=("thread", "asyncio"), help="default: both")
    parser.add_argument("--only", default="", help="of F, G and H, only the cases whose name holds this text")
    options = parser.parse_args()
    transports = [options.transport] if options.transport else ["thread", "asyncio"]
    sys.exit(0 if asyncio.run(run(options.loads.upper(), transports, options.only)) else 1)


if __name__ == "__main__":
    main()
