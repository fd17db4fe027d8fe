"""Input items, as turns for the model."""

from collections.abc import Iterable

from oci_proxy.apis.fields import filled, invalid, mapped, objects, optional, required, unsupported
from oci_proxy.apis.files import stored_media
from oci_proxy.apis.openai import read_arguments, read_audio, read_file
from oci_proxy.apis.responses import hosted
from oci_proxy.apis.responses.checkpoint import UNREADABLE, Checkpoint
from oci_proxy.apis.responses.client_tools import call_arguments, result_text
from oci_proxy.apis.responses.tools import Toolbox, custom_arguments
from oci_proxy.core.conversation import Json, Media, Part, Role, Thought, ToolCall, Turn

TOOL_LISTS = ("additional_tools", "tool_search_output")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# Another provider wrote these for its own model, and a later turn loses nothing without them.
_SKIPPED = ("tool_search_call", "current_time_reminder", "reasoning_deadline")
_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
# These shape the request, and are no part of what the model reads.
_DIRECTIVES = ("additional_tools", "configuration_update", "compaction_trigger")
_NOT_TURNS = frozenset((*_SKIPPED, *_COMPACTIONS, *_DIRECTIVES, "tool_search_output"))
_OPENAI_CIPHERTEXT = "gAAAAA"  # Every Fernet token starts so.


def input_items(body: Json) -> list[Json]:
    sent = body.get("input")
    if type(sent) is str:
        return [{"role": "user", "content": sent}]
    if sent is not None and type(sent) is not list:
        raise invalid("input", "must be a string or an array of items")
    return [item for item, _ in objects(sent, "input")]


def references(body: Json, field: str = "input") -> list[str]:
    items = input_items(body) if field == "input" else optional(body, field, list)
    found = (reference_of(item, at) for item, at in objects(items, field))
    return list(filter(None, found))


def reference_of(item: Json, at: str) -> str | None:
    """The id of the stored item that this one stands for."""
    kind = item.get("type")
    if kind == "item_reference" or (kind is None and "role" not in item and "id" in item):
        return filled(item, "id", str, at)
    return None


def read_turns(items: Iterable[tuple[Json, str]], toolbox: Toolbox, adjusted: dict[str, str]) -> list[Turn]:
    turns: list[Turn] = []
    for item, at in items:
        kind = optional(item, "type", str, at) or "message"
        if kind in hosted.RECORDS:
            if text := hosted.replayed(kind, item, adjusted):
                if not turns or turns[-1].role != "assistant":
                    turns.append(Turn("assistant", []))
                turns[-1].parts.append(text)
        elif kind in _NOT_TURNS and not _is_clients_search(kind, item):
            if kind in _SKIPPED:
                adjusted[f"input.{kind}"] = "skipped"
            elif kind in _COMPACTIONS:
                turns = _compacted(turns, item, at, adjusted)
        else:
            turn = _read_item(kind, item, at, toolbox)
            if turn.role == "assistant" and turns and turns[-1].role == "assistant":
                turns[-1].parts += turn.parts
            elif turn.parts or kind != "reasoning":
                turns.append(turn)
    return turns


def _is_clients_search(kind: str, item: Json) -> bool:
    return kind.startswith("tool_search_") and bool(item.get("call_id")) and item.get("execution") != "server"


def _compacted(turns: list[Turn], item: Json, at: str, adjusted: dict[str, str]) -> list[Turn]:
    content = optional(item, "encrypted_content", str, at)
    if content is None and item["type"] == "context_compaction":
        return turns  # Codex only marks the place where it wrote a summary itself.
    if checkpoint := Checkpoint.read(required(item, "encrypted_content", str, at)):
        return checkpoint.apply(turns)
    adjusted["input.compaction"] = "unreadable"
    turns.append(Turn("user", [UNREADABLE]))
    return turns


