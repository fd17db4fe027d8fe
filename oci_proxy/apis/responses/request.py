"""A Responses request, decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from oci_proxy.apis.base import Generation
from oci_proxy.apis.fields import filled, integer, invalid, objects, one_of, optional, strings, unsupported
from oci_proxy.apis.openai import read_output_format
from oci_proxy.apis.options import read_effort, read_extension, read_options
from oci_proxy.apis.responses.hosted import read_hosted
from oci_proxy.apis.responses.items import TOOL_LISTS, input_items, read_turns, reference_of
from oci_proxy.apis.responses.tools import Toolbox
from oci_proxy.core.conversation import Conversation, Json, OutputFormat, Turn
from oci_proxy.core.errors import BadRequest

Compaction = Literal["now", "at_threshold", "on_overflow", "item_on_overflow"]

_CHAT_ONLY: Json = {"n": None, "prediction": None, "web_search_options": None}
_TRUNCATIONS = ("auto", "disabled")
_SUMMARIES = ("auto", "concise", "detailed", "none")
_ECHOED_STRINGS = ("instructions", "previous_response_id", "safety_identifier", "prompt_cache_key")
_ECHOED_OPTIONS = {
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "parallel_tool_calls": True,
}


@dataclass(slots=True)
class ResponsesRequest:
    """A decoded Responses request, with what its writer and the response store need."""

    generation: Generation
    toolbox: Toolbox
    items: list[Json]  # This is the request's own input, with each reference replaced by its item.
    echo: Json  # Every response repeats these settings of the request.
    history: Sequence[Json] = ()
    compaction: Compaction | None = None
    compact_threshold: int | None = None  # This is in tokens.
    is_warm_up: bool = False  # The input is only to be remembered, for a later turn to continue from.


def decode(
    body: Json, history: Sequence[Json] = (), stored: Mapping[str, Json] | None = None, *, can_store: bool = True
) -> ResponsesRequest:
    """`history` holds the items of the earlier turns, and `stored` those that references may name."""
    if body.get("prompt"):
        raise unsupported("prompt", "the proxy stores no prompts, so send 'instructions' and 'input'")
    model = filled(body, "model", str)
    adjusted = {"moderation": "dropped"} if body.get("moderation") else {}
    is_warm_up = optional(body, "generate", bool) is False

    own = [_resolved(item, f"input[{index}]", stored or {}) for index, item in enumerate(input_items(body))]
    compaction, threshold = _read_compaction(body, own, adjusted)
    if compaction == "now":
        own.pop()
    source = "conversation" if body.get("conversation") else "previous_response_id"
    items = [(item, source) for item in history]
    items += [(item, f"input[{index}]") for index, item in enumerate(own)]
    toolbox = Toolbox(adjusted)
    toolbox.add(optional(body, "tools", list), "tools")
    text = optional(body, "text", dict) or {}
    options = _read_options(body, text)
    for item, at in items:
        if (kind := item.get("type")) in TOOL_LISTS:
            toolbox.add(optional(item, "tools", list, at), f"{at}.tools", is_loaded=True)
        elif kind == "compaction_trigger":
            raise invalid(at, "is a compaction_trigger, which must be the last item")
        elif kind == "configuration_update":
            options |= _read_update(item, at)
    hosted, body = read_hosted(body, items, adjusted, has_functions=not toolbox.is_empty)
    tools, choice = toolbox.offer(body)
    turns = read_turns(items, toolbox, adjusted)
    if instructions := optional(body, "instructions", str):
        turns.insert(0, Turn("system", [instructions]))
    is_empty = all(turn.role == "system" for turn in turns) if compaction == "now" else not turns
    if (is_empty or (body.get("input") is None and not history)) and not is_warm_up:
        raise invalid("input", "is required, and must hold a message")

    output = read_output_format(optional(text, "format", dict, "text"), "text.format")
    conversation = Conversation(turns, tools, choice, output, options, read_extension(body), hosted=hosted)
    generation = Generation(model, [conversation], bool(optional(body, "stream", bool)), adjusted)
    store = optional(body, "store", bool) is not False and can_store
    echo = _echo(body, conversation) | {"store": store}
    if echo["background"] and not store:
        raise invalid("background", "needs the response to be stored (`store`, and the proxy's responses.store)")
    return ResponsesRequest(generation, toolbox, own, echo, history, compaction, threshold, is_warm_up)


def conversation_id(body: Json) -> str | None:
    named = body.get("conversation")
    found = filled(named, "id", str, "conversation") if type(named) is dict else optional(body, "conversation", str)
    if found and body.get("previous_response_id"):
        raise invalid("conversation", "cannot be used together with 'previous_response_id'")
    return found


def checked_items(sent: list[Any], stored: Mapping[str, Json]) -> list[Json]:
    """Items to add to a conversation. One that a later turn would refuse is refused at once."""
    items = [(_resolved(item, at, stored), at) for item, at in objects(sent, "items")]
    toolbox = Toolbox({})
    for item, at in items:
        if (kind := item.get("type")) in TOOL_LISTS:
            toolbox.add(optional(item, "tools", list, at), f"{at}.tools")
        elif kind == "configuration_update":
            _read_update(item, at)
        elif kind == "compaction_trigger":
            raise invalid(at, "is a compaction_trigger, which belongs in a response's 'input'")
    read_turns(items, toolbox, {})
    return [item for item, _ in items]


def read_metadata(body: Json) -> dict[str, str]:
    metadata = optional(body, "metadata", dict) or {}
    if any(type(value) is not str for value in metadata.values()):
        raise invalid("metadata", "must map names to strings")
    return metadata


def _read_update(item: Json, at: str) -> Json:
    effort = read_effort(optional(item, "reasoning", dict, at) or {}, "effort", f"{at}.reasoning")
    return {"reasoning_effort": effort} if effort else {}


def _read_compaction(body: Json, own: list[Json], adjusted: dict[str, str]) -> tuple[Compaction | None, int | None]:
    """When to compact, and past how many tokens."""
    when: Compaction | None = "on_overflow" if one_of(body, "truncation", _TRUNCATIONS) == "auto" else None
    threshold = None
    for entry, at in objects(optional(body, "context_management", list), "context_management"):
        if filled(entry, "type", str, at) == "compaction":
            when, threshold = "at_threshold", integer(entry, "compact_threshold", 1, at=at)
        else:
            adjusted["context_management"] = "dropped"
    return "now" if own and own[-1].get("type") == "compaction_trigger" else when, threshold


def _resolved(item: Json, at: str, stored: Mapping[str, Json]) -> Json:
    reference = reference_of(item, at)
    if reference is None:
        return item
    if reference not in stored:
        raise BadRequest(
            f"'{at}' refers to an item that is not stored ({reference[:80]}): it has expired, belongs to another key "
            "or was never kept. Set the client's `store: false` option, and it will send its items in full.",
            at,
            "item_not_found",
        )
    return stored[reference]


def _read_options(body: Json, text: Json) -> Json:
    options = read_options(body | _CHAT_ONLY)
    if limit := integer(body, "max_output_tokens", 1):
        options["max_tokens"] = limit
    if verbosity := one_of(text, "verbosity", ("low", "medium", "high"), "text"):
        options["verbosity"] = verbosity
    alternatives = integer(body, "top_logprobs", 0, 20) or 0
    if "message.output_text.logprobs" in strings(body, "include") or alternatives:
        options["logprobs"] = alternatives
    return options


def _echo(body: Json, conversation: Conversation) -> Json:
    """The request's settings as a response repeats them.

    Open Responses requires every one of these keys. Tools appear as they are offered to the model.
    """
    options, choice = conversation.options, conversation.tool_choice
    effort = options.get("reasoning_effort")
    summary = one_of(optional(body, "reasoning", dict) or {}, "summary", _SUMMARIES, "reasoning")
    verbosity = {"verbosity": options["verbosity"]} if "verbosity" in options else {}
    return {
        "model": body["model"],
        **{name: optional(body, name, str) for name in _ECHOED_STRINGS},
        **{name: options.get(name, default) for name, default in _ECHOED_OPTIONS.items()},
        "max_output_tokens": options.get("max_tokens"),
        "max_tool_calls": integer(body, "max_tool_calls", 0),
        "top_logprobs": options.get("logprobs", 0),
        "tools": [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description or None,
                "parameters": tool.parameters,
                "strict": tool.strict,
            }
            for tool in conversation.tools
        ],
        "tool_choice": {"type": "function", "name": choice.name} if choice.name else choice.mode,
        "text": {"format": _echo_format(conversation.output), **verbosity},
        # Open Responses has no word for "minimal".
        "reasoning": {
            "effort": None if effort == "minimal" else effort,
            "summary": None if summary == "none" else summary,
        },
        "metadata": read_metadata(body),
        "truncation": one_of(body, "truncation", _TRUNCATIONS) or "disabled",
        "background": bool(optional(body, "background", bool)),
        **({"conversation": {"id": named}} if (named := conversation_id(body)) else {}),
        "service_tier": "default",
    }


def _echo_format(output: OutputFormat | None) -> Json:
    if output is None or output.schema is None:
        return {"type": "json_object" if output else "text"}
    described = {"name": output.name, "description": output.description or "", "strict": output.strict}
    return {"type": "json_schema", "schema": output.schema, **described}
