"""OpenAI's batches, Anthropic's message batches, and the operator's view of both."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from oci_proxy.apis.batches import shapes
from oci_proxy.apis.fields import invalid
from oci_proxy.apis.pages import list_body
from oci_proxy.core.bulk import Batch, new_id
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.batches.watching import watch
from oci_proxy.gateway.end_users import end_user_of
from oci_proxy.gateway.stored_media import why_missing
from oci_proxy.server.body import read_json
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import json_response, private_response
from oci_proxy.server.route import Route
from oci_proxy.server.routes.files import PAGE, read_paging
from oci_proxy.server.uploads import receive_body, send_file
from oci_proxy.state import batches
from oci_proxy.state.store import StoreError

WAKE = web.AppKey("batches_changed", asyncio.Event)
MESSAGE_BATCHES = "/messages/batches"
SHOWN_TO_ADMINS = 200


async def running_batches(app: web.Application) -> AsyncIterator[None]:
    """A cleanup context."""
    if app[GATEWAY].settings.files.bucket:
        _ = app[GATEWAY].state.files.blobs  # A missing library is reported at the start.
    app[WAKE] = asyncio.Event()
    watching = asyncio.create_task(watch(app[GATEWAY], app[WAKE]))
    yield
    watching.cancel()
    await asyncio.wait([watching])


def _id_prefix(request: web.Request) -> str:
    return "msgbatch_" if MESSAGE_BATCHES in (request[CALLER].route or "") else "batch_"


def _body(request: web.Request, batch: Batch) -> Json:
    if not batch.is_anthropic:
        return shapes.openai_body(batch)
    # The client sends its key to this address, so it is the one by which the client came.
    scheme = "https" if request.headers.get("x-forwarded-proto", "").startswith("https") else request.scheme
    base = request.path.partition(MESSAGE_BATCHES)[0]
    host = request.host.encode("ascii", "replace").decode()
    return shapes.anthropic_body(batch, f"{scheme}://{host}{base}{MESSAGE_BATCHES}/{batch.id}/results")


def _new_batch(request: web.Request, **fields: Any) -> Batch:
    gateway, caller = request.app[GATEWAY], request[CALLER]
    now = gateway.state.files.db.clock()
    return Batch(
        new_id(_id_prefix(request), now),
        caller.owner,
        caller.key_name,
        created_at=int(now),
        expires_at=int(now) + shapes.WINDOW,
        end_user=end_user_of(gateway.settings.end_users, caller, request[RECORD]) or None,
        **fields,
    )


async def create(request: web.Request) -> web.Response:
    files, fields = request.app[GATEWAY].state.files, shapes.read_creation(await read_json(request))
    file = await files.find(request[CALLER].owner, fields["input_file_id"])
    if not file:
        raise BadRequest(why_missing(fields["input_file_id"]), "input_file_id", "file_not_found")
    if file.purpose != "batch":
        raise invalid("input_file_id", "must name a file that was uploaded with the purpose `batch`")
    if file.size > shapes.MAX_BYTES:
        raise invalid("input_file_id", f"names a file of more than {shapes.MAX_BYTES} bytes. Split it")
    await batches.add_batch(files, batch := _new_batch(request, size=file.size, **fields))
    request.app[WAKE].set()
    return json_response(_body(request, batch))


async def create_for_messages(request: web.Request) -> web.Response:
    """Anthropic's batches have no state for being checked, so that is done before the reply."""
    from oci_proxy.apis.batches.lines import listed_requests
    from oci_proxy.gateway.batches.intake import divide

    gateway = request.app[GATEWAY]
    with gateway.state.files.spool() as spool:
        await receive_body(request, spool, shapes.MAX_BYTES, "the limit of a batch")
        batch = _new_batch(request, endpoint="/v1/messages", size=spool.size)
        batch.in_progress_at = batch.created_at
        await gateway.state.files.announce(batch.id, batch.created_at)
        try:
            if errors := await divide(gateway, batch, listed_requests(spool.file, gateway.settings.limits)):
                place = "requests" if errors[0]["line"] is None else f"requests[{errors[0]['line']}]"
                raise BadRequest(f"{place}: {errors[0]['message']}", place)
            await batches.add_batch(gateway.state.files, batch)
        except StoreError:
            raise  # The batch may have been added.
        except ProxyError:
            await gateway.state.files.blobs.delete(batch.id)
            raise
    request.app[WAKE].set()
    return json_response(_body(request, batch))


