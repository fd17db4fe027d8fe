"""The application factory."""

from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from oci_proxy.server.connections import WatchedRunner
from oci_proxy.server.middleware import exchange_middleware
from oci_proxy.server.route import Route
from oci_proxy.server.routes import ROUTES
from oci_proxy.server.routes.metrics import serving_metrics_port
from oci_proxy.server.service import SERVICE, Service
from oci_proxy.settings import Settings
from oci_proxy.telemetry import observing


def create_app(settings: Settings, peers_folder: Path | None = None) -> web.Application:
    """`peers_folder` is a private folder that the workers of one server share."""
    service = Service(settings, peers_folder)
    declared: dict[web.AbstractRoute, Route] = {}
    app = web.Application(middlewares=[exchange_middleware(service, declared)])
    app[SERVICE] = service
    added = set()
    for route in ROUTES:
        for path in [prefix + route.path for prefix in settings.prefixes] if route.prefixed else [route.path]:
            for method in (route.method, "HEAD") if route.method == "GET" else (route.method,):
                if (method, path) not in added:  # an empty prefix repeats the routes that have none
                    added.add((method, path))
                    declared[app.router.add_route(method, path, route.handler)] = route
    app.cleanup_ctx.append(observing)
    app.cleanup_ctx.append(_run_service)
    app.cleanup_ctx.append(serving_metrics_port)
    return app


def create_runner(app: web.Application) -> web.AppRunner:
    return WatchedRunner(app, shutdown_timeout=1)


async def _run_service(app: web.Application) -> AsyncIterator[None]:
    await app[SERVICE].start()
    yield
    await app[SERVICE].aclose()
