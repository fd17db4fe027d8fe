"""Shapes of the Responses and Messages APIs, which Cursor and other clients send to chat completions."""

from oci_proxy.apis import responses
from oci_proxy.apis.base import Generation
from oci_proxy.apis.fields import filled, optional, required, unsupported
from oci_proxy.apis.messages import content as anthropic
from oci_proxy.apis.openai import read_function, read_output_format
from oci_proxy.apis.responses import items
from oci_proxy.apis.responses.tools import Toolbox, wrap_custom
from oci_proxy.core.conversation import Json, Tool, Turn
from oci_proxy.core.errors import BadRequest

_ANTHROPIC_BLOCKS = (
    *("tool_use", "tool_result", "thinking", "redacted_thinking"),
    *("image", "document", "search_result", "tool_reference"),
)
_RESPONSES_PARTS = ("input_image", "input_file", "input_video")
OTHER_PARTS = (*_ANTHROPIC_BLOCKS, *_RESPONSES_PARTS)
RESPONSES_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "reasoning")


def decode_responses_body(body: Json) -> Generation:
    for name in ("previous_response_id", "conversation", "background"):
        if body.get(name):
            raise unsupported(name, "chat completions store nothing, so use /responses")
    request = responses.decode(body, can_store=False)
    conversation = request.generation.conversations[0]
    for tool in conversation.tools:
        tool.custom = request.toolbox.origin(tool.name).kind == "custom"
    wanted = optional(body, "response_format", dict)
    conversation.output = conversation.output or read_output_format(wanted, "response_format")
    return request.generation


def read_tool(tool: Json, at: str) -> Tool:
    """A function or a custom tool, nested as chat has it, flat as Responses has it, or in Anthropic's shape."""
    kind = optional(tool, "type", str, at) or "function"
    if kind not in ("function", "custom"):
        raise unsupported(f"{at}.type", "chat completions on OCI take function and custom tools only")
    if tool.get("input_schema") is not None:
        return read_function(tool | {"parameters": required(tool, "input_schema", dict, at)}, at)
    if kind in tool or "name" not in tool:
        tool, at = required(tool, kind, dict, at), f"{at}.{kind}"
    if kind == "function":
        return read_function(tool, at)
    shape = optional(tool, "format", dict, at) or {}
    custom = wrap_custom(tool | {"format": optional(shape, "grammar", dict, f"{at}.format") or shape}, at)
    custom.custom = True
    return custom


def read_part(part: Json, role: str, at: str, adjusted: dict[str, str]) -> list[Turn]:
    """The turns that one content part amounts to in its own API."""
    message = {"role": "assistant" if role == "assistant" else "user", "content": [part]}
    try:
        if filled(part, "type", str, at) in _ANTHROPIC_BLOCKS:
            return anthropic.read_turns([message], adjusted)
        return read_item(message, "messages[0]", adjusted)
    except BadRequest as error:  # It names the place in the made-up message, not the client's.
        place = "messages[0].content[0]"
        param = error.param and error.param.replace(place, at)
        raise BadRequest(error.message.replace(place, at), param, error.code or "invalid_request") from None


def read_item(item: Json, at: str, adjusted: dict[str, str]) -> list[Turn]:
    return items.read_turns([(item, at)], Toolbox(adjusted), adjusted)
