"""Conversations and their items."""

import secrets

from aiohttp import web

from oci_proxy.apis import responses
from oci_proxy.apis.fields import filled, invalid, optional
from oci_proxy.apis.responses.listing import list_body, page_of
from oci_proxy.apis.responses.request import checked_items, read_metadata
from oci_proxy.core.conversation import Json
from oci_proxy.gateway.bodies import COPIES, reservation_of
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.responses import conversation_of, load_referenced
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.large_replies import send_list
from oci_proxy.server.replies import json_response
from oci_proxy.server.route import Route
from oci_proxy.state.conversations import Head, StoredConversation, item_not_found


async def create_conversation(request: web.Request) -> web.Response:
    conversation = conversation_of(request.app[GATEWAY], request[CALLER], f"conv_{secrets.token_hex(12)}")
    body = await read_json(request) if request.body_exists else {}
    return _describe(conversation, await conversation.create(read_metadata(body), await _new_items(request, body)))


async def get_conversation(request: web.Request) -> web.Response:
    conversation = _named(request)
    return _describe(conversation, await conversation.head())


async def update_conversation(request: web.Request) -> web.Response:
    conversation, body = _named(request), await read_json(request)
    if "metadata" not in body:
        raise invalid("metadata", "is required")
    return _describe(conversation, await conversation.update(read_metadata(body)))


async def delete_conversation(request: web.Request) -> web.Response:
    await _named(request).delete()
    return json_response({"id": request.match_info["id"], "object": "conversation.deleted", "deleted": True})


async def add_items(request: web.Request) -> web.StreamResponse:
    conversation, body = _named(request), await read_json(request)
    filled(body, "items", list)
    added = await conversation.add(await _new_items(request, body))
    return await send_list(request, await offload(request[RECORD], list_body, added, has_more=False))


async def list_items(request: web.Request) -> web.StreamResponse:
    conversation = _named(request)
    head = await conversation.head()
    ids, has_more = page_of(list(head.items), request.query)
    return await send_list(request, list_body(await _read_items(request, conversation, head, ids), has_more))


async def get_item(request: web.Request) -> web.Response:
    conversation, item_id = _named(request), request.match_info["item"]
    head = await conversation.head()
    if item_id not in head.items or not (items := await _read_items(request, conversation, head, [item_id])):
        raise item_not_found(item_id)
    return json_response(responses.full_form(items[0]))


async def delete_item(request: web.Request) -> web.Response:
    conversation = _named(request)
    return _describe(conversation, await conversation.remove(request.match_info["item"]))


def _named(request: web.Request) -> StoredConversation:
    return conversation_of(request.app[GATEWAY], request[CALLER], request.match_info["id"])


async def _new_items(request: web.Request, body: Json) -> list[Json]:
    gateway, caller, record = request.app[GATEWAY], request[CALLER], request[RECORD]
    items = optional(body, "items", list) or []
    if len(items) > (limit := gateway.settings.limits.input_items):
        raise invalid("items", f"holds more than {limit} items (limits.input_items)")
    stored = await load_referenced(gateway, caller, record, responses.references(body, "items"))
    return await offload(record, checked_items, items, stored)


async def _read_items(request: web.Request, conversation: StoredConversation, head: Head, ids: list[str]) -> list[Json]:
    memory = reservation_of(request.app[GATEWAY], request[CALLER], request[RECORD])
    await memory.add(COPIES * sum(head.items[item_id][1] for item_id in ids))
    return await conversation.items(head, ids)


def _describe(conversation: StoredConversation, head: Head) -> web.Response:
    return json_response(
        {"id": conversation.id, "object": "conversation", "created_at": head.created_at, "metadata": head.metadata}
    )


ROUTES = (
    Route("POST", "/conversations", create_conversation, "conversations"),
    Route("GET", "/conversations/{id}", get_conversation, "conversations"),
    Route("POST", "/conversations/{id}", update_conversation, "conversations"),
    Route("DELETE", "/conversations/{id}", delete_conversation, "conversations"),
    Route("POST", "/conversations/{id}/items", add_items, "conversations"),
    Route("GET", "/conversations/{id}/items", list_items, "conversations"),
    Route("GET", "/conversations/{id}/items/{item}", get_item, "conversations"),
    Route("DELETE", "/conversations/{id}/items/{item}", delete_item, "conversations"),
)
