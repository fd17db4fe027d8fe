"""Counts and status as Prometheus's text. prometheus-client is slow to import, so the first scrape loads this."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product

from prometheus_client import generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from oci_proxy import __version__
from oci_proxy.core.conversation import Json
from oci_proxy.telemetry.counts import METRICS, Series

PREFIX = "oci_proxy_"


def render(series: Series, status: Json) -> bytes:
    return generate_latest(_Scrape(series, status))


@dataclass
class _Scrape:
    series: Series
    status: Json

    def collect(self) -> Iterator[Metric]:
        yield from _counts(self.series)
        yield from _gauges(self.status)
        yield _quotas(self.status)
        yield from _batches(self.status)
        yield from _budgets(self.status.get("budgets", []))


def _counts(series: Series) -> Iterator[Metric]:
    for name, metric in METRICS.items():
        keys = sorted(key for key in series if key[0] == name and len(key) == 1 + len(metric.labels))
        if metric.buckets:
            histogram = HistogramMetricFamily(PREFIX + name, metric.help, labels=metric.labels)
            bounds = [*map(floatToGoString, metric.buckets), "+Inf"]
            for key in keys:
                counts = accumulate(series.get((*key, index), 0) for index in range(len(bounds)))
                histogram.add_metric(list(map(str, key[1:])), list(zip(bounds, counts, strict=True)), series[key])
            yield histogram
        else:
            counter = CounterMetricFamily(PREFIX + name, metric.help, labels=metric.labels)
            for key in keys:
                counter.add_metric(list(map(str, key[1:])), series[key])
            yield counter


def _budgets(budgets: list[Json]) -> Iterator[Metric]:
    labels = ["holder", "name", "unit"]
    for figure, text in (
        ("limit", "A key's or team's budget, in tokens or in cost."),
        ("spent", "What all replicas have spent of that budget in its current period."),
    ):
        gauge = GaugeMetricFamily(f"{PREFIX}budget_{figure}", text, labels=labels)
        for budget in budgets:
            gauge.add_metric([budget[label] for label in labels], budget[figure])
        yield gauge


def _quotas(status: Json) -> Metric:
    labels = ["upstream", "model", "unit", "source"]
    quotas = GaugeMetricFamily(PREFIX + "quota_per_minute", "OCI's quota, where calls are paced to one.", labels=labels)
    for quota, source, unit in product(status["quotas"], ("learned", "stated"), ("requests", "tokens")):
        if value := (quota[source] or {}).get(f"{unit}_per_minute"):
            quotas.add_metric([quota["upstream"], quota["model"], unit, source], value)
    return quotas


def _batches(status: Json) -> Iterator[Metric]:
    for name, text, label in (
        ("batches_open", "Batches that have not ended, over all replicas.", "status"),
        ("batch_lines", "The lines of those batches: waiting, succeeded, errored or unrun.", "state"),
    ):
        gauge = GaugeMetricFamily(PREFIX + name, text, labels=["key", label])
        for labels, value in status.get(name, {}).items():
            gauge.add_metric(labels, value)
        yield gauge


def _gauges(status: Json) -> Iterator[Metric]:
    for name, text, value in (
        ("requests_in_flight", "Requests in progress that call OCI.", status["in_flight"]),
        ("requests_waiting", "Requests queued for a place in flight.", status["waiting"]),
        ("calls_waiting_for_quota", "Calls queued for room in OCI's quota.", status["quota_waiting"]),
        ("in_flight_limit", "Places in flight.", status["in_flight_limit"]),
        ("memory_held_bytes", "The part of limits.memory_bytes that requests hold.", status["memory_held"]),
        ("requests_waiting_for_memory", "Requests queued for memory.", status["memory_waiting"]),
        ("open_streams", "Streams in progress.", status["streams"]),
        ("workers", "Workers that answered this scrape.", status["workers"]),
        ("reload_refused", "1 from a refused reload until one succeeds.", status["reload_refused"]),
        ("state_up", "Whether every worker can use the state store.", not status["state_problem"]),
    ):
        yield GaugeMetricFamily(PREFIX + name, text, value)

    up, ejected, in_flight = (
        GaugeMetricFamily(PREFIX + name, text, labels=["upstream"])
        for name, text in (
            ("upstream_up", "0 if it cannot sign in, is denied, has a zero limit, hangs or keeps failing, else 1."),
            ("upstream_ejected_models", "Models for which a worker has taken it out of rotation."),
            ("upstream_in_flight", "Calls to it in progress."),
        )
    )
    for upstream in status["upstreams"]:
        up.add_metric([upstream["name"]], upstream["health"] != "down")
        ejected.add_metric([upstream["name"]], len(upstream["ejected"]))
        in_flight.add_metric([upstream["name"]], upstream["in_flight"])
    build = GaugeMetricFamily(PREFIX + "build_info", "Always 1, labelled with the version.", labels=["version"])
    build.add_metric([__version__], 1)
    yield from (up, ejected, in_flight, build)
