"""Finds the upstream that hangs, or is far slower than its siblings, by comparing their calls for one model.

A late call proves little: its prompt may be long, or its client impatient. So an upstream is ejected only for a run
of late calls that its siblings' own record makes too unlikely to be chance, and only if they answered promptly
in the middle of that run, which rules out a spell in which all were late.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, Protocol

from oci_proxy.upstream.health import MAX_MODELS, UpstreamHealth
from oci_proxy.upstream.problems import HUNG, SLOW, lag

SLOW_FACTOR, MIN_SLOW_SECONDS = 4, 1.0  # A late call takes this many times as long as on a sibling, and this long.
MIN_ABANDONED_SECONDS = 0.2  # A client that leaves sooner has not waited for anything.
MIN_RUN = 3  # of late calls, and of prompt answers elsewhere meanwhile
MAX_CHANCE = 0.001
REMEMBERED_CALLS = 32
SMOOTHING = 0.1

Outcome = Literal["answered", "failed", "abandoned"]


class TimedCall(Protocol):
    """A call to OCI, with times on the monotonic clock."""

    model: str
    started: float
    first_content: float | None


@dataclass(slots=True)
class Latency:
    """One model's recent calls on one upstream."""

    health: UpstreamHealth
    # Moving averages, in seconds. Those of a stream and of a whole reply cannot be compared.
    first_content: dict[bool, float] = field(default_factory=dict)
    duration: dict[bool, float] = field(default_factory=dict)
    were_late: deque[bool] = field(default_factory=lambda: deque(maxlen=REMEMBERED_CALLS))
    prompt_starts: deque[float] = field(default_factory=lambda: deque(maxlen=MIN_RUN))
    last_prompt_answer: float = -inf
    last_answer: float = -inf
    sibling_prompt_start: float = -inf  # of the latest call that another upstream answered promptly
    run: int = 0  # late calls since the last prompt answer
    run_started: float = 0
    detours: int = 0  # requests that its siblings are yet to take in its place, for comparison
    unanswered: dict[int, tuple[TimedCall, bool]] = field(default_factory=dict)  # oldest first
    uncounted: dict[int, float] = field(default_factory=dict)  # open calls, with `sibling_prompt_start` as they began


