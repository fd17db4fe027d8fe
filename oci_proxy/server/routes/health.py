"""Liveness and readiness."""

from aiohttp import web

from oci_proxy.server.context import GATEWAY
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route


async def health(request: web.Request) -> web.Response:
    return json_response({"status": "OK"})


async def ready(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    state = "unavailable" if gateway.state.problem else "ok"
    return json_response({"ready": gateway.ready, "state": state}, 200 if gateway.ready else 503)


ROUTES = tuple(
    Route("GET", path, handler, "health", "open", prefixed=prefixed)
    for path, handler in (("/health", health), ("/ready", ready))
    for prefixed in (False, True)
)
