"""The results as Markdown tables, with each target as met or missed."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.loads.cases import Case
from benchmarks.loads.stored_turns import AGENTS, LONG_ITEMS, WAVE, Comparison, median_of

MAX_PEAK_MIB = 600
MAX_STALL = 0.25
MAX_STORED_RATIO = 1.3
MAX_WAIT_RATIO = 2


@dataclass(frozen=True)
class Measured:
    """One case on one transport."""

    case: Case
    transport: str
    outcomes: Counter[str]
    peak_mib: float
    stall: float

    @property
    def has_ended_well(self) -> bool:
        allowed = "served" if self.case.must_be_served else ("served", "limits.")
        return all(outcome.startswith(allowed) for outcome in self.outcomes)

    @property
    def outcome(self) -> str:
        names = [f"refused by `{name}`" if name.startswith("limits.") else name for name in self.outcomes]
        counts = [f"{count} " if self.case.copies > 1 else "" for count in self.outcomes.values()]
        return ", ".join(map(str.__add__, counts, names))

    def __str__(self) -> str:
        return f"{self.case.name}, on `{self.transport}`"


@dataclass
class Report:
    """What a run measured."""

    cases: list[Measured] = field(default_factory=list)
    turns: dict[str, Comparison] = field(default_factory=dict)  # by transport

    def targets(self) -> list[tuple[str, str, bool]]:
        """Each target, its worst result, and whether it is met."""
        found = []
        if self.cases:
            failed = [f"{one}: {one.outcome}" for one in self.cases if not one.has_ended_well]
            peak = max(self.cases, key=lambda one: one.peak_mib)
            stall = max(self.cases, key=lambda one: one.stall)
            found += [
                (
                    "Each request is served, or refused by a named limit where it may be",
                    "; ".join(failed) or "all",
                    not failed,
                ),
                (
                    f"The peak is under {MAX_PEAK_MIB} MiB",
                    f"{peak.peak_mib:.0f} MiB ({peak})",
                    peak.peak_mib < MAX_PEAK_MIB,
                ),
                (f"No stall is over {MAX_STALL} s", f"{stall.stall:.3f} s ({stall})", stall.stall <= MAX_STALL),
            ]
        for transport, comparison in self.turns.items():
            ratio = statistics.median(comparison.in_waves.ratios)
            target = f"A stored turn on `{transport}` takes at most {MAX_STORED_RATIO} times the CPU"
            found.append((target, f"{ratio:.2f} times", ratio <= MAX_STORED_RATIO))
            wait = median_of(comparison.at_once.stored).wait / median_of(comparison.at_once.unstored).wait
            target = f"Beside stored turns on `{transport}`, another key waits at most {MAX_WAIT_RATIO} times as long"
            found.append((target, f"{wait:.2f} times", wait <= MAX_WAIT_RATIO))
            target = f"Stored turns of {LONG_ITEMS:,} items on `{transport}` are all served"
            found.append((target, comparison.long_outcome, comparison.long_outcome == "served"))
        return found

    def figures(self) -> str:
        return "\n\n".join(filter(None, [self._case_table(), self._turn_table()]))

    def verdicts(self) -> str:
        rows = [[name, result, "met" if is_met else "missed"] for name, result, is_met in self.targets()]
        return _table(["Target", "Worst result", "Verdict"], rows)

    def _case_table(self) -> str:
        rows = []
        for case in dict.fromkeys(one.case for one in self.cases):
            runs = [one for one in self.cases if one.case is case]
            outcomes = "; ".join(dict.fromkeys(one.outcome for one in runs))
            peaks = "; ".join(f"{one.peak_mib:.0f}" for one in runs)
            rows.append([case.name, outcomes, peaks, "; ".join(f"{one.stall:.2f}" for one in runs)])
        transports = "; ".join(dict.fromkeys(f"`{one.transport}`" for one in self.cases))
        return _table(["Requests", "Outcome", f"Peak in MiB ({transports})", "Stall in s"], rows)

    def _turn_table(self) -> str:
        rows = []
        for transport, comparison in self.turns.items():
            for agents, pairs in ((WAVE, comparison.in_waves), (AGENTS, comparison.at_once)):
                medians = [median_of(pairs.stored), median_of(pairs.unstored)]
                low, middle, high = statistics.quantiles(pairs.ratios)
                cpu = "; ".join(f"{one.cpu * 1000:.1f}" for one in medians)
                wait = "; ".join(f"{one.wait:.2f}" for one in medians)
                rows.append([f"`{transport}`", str(agents), cpu, f"{middle:.2f} ({low:.2f} to {high:.2f})", wait])
        heads = ["CPU of a turn in ms (stored; unstored)", "Ratio (quartiles)", "Another key's wait in s"]
        return _table(["Transport", "Agents at once", *heads], rows)


def _table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows]) if rows else ""
