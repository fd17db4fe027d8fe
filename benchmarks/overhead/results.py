"""A run's figures, kept round by round so that a ratio compares neighbours in time."""

import math
import statistics
from dataclasses import dataclass, field


@dataclass
class Results:
    """Everything that one run measured."""

    date: str
    machine: str
    rounds: int
    versions: dict[str, str] = field(default_factory=dict)
    """By subject, for those that ran."""
    skipped: dict[str, str] = field(default_factory=dict)
    figures: dict[str, dict[str, list[dict[str, float]]]] = field(default_factory=dict)
    """By workload, then subject, then round."""
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
    """By workload, then subject."""
    overrides: list[str] = field(default_factory=list)
    """The extra settings of the working tree's subjects."""

    def failure(self, workload: str, subject: str) -> str | None:
        return self.failures.get(workload, {}).get(subject)

    def values(self, workload: str, subject: str, name: str) -> list[float]:
        """One for each round. A failure in any round leaves none."""
        rounds = [] if self.failure(workload, subject) else self.figures.get(workload, {}).get(subject, [])
        return [figures[name] for figures in rounds]


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b if b > 0 else math.inf for a, b in zip(above, below, strict=False)]


def median_interval(values: list[float]) -> tuple[float, float]:
    """Bounds that hold the true median with 95% confidence, by the sign test. Under six values give their range."""
    count, dropped = len(values), 0
    while sum(math.comb(count, below) for below in range(dropped + 2)) / 2**count <= 0.025:
        dropped += 1
    return sorted(values)[dropped], sorted(values)[-1 - dropped]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 0.1 else f"{value:.3f}"


def with_spread(values: list[float], unit: str = "") -> str:
    """The median, then the lowest and the highest."""
    spread = f" ({number(min(values))}–{number(max(values))})" if len(values) > 1 else ""
    return f"{number(statistics.median(values))}{unit}{spread}"
