"""The tables, as Markdown that also reads well in a terminal."""

from dataclasses import astuple
from typing import NamedTuple

from benchmarks.overhead.results import Results, ratios, with_spread
from benchmarks.overhead.subjects import SUBJECTS
from benchmarks.overhead.targets import GUARD_TARGETS, judge

SCALES = {"s": 1, "ms": 1e3, "µs": 1e6, "MB": 1e-6, "KB": 1e-3, "B": 1, "x": 1}


class Row(NamedTuple):
    """One figure of one workload, as a row of the tables."""

    title: str
    workload: str
    name: str
    unit: str
    compared: bool = True
    """Whether it is also shown over the pass-through's."""

    def values(self, results: Results, subject: str) -> list[float]:
        return [value * SCALES[self.unit] for value in results.values(self.workload, subject, self.name)]


def _many(count: int) -> list[Row]:
    return [
        Row(f"CPU per event, {count:,} streams", f"streams-{count}", "cpu", "µs"),
        Row(f"p99 event lag, {count:,} streams", f"streams-{count}", "lag_p99", "ms"),
        Row(f"Memory, {count:,} streams", f"streams-{count}", "memory", "MB", False),
        Row(f"Memory per stream, {count:,} streams", f"streams-{count}", "memory_per_stream", "KB"),
    ]


ROWS = [
    Row("CPU per small request", "small", "cpu", "ms"),
    Row("The same, key with limits and a budget", "small-limits", "cpu", "ms", False),
    Row("CPU per small request, TLS", "small-tls", "cpu", "ms"),
    Row("CPU per 400 KB request", "agent", "cpu", "ms"),
    Row("Added time to first token", "first-token", "added", "ms"),
    Row("CPU per event, 50 streams", "streams-50", "cpu", "µs"),
    Row("CPU per event, 50 streams, TLS", "streams-tls", "cpu", "µs"),
    Row("CPU per event, bursts", "bursts", "cpu", "µs"),
    Row("Median event lag, 50 streams", "streams-50", "lag_p50", "ms"),
    Row("p99 event lag, 50 streams", "streams-50", "lag_p99", "ms"),
    *_many(400),
    Row("Memory per stream, 400 streams, TLS", "streams-400-tls", "memory_per_stream", "KB"),
    *_many(1000),
    Row("Worst event lag, 20 streams", "image", "lag_alone", "ms", False),
    Row("The same, beside a 20 MB image", "image", "lag_beside", "ms", False),
    Row("Idle memory", "startup", "memory", "MB"),
    Row("Start-up", "startup", "seconds", "s"),
    Row("CPU for ten times the messages", "messages-x10", "growth", "x", False),
    Row("CPU for ten times the events", "events-x10", "growth", "x", False),
    Row("Memory gained per event", "length", "memory_per_event", "B", False),
    Row("Guard: CPU per small request", "guard-small", "cpu", "ms", False),
    Row("Guard: CPU per small request, with limits", "guard-team", "cpu", "ms", False),
    Row("Guard: CPU per 400 KB request", "guard-agent", "cpu", "ms", False),
    Row("Guard: CPU per event", "guard-events", "cpu", "µs", False),
]


def _table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return [f"### {title}", "", *(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines), ""]


def _comparison(results: Results, title: str, base: str | None) -> list[str]:
    subjects = [subject for subject in results.versions if subject != base]

    def cell(row: Row, subject: str) -> str:
        if base and not (row.compared and row.values(results, base)):
            return ""
        if results.failure(row.workload, subject):
            return "did not finish"
        values = row.values(results, subject)
        values = ratios(values, row.values(results, base)) if base else values
        return with_spread(values, "x" if base else "") if values else ""

    rows = [[row.title if base else f"{row.title} ({row.unit})", *(cell(row, s) for s in subjects)] for row in ROWS]
    return _table(title, ["", *(SUBJECTS[s].title for s in subjects)], [row for row in rows if any(row[1:])])


def _notes(results: Results, has_targets: bool) -> list[str]:
    notes = [f"oci-proxy ran with the extra setting `{override}`." for override in results.overrides]
    if has_targets and (guarded := results.figures.get("guard-small")):
        notes.append(
            f"The guard's rounds: {max(map(len, guarded.values()))}. For a ratio over the release's, the brackets hold "
            "the median's 95% confidence interval, or the range if there are under six rounds."
        )
    if signatures := [1e3 * value for s in results.versions for value in results.values("small", s, "signature")]:
        notes.append(f"One RSA-2048 signature takes {with_spread(signatures, ' ms')}. The two relays do not sign.")
    if "litellm" in results.versions:
        notes.append("Most of LiteLLM's cost per request is parsing its private key each time.")
    notes += [f"{SUBJECTS[subject].title} was skipped: {reason}." for subject, reason in results.skipped.items()]
    for workload, failures in results.failures.items():
        notes += [f"{SUBJECTS[subject].title}, `{workload}`: {reason}." for subject, reason in failures.items()]
    return [f"- {note}" for note in notes]


def render(results: Results, *, has_targets: bool = True) -> str:
    versions = ", ".join(f"{SUBJECTS[subject].title} {version}" for subject, version in results.versions.items())
    rounds = f"Rounds: {results.rounds}. " if set(results.figures) - set(GUARD_TARGETS) else ""
    complete = {*results.figures, *results.failures} == {row.workload for row in ROWS}
    verdicts = [list(astuple(verdict)) for verdict in judge(results) if verdict.measured or complete]
    return "\n".join(
        [
            f"Measured on {results.date}: {results.machine}.",
            f"Subjects: {versions}.",
            f"{rounds}Each figure is the median of its rounds, with the lowest and highest in brackets.",
            "",
            *_comparison(results, "Measured", None),
            *_comparison(results, "Over the pass-through's, round by round", "passthrough"),
            *_table("Targets", ["Target", "Transport", "Goal", "Measured", "Outcome"], verdicts if has_targets else []),
            *_notes(results, has_targets),
        ]
    )


def for_manual(results: Results, chart: str) -> str:
    return f"![CPU, memory and start-up time of each subject]({chart})\n\n{render(results, has_targets=False)}"
