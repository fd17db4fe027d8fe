"""The application factory."""

from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from oci_proxy.cache.service import CacheService
from oci_proxy.gateway.service import Gateway
from oci_proxy.gateway.socket_turns import ChainCache
from oci_proxy.ipc.peers import Peers
from oci_proxy.server.connections import WatchedRunner
from oci_proxy.server.context import GATEWAY, PEERS
from oci_proxy.server.middleware import request_middleware
from oci_proxy.server.paths import paths_of
from oci_proxy.server.route import Route
from oci_proxy.server.routes import ROUTES
from oci_proxy.server.routes.batches import running_batches
from oci_proxy.server.routes.metrics import serving_metrics_port
from oci_proxy.server.routes.models import sharing_withdrawals
from oci_proxy.server.routes.sockets import CHAINS
from oci_proxy.server.sign_on import SIGN_ON, SignOn
from oci_proxy.settings import Settings
from oci_proxy.telemetry.observing import observing


def create_app(settings: Settings, peers_folder: Path | None = None) -> web.Application:
    """`peers_folder` is a private folder that the workers of one server share."""
    gateway = Gateway(settings)
    gateway.cache_for = CacheService(gateway).lookup_for
    declared: dict[web.AbstractRoute, Route] = {}
    app = web.Application(middlewares=[request_middleware(gateway, declared)])
    app[GATEWAY] = gateway
    app[PEERS] = Peers(peers_folder)
    app[SIGN_ON] = SignOn(gateway)
    app[CHAINS] = ChainCache()
    added = set()
    for route in ROUTES:
        for path in paths_of(route, settings.prefixes):
            for method in (route.method, "HEAD") if route.method == "GET" else (route.method,):
                if (method, path) not in added:  # an empty prefix repeats the routes that have none
                    added.add((method, path))
                    declared[app.router.add_route(method, path, route.handler)] = route
    app.cleanup_ctx.extend([_running_gateway, sharing_withdrawals, serving_metrics_port, running_batches])
    return app


def create_runner(app: web.Application) -> web.AppRunner:
    return WatchedRunner(app)


async def _running_gateway(app: web.Application) -> AsyncIterator[None]:
    gateway, peers = app[GATEWAY], app[PEERS]
    async with observing(gateway, peers):  # outermost, so that no peer's question and no request is missed
        await gateway.start()
        await peers.start()
        yield
        peers.close()
        app[SIGN_ON].close()
        await gateway.aclose()
