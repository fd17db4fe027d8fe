"""A chat completion request, decoded."""

from typing import Any

from oci_proxy.apis.base import Generation
from oci_proxy.apis.chat import other_shapes
from oci_proxy.apis.fields import (
    filled,
    integer,
    invalid,
    mapped,
    objects,
    one_of,
    optional,
    required,
    strings,
    unsupported,
)
from oci_proxy.apis.hosted import chat_search
from oci_proxy.apis.messages.content import read_system
from oci_proxy.apis.openai import (
    check_tools,
    read_arguments,
    read_audio,
    read_file,
    read_function,
    read_output_format,
    tool_choice_of,
)
from oci_proxy.apis.options import read_extension, read_options
from oci_proxy.apis.responses.tools import custom_arguments
from oci_proxy.core.conversation import (
    Conversation,
    Json,
    Media,
    MediaKind,
    Part,
    Role,
    Thought,
    Tool,
    ToolCall,
    ToolChoice,
    Turn,
)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_LINKED_MEDIA: dict[str, MediaKind] = {
    "image_url": "image",
    "audio_url": "audio",
    "video_url": "video",
    "document_url": "document",
}


def decode(body: Json) -> Generation:
    if "input" in body and not body.get("messages"):
        return other_shapes.decode_responses_body(body)
    model = filled(body, "model", str)
    adjusted = {name: "dropped" for name in ("store", "moderation") if body.get(name)}
    if "audio" in strings(body, "modalities"):
        raise unsupported("modalities", "OCI's chat models answer in text only")
    options = read_options(body)
    if (alternatives := wanted_logprobs(body)) is not None:
        options["logprobs"] = alternatives
    tools, choice = _read_tools(body)
    if tools and uses_old_functions(body):
        options["parallel_tool_calls"] = False  # A `function_call` reply holds only one call.
    turns = _read_turns(filled(body, "messages", list), adjusted)
    conversation = Conversation(
        read_system(body) + turns if "system" in body else turns,
        tools,
        choice,
        read_output_format(optional(body, "response_format", dict), "response_format"),
        options,
        read_extension(body),
        hosted=chat_search(options),
    )
    return Generation(model, [conversation], bool(optional(body, "stream", bool)), adjusted)


def wanted_logprobs(body: Json) -> int | None:
    """How many alternatives the client wants for each token; None if it wants no log probabilities."""
    alternatives = integer(body, "top_logprobs", 0, 20) or 0
    return alternatives if optional(body, "logprobs", bool) or alternatives else None


def uses_old_functions(body: Json) -> bool:
    return bool(body.get("functions")) and not body.get("tools")


def _read_turns(messages: list[Any], adjusted: dict[str, str]) -> list[Turn]:
    turns = []
    old_call_id = None  # A `function_call` has no id, so a result answers the latest call.
    for index, message in enumerate(messages):
        if plain := _plain_turn(message):
            turns.append(plain)
            continue
        at = f"messages[{index}]"
        if type(message) is not dict:
            raise invalid(at, "must be an object")
        if "role" not in message and message.get("type") in other_shapes.RESPONSES_ITEMS:
            turns += other_shapes.read_item(message, at, adjusted)
            continue
        role = mapped(message, "role", _ROLES, at)
        content = message.get("content")
        if type(content) is str:
            parts: list[Part] = [content] if content else []
        elif type(content) is list:
            parts, results = _read_parts(content, role, at, adjusted)
            turns += results
            if results and not parts:
                continue
        elif content is None and role in ("assistant", "tool"):
            parts = []
        else:
            raise invalid(f"{at}.content", "must be a string or an array of content parts")

        if role == "tool":
            call_id = filled(message, "tool_call_id", str, at) if message["role"] == "tool" else old_call_id
            if call_id is None:
                raise invalid(at, "is a function result with no 'function_call' before it")
            turns.append(Turn(role, parts, call_id=call_id))
            continue
        if role == "assistant" and len(message) > 1 + ("content" in message):
            parts = _with_assistant_fields(parts, message, at)
            if old_call := optional(message, "function_call", dict, at):
                old_call_id = f"call_{len(turns)}"
                parts.append(_read_call(old_call_id, old_call, f"{at}.function_call"))
        turns.append(Turn(role, parts, optional(message, "name", str, at)))
    return turns