def _read_item(kind: str, item: Json, at: str, toolbox: Toolbox) -> Turn:
    match kind:
        case "message":
            role = mapped(item, "role", _ROLES, at)
            if item.get("content") is None and role != "assistant":
                raise invalid(f"{at}.content", "is required")
            return Turn(role, _read_parts(item, "content", at))
        case "reasoning":
            parts = _read_parts(item, "content", at) or _read_parts(item, "summary", at)
            thought = Turn("assistant", parts).text
            return Turn("assistant", [Thought(thought)] if thought else [])
        case "function_call" | "custom_tool_call":
            if kind == "custom_tool_call":
                arguments = custom_arguments(optional(item, "input", str, at) or "")
            else:
                arguments = read_arguments(item)
            call = ToolCall(filled(item, "call_id", str, at), toolbox.flat_name(item, at), arguments)
            return Turn("assistant", [call])
        case "function_call_output" if item.get("call_id") is None and item.get("name"):
            # Codex reports so what a tool did that the model never called.
            heading = f"Output of {toolbox.flat_name(item, at)}:"
            return Turn("user", [heading, *_read_parts(item, "output", at)])
        case "function_call_output" | "custom_tool_call_output":
            return Turn("tool", _read_parts(item, "output", at), call_id=filled(item, "call_id", str, at))
        case "apply_patch_call" | "shell_call" | "local_shell_call" | "tool_search_call":
            tool = kind.removesuffix("_call")
            call = ToolCall(_call_id(item, at), toolbox.built_in_name(tool), call_arguments(tool, item, at))
            return Turn("assistant", [call])
        case "apply_patch_call_output" | "shell_call_output" | "local_shell_call_output":
            return Turn("tool", [result_text(kind.removesuffix("_call_output"), item, at)], call_id=_call_id(item, at))
        case "tool_search_output":
            names = ", ".join(toolbox.names_in(item.get("tools") or []))
            found = f"You can now call: {names}" if names else "No tool was found."
            return Turn("tool", [found], call_id=_call_id(item, at))
        case "agent_message":
            author, recipient = required(item, "author", str, at), required(item, "recipient", str, at)
            return Turn("user", [f"Message from agent {author} to {recipient}:", *_read_parts(item, "content", at)])
    raise unsupported(f"{at}.type", f"the proxy knows no item of the type {kind[:80]!a}")


def _call_id(item: Json, at: str) -> str:
    """A `local_shell_call_output` names its call in `id`."""
    return filled(item, "id" if item.get("call_id") is None and item.get("id") else "call_id", str, at)


def _read_parts(item: Json, key: str, at: str) -> list[Part]:
    content = item.get(key)
    if type(content) is str:
        return [content] if content else []
    if content is not None and type(content) is not list:
        raise invalid(f"{at}.{key}", "must be a string or an array of content parts")
    return [part for sent, path in objects(content, f"{at}.{key}") if (part := _read_part(sent, path))]


def _read_part(part: Json, at: str) -> Part:
    match part.get("type"):
        case "input_text" | "output_text" | "summary_text" | "reasoning_text" | "text" | None:
            return required(part, "text", str, at)
        case "refusal":
            return required(part, "refusal", str, at)
        case "encrypted_content":  # Codex puts plain text here too, if it came from an argument that it marked so.
            text = required(part, "encrypted_content", str, at)
            return "(encrypted by another provider)" if text.startswith(_OPENAI_CIPHERTEXT) else text
        case "input_image":
            if part.get("file_id") and not part.get("image_url"):
                return stored_media(part, "image", at, optional(part, "detail", str, at))
            return Media("image", filled(part, "image_url", str, at), optional(part, "detail", str, at))
        case "input_video":
            return Media("video", filled(part, "video_url", str, at))
        case "input_file":
            return read_file(part, at)
        case "input_audio":
            return read_audio(part, at)
    kinds = "input_text, output_text, refusal, input_image, input_file, input_audio, input_video"
    raise invalid(f"{at}.type", f"must be one of {kinds}")
