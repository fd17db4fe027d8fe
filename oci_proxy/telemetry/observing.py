"""Attaches the observers to a gateway."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from oci_proxy.core.errors import ConfigError, needs_extra
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.ipc.peers import Peers
from oci_proxy.telemetry.budgets import BudgetWatcher
from oci_proxy.telemetry.counts import Counts
from oci_proxy.telemetry.request_log import POLLED, log_request
from oci_proxy.telemetry.status import report_status
from oci_proxy.telemetry.traffic import Traffic

if TYPE_CHECKING:
    from oci_proxy.telemetry.tracing import Tracing


@asynccontextmanager
async def observing(gateway: Gateway, peers: Peers) -> AsyncIterator[None]:
    settings = gateway.settings.tracing
    tracing = _start_tracing(settings.endpoint) if settings.enabled else None
    counts, traffic = Counts(peers.folder), Traffic()
    budgets = BudgetWatcher(gateway)
    budgets.start_if_wanted()

    def observe(caller: Caller, record: RequestRecord) -> None:
        log_request(caller, record, gateway.settings)
        if record.api not in POLLED:
            counts.observe(caller, record)
            traffic.observe(caller, record, gateway.settings)
            budgets.start_if_wanted()  # A reload may have added the webhook.
            if tracing:
                tracing.observe(caller, record, gateway.settings)

    gateway.observers.append(observe)
    peers.answers |= {
        "counts": counts.report,
        "status": lambda _: report_status(gateway),
        "traffic": traffic.report,
        "errors": traffic.find_errors,
    }
    ticking = asyncio.create_task(counts.tick())
    yield
    ticking.cancel()
    budgets.close()
    counts.close()
    if tracing:
        await tracing.aclose()


def _start_tracing(endpoint: str | None) -> "Tracing":
    try:
        from oci_proxy.telemetry.tracing import Tracing
    except ImportError:
        raise ConfigError(f"tracing.enabled {needs_extra('otel')}") from None
    return Tracing(endpoint)