def _plain_turn(message: Any) -> Turn | None:
    """A fast path for a message of bare text, which most of a long history is. It returns None for any other."""
    if type(message) is not dict or type(text := message.get("content")) is not str or not text:
        return None
    role = message.get("role")
    if len(message) == 2 and role in ("user", "assistant", "system"):
        return Turn(role, [text])
    if role == "tool" and type(call_id := message.get("tool_call_id")) is str and call_id:
        return Turn(role, [text], None, call_id)
    return None


def _with_assistant_fields(parts: list[Part], message: Json, at: str) -> list[Part]:
    thought = message.get("reasoning_content") or message.get("reasoning")
    if type(thought) is str and thought:
        parts.insert(0, Thought(thought))
    if refusal := optional(message, "refusal", str, at):
        parts.append(refusal)
    for call, path in objects(optional(message, "tool_calls", list, at), f"{at}.tool_calls"):
        if call.get("type") == "custom" and "function" not in call:
            custom, place = required(call, "custom", dict, path), f"{path}.custom"
            arguments = custom_arguments(optional(custom, "input", str, place) or "")
            parts.append(ToolCall(filled(call, "id", str, path), filled(custom, "name", str, place), arguments))
            continue
        function = required(call, "function", dict, path)
        parts.append(_read_call(filled(call, "id", str, path), function, f"{path}.function"))
    return parts


def _read_call(call_id: str, function: Json, at: str) -> ToolCall:
    return ToolCall(call_id, filled(function, "name", str, at), read_arguments(function))


def _read_parts(content: list[Any], role: Role, at: str, adjusted: dict[str, str]) -> tuple[list[Part], list[Turn]]:
    """A message's own parts, and the tool results that it holds in Anthropic's shape."""
    parts: list[Part] = []
    results = []
    for item, path in objects(content, f"{at}.content"):
        if item.get("type") in other_shapes.OTHER_PARTS:
            for turn in other_shapes.read_part(item, role, path, adjusted):
                if turn.role == "tool":
                    results.append(turn)
                else:
                    parts += turn.parts
        elif part := _read_part(item, path):
            parts.append(part)
    return parts, results


def _read_part(part: Json, at: str) -> Part:
    kind = optional(part, "type", str, at) or "text"
    if kind in ("text", "input_text", "output_text"):
        return required(part, "text", str, at)
    if kind == "refusal":
        return required(part, "refusal", str, at)
    if kind in _LINKED_MEDIA:
        link = {"url": part[kind]} if type(part.get(kind)) is str else required(part, kind, dict, at)
        at = f"{at}.{kind}"
        return Media(_LINKED_MEDIA[kind], filled(link, "url", str, at), optional(link, "detail", str, at))
    if kind == "input_audio":
        return read_audio(part, at)
    if kind == "file":
        return read_file(required(part, kind, dict, at), f"{at}.file")
    raise invalid(f"{at}.type", f"must be one of text, refusal, input_audio, file, {', '.join(_LINKED_MEDIA)}")


def _read_tools(body: Json) -> tuple[list[Tool], ToolChoice]:
    if uses_old_functions(body):
        tools = [read_function(*function) for function in objects(required(body, "functions", list), "functions")]
        key = "function_call"
    else:
        tools = [other_shapes.read_tool(*tool) for tool in objects(optional(body, "tools", list), "tools")]
        key = "tool_choice"

    wanted = body.get(key)
    if type(wanted) is not dict:
        choice = tool_choice_of(one_of(body, key, ("auto", "none", "required", "any")))
    elif wanted.get("type") == "allowed_tools":
        allowed, at = required(wanted, "allowed_tools", dict, key), f"{key}.allowed_tools"
        names = {_function_name(*tool) for tool in objects(required(allowed, "tools", list, at), f"{at}.tools")}
        tools = [tool for tool in tools if tool.name in names]
        choice = tool_choice_of(one_of(allowed, "mode", ("auto", "required"), at))
    elif wanted.get("type") in ("auto", "any", "none", "required"):
        choice = tool_choice_of(wanted["type"])
    else:
        choice = ToolChoice("required", _function_name(wanted, key))
    check_tools(tools, choice, key)
    return tools, choice


def _function_name(reference: Json, at: str) -> str:
    if "name" in reference:
        return filled(reference, "name", str, at)
    kind = "custom" if "custom" in reference else "function"
    return filled(required(reference, kind, dict, at), "name", str, f"{at}.{kind}")
