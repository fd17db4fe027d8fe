"""Reading what a proxy exposes to Prometheus."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from oci_proxy.server.context import PEERS
from oci_proxy.telemetry.counts import Counts


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == f"oci_proxy_{name}" and labels.items() <= s.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.find(name, **labels))

    def by(self, label, name, **labels):
        values = {sample.labels[label] for sample in self.find(name, **labels)}
        return {value: self.sum(name, **labels, **{label: value}) for value in values}


def count_with(proxy, stack, lag_interval=3600, **limits):
    """Makes the proxy's scrapes read counts that have the test's own limits."""
    counts = Counts(None, **limits)
    proxy.gateway.observers.append(lambda caller, record: record.api == "metrics" or counts.observe(caller, record))
    proxy.app[PEERS].answers["counts"] = counts.report
    stack.callback(asyncio.create_task(counts.tick(lag_interval)).cancel)


async def scrape(proxy, **options):
    result = await proxy.get("/metrics", **options)
    assert result.status == 200
    return Scrape(result.body.decode())