class LatencyTracker:
    """Is shown each call's start and end, and tells an upstream's health when it lags and when it has recovered."""

    def __init__(self, upstreams: Sequence[UpstreamHealth]) -> None:
        self._upstreams = upstreams
        self._models: dict[str, dict[UpstreamHealth, Latency]] = {}

    def began(self, health: UpstreamHealth, call: TimedCall, streamed: bool) -> None:
        """Earlier calls that are still open count as soon as they are late, since a patient client waits minutes."""
        own = self._of(call.model)[health]
        while own.unanswered:
            oldest, is_stream = next(iter(own.unanswered.values()))
            if oldest.first_content is None:
                waited = call.started - oldest.started
                if waited < MIN_SLOW_SECONDS or waited < SLOW_FACTOR * self._usual(own, call.model, is_stream)[0]:
                    break
                self._was_late(own, oldest, own.uncounted.pop(id(oldest)))
            del own.unanswered[id(oldest)]
        own.unanswered[id(call)] = call, streamed
        own.uncounted[id(call)] = own.sibling_prompt_start

    def ended(self, health: UpstreamHealth, call: TimedCall, streamed: bool, now: float, outcome: Outcome) -> None:
        own = self._of(call.model)[health]
        own.unanswered.pop(id(call), None)
        sibling_prompt_start = own.uncounted.pop(id(call), None)
        if outcome == "failed":
            return
        is_complete = outcome == "answered"
        answered = call.first_content or now
        waited, duration = answered - call.started, now - call.started
        is_late = False
        if duration > (MIN_SLOW_SECONDS if is_complete else MIN_ABANDONED_SECONDS):
            usual_wait, usual_duration = self._usual(own, call.model, streamed)
            if is_complete or call.first_content:
                is_late = waited > _slow(usual_wait) or duration > _slow(usual_duration)
            else:
                is_late = waited > usual_wait or usual_wait == inf
        if is_complete:
            own.last_answer = now
            _average(own.first_content, streamed, waited)
            _average(own.duration, streamed, duration)
        if sibling_prompt_start is None:
            return
        if is_late:
            self._was_late(own, call, sibling_prompt_start)
        elif is_complete:
            self._was_prompt(own, call, answered)

    def takes_detour(self, health: UpstreamHealth, model: str) -> bool:
        """Whether this request should try a sibling first. A standby would otherwise never show that it is faster."""
        own = self._of(model)[health]
        if not own.detours:
            return False
        own.detours -= 1
        return True

    def patience(self, health: UpstreamHealth, model: str, streamed: bool) -> float:
        """Seconds for which a probe of an upstream that lags has the request to itself."""
        usual_wait = self._usual(self._of(model)[health], model, streamed)[0]
        return MIN_SLOW_SECONDS if usual_wait == inf else usual_wait + 2 * MIN_ABANDONED_SECONDS

    def _of(self, model: str) -> dict[UpstreamHealth, Latency]:
        if model not in self._models:
            if len(self._models) >= MAX_MODELS:
                del self._models[next(iter(self._models))]
            self._models[model] = {health: Latency(health) for health in self._upstreams}
        return self._models[model]

    def _siblings(self, own: Latency, model: str) -> list[Latency]:
        return [one for one in self._of(model).values() if one is not own and not one.health.is_ejected(model)]

    def _usual(self, own: Latency, model: str, streamed: bool) -> tuple[float, float]:
        """The fastest sibling's seconds to the first content, and to the end."""
        known = [one for one in self._siblings(own, model) if streamed in one.duration]
        return min(((one.first_content[streamed], one.duration[streamed]) for one in known), default=(inf, inf))

    def _was_prompt(self, own: Latency, call: TimedCall, answered: float) -> None:
        own.were_late.append(False)
        own.prompt_starts.append(call.started)
        own.last_prompt_answer = max(answered, own.last_prompt_answer)
        for other in self._models[call.model].values():
            if other is not own and other.sibling_prompt_start < call.started:
                other.sibling_prompt_start = call.started
        if answered >= own.run_started:
            own.run = own.detours = 0
            if own.health.is_lagging(call.model):
                own.health.restore(call.model)

    def _was_late(self, own: Latency, call: TimedCall, sibling_prompt_start: float) -> None:
        own.were_late.append(True)
        if own.last_prompt_answer > call.started:
            return  # It has answered another call meanwhile.
        own.run_started = min(own.run_started, call.started) if own.run else call.started
        own.run += 1
        if own.run < MIN_RUN:
            return
        if sibling_prompt_start > own.run_started and self._is_proven(own, call.model):
            own.detours = 0
            error = lag(SLOW if own.last_answer > own.run_started else HUNG)
            own.health.failed(error)
            own.health.blame(call.model, error, is_last=False, is_lagging=True)
        elif own.run % MIN_RUN == 0:
            own.detours = MIN_RUN

    def _is_proven(self, own: Latency, model: str) -> bool:
        siblings = self._siblings(own, model)
        controls = [one for one in siblings if max(one.prompt_starts, default=-inf) > own.run_started]
        if sum(started > own.run_started for one in controls for started in one.prompt_starts) < MIN_RUN:
            return False
        were_late = [was_late for one in controls for was_late in one.were_late]
        late_share = (sum(were_late) + 0.5) / (len(were_late) + 1)  # never 0, however few calls there were
        return late_share**own.run <= MAX_CHANCE


def _slow(usual: float) -> float:
    return max(MIN_SLOW_SECONDS, SLOW_FACTOR * usual)


def _average(averages: dict[bool, float], streamed: bool, seconds: float) -> None:
    average = averages.get(streamed, seconds)
    averages[streamed] = average + SMOOTHING * (seconds - average)
