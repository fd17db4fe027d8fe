"""What the routes that manage keys share."""

from collections.abc import Callable

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY
from oci_proxy.server.replies import private_response
from oci_proxy.state.audit import Actor
from oci_proxy.state.registry import Registry, require_known


async def show(request: web.Request, work: Callable[[Registry], Json], *parameters: str) -> web.Response:
    require_parameters(request, *parameters)
    return private_response(await request.app[GATEWAY].keys.read(work, _actor(request)))


async def change(request: web.Request, work: Callable[[Registry], Json], status: int = 200) -> web.Response:
    require_parameters(request)
    return private_response(await request.app[GATEWAY].keys.change(work, _actor(request)), status)


def require_parameters(request: web.Request, *known: str) -> None:
    """To ignore another would rotate a key with no overlap, or list every key in place of a team's."""
    if unknown := [name for name in request.query if name not in known]:
        advice = f"It takes {', '.join(known)}." if known else "It takes none. Any fields go in a JSON body."
        raise BadRequest(f"This route has no query parameter {unknown[0][:40]!a}. {advice}")


async def read_overlap(request: web.Request) -> object:
    body = await read_json(request) if request.body_exists else {}
    require_known(body, ("overlap_seconds",))
    return body.get("overlap_seconds", 0)


def _actor(request: web.Request) -> Actor:
    key = request[CALLER].key
    return Actor(key.name if key else "local", "api", request.remote, key.owner if key else None)
