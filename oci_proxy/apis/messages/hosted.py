"""Anthropic's server tools: in a request, in its history, and as content blocks."""

from typing import Any, assert_never

from oci_proxy.apis.fields import filled, integer, objects, optional, strings
from oci_proxy.apis.hosted import MAX_TOOLS, recap, skipped_tools, too_many
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Usage
from oci_proxy.core.hosted import HostedCall, HostedTool

_UNAVAILABLE = {"error_code": "unavailable"}


def read_hosted(body: Json, adjusted: dict[str, str], *, has_functions: bool) -> tuple[tuple[HostedTool, ...], Json]:
    """The server tools on offer, which are those that were skipped, and the body with the choice that is left.

    A choice that only a server tool can meet is noted on that tool, since whether it can run depends on the model.
    """
    skipped, listed = skipped_tools(body, adjusted), optional(body, "mcp_servers", list)
    if not (skipped or listed):
        return (), body
    if len(listed or ()) > MAX_TOOLS:
        raise too_many("mcp_servers")
    # Every deferred tool is offered from the start, so a model lacks nothing without a tool search.
    named = [
        (tool.get("name"), _server_tool(tool, at))
        for tool, at in skipped
        if not tool["type"].startswith(("mcp_toolset", "tool_search"))
    ]
    toolsets = [(tool, at) for tool, at in skipped if tool["type"] == "mcp_toolset"]
    servers = [_mcp(*server, toolsets) for server in objects(listed, "mcp_servers")]
    tools = [tool for _, tool in named] + [server for server in servers if server.fields["allowed_tools"] != []]
    if servers:
        adjusted.pop("tools.mcp_toolset", None)  # The servers' own notice stands for their toolsets.
    wanted = optional(body, "tool_choice", dict) or {}
    if wanted.get("type") == "none":
        return (), body
    if wanted.get("type") == "tool":
        forced = [tool for name, tool in named if name == wanted.get("name")]
    else:
        forced = tools if wanted.get("type") == "any" and not has_functions else []
    for tool in forced:
        tool.forced = True
    return tuple(tools), body | {"tool_choice": wanted | {"type": "auto"}} if forced else body


def _server_tool(tool: Json, at: str) -> HostedTool:
    kind, notice = tool["type"].rstrip("0123456789").removesuffix("_"), f"tools.{tool['type']}"
    if kind != "web_search":
        return HostedTool("code_interpreter" if kind == "code_execution" else kind, at, notice)
    domains = {
        "allowed_domains": strings(tool, "allowed_domains", at),
        "excluded_domains": strings(tool, "blocked_domains", at),
    }
    filters = {name: listed for name, listed in domains.items() if listed}
    fields = {"filters": filters or None, "user_location": tool.get("user_location")}
    return HostedTool(kind, at, notice, fields, max_calls=integer(tool, "max_uses", 1, at=at), needs_sources=True)


def _mcp(server: Json, at: str, toolsets: list[tuple[Json, str]]) -> HostedTool:
    name = filled(server, "name", str, at)
    old = optional(server, "tool_configuration", dict, at) or {}
    allowed = [] if old.get("enabled") is False else old.get("allowed_tools")
    disabled = []
    for toolset, path in toolsets:
        if toolset.get("mcp_server_name") != name:
            continue
        configs = optional(toolset, "configs", dict, path) or {}
        enabled = {tool: (optional(configs, tool, dict, f"{path}.configs") or {}).get("enabled") for tool in configs}
        if (optional(toolset, "default_config", dict, path) or {}).get("enabled") is False:
            allowed = [tool for tool, switch in enabled.items() if switch is True]
        else:
            disabled += [tool for tool, switch in enabled.items() if switch is False]
    fields = {
        "server_label": name,
        "server_url": filled(server, "url", str, at),
        "authorization": optional(server, "authorization_token", str, at),
        "allowed_tools": allowed,
        "disabled_tools": disabled or None,
        "require_approval": "never",  # This API has no step for an approval.
    }
    return HostedTool("mcp", at, "mcp_servers", fields)


def replayed(kind: str, block: Json, adjusted: dict[str, str]) -> list[str]:
    """What a model is told of a server tool's block in the history."""
    if kind.endswith("_tool_use"):
        text = recap(f"call to {block.get('name')}", {"input": block.get("input")})
    else:
        text = recap(kind, {"content": _readable(block.get("content")), "failed": block.get("is_error")})
    adjusted[f"messages.{kind}"] = "as_text" if text else "skipped"
    return [text] if text else []


def _readable(content: Any) -> Any:
    """The content without what only Anthropic can decrypt, and without encoded files."""
    if type(content) is list:
        return [_readable(item) for item in content]
    if type(content) is not dict:
        return content
    if content.get("type") == "base64":
        return "(a file)"
    return {key: _readable(value) for key, value in content.items() if not key.startswith("encrypted_")}


def content_blocks(call: HostedCall, unique: str) -> list[Json]:
    """The block of a server tool's call, and the block of its result."""
    fields, use_id = call.fields, f"srvtoolu_{unique}"
    use: Json = {"type": "server_tool_use", "id": use_id}
    content: Any
    match call.kind:
        case "web_search" | "x_search":
            action = fields["action"]
            use |= {"name": "web_search", "input": {"query": action.get("query") or action.get("url") or ""}}
            content = [_search_result(source) for source in action.get("sources", ())]
        case "code_interpreter":
            use |= {"name": "code_execution", "input": {"code": fields["code"]}}
            logs = "\n".join(output["logs"] for output in fields["outputs"] if "logs" in output)
            content = {"type": "code_execution_result", "stdout": logs, "stderr": "", "return_code": 0, "content": []}
        case "mcp":
            return _mcp_blocks(call, f"mcptoolu_{unique}")
        case "file_search" | "mcp_list_tools" | "mcp_approval_request":
            return []
        case _:
            assert_never(call.kind)
    result = f"{use['name']}_tool_result"
    if call.failed:
        content = {"type": f"{result}_error", **_UNAVAILABLE}
    return [use, {"type": result, "tool_use_id": use_id, "content": content}]


def _search_result(source: Json) -> Json:
    page = {"url": source["url"], "title": source.get("title") or source["url"], "page_age": None}
    return {"type": "web_search_result", **page, "encrypted_content": ""}


def _mcp_blocks(call: HostedCall, use_id: str) -> list[Json]:
    fields = call.fields
    use = {"id": use_id, "name": fields["name"], "server_name": fields["server_label"]}
    text = fields["output"] or (fields["error"] or {}).get("content") or ""
    result = {"tool_use_id": use_id, "is_error": call.failed, "content": [{"type": "text", "text": text}]}
    return [
        {"type": "mcp_tool_use", **use, "input": jsonio.as_object(fields["arguments"]) or {}},
        {"type": "mcp_tool_result", **result},
    ]


def block_events(block: Json, index: int) -> list[Json]:
    """The events that stream one of `content_blocks`. Clients read a call's input from its deltas alone."""
    if "input" not in block:
        events: list[Json] = [{"type": "content_block_start", "content_block": block}]
    else:
        delta = {"type": "input_json_delta", "partial_json": jsonio.dumps(block["input"])}
        events = [
            {"type": "content_block_start", "content_block": block | {"input": {}}},
            {"type": "content_block_delta", "delta": delta},
        ]
    return [event | {"index": index} for event in (*events, {"type": "content_block_stop"})]


def tool_usage(usage: Usage) -> Json:
    searches = usage.hosted_calls.count("web_search")
    return {"server_tool_use": {"web_search_requests": searches, "web_fetch_requests": 0}} if searches else {}
