"""What differs when a conversation is answered by OCI's Responses endpoint and not by its native API."""

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.formats import responses
from oci_proxy.gateway.dispatch import Dispatcher
from oci_proxy.gateway.record import Attempt
from oci_proxy.upstream.compatible import explain_refusal
from oci_proxy.upstream.failover import Target
from oci_proxy.upstream.transport import Reply


def encode(model: ServedModel, adjusted: dict[str, str], conversation: Conversation, *, stream: bool) -> Json:
    if conversation.extension:
        adjusted["oci"] = "dropped"  # Those are native fields. Here they could name another caller's things.
    name = model.definition.endpoint_id or model.model_id
    return responses.encode(conversation, name, stream=stream, takes_output_text=model.profile.takes_output_text)


async def post(dispatcher: Dispatcher, target: Target[ServedModel], attempt: Attempt, body: Json) -> Reply:
    base_path = target.model.profile.responses_base
    try:
        return await dispatcher.post(target, attempt, responses.PATH, body, base_path=base_path)
    except UpstreamError as error:
        explain_refusal(error)
        raise


def may_have_acted(conversation: Conversation, error: UpstreamError) -> bool:
    """Whether an MCP server may have been called before the failure. A second attempt would then call it again."""
    was_under_way = error.fault in (Fault.SERVER, Fault.NETWORK) and error.code != "upstream_unreachable"
    return was_under_way and any(tool.kind == "mcp" for tool in conversation.hosted)
