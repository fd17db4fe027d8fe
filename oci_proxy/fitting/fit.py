"""Fits a request to a model. What has to change keeps its meaning, and comes with notice."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Conversation, Tool, ToolCall, ToolChoice
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.events import Event
from oci_proxy.fitting.filters import AnswerCall, Filter, StopSequences, ToolCallTags, restore_tool_names
from oci_proxy.fitting.hosted import CitedSources, fit_hosted
from oci_proxy.fitting.openings import opening_filters
from oci_proxy.fitting.output_limit import without_output
from oci_proxy.fitting.tools import MAX_TOOLS, SchemaCache, fit_schemas, within_tool_limit
from oci_proxy.fitting.tuning import fit_options, report_tier
from oci_proxy.fitting.turns import fit_turns, prefill_of
from oci_proxy.fitting.wrapped_output import UnwrappedOutput, needs_wrapper, wrap
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.formats.base import ChatFormat
from oci_proxy.settings import Profile

ANSWER_TOOL = "final_answer"
ANSWER_TOOL_DESCRIPTION = "Gives your final answer to the user. Call it by itself, once you need no other tool."


@dataclass(slots=True)
class FittedRequest:
    """A request as it is sent to one model, with the filters that its reply must pass through."""

    format: ChatFormat
    conversation: Conversation
    adjusted: dict[str, str]
    filters: list[Filter]  # They apply to the reply in this order.
    stops: StopSequences | None  # This is also one of the filters.

    def filter(self, events: list[Event]) -> list[Event]:
        for step in self.filters:
            events = step(events)
        return events


def format_for(conversation: Conversation, profile: Profile) -> ChatFormat:
    forced = conversation.tool_choice.mode == "required"
    return CHAT_FORMATS[(forced and profile.forced_call_format) or profile.api_format]


def choices_per_call(conversation: Conversation, profile: Profile) -> int:
    return profile.max_choices if "n" in format_for(conversation, profile).options else 1


def fit(
    conversation: Conversation,
    model: ServedModel,
    profile: Profile,
    schema_bytes: int,
    new_id: Callable[[], str],
    schemas: SchemaCache | None = None,
) -> FittedRequest:
    """Fit a copy of the conversation to the model.

    The `profile` is the model's own, or one that is being tried after a refusal.
    """
    adjusted: dict[str, str] = {}
    if len(conversation.tools) > MAX_TOOLS:
        conversation = within_tool_limit(conversation, adjusted)
    wrapped = _with_wrapped_output(conversation, profile) if conversation.output else None
    if wrapped:
        conversation, adjusted["response_format.schema"] = wrapped, "rewritten"
    conversation, answer_tool = _separate_schema_from_tools(conversation, profile)
    chat_format = format_for(conversation, profile)
    if answer_tool:
        adjusted["response_format"] = "emulated"
    if conversation.hosted:
        conversation = fit_hosted(conversation, profile, adjusted)
    wanted = model.default_options | conversation.options
    fitted = replace(
        conversation,
        turns=fit_turns(conversation.turns, model.name, profile, chat_format, adjusted),
        options=fit_options(wanted, conversation, model.name, profile, chat_format, adjusted),
        extension=model.default_extension | conversation.extension,
    )
    _fit_tools(fitted, model.name, profile, chat_format)
    declared_types = None
    if fitted.tools or fitted.output:
        declared_types = fit_schemas(fitted, profile, chat_format, schema_bytes, schemas or SchemaCache(), adjusted)
    originals = _rename_tools(fitted, profile)

    filters = opening_filters(conversation, profile)
    # The client's prefill has no wrapper, so a repeat of it is looked for once the wrapper is off.
    after_unwrapping = [filters.pop()] if wrapped and prefill_of(conversation.turns).lstrip() else []
    # The proxy applies stop sequences even where OCI does, because Cohere leaves the match in its text and no format
    # says which sequence matched.
    stops = StopSequences(wanted["stop"]) if wanted.get("stop") else None
    if stops:
        filters.append(stops)
    if profile.tool_call_tags and fitted.tools and fitted.tool_choice.mode != "none":
        filters.append(ToolCallTags({tool.name for tool in fitted.tools}, new_id))
    if originals:
        filters.append(restore_tool_names(originals))
    if declared_types:
        filters.append(declared_types)
    if answer_tool:
        filters.append(AnswerCall(answer_tool))
    if wrapped and (fitted.output or answer_tool):
        filters += [UnwrappedOutput(), *after_unwrapping]
    if tier := fitted.options.get("service_tier"):
        filters.append(partial(report_tier, tier))
    if wanted.get("max_tokens") == 0:
        filters.append(without_output)
    if fitted.hosted and any(tool.needs_sources for tool in fitted.hosted):
        filters.append(CitedSources())
    return FittedRequest(chat_format, fitted, adjusted, filters, stops)


def _with_wrapped_output(conversation: Conversation, profile: Profile) -> Conversation | None:
    """The conversation with an object around its output schema, if the model or the answer tool needs one."""
    output = conversation.output
    is_tool = not profile.schema_with_tools and conversation.tools and conversation.tool_choice.mode == "auto"
    if not (output and output.schema and (profile.object_output or is_tool) and needs_wrapper(output.schema)):
        return None
    return replace(conversation, output=replace(output, schema=wrap(output.schema)))


def _separate_schema_from_tools(conversation: Conversation, profile: Profile) -> tuple[Conversation, str | None]:
    """Remove the output schema or the tools, for a model that does not take both.

    The second result is the name of the tool that stands in for the schema, if there is one.
    """
    output, mode = conversation.output, conversation.tool_choice.mode
    if profile.schema_with_tools or not (output and conversation.tools):
        return conversation, None
    if mode == "none":
        return replace(conversation, tools=[]), None
    name = ANSWER_TOOL
    while any(tool.name == name for tool in conversation.tools):
        name += "_"
    if mode == "required":  # The reply will call one of the client's tools, so the schema has no answer to apply to.
        return replace(conversation, output=None), name
    can_force = CHAT_FORMATS[profile.forced_call_format or profile.api_format].forces_calls
    has_room = len(conversation.tools) < MAX_TOOLS
    if not (can_force and has_room and output.schema and output.schema.get("type", "object") == "object"):
        return conversation, None  # No tool can guarantee this output, so both are sent and OCI decides.
    answer = Tool(name, f"{ANSWER_TOOL_DESCRIPTION} {output.description or ''}".strip(), output.schema)
    tools = [*conversation.tools, answer]
    return replace(conversation, tools=tools, tool_choice=ToolChoice("required"), output=None), name


def _fit_tools(conversation: Conversation, model_name: str, profile: Profile, chat_format: ChatFormat) -> None:
    choice = conversation.tool_choice
    if conversation.tools and not profile.tools:
        if choice.mode != "none":
            raise BadRequest(f"'tools' is not supported by {model_name}.", "tools", "unsupported_parameter")
        conversation.tools = []
    if choice.mode == "required" and not chat_format.forces_calls:
        problem = f"'tool_choice' cannot require a call on {model_name}, whose format is {chat_format.name}."
        raise BadRequest(problem, "tool_choice", "unsupported_parameter")
    if choice.name and not chat_format.names_calls:
        conversation.tools = [tool for tool in conversation.tools if tool.name == choice.name]
        conversation.tool_choice = ToolChoice("required")


def _rename_tools(conversation: Conversation, profile: Profile) -> dict[str, str]:
    """Give each tool a name that the model accepts, and return a map from the new names to the originals."""
    names = {tool.name for tool in conversation.tools}
    names.update([part.name for turn in conversation.turns for part in turn.parts if type(part) is ToolCall])
    if not names:
        return {}
    start, rest, length = profile.tool_name_start, profile.tool_name_characters, profile.tool_name_length
    valid = re.compile(f"[{start}][{rest}]{{0,{length - 1}}}").fullmatch
    renamed = {}
    for name in sorted(name for name in names if not valid(name)):
        new = re.sub(f"[^{rest}]", "_", name)
        new = new if valid(new[:1]) else f"t{new}"
        if len(new) > length or new in names:
            new = f"{new[: max(1, length - 9)]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        names.add(new)
        renamed[name] = new
    if not renamed:
        return {}

    for tool in conversation.tools:  # These are copies that fit_schemas made, so they may be changed.
        tool.name = renamed.get(tool.name, tool.name)
    if (chosen := conversation.tool_choice.name) in renamed:
        conversation.tool_choice = ToolChoice("required", renamed[chosen])
    for at, turn in enumerate(conversation.turns):
        if turn.role == "assistant":
            parts = [
                replace(part, name=renamed.get(part.name, part.name)) if type(part) is ToolCall else part
                for part in turn.parts
            ]
            conversation.turns[at] = replace(turn, parts=parts)
    return {new: old for old, new in renamed.items()}
