"""Seeing inside. Each worker watches its own requests, and whichever is asked gathers from all.

counts       the counters and histograms, kept so that they outlive their worker
exposition   those and the gauges, in Prometheus's format
status       what is true right now: load, and the health of upstreams
traffic      the last few minutes, and the latest requests and errors, for the console
tracing      spans over OTLP; `content` holds what only `capture_content` adds
"""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from aiohttp import web

from oci_proxy.core.errors import ConfigError
from oci_proxy.server.exchange import Exchange
from oci_proxy.server.service import SERVICE
from oci_proxy.server.settle import POLLED
from oci_proxy.telemetry.counts import Counts
from oci_proxy.telemetry.status import Status
from oci_proxy.telemetry.traffic import Traffic

if TYPE_CHECKING:
    from oci_proxy.telemetry.tracing import Tracing


async def observing(app: web.Application) -> AsyncIterator[None]:
    """A cleanup context that encloses the service's, so that no peer's question and no request is missed."""
    service = app[SERVICE]
    settings = service.setup.settings.tracing
    tracing = _start_tracing(settings.endpoint) if settings.enabled else None
    counts, status, traffic = Counts(service.peers.folder), Status(service), Traffic()

    def observe(request: web.Request, exchange: Exchange) -> None:
        if exchange.api not in POLLED:
            counts.observe(exchange)
            status.observe(exchange)
            traffic.observe(exchange)
            if tracing:
                tracing.observe(request, exchange)

    service.observers.append(observe)
    service.peers.answers |= {
        "counts": counts.report,
        "status": status.report,
        "traffic": traffic.report,
        "errors": traffic.find_errors,
    }
    keeping_up = asyncio.create_task(counts.keep_up())
    yield
    keeping_up.cancel()
    counts.close()
    if tracing:
        await tracing.aclose()


def _start_tracing(endpoint: str | None) -> "Tracing":
    try:
        from oci_proxy.telemetry.tracing import Tracing
    except ImportError:
        raise ConfigError("tracing.enabled needs the `otel` extra. In the checkout: pip install '.[otel]'") from None
    return Tracing(endpoint)
