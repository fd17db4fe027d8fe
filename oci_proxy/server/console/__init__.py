"""The console: the static files in this folder, which anyone may load, and their data. `/api/` is for admins."""

import asyncio
import socket
import time
from pathlib import Path

from aiohttp import web

from oci_proxy import __version__
from oci_proxy.server.console import markdown, usage
from oci_proxy.server.console.playground import play
from oci_proxy.server.context import GATEWAY, PEERS
from oci_proxy.server.replies import private_response
from oci_proxy.server.route import Route
from oci_proxy.state.location import state_file
from oci_proxy.telemetry.budgets import read_budgets
from oci_proxy.telemetry.status import gather_status
from oci_proxy.telemetry.traffic import gather_errors, gather_traffic

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


async def static_file(request: web.Request) -> web.Response:
    path = Path(__file__).with_name(request.match_info.get("name", "index.html"))
    try:
        body = path.read_bytes()
    except OSError:
        raise web.HTTPNotFound from None
    return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8", headers=_FILE_HEADERS)


async def about(request: web.Request) -> web.Response:
    """Every page asks for this every few seconds, to learn that the proxy still answers."""
    return private_response({"version": __version__, "prefix": request.app[GATEWAY].settings.prefixes[0]})


async def overview(request: web.Request) -> web.Response:
    settings, peers = request.app[GATEWAY].settings, request.app[PEERS]
    now = time.time()
    status, traffic = await asyncio.gather(gather_status(peers), gather_traffic(peers, now))
    replica = None if state_file(settings.state) else socket.gethostname()
    return private_response({"replica": replica, "caches": settings.cache.enabled, "now": now, **status, **traffic})


async def errors(request: web.Request) -> web.Response:
    return private_response(await gather_errors(request.app[PEERS], request.query.get("q", "")))


async def budgets(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    return private_response({"budgets": await read_budgets(gateway), "state_problem": gateway.state.problem})


ROUTES = (
    Route("GET", "/", static_file, "console", "open", prefixed=False),
    Route("GET", r"/console/{name:[a-z]+\.(?:css|js|svg)}", static_file, "console", "open", prefixed=False),
    Route("GET", "/console/about", about, "console", "key", prefixed=False),
    Route("GET", "/console/usage", usage.own, "console", "key", prefixed=False),
    Route("GET", "/console/api/overview", overview, "console", "admin", prefixed=False),
    Route("GET", "/console/api/errors", errors, "console", "admin", prefixed=False),
    Route("GET", "/console/api/usage", usage.everyones, "console", "admin", prefixed=False),
    Route("GET", "/console/api/budgets", budgets, "console", "admin", prefixed=False),
    Route("POST", "/console/api/markdown", markdown.markdown, "console", "admin", prefixed=False),
    Route("POST", "/console/api/playground", play, "playground", "admin", metered=True, prefixed=False),
)
