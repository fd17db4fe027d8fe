"""Runs the loads, prints their tables, and fails if a target is missed."""

import argparse
import asyncio
import sys
from collections import Counter
from datetime import date

from benchmarks.loads.cases import CASES, Case
from benchmarks.loads.report import Measured, Report
from benchmarks.loads.rig import Rig, open_rig, outcome_of
from benchmarks.loads.stored_turns import compare
from benchmarks.machine import describe_machine
from benchmarks.manual import write_figures

LOADS = "FGHI"


async def run_case(rig: Rig, transport: str, case: Case) -> Measured:
    body = case.body()
    rig.upstream.delay = 0.5 if case.copies > 1 else 0  # so that the requests are in flight together
    rig.reset()
    outcomes = Counter(await asyncio.gather(*(outcome_of(case.send(rig, body)) for _ in range(case.copies))))
    measured = Measured(case, transport, outcomes, rig.peak_mib(), await rig.longest_stall())
    print(f"{measured}: {measured.outcome}, {measured.peak_mib:.0f} MiB, {measured.stall:.2f} s", file=sys.stderr)
    return measured


async def run(loads: str, transports: list[str], only: str) -> Report:
    report = Report()
    cases = [case for case in CASES if case.load in loads and only in case.name]
    # Each burst gets a new process. The single bodies share one.
    groups = [*([case] for case in cases if case.copies > 1), [case for case in cases if case.copies == 1]]
    for transport in transports:
        for group in filter(None, groups):
            async with open_rig(transport) as rig:
                report.cases += [await run_case(rig, transport, case) for case in group]
        if "I" in loads and not only:
            async with open_rig(transport) as rig:
                report.turns[transport] = await compare(rig)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-loads", description=__doc__)
    parser.add_argument("--loads", default=LOADS, type=str.upper, help="the letters of the loads to run")
    parser.add_argument("--transport", choices=("thread", "asyncio"), help="default: both")
    parser.add_argument("--only", default="", help="only the cases of F, G and H whose name holds this text")
    parser.add_argument("--write-docs", action="store_true", help="put the figures into docs/memory.md")
    options = parser.parse_args()
    if options.write_docs and (options.loads != LOADS or options.transport or options.only):
        parser.error("--write-docs needs a run of every case on both transports")
    transports = [options.transport] if options.transport else ["thread", "asyncio"]
    report = asyncio.run(run(options.loads, transports, options.only))
    if not report.targets():
        parser.error("no case matches")
    text = f"Measured on {date.today().isoformat()}: {describe_machine()}.\n\n{report.figures()}"
    print(text, report.verdicts(), sep="\n\n")
    if options.write_docs:
        write_figures("memory.md", "loads", text)
    sys.exit(0 if all(is_met for *_, is_met in report.targets()) else 1)


if __name__ == "__main__":
    main()
