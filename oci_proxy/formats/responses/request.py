"""A request to OCI's Responses endpoint.

It is built from the neutral request alone, so no id of a stored response, conversation, item or file can reach OCI.
"""

import mimetypes
from itertools import takewhile

from oci_proxy.core.conversation import Conversation, Json, Media, OutputFormat, ToolCall, Turn
from oci_proxy.core.hosted import HostedTool

PATH = "/responses"
OPTIONS = {
    "max_tokens": "max_output_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "parallel_tool_calls": "parallel_tool_calls",
    "reasoning_effort": "reasoning",
}
# OCI keeps nothing, so a result that is not asked for at once is lost to later turns.
INCLUDES = {
    "web_search": "web_search_call.action.sources",
    "code_interpreter": "code_interpreter_call.outputs",
    "file_search": "file_search_call.results",
}


def encode(conversation: Conversation, model: str, *, stream: bool, takes_output_text: bool) -> Json:
    """The body for a conversation that has been fitted to this format."""
    request: Json = {"model": model, "store": False, "stream": stream}
    request |= {OPTIONS[name]: value for name, value in conversation.options.items()}
    if "reasoning" in request:
        request["reasoning"] = {"effort": request["reasoning"]}
    return request | encode_conversation(conversation, "output_text" if takes_output_text else "input_text")


def encode_conversation(conversation: Conversation, answer_part: str = "output_text") -> Json:
    # Gemini refuses system items. The opening ones become instructions, and later ones are sent as the user's.
    opening = list(takewhile(lambda turn: turn.role == "system", conversation.turns[:-1]))
    items = [item for turn in conversation.turns[len(opening) :] for item in _items(turn, answer_part)]
    request: Json = {"input": items + [item for tool in conversation.hosted for item in _approvals(tool)]}
    if opening:
        request["instructions"] = "\n\n".join(turn.text for turn in opening)
    if conversation.output:
        request["text"] = {"format": _text_format(conversation.output)}
    return request | _tools(conversation)


def _items(turn: Turn, answer_part: str) -> list[Json]:
    """Reasoning is left out, since OCI refuses it as input. So are the items' ids, which Gemini refuses."""
    if turn.role == "tool":
        return [{"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}]
    role, text_part = ("assistant", answer_part) if turn.role == "assistant" else ("user", "input_text")
    content = [
        {"type": text_part, "text": part} if isinstance(part, str) else _media(part)
        for part in turn.parts
        if isinstance(part, str | Media)
    ]
    message = [{"type": "message", "role": role, "content": content}] if content else []
    return message + [_call(call) for call in turn.calls]


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _media(media: Media) -> Json:
    if media.kind == "image":
        return {"type": "input_image", "image_url": media.url, "detail": "auto"}
    if not media.url.startswith("data:"):
        return {"type": "input_file", "file_url": media.url}
    extension = mimetypes.guess_extension(media.url[5:200].partition(";")[0]) or ".pdf"
    return {"type": "input_file", "filename": f"document{extension}", "file_data": media.url}


def _approvals(server: HostedTool) -> list[Json]:
    items = []
    for call, decision in reversed(server.approvals):
        stated = {name: value for name, value in decision.items() if value is not None}
        items.append({"type": "mcp_approval_request", **call})
        items.append({"type": "mcp_approval_response", "approval_request_id": call["id"], **stated})
    return items


def _tools(conversation: Conversation) -> Json:
    # Not every vendor lets a choice name a hosted tool. Offering only that tool, and requiring a call, does the same.
    forced = [tool for tool in conversation.hosted if tool.forced]
    hosted, choice = forced or conversation.hosted, conversation.tool_choice
    tools = [{"type": tool.kind, **tool.fields} for tool in hosted]
    for tool in () if forced else conversation.tools:
        described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        tools.append({"type": "function", **described, "strict": False})  # Left out, `strict` would default to true.
    if not tools:
        return {}
    mode = "required" if forced else choice.mode
    request: Json = {"tools": tools, "tool_choice": {"type": "function", "name": choice.name} if choice.name else mode}
    if include := sorted({INCLUDES[tool.kind] for tool in hosted if tool.kind in INCLUDES}):
        request["include"] = include
    if limits := [tool.max_calls for tool in conversation.hosted if tool.max_calls is not None]:
        request["max_tool_calls"] = min(limits)
    return request


def _text_format(output: OutputFormat) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    described = {"description": output.description} if output.description else {}
    return {"type": "json_schema", "name": output.name, "schema": output.schema, "strict": output.strict, **described}
