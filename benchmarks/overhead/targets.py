"""The targets, and whether a run met them."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.overhead.results import Results, median_interval, ratios, with_spread
from benchmarks.overhead.subjects import RELEASED

TRANSPORTS = ("thread", "asyncio")
GUARD_LIMITS = {"thread": 1.1, "asyncio": 1.0}
GUARD_TARGETS = {
    "guard-small": "CPU per small request, over the release's",
    "guard-team": "CPU per small request under a team's limits, over the release's under a key's",
    "guard-agent": "CPU per 400 KB request, over the release's",
    "guard-events": "CPU per event, over the release's",
}

Peer = Callable[[str], list[float]]
Formula = Callable[[list[float], Peer], list[float]]
"""Turns our figures, and a way to get a peer's, into the values that a target bounds."""


@dataclass(frozen=True)
class Verdict:
    """One row of the table of targets."""

    target: str
    transport: str
    goal: str
    measured: str
    outcome: str
    """`met`, `MISSED` or `not measured`."""


def judge(results: Results) -> list[Verdict]:
    return [
        verdict for transport in TRANSPORTS if transport in results.versions for verdict in _judge(results, transport)
    ]


def _judge(results: Results, transport: str) -> Iterator[Verdict]:
    def by_transport(thread: float, asyncio: float) -> float:
        return thread if transport == "thread" else asyncio

    def check(
        target: str, workload: str, name: str, formula: Formula, bound: float, unit: str = "x", at_least: bool = False
    ) -> Verdict:
        goal = f"at {'least' if at_least else 'most'} {bound:g}{unit}"
        if results.failure(workload, transport):
            return Verdict(target, transport, goal, "failed", "MISSED")
        values = formula(results.values(workload, transport, name), lambda peer: results.values(workload, peer, name))
        if not values:
            return Verdict(target, transport, goal, "", "not measured")
        median = statistics.median(values)
        met = median >= bound if at_least else median <= bound
        return Verdict(target, transport, goal, with_spread(values, unit), "met" if met else "MISSED")

    def over_signed_passthrough(ours: list[float], peer: Peer) -> list[float]:
        signatures = results.values("small", transport, "signature")
        return ratios(ours, [a + b for a, b in zip(peer("passthrough"), signatures, strict=False)])

    for workload in GUARD_TARGETS:
        yield _judge_guard(results, transport, workload)
    floor, many = by_transport(2.5, 1.5), by_transport(400, 1000)
    yield check("CPU per event at 50 streams, over the pass-through's", "streams-50", "cpu", _over_passthrough, floor)
    title = "CPU per small request, over the pass-through's plus one RSA signature"
    yield check(title, "small", "cpu", over_signed_passthrough, floor)
    title = "LiteLLM's CPU per 400 KB request, over ours"
    yield check(title, "agent", "cpu", _litellm_over_ours, by_transport(12, 20), at_least=True)
    title = f"p99 event lag at {many:,} streams with none failing, over the pass-through's"
    yield check(title, f"streams-{many}", "lag_p99", _over_passthrough, 3)
    title = f"Memory per open stream, at {many:,}"
    yield check(title, f"streams-{many}", "memory_per_stream", _scaled(1e-3), by_transport(300, 60), " KB")
    title = "Memory per open stream, at 400 over TLS"
    yield check(title, "streams-400-tls", "memory_per_stream", _scaled(1e-3), by_transport(300, 60), " KB")
    yield check("LiteLLM's idle memory, over ours", "startup", "memory", _litellm_over_ours, 4, at_least=True)
    yield check("LiteLLM's start-up time, over ours", "startup", "seconds", _litellm_over_ours, 10, at_least=True)
    yield check("CPU for ten times the messages", "messages-x10", "growth", _scaled(1), 12)
    yield check("CPU for ten times the events", "events-x10", "growth", _scaled(1), 12)
    # Keeping no more than the text would take about 20 bytes an event.
    yield check("Memory gained per event of a long stream", "length", "memory_per_event", _scaled(1), 2, " B")
    yield check("Worst event lag beside a 20 MB image", "image", "lag_beside", _scaled(1e3), 100, " ms")


def _judge_guard(results: Results, transport: str, workload: str) -> Verdict:
    limit = GUARD_LIMITS[transport]
    target, goal = GUARD_TARGETS[workload], f"at most {limit:g}x"
    if results.failure(workload, transport):
        return Verdict(target, transport, goal, "failed", "MISSED")
    values = ratios(results.values(workload, transport, "cpu"), results.values(workload, RELEASED[transport], "cpu"))
    if not values:
        return Verdict(target, transport, goal, "", "not measured")
    median, (low, high) = statistics.median(values), median_interval(values)
    outcome = "met" if median <= limit else "MISSED"
    return Verdict(target, transport, goal, f"{median:.3f}x ({low:.3f}–{high:.3f})", outcome)


def _over_passthrough(ours: list[float], peer: Peer) -> list[float]:
    return ratios(ours, peer("passthrough"))


def _litellm_over_ours(ours: list[float], peer: Peer) -> list[float]:
    return ratios(peer("litellm"), ours)


def _scaled(factor: float) -> Formula:
    return lambda ours, _: [value * factor for value in ours]