async def _find(request: web.Request) -> Batch:
    batch_id = request.match_info["id"]
    batch = await batches.find_batch(request.app[GATEWAY].state.files, request[CALLER].owner, batch_id)
    if not batch or not batch_id.startswith(_id_prefix(request)):
        problem = f"Batch {batch_id[:80]!a} was not found: it is too old, was deleted, or belongs to another key."
        raise ProxyError(404, problem, code="batch_not_found", param="id")
    return batch


async def retrieve(request: web.Request) -> web.Response:
    return json_response(_body(request, await _find(request)))


async def list_own(request: web.Request) -> web.Response:
    files, prefix = request.app[GATEWAY].state.files, _id_prefix(request)
    found, has_more = await batches.list_batches(files, request[CALLER].owner, prefix, read_paging(request, PAGE))
    items = [_body(request, batch) for batch in found]
    return json_response(list_body(items, has_more, is_anthropic=prefix == "msgbatch_"))


async def cancel(request: web.Request) -> web.Response:
    files, batch = request.app[GATEWAY].state.files, await _find(request)
    try:
        batch = await batches.change_batch(files, batch, lambda current, now: current.halt("cancelled", now))
    except batches.BatchGone:
        if (batch := await _find(request)).stop != "cancelled":
            problem = "The batch has ended, so it cannot be cancelled."
            headers = {"x-should-retry": "false"}
            raise ProxyError(400 if batch.is_anthropic else 409, problem, code="batch_ended", headers=headers) from None
    request.app[WAKE].set()
    return json_response(_body(request, batch))


async def _find_ended(request: web.Request) -> Batch:
    if not (batch := await _find(request)).ended_at:
        raise BadRequest("The batch has not ended. Wait for it, or cancel it.", code="batch_not_ended")
    return batch


async def results(request: web.Request) -> web.StreamResponse:
    batch = await _find_ended(request)
    if file := await request.app[GATEWAY].state.files.find(batch.owner, batch.output_file_id or ""):
        return await send_file(request, file)
    raise ProxyError(404, "The batch's results are not kept any more.", code="file_not_found")


async def delete(request: web.Request) -> web.Response:
    batch = await _find_ended(request)
    await batches.delete_batch(request.app[GATEWAY].state.files, batch.owner, batch.id)
    return json_response({"id": batch.id, "type": "message_batch_deleted"})


async def list_all(request: web.Request) -> web.Response:
    found = await request.app[GATEWAY].state.files.db.read(lambda tx: batches.recent_batches(tx, SHOWN_TO_ADMINS))
    return private_response({"batches": [shapes.progress_body(batch) for batch in found]})


_BOTH = (("GET", "", list_own), ("GET", "/{id}", retrieve), ("POST", "/{id}/cancel", cancel))
_OPENAI = (("POST", "", create), *_BOTH)
_ANTHROPIC = (("POST", "", create_for_messages), *_BOTH, ("GET", "/{id}/results", results), ("DELETE", "/{id}", delete))
ROUTES = (
    *(Route(method, f"/batches{path}", handler, "batches") for method, path, handler in _OPENAI),
    *(
        Route(method, f"{base}{MESSAGE_BATCHES}{path}", handler, "batches")
        for base in ("", "/v1")
        for method, path, handler in _ANTHROPIC
    ),
    Route("GET", "/console/api/batches", list_all, "console", "admin", prefixed=False),
)
