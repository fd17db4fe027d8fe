"""The last few minutes of traffic, and the latest requests and errors. Prompts and replies are never kept."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.server.exchange import Exchange
from oci_proxy.server.peers import Peers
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

    def observe(self, exchange: Exchange) -> None:
        now = self._clock()
        if not self._steps or self._steps[-1].number != now // STEP:
            self._steps.append(_Step(int(now // STEP)))
        step, record = self._steps[-1], _record(exchange, now)
        self._requests.append(record)
        step.requests += 1
        if exchange.usage:
            step.tokens += exchange.usage.input + exchange.usage.output
        if record["first_token"]:
            step.first_tokens[_bin(record["first_token"])] += 1
        if exchange.error:
            step.errors += 1
            self._errors.append(record)
        elif exchange.metered and exchange.status < 400:
            step.durations[_bin(exchange.duration)] += 1

    def report(self, _: Any) -> Json:
        steps = [
            (one.number, one.requests, one.errors, one.tokens, [*one.durations.items()], [*one.first_tokens.items()])
            for one in self._steps
        ]
        return {"steps": steps, "requests": list(self._requests)}

    def find_errors(self, query: str) -> list[Json]:
        """The query may be part of a field, or a whole pasted message that holds the request's id."""
        query = query.strip().lower()
        found = [record for record in self._errors if record["id"] in query or query in _searched_text(record)]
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
    return sorted((record for records in lists for record in records), key=lambda record: -record["time"])[:most]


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


def _record(exchange: Exchange, now: float) -> Json:
    usage, start = exchange.usage, exchange.started
    record = {
        "id": exchange.id,
        "time": now,
        "api": exchange.api,
        "key": exchange.key and exchange.key.name,
        "model": exchange.model_name,
        "status": exchange.status,
        "duration": exchange.duration,
        "first_token": exchange.first_token - start if exchange.streamed and exchange.first_token else None,
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "attempts": [
            {
                "upstream": attempt.upstream,
                "model": attempt.model,
                "start": attempt.started - start,
                "end": attempt.ended - start if attempt.ended else exchange.duration,
                "outcome": outcome(exchange, attempt),
                "oci_status": attempt.error and attempt.error.oci_status,
                "oci_request_id": _text(attempt.oci_request_id),
            }
            for attempt in exchange.attempts[:ATTEMPTS_KEPT]
        ],
    }
    return record | _describe(exchange, exchange.error) if exchange.error else record


def _describe(exchange: Exchange, error: ProxyError) -> Json:
    described = {"code": error.code, "message": _text(error.message.removesuffix(f" Request id: {exchange.id}"))}
    if isinstance(error, UpstreamError):
        described |= {"fault": error.fault.value, "oci_code": error.oci_code, "cause": _text(error.cause)}
        if not exchange.settings.log_responses:  # as in the log: OCI's words can quote the prompt
            described["message"] = None
    return described


def _searched_text(record: Json) -> str:
    tried = [attempt[name] for attempt in record["attempts"] for name in ("upstream", "oci_request_id")]
    return "\n".join(str(value) for value in (*map(record.get, _SEARCHED), *tried) if value).lower()


def _text(text: str | None, most: int = LONGEST_TEXT) -> str | None:
    """Short, and without the lone surrogates that JSON cannot carry."""
    return text and text[:most].encode(errors="replace").decode()
