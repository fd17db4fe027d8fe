"""The last few minutes of traffic, and the latest requests and errors. Prompts and replies are never kept."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.ipc.peers import Peers
from oci_proxy.settings import Settings
from oci_proxy.telemetry.status import outcome

STEP = 5  # seconds
STEPS = 60
MAX_REQUESTS = 12
MAX_ERRORS = 500
MAX_ERRORS_SHOWN = 100
MAX_ATTEMPTS = 10
MAX_TEXT = 600
# Times are counted in bins, each 4% wider than the last, since bins can be added across workers and percentiles cannot.
BIN_RATIO = 1.04
_SEARCHED = ("id", "key", "model", "api", "status", "code")


# What happened in one step: a count by its name and, for times, their bin.
_Step = Counter[tuple[str, int]]


class Traffic:
    """One worker's recent requests, for the console."""

    def __init__(self, clock: Callable[[], float] = time.time, max_errors: int = MAX_ERRORS) -> None:
        self._clock = clock
        self._steps: deque[tuple[int, _Step]] = deque(maxlen=STEPS)
        self._requests: deque[Json] = deque(maxlen=MAX_REQUESTS)
        self._errors: deque[Json] = deque(maxlen=max_errors)

    def observe(self, caller: Caller, record: RequestRecord, settings: Settings) -> None:
        now = self._clock()
        if not self._steps or self._steps[-1][0] != now // STEP:
            self._steps.append((int(now // STEP), Counter()))
        step, entry = self._steps[-1][1], _entry(caller, record, settings, now)
        self._requests.append(entry)
        step["requests", 0] += 1
        if record.usage:
            step["tokens", 0] += record.usage.input + record.usage.output
        if entry["first_token"]:
            step["first_token", _bin(entry["first_token"])] += 1
        if record.error:
            step["errors", 0] += 1
            self._errors.append(entry)
        elif record.metered and record.status < 400:
            step["duration", _bin(record.duration)] += 1

    def report(self, _: Any) -> Json:
        steps = [(number, list(step.items())) for number, step in self._steps]
        return {"steps": steps, "requests": list(self._requests)}

    def find_errors(self, query: str) -> list[Json]:
        """The query may be part of a field, or a whole pasted message that holds the request's id."""
        query = query.strip().lower()
        found = [entry for entry in self._errors if entry["id"] in query or query in _searched_text(entry)]
        return found[-MAX_ERRORS_SHOWN:]


async def gather_traffic(peers: Peers, now: float) -> Json:
    reports = await peers.ask("traffic")
    last = int(now // STEP)
    steps: dict[int, _Step] = {number: Counter() for number in range(last - STEPS + 1, last + 1)}
    for report in reports:
        for number, counts in report["steps"]:
            if number in steps:
                steps[number].update({tuple(name): count for name, count in counts})
    return {
        "steps": [_summary(number, step) for number, step in steps.items()],
        "total": _summary(last, sum(steps.values(), Counter())),
        "requests": _newest([report["requests"] for report in reports], MAX_REQUESTS),
    }


async def gather_errors(peers: Peers, query: str) -> list[Json]:
    return _newest(await peers.ask("errors", _text(query, 5000)), MAX_ERRORS_SHOWN)


def _newest(lists: list[list[Json]], limit: int) -> list[Json]:
    return sorted((entry for entries in lists for entry in entries), key=lambda entry: -entry["time"])[:limit]


def _summary(number: int, step: _Step) -> Json:
    summary: Json = {"time": number * STEP} | {name: step[name, 0] for name in ("requests", "errors", "tokens")}
    for wanted in ("duration", "first_token"):
        bins = Counter({at: count for (name, at), count in step.items() if name == wanted})
        summary |= {f"{wanted}_p50": _percentile(bins, 0.5), f"{wanted}_p95": _percentile(bins, 0.95)}
    return summary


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
            for attempt in record.attempts[:MAX_ATTEMPTS]
        ],
    }
    if record.address:
        entry |= {"address": record.address, "refused_key": record.refused_key}
    return entry | _describe(record, record.error, settings) if record.error else entry


def _describe(record: RequestRecord, error: ProxyError, settings: Settings) -> Json:
    described = {"code": error.code, "message": _text(error.message.removesuffix(f" Request id: {record.id}"))}
    if isinstance(error, UpstreamError):
        described |= {"fault": error.fault.value, "oci_code": error.oci_code, "cause": _text(error.cause)}
        if not settings.log_responses:  # OCI's words can quote the prompt.
            described["message"] = None
    return described


def _searched_text(entry: Json) -> str:
    tried = [attempt[name] for attempt in entry["attempts"] for name in ("upstream", "oci_request_id")]
    return "\n".join(str(value) for value in (*map(entry.get, _SEARCHED), *tried) if value).lower()


def _text(text: str | None, limit: int = MAX_TEXT) -> str | None:
    """Short, and without the lone surrogates that JSON cannot carry."""
    return text and text[:limit].encode(errors="replace").decode()
