"""Creating, compacting, reading, cancelling and deleting responses."""

from contextlib import aclosing

from aiohttp import web

from oci_proxy.apis import responses
from oci_proxy.apis.fields import invalid
from oci_proxy.apis.responses.compaction import CompactedHistoryWriter, as_trigger
from oci_proxy.core import sse
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway import background
from oci_proxy.gateway.bodies import COPIES, reservation_of
from oci_proxy.gateway.operations.compacting import Respond
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.gateway.operations.responses import why_missing
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.large_replies import send_list
from oci_proxy.server.paths import with_deployment
from oci_proxy.server.replies import HttpSink, json_response
from oci_proxy.server.route import Route
from oci_proxy.state.background import BackgroundResponse


async def create_response(request: web.Request) -> web.StreamResponse:
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    body = with_deployment(request, await read_json(request))
    if body.get("background") is True:
        response = await background.start(gateway, caller, body, record)
        return await _stream(request, response["id"], -1) if body.get("stream") else json_response(response)
    operation = await decode(gateway, caller, "responses", body, record)
    del body  # A stream can last minutes.
    return await HttpSink(request).serve(operation)


async def compact(request: web.Request) -> web.StreamResponse:
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    operation = await decode(gateway, caller, "responses", as_trigger(await read_json(request)), record)
    assert isinstance(operation, Respond)
    operation.writer = CompactedHistoryWriter(operation.writer.request, record.id.removeprefix("req_"))
    operation.before_end = None  # The items go to the client alone, even those of a conversation.
    return await HttpSink(request).serve(operation)


async def get_response(request: web.Request) -> web.StreamResponse:
    response_id = request.match_info["id"]
    if request.query.get("stream", "").lower() == "true":
        after = request.query.get("starting_after", "-1")
        if not (after.isascii() and after.removeprefix("-").isdigit() and len(after) < 16):
            raise invalid("starting_after", "must be the sequence_number of an event")
        return await _stream(request, response_id, int(after))
    running = _background(request, response_id)
    response = await running.response() if running and await running.progress() else None
    response = response or await request.app[GATEWAY].state.responses.get(request[CALLER].owner, response_id)
    if response is None:
        raise _not_found(request, response_id)
    return json_response(response)


async def cancel_response(request: web.Request) -> web.Response:
    """A response that has ended stays as it is."""
    response_id, response = request.match_info["id"], None
    if running := _background(request, response_id):
        await running.cancel()
        response = await running.response()
    response = response or await request.app[GATEWAY].state.responses.get(request[CALLER].owner, response_id)
    if response is None:
        raise _not_found(request, response_id)
    if not running:
        raise BadRequest("Only a response that was created with `background: true` can be cancelled.")
    return json_response(response)


async def delete_response(request: web.Request) -> web.Response:
    response_id = request.match_info["id"]
    running = _background(request, response_id)
    was_running = running is not None and await running.delete()
    if not (await request.app[GATEWAY].state.responses.delete(request[CALLER].owner, response_id) or was_running):
        raise _not_found(request, response_id)
    return json_response({"id": response_id, "object": "response.deleted", "deleted": True})


async def list_input_items(request: web.Request) -> web.StreamResponse:
    gateway, caller, response_id = request.app[GATEWAY], request[CALLER], request.match_info["id"]
    page, memory = responses.ItemPage(response_id, request.query), reservation_of(gateway, caller, request[RECORD])
    items = await gateway.state.responses.input_items(
        caller.owner, response_id, page.choose, lambda size: memory.add(COPIES * size)
    )
    if items is None:
        raise _not_found(request, response_id)
    return await send_list(request, page.body(items))


async def _stream(request: web.Request, response_id: str, after: int) -> web.StreamResponse:
    running = _background(request, response_id)
    progress = await running.progress() if running else None
    if not progress and not await request.app[GATEWAY].state.responses.get(request[CALLER].owner, response_id):
        raise _not_found(request, response_id)
    if not (running and progress and progress.is_streamed):
        raise invalid("stream", "needs a response of the last day that was created with `background` and `stream`")
    sink, record = HttpSink(request), request[RECORD]
    record.api = "responses_background"
    await sink.send([])
    try:
        async with aclosing(background.replay(running, after)) as batches:
            async for events in batches:
                await sink.send(events)
                after += len(events)
    except ProxyError as failure:
        error = record.fail(failure, expose_internals=False)
        await sink.send([sse.event(responses.error_fields(error) | {"sequence_number": after + 1}, "error")])
    await sink.end([sse.DONE])
    return sink.response


def _background(request: web.Request, response_id: str) -> BackgroundResponse | None:
    return background.find(request.app[GATEWAY], request[CALLER], response_id)


def _not_found(request: web.Request, response_id: str) -> ProxyError:
    return ProxyError(404, why_missing(request.app[GATEWAY].settings, response_id), code="response_not_found")


ROUTES = (
    Route("POST", "/responses", create_response, "responses", metered=True),
    Route("POST", "/responses/compact", compact, "responses", metered=True),
    Route("GET", "/responses/{id}", get_response, "responses"),
    Route("DELETE", "/responses/{id}", delete_response, "responses"),
    Route("POST", "/responses/{id}/cancel", cancel_response, "responses"),
    Route("GET", "/responses/{id}/input_items", list_input_items, "responses"),
)
