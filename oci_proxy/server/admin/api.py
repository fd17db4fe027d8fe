"""The admin API. A handler's docstring is its summary in the OpenAPI document."""

from typing import get_args

from aiohttp import web

from oci_proxy.apis.fields import integer_in_text, one_of
from oci_proxy.server.admin.handling import change, read_overlap, show
from oci_proxy.server.body import read_json
from oci_proxy.server.replies import private_response
from oci_proxy.server.route import ADMIN_API, Route
from oci_proxy.state import audit, people


async def list_keys(request: web.Request) -> web.Response:
    """List the keys of the config and the store."""
    return await show(request, lambda registry: {"data": registry.keys(request.query.get("team"))}, "team")


async def create_key(request: web.Request) -> web.Response:
    """Make a key. Its secret is returned only this once."""
    fields = await read_json(request)
    return await change(request, lambda registry: registry.create_key(fields), 201)


async def get_key(request: web.Request) -> web.Response:
    """Show a key."""
    return await show(request, lambda registry: registry.key(request.match_info["name"]))


async def update_key(request: web.Request) -> web.Response:
    """Change the given fields of a key. Null restores a field's default."""
    patch = await read_json(request)
    return await change(request, lambda registry: registry.update_key(request.match_info["name"], patch))


async def rotate_key(request: web.Request) -> web.Response:
    """Give a key a new secret. Its budget and data stay."""
    overlap = await read_overlap(request)
    return await change(request, lambda registry: registry.rotate_key(request.match_info["name"], overlap))


async def delete_key(request: web.Request) -> web.Response:
    """Revoke a key for good."""
    return await change(request, lambda registry: registry.delete_key(request.match_info["name"]))


async def list_teams(request: web.Request) -> web.Response:
    """List the teams of the config and the store."""
    return await show(request, lambda registry: {"data": registry.teams()})


async def create_team(request: web.Request) -> web.Response:
    """Make a team."""
    fields = await read_json(request)
    return await change(request, lambda registry: registry.create_team(fields), 201)


async def get_team(request: web.Request) -> web.Response:
    """Show a team."""
    return await show(request, lambda registry: registry.team(request.match_info["name"]))


async def update_team(request: web.Request) -> web.Response:
    """Change the given fields of a team. Null restores a field's default."""
    patch = await read_json(request)
    return await change(request, lambda registry: registry.update_team(request.match_info["name"], patch))


async def delete_team(request: web.Request) -> web.Response:
    """Delete a team that has no keys."""
    return await change(request, lambda registry: registry.delete_team(request.match_info["name"]))


async def list_people(request: web.Request) -> web.Response:
    """List the people who have come in by single sign-on."""
    return await show(request, lambda registry: {"data": people.list_people(registry)})


async def delete_person(request: web.Request) -> web.Response:
    """Delete a person's keys and sessions."""
    return await change(request, lambda registry: people.delete_person(registry, request.match_info["id"]))


async def read_audit(request: web.Request) -> web.Response:
    """Read the audit log, newest first."""
    parameters = ("limit", "before", *audit.FILTERS)
    query = {name: value for name in parameters if (value := request.query.get(name))}
    one_of(query, "kind", get_args(audit.Kind))
    limit = integer_in_text(query, "limit", 1, audit.MAX_PAGE) or 100
    before = integer_in_text(query, "before", 1, 10**12)
    only = {name: value for name, value in query.items() if name in audit.FILTERS}
    return await show(request, lambda registry: audit.page(registry.tx, limit, before, only), *parameters)


async def get_openapi(request: web.Request) -> web.Response:
    """Get this document."""
    from oci_proxy.server.admin.openapi import document

    return private_response(document(ROUTES))


ROUTES = tuple(
    Route(method, ADMIN_API + path, handler, "admin", "admin", prefixed=False)
    for method, path, handler in (
        ("GET", "keys", list_keys),
        ("POST", "keys", create_key),
        ("GET", "keys/{name}", get_key),
        ("PATCH", "keys/{name}", update_key),
        ("DELETE", "keys/{name}", delete_key),
        ("POST", "keys/{name}/rotate", rotate_key),
        ("GET", "teams", list_teams),
        ("POST", "teams", create_team),
        ("GET", "teams/{name}", get_team),
        ("PATCH", "teams/{name}", update_team),
        ("DELETE", "teams/{name}", delete_team),
        ("GET", "people", list_people),
        ("DELETE", "people/{id}", delete_person),
        ("GET", "audit", read_audit),
        ("GET", "openapi.json", get_openapi),
    )
)
