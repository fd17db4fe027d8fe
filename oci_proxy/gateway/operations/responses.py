"""What Responses adds to a generation: earlier turns come from the store, and the new one goes into it."""

from functools import partial

from oci_proxy.apis import responses
from oci_proxy.apis.fields import optional, unsupported
from oci_proxy.apis.responses.compaction import CompactingWriter
from oci_proxy.apis.responses.request import conversation_id
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.formats.errors import CONTEXT_OVERFLOW
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.end_users import end_user_of
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.operations.compacting import Respond
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.operations.stored_input import check_echo_size, check_item_count, load_stored, measure_references
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Settings
from oci_proxy.state.conversations import StoredConversation

_IN_BAND = (CONTEXT_OVERFLOW,)  # Codex compacts its history only if it finds the overflow in a stream.


async def create_response(gateway: Gateway, caller: Caller, body: Json, record: RequestRecord) -> Generate:
    store = gateway.state.responses
    request = await decode_with_history(gateway, caller, body, record)
    if not request.compaction and body.get("truncation") is None and _is_codex(caller):
        # Codex may assume a larger window than the model has, and then gives its task up at the first overflow.
        request.compaction = "item_on_overflow"
    unique, echo = record.id.removeprefix("req_"), request.echo
    previous, conversation = echo["previous_response_id"], echo.get("conversation")

    async def save() -> None:
        response, items = writer.response, request.items
        user = end_user_of(gateway.settings.end_users, caller, record)
        if echo["store"]:  # A conversation may change later, so its response keeps the history that it had.
            await store.save(
                caller.owner, response, [*request.history, *items] if conversation else items, previous, user
            )
        if conversation:
            await conversation_of(gateway, caller, conversation["id"]).add([*items, *response["output"]], user)

    if echo["store"]:
        await store.check_writable()  # before the answer is paid for
    before_end = save if echo["store"] or conversation else None
    writer: responses.ResponsesWriter
    if request.compaction or request.is_warm_up or echo["background"]:
        writer = CompactingWriter(request, unique)
        return Respond(request.generation, writer, before_end, _IN_BAND)
    writer = responses.ResponsesWriter(request, unique)
    return Generate(request.generation, writer, before_end, _IN_BAND)


async def decode_with_history(
    gateway: Gateway, caller: Caller, body: Json, record: RequestRecord
) -> responses.ResponsesRequest:
    store, settings = gateway.state.responses, gateway.settings
    check_item_count(body, settings.limits)
    await offload(record, check_echo_size, body)
    history: list[Json] | None = []
    if named := conversation_id(body):
        history = await load_stored(
            gateway, caller, record, partial(_items_of, conversation_of(gateway, caller, named))
        )
    elif previous := optional(body, "previous_response_id", str):
        history = await load_stored(gateway, caller, record, partial(store.history, caller.owner, previous))
        if history is None:
            problem = f"{why_missing(settings, previous)} Send the whole conversation in 'input'."
            raise BadRequest(problem, "previous_response_id", "previous_response_not_found")
    stored = await load_referenced(gateway, caller, record, await offload(record, responses.references, body))
    return await offload(record, responses.decode, body, history or (), stored, can_store=settings.responses.store)


async def load_referenced(gateway: Gateway, caller: Caller, record: RequestRecord, ids: list[str]) -> dict[str, Json]:
    load = partial(gateway.state.responses.items, caller.owner, ids, gateway.settings.limits)
    return await load_stored(gateway, caller, record, load, partial(measure_references, ids))


def conversation_of(gateway: Gateway, caller: Caller, named: str) -> StoredConversation:
    if not gateway.settings.responses.store:
        raise unsupported("conversation", "this proxy stores none (responses.store)")
    return StoredConversation(gateway.state.executor("conversations"), gateway.settings, caller.owner, named)


def why_missing(settings: Settings, response_id: str) -> str:
    reason = "it has expired, was deleted or never stored, has not ended, or belongs to another key"
    if not settings.responses.store:
        reason = "this proxy stores none (responses.store)"
    return f"Response {response_id[:80]!a} was not found: {reason}."


def _is_codex(caller: Caller) -> bool:
    return caller.headers.get("user-agent", "")[:5].lower() == "codex"


async def _items_of(conversation: StoredConversation) -> list[Json]:
    head = await conversation.renew()  # Being a write, this also shows that the answer can be stored.
    return await conversation.items(head, list(head.items))
