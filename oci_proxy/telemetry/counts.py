"""A worker's counters and histograms.

They are plain numbers. prometheus-client's multiprocess mode costs about nine times the CPU, is slow to import,
and is set by a process-wide variable. With several workers, each holds a numbered slot in their shared folder, and
saves its counts there before it reports them. A replacement takes over a free slot and continues from its counts, so
no sum that was ever scraped can fall, even if every worker dies at once.
"""

import asyncio
import fcntl
import itertools
import os
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.ipc.peers import Peers
from oci_proxy.telemetry.status import outcome

MAX_LABEL_VALUES = 50  # for a label whose values come from clients or from OCI; the rest are OTHER
OTHER = "other"
LAG_INTERVAL = 0.5
SAVE_EVERY = 10  # such intervals

# A metric's name and label values give a counter's value or a histogram's sum. With a bucket's index after them,
# they give that bucket's count.
Series = dict[tuple[str | int, ...], float]


class Metric(NamedTuple):
    """What Prometheus is told of a counter or a histogram."""

    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()  # none for a counter


_WAITS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
METRICS = {
    "requests_total": Metric("Requests that have ended.", ("api", "model", "key", "status")),
    "errors_total": Metric("Requests that failed, by the error's code.", ("api", "model", "code")),
    "tokens_total": Metric("Input and output tokens.", ("model", "key", "type")),
    "cached_tokens_total": Metric("The input tokens that OCI had cached.", ("model", "key")),
    "reasoning_tokens_total": Metric("The output tokens spent on reasoning.", ("model", "key")),
    "cache_requests_total": Metric("Requests by what the cache did for them.", ("api", "model", "outcome")),
    "upstream_attempts_total": Metric("Calls to OCI, by how they ended.", ("upstream", "model", "outcome")),
    "retries_total": Metric("Calls to OCI that followed a failed one.", ("upstream", "model")),
    "request_duration_seconds": Metric("From arrival to the end, of requests that succeed.", ("api", "model"), _WAITS),
    "quota_wait_seconds": Metric("Waits for room in OCI's quota.", ("model", "priority"), _WAITS),
    "time_to_first_token_seconds": Metric("From arrival to a stream's first content.", ("model",), _WAITS),
    "time_per_output_token_seconds": Metric(
        "A stream's mean time for each output token after the first.",
        ("model",),
        (0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1),
    ),
    "event_loop_lag_seconds": Metric(
        "How late a worker's timer fires.", (), (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
    ),
}


class Counts:
    """One worker's series. `folder` is shared with the other workers, if there are any."""

    def __init__(self, folder: Path | None, max_label_values: int = MAX_LABEL_VALUES) -> None:
        self._max_label_values = max_label_values
        self._file: Path | None = None
        self._lock: int | None = None
        if folder:
            self._file, self._lock = _take_slot(folder)
        saved = _read(self._file) if self._file else {}
        self._series = _total([saved])
        self._label_values: dict[str, list[str]] = saved.get("label_values", {"model": [], "code": []})

    def observe(self, caller: Caller, record: RequestRecord) -> None:
        api, key, usage = record.api, caller.key_name, record.usage
        model = self._model_label(record, record.model_name or "")
        self._count(1, "requests_total", api, model, key, str(record.status))
        if record.error:
            self._count(1, "errors_total", api, model, self._bounded("code", record.error.code or OTHER))
        elif record.status < 400:
            self._measure(record.duration, "request_duration_seconds", api, model)
        if record.cache:
            self._count(1, "cache_requests_total", api, model, record.cache)
        if usage:
            self._count(usage.input, "tokens_total", model, key, "input")
            self._count(usage.output, "tokens_total", model, key, "output")
            self._count(usage.cached, "cached_tokens_total", model, key)
            self._count(usage.reasoning, "reasoning_tokens_total", model, key)
        if record.quota_wait:
            self._measure(record.quota_wait, "quota_wait_seconds", model, record.priority)
        if record.streamed and record.first_token:
            wait = record.first_token - record.started
            self._measure(wait, "time_to_first_token_seconds", model)
            if usage and usage.output > 1 and record.status == 200:
                self._measure((record.duration - wait) / (usage.output - 1), "time_per_output_token_seconds", model)
        for attempt in record.attempts:
            tried = self._model_label(record, attempt.model)
            self._count(1, "upstream_attempts_total", attempt.upstream, tried, outcome(record, attempt))
            self._count(attempt.is_retry, "retries_total", attempt.upstream, tried)

    def report(self, _: Any = None) -> Json:
        report = {
            "slot": self._file and self._file.name,
            "series": list(self._series.items()),
            "label_values": self._label_values,
        }
        if self._file:
            with suppress(OSError):  # On a full disk, the counts stay right for as long as this worker lives.
                draft = self._file.with_suffix(".draft")
                draft.write_bytes(orjson.dumps(report))
                draft.replace(self._file)
        return report

    async def tick(self, interval: float = LAG_INTERVAL) -> None:
        """Measure the event loop's lag, and save the counts now and then."""
        for turn in itertools.count(1):
            due = time.monotonic() + interval
            await asyncio.sleep(interval)
            self._measure(max(time.monotonic() - due, 0), "event_loop_lag_seconds")
            if self._file and turn % SAVE_EVERY == 0:
                self.report()

    def close(self) -> None:
        if self._lock is not None:
            self.report()
            os.close(self._lock)

    def _model_label(self, record: RequestRecord, name: str) -> str:
        """A name that a client made up gets a label only once OCI has answered to it."""
        if record.model and record.model.source == "unlisted" and name == record.model.name:
            return self._bounded("model", name, admit=record.served_by is not None)
        return name

    def _bounded(self, label: str, value: str, *, admit: bool = True) -> str:
        known = self._label_values[label]
        if value not in known:
            if not admit or len(known) >= self._max_label_values:
                return OTHER
            known.append(value)
        return value

    def _count(self, amount: float, *series: str) -> None:
        self._series[series] += amount if amount > 0 else 0

    def _measure(self, seconds: float, *series: str) -> None:
        self._series[series] += seconds
        self._series[*series, bisect_left(METRICS[series[0]].buckets, seconds)] += 1


async def gather_counts(peers: Peers) -> Series:
    """The sum over all workers, with what was last saved by any that has gone or is too busy to answer."""
    reports = await peers.ask("counts")
    if peers.folder:
        answered = {report["slot"] for report in reports}
        reports += [_read(file) for file in peers.folder.glob("counts-*.json") if file.name not in answered]
    return _total(reports)


def _total(reports: Iterable[Json]) -> Series:
    total: Series = defaultdict(float)
    for report in reports:
        for name, value in report.get("series", ()):
            total[tuple(name)] += value
    return total


def _take_slot(folder: Path) -> tuple[Path, int]:
    """The first slot that no living worker holds. The system frees a lock however its holder ends."""
    number = 0
    while True:
        lock = os.open(folder / f"counts-{number}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            number += 1
        else:
            return folder / f"counts-{number}.json", lock


def _read(file: Path) -> Json:
    with suppress(OSError, orjson.JSONDecodeError):
        return dict(orjson.loads(file.read_bytes()))
    return {}
