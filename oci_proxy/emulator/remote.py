"""Scripts and records over HTTP, for tests in other languages."""

from dataclasses import asdict

import orjson
from aiohttp import web

from oci_proxy.emulator import shapes
from oci_proxy.emulator.errors import ApiError
from oci_proxy.emulator.failures import Failure
from oci_proxy.emulator.playback import Script
from oci_proxy.emulator.quotas import QUOTA_SHAPE, Quota
from oci_proxy.emulator.state import EmulatorState

SCRIPT_SHAPE = {
    **dict.fromkeys(("status", "after", "times"), int),
    **dict.fromkeys(("content_type", "end", "path"), str),
    "body": object,
    "events": [object],
    "chunks": [str],
    "headers": dict,
    "delay": float,
    "interval": float,
}


async def remote_control(oci: EmulatorState, request: web.Request) -> web.Response:
    if "Origin" in request.headers:
        return web.json_response({"message": "Web pages may not control the emulator."}, status=403)
    try:
        match request.method, request.match_info["name"]:
            case "GET", "requests":
                names = ("method", "path", "query", "json", "status", "reason", "connection", "abandoned")
                return web.json_response([{name: getattr(r, name) for name in names} for r in oci.requests])
            case "GET", "totals":
                return web.json_response({name: asdict(total) for name, total in oci.totals.items()})
            case "POST", "script":
                given = orjson.loads(await request.read())
                shapes.check({**given}, SCRIPT_SHAPE)
                given = {key: value for key, value in given.items() if value is not None or key == "times"}
                shapes.check(list(given.get("headers", {}).values()), [str], path="body.headers")
                chunks = [chunk.encode() for chunk in given.pop("chunks")] if "chunks" in given else None
                oci.script(Script(**given, chunks=chunks))
            case "POST", "failure":
                name = orjson.loads(await request.read())
                oci.failure = None if name is None else Failure(name)
            case "POST", "quotas":
                given = orjson.loads(await request.read())
                shapes.check(given, [QUOTA_SHAPE])
                oci.set_quotas(*(Quota(**fields) for fields in given))
            case "POST", "reset":
                oci.requests, oci.scripts, oci.failure = [], [], None
                oci.totals.clear()
                oci.throttled.clear()
                oci.set_quotas()
            case _:
                routes = "GET requests or totals, or POST script, failure, quotas or reset"
                return web.json_response({"message": f"No such route: {routes}."}, status=404)
    except (ApiError, TypeError, ValueError) as error:
        return web.json_response({"message": str(error)}, status=400)
    return web.Response(status=204)
