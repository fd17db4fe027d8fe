"""Prometheus's scrape, on the main port and on `metrics_port`."""

import asyncio
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ConfigError
from oci_proxy.server.context import GATEWAY, PEERS
from oci_proxy.server.route import Route
from oci_proxy.telemetry.batches import read_batches
from oci_proxy.telemetry.budgets import read_budgets
from oci_proxy.telemetry.counts import Series, gather_counts
from oci_proxy.telemetry.status import gather_status


async def metrics(request: web.Request) -> web.Response:
    peers = request.app[PEERS]
    series, status, budgets, batches = await asyncio.gather(
        gather_counts(peers),
        gather_status(peers),
        read_budgets(request.app[GATEWAY]),
        read_batches(request.app[GATEWAY]),
    )
    body = await asyncio.to_thread(_render, series, status | {"budgets": budgets} | batches)
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


def _render(series: Series, status: Json) -> bytes:
    from oci_proxy.telemetry.exposition import render

    return render(series, status)


async def serving_metrics_port(app: web.Application) -> AsyncIterator[None]:
    """A cleanup context for the port on which `/metrics`, and nothing else, needs no key."""
    settings, peers = app[GATEWAY].settings, app[PEERS]
    host, port = settings.metrics_host, settings.metrics_port
    if port is None:
        yield
        return
    keyless = web.Application()
    keyless[PEERS], keyless[GATEWAY] = peers, app[GATEWAY]
    keyless.router.add_get("/metrics", metrics)
    runner = web.AppRunner(keyless, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            # Only workers share the port: two unrelated proxies on it would take turns to answer.
            await web.TCPSite(runner, host, port, reuse_port=peers.folder is not None).start()
        except OSError as error:
            raise ConfigError(f"metrics_port: cannot listen on {host}:{port}: {error.strerror}.") from None
        structlog.get_logger().info("metrics_listening", host=host, port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()


ROUTES = (Route("GET", "/metrics", metrics, "metrics", "admin", prefixed=False),)
