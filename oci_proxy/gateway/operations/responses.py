"""What Responses adds to a generation: earlier turns come from the store, and the new one goes into it."""

from oci_proxy.apis import responses
from oci_proxy.apis.fields import optional
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.formats.errors import CONTEXT_OVERFLOW
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Settings


async def create_response(gateway: Gateway, caller: Caller, body: Json, record: RequestRecord) -> Generate:
    store = gateway.state.responses
    decoded = await decode_with_history(gateway, caller, body)
    writer = responses.ResponsesWriter(decoded, record.id.removeprefix("req_"))

    async def save() -> None:
        response = writer.response
        items = responses.with_ids(decoded.items, response["id"])
        await store.save(caller.key_name, response, items, response["previous_response_id"])

    if decoded.echo["store"]:
        await store.check_writable()  # before the answer is paid for
    # Codex compacts its history only if it finds the overflow in a stream.
    return Generate(decoded.generation, writer, save if decoded.echo["store"] else None, in_band=(CONTEXT_OVERFLOW,))


async def decode_with_history(gateway: Gateway, caller: Caller, body: Json) -> responses.ResponsesRequest:
    store, settings = gateway.state.responses, gateway.settings
    history: list[Json] | None = []
    if previous := optional(body, "previous_response_id", str):
        history = await store.history(caller.key_name, previous)
    if history is None:
        problem = f"{why_missing(settings, previous or '')} Send the whole conversation in 'input'."
        raise BadRequest(problem, "previous_response_id", "previous_response_not_found")
    stored = await store.items(caller.key_name, responses.references(body))
    return responses.decode(body, history, stored, can_store=settings.responses.store)


def why_missing(settings: Settings, response_id: str) -> str:
    reason = "it has expired, was deleted or never stored, or belongs to another key"
    if not settings.responses.store:
        reason = "this proxy stores none (responses.store)"
    return f"Response {response_id[:80]!a} was not found: {reason}."
