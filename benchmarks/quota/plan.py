"""The loads that the benchmark runs, and the figures and targets of each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from benchmarks.quota.loads import Clients, Load, Trace
from oci_proxy.emulator import Quota

BUCKET = Quota(10, window=1)
MIXED = (200, 3000)  # the least and the most tokens in a prompt
PERSON = Clients("person", per_second=1, is_regular=True)

PERSON_AND_BULK = Load("A person beside a bulk job", BUCKET, [Clients("bulk", "low", count=32), PERSON], 38, 8)
TWO_KEYS = Load("Keys of 36 and of 4 clients", BUCKET, [Clients("large", count=36), Clients("small", count=4)], 38, 8)
STEADY = [
    Load("Fixed minute", Quota(60, "fixed"), [Clients("large", per_second=3)], 180, 60),
    Load("Sliding minute", Quota(60, "sliding"), [Clients("large", per_second=3)], 180, 60),
    Load("Tokens", Quota(100_000, "sliding", "tokens"), [Clients("large", per_second=3.1, tokens=MIXED)], 180, 60),
    Load("Penalty", Quota(3, window=1, penalty=5), [Clients("large", per_second=9)], 120, 60),
]
SWINGS = [
    Load(title, replace(quota, swing=300), [Clients("large", per_second=12, tokens=tokens)], 900, 180)
    for title, quota, tokens in (
        ("Bucket", Quota(240, burst=20), (20, 20)),
        ("Fixed minute", Quota(240, "fixed"), (20, 20)),
        ("Sliding minute", Quota(240, "sliding"), (20, 20)),
        ("Tokens", Quota(390_000, "sliding", "tokens"), MIXED),
    )
]
BRIEF_SWING = Load("Bucket of one second", replace(BUCKET, swing=60), [Clients("large", per_second=30)], 180, 20)


@dataclass(frozen=True)
class Target:
    """The range that a figure must be in."""

    text: str
    least: float = 0
    most: float = inf


USED, THROTTLED = Target("90% or more", least=0.9), Target("5% or less", most=0.05)
ALL, WAIT = Target("all", least=1), Target("under 1 s", most=0.999)
SHARE, SETTLING = Target("45% or more", least=0.45), Target("3 or fewer", most=3)


@dataclass(frozen=True)
class Figure:
    """One measured value, and its target."""

    load: str
    name: str
    value: float | None
    unit: Literal["%", "s", "windows"]
    target: Target

    @property
    def is_met(self) -> bool:
        return self.value is not None and self.target.least <= self.value <= self.target.most

    @property
    def text(self) -> str:
        if self.value is None:
            return "none"
        return {"%": f"{self.value:.1%}", "s": f"{self.value:.2f} s", "windows": f"{self.value:g}"}[self.unit]


def figures(trace: Trace) -> Iterator[Figure]:
    title = trace.load.title
    yield Figure(title, "quota used", trace.used(), "%", USED)
    yield Figure(title, "calls throttled", trace.throttled(), "%", THROTTLED)
    if title == PERSON_AND_BULK.title:
        served, asked = trace.served(PERSON.key)
        yield Figure(title, "the person's requests served", served / max(asked, 1), "%", ALL)
        yield Figure(title, "their p95 time", trace.p95_wait(PERSON.key), "s", WAIT)
    if title == TWO_KEYS.title:
        yield Figure(title, "the smaller share", trace.smallest_share(), "%", SHARE)


def windows_to_settle(trace: Trace, change: float) -> float | None:
    """Whole windows after a change, until the next window and all the rest up to the next change meet the targets.

    One throttle in a window of under 20 calls is over 5%, so a short window is judged with the nine after it.
    """
    quota = trace.load.quota
    end, span = change + quota.swing, quota.window * (1 if quota.window >= 60 else 10)
    for windows in range(int((quota.swing - span) / quota.window) + 1):
        start = change + windows * quota.window
        if all(
            trace.used(start, to) >= USED.least and trace.throttled(start, to) <= THROTTLED.most
            for to in (start + span, end)
        ):
            return windows
    return None


def settling(traces: list[Trace]) -> Iterator[Figure]:
    """The worst of several runs of one load."""
    load = traces[0].load
    for number, name in enumerate(("halves", "doubles"), 1):
        counts = [windows_to_settle(trace, number * load.quota.swing) for trace in traces]
        worst = None if None in counts else max(count or 0 for count in counts)
        yield Figure(load.title, f"windows to settle when it {name}", worst, "windows", SETTLING)
