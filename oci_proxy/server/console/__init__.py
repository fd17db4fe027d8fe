"""The console: the static files in this folder, which anyone may load, and their data, which needs an admin key."""

import asyncio
import socket
import time
from pathlib import Path

from aiohttp import web

from oci_proxy import __version__
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.server.console.playground import play
from oci_proxy.server.context import CALLER, GATEWAY, PEERS, RECORD
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route
from oci_proxy.state import UsageRow
from oci_proxy.state.ledger import COLUMNS, HOUR
from oci_proxy.state.location import state_file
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
_PERIODS = {"day": (24, HOUR), "week": (7, 24 * HOUR), "month": (30, 24 * HOUR)}  # steps, and seconds in each
NAMES_SHOWN = 50


async def static_file(request: web.Request) -> web.Response:
    path = Path(__file__).with_name(request.match_info.get("name", "index.html"))
    try:
        body = path.read_bytes()
    except OSError:
        raise web.HTTPNotFound from None
    return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8", headers=_FILE_HEADERS)


async def overview(request: web.Request) -> web.Response:
    settings, peers, key = request.app[GATEWAY].settings, request.app[PEERS], request[CALLER].key
    now = time.time()
    status, traffic = await asyncio.gather(gather_status(peers), gather_traffic(peers, now))
    about = {
        "version": __version__,
        "prefix": settings.prefixes[0],
        "key": key and key.name,
        "replica": None if state_file(settings.state) else socket.gethostname(),
    }
    return _private({**about, "now": now, **status, **traffic})


async def errors(request: web.Request) -> web.Response:
    return _private({"errors": await gather_errors(request.app[PEERS], request.query.get("q", ""))})


async def usage(request: web.Request) -> web.Response:
    gateway, period = request.app[GATEWAY], request.query.get("period", "day")
    if period not in _PERIODS:
        raise BadRequest(f"'period' must be one of {', '.join(_PERIODS)}.", "period")
    count, step = _PERIODS[period]
    end = (int(request[RECORD].created) // step + 1) * step
    times = range(end - count * step, end, step)
    rows = await gateway.state.usage(times.start, end, by_hour=True)
    report = await asyncio.to_thread(_usage_report, rows, times)
    return _private({**report, "times": list(times), "priced": bool(gateway.settings.prices)})


def _usage_report(rows: list[UsageRow], times: range) -> Json:
    return {
        "total": _sum(rows),
        "keys": _by_name([(row["key"], row) for row in rows], times),
        "models": _by_name([(row["model"], row) for row in rows], times),
    }


def _by_name(rows: list[tuple[str, UsageRow]], times: range) -> list[Json]:
    """The heaviest names, each with its sums for the period and for each step. The rest share the name None."""
    groups: dict[str | None, list[UsageRow]] = {}
    for name, row in rows:
        groups.setdefault(name, []).append(row)
    ranked = sorted(groups.items(), key=lambda group: -sum(r["input_tokens"] + r["output_tokens"] for r in group[1]))
    if rest := [row for _, group in ranked[NAMES_SHOWN:] for row in group]:
        ranked[NAMES_SHOWN:] = [(None, rest)]
    described = []
    for shown, group in ranked:
        steps: list[list[UsageRow]] = [[] for _ in times]
        for row in group:
            steps[(row["hour"] - times.start) // times.step].append(row)
        described.append({"name": shown, "total": _sum(group), "steps": [_sum(step) for step in steps]})
    return described


def _sum(rows: list[UsageRow]) -> Json:
    """The page adds costs up, so it gets a number. `unpriced_calls` says what that leaves out."""
    return {column: sum(row.get(column) or 0 for row in rows) for column in COLUMNS}


def _private(body: Json) -> web.Response:
    response = json_response(body)
    response.headers["Cache-Control"] = "no-store"
    return response


ROUTES = (
    Route("GET", "/", static_file, "console", "open", prefixed=False),
    Route("GET", r"/console/{name:[a-z]+\.(?:css|js|svg)}", static_file, "console", "open", prefixed=False),
    Route("GET", "/console/api/overview", overview, "console", "admin", prefixed=False),
    Route("GET", "/console/api/errors", errors, "console", "admin", prefixed=False),
    Route("GET", "/console/api/usage", usage, "console", "admin", prefixed=False),
    Route("POST", "/console/api/playground", play, "playground", "admin", metered=True, prefixed=False),
)
