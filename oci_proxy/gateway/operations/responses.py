"""What Responses adds to a generation: earlier turns come from the store, and the new one goes into it."""

from functools import partial

from oci_proxy.apis import responses
from oci_proxy.apis.fields import optional
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.formats.errors import CONTEXT_OVERFLOW
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.operations.stored_input import check_item_count, load_stored, measure_references
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Settings


async def create_response(gateway: Gateway, caller: Caller, body: Json, record: RequestRecord) -> Generate:
    store = gateway.state.responses
    decoded = await decode_with_history(gateway, caller, body, record)
    writer = responses.ResponsesWriter(decoded, record.id.removeprefix("req_"))

    async def save() -> None:
        response = writer.response
        await store.save(caller.key_name, response, decoded.items, response["previous_response_id"])

    if decoded.echo["store"]:
        await store.check_writable()  # before the answer is paid for
    # Codex compacts its history only if it finds the overflow in a stream.
    return Generate(decoded.generation, writer, save if decoded.echo["store"] else None, in_band=(CONTEXT_OVERFLOW,))


async def decode_with_history(
    gateway: Gateway, caller: Caller, body: Json, record: RequestRecord
) -> responses.ResponsesRequest:
    store, settings = gateway.state.responses, gateway.settings
    check_item_count(body, settings.limits)
    history: list[Json] | None = []
    if previous := optional(body, "previous_response_id", str):
        history = await load_stored(gateway, caller, record, partial(store.history, caller.owner, previous))
    if history is None:
        problem = f"{why_missing(settings, previous or '')} Send the whole conversation in 'input'."
        raise BadRequest(problem, "previous_response_id", "previous_response_not_found")
    ids = await offload(record, responses.references, body)
    load = partial(store.items, caller.owner, ids)
    stored = await load_stored(gateway, caller, record, load, partial(measure_references, ids))
    return await offload(record, responses.decode, body, history, stored, can_store=settings.responses.store)


def why_missing(settings: Settings, response_id: str) -> str:
    reason = "it has expired, was deleted or never stored, or belongs to another key"
    if not settings.responses.store:
        reason = "this proxy stores none (responses.store)"
    return f"Response {response_id[:80]!a} was not found: {reason}."
