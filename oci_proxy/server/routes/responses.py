"""Reading and deleting stored responses."""

from aiohttp import web

from oci_proxy.apis import responses
from oci_proxy.apis.fields import unsupported
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.operations.responses import why_missing
from oci_proxy.server.context import CALLER, GATEWAY
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route


async def get_response(request: web.Request) -> web.Response:
    if request.query.get("stream", "").lower() == "true":
        raise unsupported("stream", "a stored response is served whole")
    response = await request.app[GATEWAY].state.responses.get(request[CALLER].key_name, request.match_info["id"])
    if response is None:
        raise _not_found(request)
    return json_response(response)


async def delete_response(request: web.Request) -> web.Response:
    response_id = request.match_info["id"]
    if not await request.app[GATEWAY].state.responses.delete(request[CALLER].key_name, response_id):
        raise _not_found(request)
    return json_response({"id": response_id, "object": "response.deleted", "deleted": True})


async def list_input_items(request: web.Request) -> web.Response:
    response_id = request.match_info["id"]
    items = await request.app[GATEWAY].state.responses.input_items(request[CALLER].key_name, response_id)
    if items is None:
        raise _not_found(request)
    return json_response(responses.item_page(items, response_id, request.query))


def _not_found(request: web.Request) -> ProxyError:
    problem = why_missing(request.app[GATEWAY].settings, request.match_info["id"])
    return ProxyError(404, problem, code="response_not_found")


def _not_served(method: str, path: str, problem: str) -> Route:
    async def refuse(_: web.Request) -> web.Response:
        raise BadRequest(problem, code="unsupported_route")

    return Route(method, path, refuse, "responses")


ROUTES = (
    Route("GET", "/responses/{id}", get_response, "responses"),
    Route("DELETE", "/responses/{id}", delete_response, "responses"),
    Route("GET", "/responses/{id}/input_items", list_input_items, "responses"),
    _not_served("POST", "/responses/compact", "Compaction is not supported: have the model summarise the history."),
    _not_served(
        "POST", "/responses/{id}/cancel", "Background responses are not supported: close a stream to cancel it."
    ),
    *(
        _not_served(method, path, "Conversations are not supported: use 'previous_response_id'.")
        for method in ("GET", "POST", "DELETE")
        for path in ("/conversations", "/conversations/{rest:.+}")
    ),
)
