"""Estimates of a prompt's size. OCI has no call that counts tokens."""

from aiohttp import web

from oci_proxy.apis import messages
from oci_proxy.apis.base import Generation
from oci_proxy.core import estimate
from oci_proxy.fitting.media import media_in
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.attachments import Attachments
from oci_proxy.gateway.operations.responses import decode_with_history
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route


async def count_message_tokens(request: web.Request) -> web.Response:
    body = await read_json(request) | {"compaction": None}  # Anthropic counts the conversation as it was sent.
    generation = await offload(request[RECORD], messages.decode, body)
    return json_response({"input_tokens": await _estimate(request, generation)})


async def count_response_tokens(request: web.Request) -> web.Response:
    decoded = await decode_with_history(
        request.app[GATEWAY], request[CALLER], await read_json(request), request[RECORD]
    )
    return json_response(
        {"object": "response.input_tokens", "input_tokens": await _estimate(request, decoded.generation)}
    )


async def _estimate(request: web.Request, generation: Generation) -> int:
    record = request[RECORD]
    record.model = request.app[GATEWAY].config.route(request[CALLER], generation.model, "chat")[0]
    record.adjusted |= {"input_tokens": "estimated"} | generation.adjusted
    gateway, attached = request.app[GATEWAY], media_in(generation.conversations[0].turns)
    attachments = Attachments(gateway.config, request[CALLER], record, gateway.pdfs, gateway.state.files)
    await attachments.read_files(attached)
    await attachments.read_pdfs(attached, [record.model])
    return await offload(record, estimate.input_tokens, generation.conversations[0])


ROUTES = (
    Route("POST", "/messages/count_tokens", count_message_tokens, "messages"),
    Route("POST", "/v1/messages/count_tokens", count_message_tokens, "messages"),
    Route("POST", "/responses/input_tokens", count_response_tokens, "responses"),
)
