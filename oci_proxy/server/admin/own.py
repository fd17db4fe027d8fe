"""The routes by which callers see their own usage, and people manage their own keys."""

import glob

from aiohttp import web

from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.keys import PersonKey
from oci_proxy.server.admin.handling import change, read_overlap, require_parameters, show
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import private_response
from oci_proxy.server.route import Route
from oci_proxy.state import people, periods, reports
from oci_proxy.state.registry import TEAM_FIELDS


def own_usage(caller: Caller) -> dict[str, list[str]]:
    """A report's filter for the caller's own rows. The owner of a person's key starts with that person's id."""
    is_person = isinstance(caller.key, PersonKey)
    return {"owner": [caller.owner, f"{caller.owner}_*"] if is_person else [glob.escape(caller.owner)]}


async def me(request: web.Request) -> web.Response:
    caller, sso = request[CALLER], request.app[GATEWAY].settings.sso
    is_person = isinstance(caller.key, PersonKey)
    return private_response(
        {
            "kind": "person" if is_person else "key" if caller.key else "local",
            "name": caller.key_name,
            "admin": caller.key.admin if caller.key else True,
            "team": caller.team and caller.team.model_dump(mode="json", include=set(TEAM_FIELDS)),
            "max_keys": sso.max_keys if is_person else 0,
            "key_days": sso.key_days if is_person else None,
        }
    )


async def usage(request: web.Request) -> web.Response:
    require_parameters(request, "period", "group_by")
    caller, query = request[CALLER], request.query
    groups = list(dict.fromkeys(query.get("group_by", "key,model").replace(",", " ").split()))
    if not set(groups) <= set(reports.GROUPS):
        raise BadRequest(f"'group_by' takes any of {', '.join(reports.GROUPS)}.", "group_by")
    try:
        start, end = periods.choose(query.get("period"), None, None, request[RECORD].created)
    except periods.PeriodError as error:
        raise BadRequest(str(error), "period") from None
    wanted = reports.Query(start.timestamp(), end.timestamp(), groups, own_usage(caller))
    rows = await request.app[GATEWAY].state.report(wanted)
    return private_response({"data": rows, "total": reports.total(rows)})


async def list_keys(request: web.Request) -> web.Response:
    person = _person(request)
    return await show(request, lambda registry: {"data": people.own_keys(registry, person)})


async def create_key(request: web.Request) -> web.Response:
    person, fields = _person(request), await read_json(request)
    return await change(request, lambda registry: people.create_own_key(registry, person, fields), 201)


async def rotate_key(request: web.Request) -> web.Response:
    person, name, overlap = _person(request), request.match_info["name"], await read_overlap(request)
    return await change(
        request, lambda registry: registry.rotate_key(people.require_own(registry, person, name), overlap)
    )


async def delete_key(request: web.Request) -> web.Response:
    person, name = _person(request), request.match_info["name"]
    return await change(request, lambda registry: registry.delete_key(people.require_own(registry, person, name)))


def _person(request: web.Request) -> str:
    """A key cannot make keys, or one that leaked could outlive its own end."""
    if not isinstance(key := request[CALLER].key, PersonKey):
        raise ProxyError(403, "This route is for people who come in by single sign-on.", code="sign_in_required")
    return key.id


ROUTES = tuple(
    Route(method, path, handler, "console" if method == "GET" else "own_keys", prefixed=False)
    for method, path, handler in (
        ("GET", "/me", me),
        ("GET", "/me/usage", usage),
        ("GET", "/me/keys", list_keys),
        ("POST", "/me/keys", create_key),
        ("POST", "/me/keys/{name}/rotate", rotate_key),
        ("DELETE", "/me/keys/{name}", delete_key),
    )
)
