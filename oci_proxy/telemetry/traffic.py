"""The last few minutes of traffic, and the latest requests and errors. Prompts and replies are never kept."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.ipc.peers import Peers
from oci_proxy.settings import Settings
from oci_proxy.telemetry.request_entries import describe, has_failed_call, matcher, shorten

STEP = 5  # seconds
STEPS = 60
MAX_REQUESTS = 12
MAX_ERRORS = 500
MAX_ERRORS_SHOWN = 100
MAX_QUERY = 8000
# Times are counted in bins, each 4% wider than the last, since bins can be added across workers and percentiles cannot.
BIN_RATIO = 1.04
_BINS_PER_LOG = 1 / math.log(BIN_RATIO)
_COUNTS = ("requests", "errors", "tokens", "cache_hits")
_TIMES = ("duration", "first_token")


@dataclass(slots=True)
class _Step:
    """What happened in `STEP` seconds. Times are counted by their bin."""

    number: int
    requests: int = 0
    errors: int = 0
    tokens: int = 0
    cache_hits: int = 0
    duration: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    first_token: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))

    def report(self) -> Json:
        counts = {name: getattr(self, name) for name in ("number", *_COUNTS)}
        return counts | {name: list(getattr(self, name).items()) for name in _TIMES}


class Traffic:
    """One worker's recent requests, for the console."""

    def __init__(self, clock: Callable[[], float] = time.time, max_errors: int = MAX_ERRORS) -> None:
        self._clock = clock
        self._steps = deque([_Step(0)], maxlen=STEPS)
        self._requests: deque[Json | tuple[RequestRecord, str | None, float]] = deque(maxlen=MAX_REQUESTS)
        self._errors: deque[Json] = deque(maxlen=max_errors)
        # These are kept apart, so that one bad upstream cannot push out the errors that clients saw.
        self._failed_calls: deque[Json] = deque(maxlen=max_errors)

    def observe(self, caller: Caller, record: RequestRecord, settings: Settings) -> None:
        now, step = self._clock(), self._steps[-1]
        if step.number != now // STEP:
            self._steps.append(step := _Step(int(now // STEP)))
        step.requests += 1
        if usage := record.usage:
            step.tokens += usage.input + usage.output
        if record.cache and record.cache_hit:
            step.cache_hits += 1
        if record.streamed and record.first_token:
            step.first_token[_bin(record.first_token - record.started)] += 1
        if record.error:
            step.errors += 1
        elif record.metered and record.status < 400:
            step.duration[_bin(record.duration)] += 1

        key = caller.key.name if caller.key else None
        if record.status < 400 and len(record.attempts) < 2 and not (record.answer or record.sent):
            # Most requests are never looked at, so one that holds no content is described only on demand.
            self._requests.append((record, key, now))
            return
        self._requests.append(entry := describe(record, key, now, quotes_oci=settings.log_responses))
        if record.error:
            self._errors.append(entry)
        elif has_failed_call(record):
            self._failed_calls.append(entry)

    def report(self, _: Any) -> Json:
        requests = [describe(*one) if isinstance(one, tuple) else one for one in self._requests]
        return {"steps": [step.report() for step in self._steps], "requests": requests}

    def find_errors(self, query: str) -> list[Json]:
        """The latest matches among the requests that failed, and among those in which only a call to OCI did."""
        matches = matcher(query)
        kinds = (self._errors, self._failed_calls)
        return [entry for entries in kinds for entry in list(filter(matches, entries))[-MAX_ERRORS_SHOWN:]]


async def gather_traffic(peers: Peers, now: float) -> Json:
    reports = await peers.ask("traffic")
    last = int(now // STEP)
    steps: dict[int, list[Json]] = {number: [] for number in range(last - STEPS + 1, last + 1)}
    for report in reports:
        for step in report["steps"]:
            if step["number"] in steps:
                steps[step["number"]].append(step)
    return {
        "steps": [_summary(number, parts) for number, parts in steps.items()],
        "total": _summary(last, [part for parts in steps.values() for part in parts]),
        "requests": _newest([entry for report in reports for entry in report["requests"]], MAX_REQUESTS),
    }


async def gather_errors(peers: Peers, query: str) -> Json:
    found = [entry for entries in await peers.ask("errors", shorten(query, MAX_QUERY)) for entry in entries]
    return {
        "errors": _newest([entry for entry in found if "code" in entry], MAX_ERRORS_SHOWN),
        "failed_calls": _newest([entry for entry in found if "code" not in entry], MAX_ERRORS_SHOWN),
    }


def _newest(entries: list[Json], limit: int) -> list[Json]:
    return sorted(entries, key=lambda entry: -entry["time"])[:limit]


def _summary(number: int, parts: list[Json]) -> Json:
    summary: Json = {"time": number * STEP} | {name: sum(part[name] for part in parts) for name in _COUNTS}
    for name in _TIMES:
        bins: Counter[int] = Counter()
        for part in parts:
            bins.update(dict(part[name]))
        summary |= {f"{name}_p50": _percentile(bins, 0.5), f"{name}_p95": _percentile(bins, 0.95)}
    return summary


def _bin(seconds: float) -> int:
    return round(math.log(seconds if seconds > 1e-4 else 1e-4) * _BINS_PER_LOG)


def _percentile(bins: Counter[int], share: float) -> float | None:
    left = share * bins.total()
    for number in sorted(bins):
        if (left := left - bins[number]) <= 0:
            return round(BIN_RATIO**number, 5)
    return None
