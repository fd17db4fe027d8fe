"""A Messages request, decoded."""

from collections.abc import Iterator
from typing import Any, Literal

from oci_proxy.apis.base import Generation
from oci_proxy.apis.fields import filled, invalid, objects, one_of, optional, required, unsupported
from oci_proxy.apis.messages.client_tools import CLIENT_TOOLS, as_function
from oci_proxy.apis.messages.content import read_system, read_turns, tool_changes
from oci_proxy.apis.messages.hosted import read_hosted
from oci_proxy.apis.openai import check_tools, read_output_format, tool_choice_of
from oci_proxy.apis.options import read_effort, read_extension, read_options, read_stops
from oci_proxy.core.conversation import Conversation, Json, Tool, ToolChoice
from oci_proxy.core.errors import ProxyError

_SHARED_OPTIONS = ("max_tokens", "temperature", "top_p", "top_k", "thinking")
_DROPPED = ("context_management", "speed", "inference_geo", "fallbacks", "resumption")


def decode(body: Json) -> Generation:
    if body.get("thread") is not None:
        raise ProxyError(
            400,
            "'thread' is not supported: send the whole conversation in 'messages'.",
            code="unsupported_parameter",
            param="thread",
            # This code makes Anthropic's SDK resend the whole conversation.
            details={"error_code": "thread_unsupported_request"},
        )
    if body.get("container"):
        raise unsupported("container", "each request that runs code gets a new container")
    if body.get("compaction"):
        raise unsupported("compaction", "ask the model for a summary, and send that in place of the earlier messages")
    model = filled(body, "model", str)
    adjusted = {name: "dropped" for name in _DROPPED if body.get(name)}
    if body.get("mcp_servers"):
        adjusted["mcp_servers"] = "skipped"
    config = optional(body, "output_config", dict) or {}
    if config.get("task_budget"):
        adjusted["output_config.task_budget"] = "dropped"
    output = read_output_format(optional(config, "format", dict, "output_config"), "output_config.format")
    output = output or read_output_format(optional(body, "output_format", dict), "output_format")
    tools = _read_tools(body, adjusted)
    hosted, body = read_hosted(body, adjusted, has_functions=bool(tools))
    turns = read_system(body) + read_turns(body["messages"], adjusted)
    if not turns:
        raise invalid("messages", "must hold some content")
    conversation = Conversation(
        turns,
        tools,
        _read_choice(body, tools),
        output,
        _read_options(body, config),
        read_extension(body),
        needs_matched_stop=True,
        hosted=hosted,
    )
    return Generation(model, [conversation], bool(optional(body, "stream", bool)), adjusted)


def thinking_display(body: Json) -> Literal["shown", "omitted", "off"]:
    thinking = optional(body, "thinking", dict) or {}
    if thinking.get("type") in (None, "disabled"):
        return "off"
    return "omitted" if thinking.get("display") == "omitted" else "shown"


def _read_options(body: Json, config: Json) -> Json:
    shared = {name: body.get(name) for name in _SHARED_OPTIONS}
    if type(shared["max_tokens"]) is int and shared["max_tokens"] == 0:  # This only warms the prompt cache.
        options = read_options(shared | {"max_tokens": None}) | {"max_tokens": 0}
    else:
        options = read_options(shared)
    effort = read_effort(config, "effort", "output_config")
    if effort and options.get("reasoning_effort") != "none":
        options["reasoning_effort"] = effort
    if stops := read_stops(body, "stop_sequences"):
        options["stop"] = stops
    if optional(optional(body, "tool_choice", dict) or {}, "disable_parallel_tool_use", bool, "tool_choice"):
        options["parallel_tool_calls"] = False
    return options


def _read_tools(body: Json, adjusted: dict[str, str]) -> list[Tool]:
    """The tools on offer at the end of the conversation. A deferred one is offered from the start."""
    listed = [_read_tool(tool, at, adjusted) for tool, at in objects(optional(body, "tools", list), "tools")]
    check_tools(list(filter(None, listed)), ToolChoice())
    tools = {tool.name: tool for tool in listed if tool}
    offered: dict[str, bool] = {}
    for block, at in tool_changes(filled(body, "messages", list)):
        change, at = required(block, "tool", dict, at), f"{at}.tool"
        definition = optional(change, "definition", dict, at)
        if definition and (tool := _read_tool(definition, f"{at}.definition", adjusted)):
            tools[tool.name], offered[tool.name] = tool, True
        elif change.get("type") == "tool_reference":
            offered[filled(change, "name", str, at)] = block.get("type") == "tool_addition"
    if any(tool.deferred for tool in tools.values()):
        for name in tools.keys() & {*offered, *_referenced_tools(body["messages"])}:
            tools[name].deferred = False
    return [tool for name, tool in tools.items() if offered.get(name, True)]


def _referenced_tools(messages: list[Json]) -> Iterator[str]:
    """The tools that a search has loaded, by the references in its result."""
    pending: list[Any] = list(messages)
    while pending:
        block = pending.pop()
        if type(block) is dict:
            if block.get("type") == "tool_reference" and type(block.get("tool_name")) is str:
                yield block["tool_name"]
            inner = block.get("content") or block.get("tool_references")
            pending += inner if type(inner) is list else [inner]


def _read_tool(tool: Json, at: str, adjusted: dict[str, str]) -> Tool | None:
    kind = optional(tool, "type", str, at) or "custom"
    if kind == "custom" or tool.get("input_schema") is not None:
        name, description = filled(tool, "name", str, at), optional(tool, "description", str, at) or ""
        schema = required(tool, "input_schema", dict, at) or {"type": "object", "properties": {}}
        return Tool(
            name, description, schema, bool(optional(tool, "strict", bool, at)), tool.get("defer_loading") is True
        )
    if kind.startswith(CLIENT_TOOLS):
        return as_function(kind, tool, at)
    if kind.startswith("computer_"):
        raise unsupported(f"{at}.type", "only Claude knows this tool, so define it with an 'input_schema'")
    if kind == "function":
        raise invalid(at, "is in OpenAI's shape; this API takes 'name', 'description' and 'input_schema'")
    adjusted[f"tools.{kind}"] = "skipped"
    return None


def _read_choice(body: Json, tools: list[Tool]) -> ToolChoice:
    wanted = optional(body, "tool_choice", dict) or {}
    mode = one_of(wanted, "type", ("auto", "any", "tool", "none"), "tool_choice")
    if mode == "tool":
        choice = ToolChoice("required", filled(wanted, "name", str, "tool_choice"))
    else:
        choice = tool_choice_of(mode)
    check_tools(tools, choice)
    return choice
