"""Anthropic's content blocks, as turns."""

from collections.abc import Iterator
from typing import Any

from oci_proxy.apis.fields import filled, invalid, join, mapped, objects, optional, required, unsupported
from oci_proxy.apis.files import stored_media
from oci_proxy.apis.messages.hosted import replayed
from oci_proxy.apis.messages.signature import reasoning_in
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json, Media, MediaKind, Part, Role, Thought, ToolCall, Turn

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
# These blocks record the work of Anthropic's server tools, as do the kinds that end in "_tool_result".
_SERVER_RECORDS = ("server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
# Claude Code puts this line in its system prompt. It differs between requests, so it would defeat OCI's prompt cache.
_BILLING_MARKER = "x-anthropic-billing-header:"


def read_system(body: Json) -> list[Turn]:
    parts = [part for part in _read_parts(body, "system", "") if not _is_billing_marker(part)]
    return [Turn("system", parts)] if parts else []


def read_turns(messages: list[Any], adjusted: dict[str, str]) -> list[Turn]:
    turns: list[Turn] = []
    temporary: list[int] = []  # These are the places of the system turns that the next user message clears.
    for message, at in objects(messages, "messages"):
        role = mapped(message, "role", _ROLES, at)
        while temporary and role == "user":
            del turns[temporary.pop()]
        if message.get("content") is None and role != "system":
            raise invalid(f"{at}.content", "is required")
        parts: list[Part] = []
        results = []
        for block, path in _blocks(message, "content", at):
            kind = required(block, "type", str, path)
            if kind == "tool_result" and role == "user":
                results.append(_read_result(block, path))
            elif kind == "tool_use" and role == "assistant":
                arguments = jsonio.dumps(optional(block, "input", dict, path) or {})
                parts.append(ToolCall(filled(block, "id", str, path), filled(block, "name", str, path), arguments))
            elif kind in ("thinking", "redacted_thinking") and role == "assistant":
                if thought := optional(block, "thinking", str, path) or reasoning_in(block.get("signature")):
                    parts.append(Thought(thought))
            elif kind in _SERVER_RECORDS or kind.endswith("_tool_result"):
                parts += replayed(kind, block, adjusted)
            elif kind not in _TOOL_CHANGES:
                parts += _read_block(block, path)
        turns += results  # Results must follow their calls directly, so the rest of the message comes after.
        if role == "assistant" and turns and turns[-1].role == role:
            turns[-1].parts += parts
        elif role == "system":
            if message.get("output_config"):
                adjusted["messages.output_config"] = "dropped"
            if parts and message.get("clear_at") == "next_user_message":
                temporary.append(len(turns))
            turns += [Turn(role, parts)] if parts else []
        elif parts or not results:
            turns.append(Turn(role, parts))
    return turns


def tool_changes(messages: list[Any]) -> Iterator[tuple[Json, str]]:
    """The blocks that add or remove a tool in mid-conversation."""
    for message, at in objects(messages, "messages"):
        if type(content := message.get("content")) is not list:
            continue
        for block, path in objects(content, f"{at}.content"):
            if (kind := block.get("type")) in _TOOL_CHANGES:
                yield block, path
            elif kind == "compaction":  # It holds the changes of the messages that it stands for.
                yield from objects(optional(block, "tool_changes", list, path), f"{path}.tool_changes")


def _is_billing_marker(part: Part) -> bool:
    return type(part) is str and part.startswith(_BILLING_MARKER) and "\n" not in part.strip()


def _blocks(holder: Json, key: str, at: str) -> Iterator[tuple[Json, str]]:
    content = holder.get(key)
    if type(content) is str:
        content = [{"type": "text", "text": content}]
    if content is not None and type(content) is not list:
        raise invalid(join(at, key), "must be a string or an array of content blocks")
    return objects(content, join(at, key))


def _read_parts(holder: Json, key: str, at: str) -> list[Part]:
    return [part for block, path in _blocks(holder, key, at) for part in _read_block(block, path)]


def _read_result(block: Json, at: str) -> Turn:
    parts = _read_parts(block, "content", at)
    if optional(block, "is_error", bool, at) or block.get("status") == "failed":
        parts.insert(0, "The tool failed.")  # OCI has no error flag for a result.
    return Turn("tool", parts, call_id=filled(block, "tool_use_id", str, at))


def _read_block(block: Json, at: str) -> list[Part]:
    parts: list[Part | None]
    match required(block, "type", str, at):
        case "text":
            parts = [required(block, "text", str, at)]
        case "image":
            parts = [*_read_source(block, "image", at)]
        case "document":
            parts = [optional(block, key, str, at) for key in ("title", "context")]
            parts += _read_source(block, "document", at)
        case "search_result":
            parts = [optional(block, key, str, at) for key in ("title", "source")]
            parts += _read_parts(block, "content", at)
        case "tool_reference":
            parts = [f"The tool {filled(block, 'tool_name', str, at)} is available."]
        case "compaction":
            parts = [optional(block, "content", str, at)]  # One that failed has none.
        case "browser_state":
            parts = [jsonio.dumps({key: value for key, value in block.items() if key != "cache_control"})]
        case "container_upload":
            raise unsupported(f"{at}.type", "the proxy has no container to put a file in")
        case _:
            raise invalid(f"{at}.type", "is not a kind of block that can stand here")
    return [part for part in parts if part]


def _read_source(block: Json, kind: MediaKind, at: str) -> list[Part]:
    source, at = required(block, "source", dict, at), f"{at}.source"
    match required(source, "type", str, at):
        case "base64":
            media_type = filled(source, "media_type", str, at)
            return [Media(kind, f"data:{media_type};base64,{filled(source, 'data', str, at)}")]
        case "url":
            return [Media(kind, filled(source, "url", str, at))]
        case "text":
            return [required(source, "data", str, at)]
        case "content":
            return _read_parts(source, "content", at)
        case "file":
            return [stored_media(source, kind, at)]
    raise invalid(f"{at}.type", "must be one of base64, url, text, content, file")
