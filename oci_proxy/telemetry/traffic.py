"""The last few minutes of traffic, and the latest requests and errors. Prompts and replies are never kept."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.settings import Settings
from oci_proxy.telemetry.peers import Peers
from oci_proxy.telemetry.status import outcome

STEP = 5  # seconds
STEPS = 60
REQUESTS_KEPT = 12
ERRORS_KEPT = 500
ERRORS_SHOWN = 100
ATTEMPTS_KEPT = 10
LONGEST_TEXT = 600
# Times are counted in bins, each 4% wider than the last, since bins can be added across workers and percentiles cannot.
BIN_RATIO = 1.04
_SEARCHED = ("id", "key", "model", "api", "status", "code")


@dataclass(slots=True)
class _Step:
    number: int
    requests: int = 0
    errors: int = 0
    tokens: int = 0
    durations: Counter[int] = field(default_factory=Counter)
    first_tokens: Counter[int] = field(default_factory=Counter)


class Traffic:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._steps: deque[_Step] = deque(maxlen=STEPS)
        self._requests: deque[Json] = deque(maxlen=REQUESTS_KEPT)
        self._errors: deque[Json] = deque(maxlen=ERRORS_KEPT)

    def observe(self, caller: Caller, record: RequestRecord, settings: Settings) -> None:
        now = self._clock()
        if not self._steps or self._steps[-1].number != now // STEP:
            self._steps.append(_Step(int(now // STEP)))
        step, entry = self._steps[-1], _entry(caller, record, settings, now)
        self._requests.append(entry)
        step.requests += 1
        if record.usage:
            step.tokens += record.usage.input + record.usage.output
        if entry["first_token"]:
            step.first_tokens[_bin(entry["first_token"])] += 1
        if record.error:
            step.errors += 1
            self._errors.append(entry)
        elif record.metered and record.status < 400:
            step.durations[_bin(record.duration)] += 1

    def report(self, _: Any) -> Json:
        steps = [
            (one.number, one.requests, one.errors, one.tokens, [*one.durations.items()], [*one.first_tokens.items()])
            for one in self._steps
        ]
        return {"steps": steps, "requests": list(self._requests)}

    def find_errors(self, query: str) -> list[Json]:
        """The query may be part of a field, or a whole pasted message that holds the request's id."""
        query = query.strip().lower()
        found = [entry for entry in self._errors if entry["id"] in query or query in _searched_text(entry)]
        return found[-ERRORS_SHOWN:]


async def gather_traffic(peers: Peers, now: float) -> Json:
    reports = await peers.ask("traffic")
    last = int(now // STEP)
    steps, whole = {number: _Step(number) for number in range(last - STEPS + 1, last + 1)}, _Step(last)
    for report in reports:
        for number, requests, errors, tokens, durations, first_tokens in report["steps"]:
            for step in (steps[number], whole) if number in steps else ():
                step.requests += requests
                step.errors += errors
                step.tokens += tokens
                step.durations.update(dict(durations))
                step.first_tokens.update(dict(first_tokens))
    return {
        "steps": [_summary(step) for step in steps.values()],
        "total": _summary(whole),
        "requests": _newest([report["requests"] for report in reports], REQUESTS_KEPT),
    }


async def gather_errors(peers: Peers, query: str) -> list[Json]:
    return _newest(await peers.ask("errors", _text(query, 5000)), ERRORS_SHOWN)


def _newest(lists: list[list[Json]], most: int) -> list[Json]:
    return sorted((entry for entries in lists for entry in entries), key=lambda entry: -entry["time"])[:most]


def _summary(step: _Step) -> Json:
    return {
        "time": step.number * STEP,
        "requests": step.requests,
        "errors": step.errors,
        "tokens": step.tokens,
        "duration_p50": _percentile(step.durations, 0.5),
        "duration_p95": _percentile(step.durations, 0.95),
        "first_token_p50": _percentile(step.first_tokens, 0.5),
        "first_token_p95": _percentile(step.first_tokens, 0.95),
    }


def _bin(seconds: float) -> int:
    return round(math.log(max(seconds, 1e-4), BIN_RATIO))


def _percentile(bins: Counter[int], share: float) -> float | None:
    left = share * bins.total()
    for number in sorted(bins):
        if (left := left - bins[number]) <= 0:
            return round(BIN_RATIO**number, 5)
    return None


def _entry(caller: Caller, record: RequestRecord, settings: Settings, now: float) -> Json:
    usage, start = record.usage, record.started
    entry = {
        "id": record.id,
        "time": now,
        "api": record.api,
        "key": caller.key and caller.key.name,
        "model": record.model_name,
        "status": record.status,
        "duration": record.duration,
        "first_token": record.first_token - start if record.streamed and record.first_token else None,
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "attempts": [
            {
                "upstream": attempt.upstream,
                "model": attempt.model,
                "start": attempt.started - start,
                "end": attempt.ended - start if attempt.ended else record.duration,
                "outcome": outcome(record, attempt),
                "oci_status": attempt.error and attempt.error.oci_status,
                "oci_request_id": _text(attempt.oci_request_id),
            }
            for attempt in record.attempts[:ATTEMPTS_KEPT]
        ],
    }
    return entry | _describe(record, record.error, settings) if record.error else entry


def _describe(record: RequestRecord, error: ProxyError, settings: Settings) -> Json:
    described = {"code": error.code, "message": _text(error.message.removesuffix(f" Request id: {record.id}"))}
    if isinstance(error, UpstreamError):
        described |= {"fault": error.fault.value, "oci_code": error.oci_code, "cause": _text(error.cause)}
        if not settings.log_responses:  # as in the log: OCI's words can quote the prompt
            described["message"] = None
    return described


def _searched_text(entry: Json) -> str:
    tried = [attempt[name] for attempt in entry["attempts"] for name in ("upstream", "oci_request_id")]
    return "\n".join(str(value) for value in (*map(entry.get, _SEARCHED), *tried) if value).lower()


def _text(text: str | None, most: int = LONGEST_TEXT) -> str | None:
    """Short, and without the lone surrogates that JSON cannot carry."""
    return text and text[:most].encode(errors="replace").decode()
