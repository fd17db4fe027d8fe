"""Hosted tools in the Responses API: in a request, in its history, and as output items."""

import re
from collections.abc import Sequence

from oci_proxy.apis.fields import filled, integer, invalid, objects, optional, required, unsupported
from oci_proxy.apis.hosted import recap, skipped_tools
from oci_proxy.apis.openai import citation_body
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Block, Choice
from oci_proxy.core.hosted import HostedCall, HostedTool

# For each kind of item that records a hosted tool's work: the fields that tell a later model what happened.
RECORDS = {
    "web_search_call": ("action",),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "mcp_call": ("server_label", "name", "arguments", "output", "error"),
    "mcp_list_tools": (),
    "mcp_approval_request": (),
    "mcp_approval_response": (),
    # OCI runs none of these, but a conversation that began with OpenAI may hold them.
    "image_generation_call": ("revised_prompt",),
    "program": ("code",),
    "program_output": ("result",),
    "clock_call": (),
    "clock_call_output": ("output",),
}
# For each kind of step: its item's type, and the prefix of that item's id. OpenAI has no item for a search of X.
_ITEMS = {
    "web_search": ("web_search_call", "ws"),
    "x_search": ("web_search_call", "ws"),
    "file_search": ("file_search_call", "fs"),
    "code_interpreter": ("code_interpreter_call", "ci"),
    "mcp": ("mcp_call", "mcp"),
    "mcp_list_tools": ("mcp_list_tools", "mcpl"),
    "mcp_approval_request": ("mcp_approval_request", "mcpr"),
}
_OWN_APPROVAL_ID = r"mcpr_[0-9a-f]+_[0-9]+"
_RESULTS = ("results", "outputs", "output", "error")


def read_hosted(
    body: Json, items: Sequence[tuple[Json, str]], adjusted: dict[str, str], *, has_functions: bool
) -> tuple[tuple[HostedTool, ...], Json]:
    """The hosted tools on offer, which are those that the toolbox skipped, and the body with the choice that is left.

    A choice that only a hosted tool can meet is noted on that tool, since whether it can run depends on the model.
    """
    # Every deferred tool is offered from the start, so a model lacks nothing without a tool search.
    tools = [_hosted_tool(tool, at) for tool, at in skipped_tools(body, adjusted) if tool["type"] != "tool_search"]
    _attach_approvals(tools, items)
    wanted = body.get("tool_choice")
    if not tools or wanted == "none":
        return (), body
    tools[0].max_calls = integer(body, "max_tool_calls", 0)
    if type(wanted) is not dict:
        forced = tools if wanted == "required" and not has_functions else []
    elif wanted.get("type") == "allowed_tools":
        listed = [one for one, _ in objects(required(wanted, "tools", list, "tool_choice"), "tool_choice.tools")]
        tools = [tool for tool in tools if wanted.get("mode") != "none" and any(_names(one, tool) for one in listed)]
        only_hosted = all(any(_names(one, tool) for tool in tools) for one in listed)
        forced = tools if wanted.get("mode") == "required" and only_hosted else []
    else:
        forced = [tool for tool in tools if _names(wanted, tool)]
        if forced and (name := optional(wanted, "name", str, "tool_choice")):
            _narrow(forced[0], name)
    for tool in forced:
        tool.forced = True
    return tuple(tools), body | {"tool_choice": "auto"} if forced else body


def _hosted_tool(tool: Json, at: str) -> HostedTool:
    fields = dict(tool)
    tool_type = fields.pop("type")
    return HostedTool(_kind(tool_type), at, f"tools.{tool_type}", fields)


def _kind(tool_type: str) -> str:
    return "web_search" if tool_type.startswith("web_search") else tool_type


def _names(choice: Json, tool: HostedTool) -> bool:
    same_server = choice.get("server_label") == tool.fields.get("server_label")
    return _kind(str(choice.get("type"))) == tool.kind and same_server


def _narrow(server: HostedTool, name: str) -> None:
    allowed = server.fields.get("allowed_tools")
    if type(allowed) is list and name not in allowed:
        raise invalid("tool_choice.name", "names a tool that the server's 'allowed_tools' leaves out")
    server.fields["allowed_tools"] = allowed | {"tool_names": [name]} if type(allowed) is dict else [name]


def _attach_approvals(tools: list[HostedTool], items: Sequence[tuple[Json, str]]) -> None:
    """Give each MCP server the decisions that the model has not acted on yet."""
    requests: dict[str, Json] = {}
    for decision, at in reversed(items):
        if decision.get("role") == "assistant" or decision.get("type") in ("mcp_call", "function_call"):
            return
        if decision.get("type") != "mcp_approval_response":
            continue
        request_id, path = filled(decision, "approval_request_id", str, at), f"{at}.approval_request_id"
        if not re.fullmatch(_OWN_APPROVAL_ID, request_id):
            raise unsupported(path, "it is not the id of an approval request that the proxy made")
        requests = requests or {
            str(one.get("id")): one for one, _ in items if one.get("type") == "mcp_approval_request"
        }
        if (asked := requests.get(request_id)) is None:
            raise invalid(path, "must name an 'mcp_approval_request' item of this conversation")
        call = {name: required(asked, name, str, path) for name in ("id", "server_label", "name", "arguments")}
        servers = (tool for tool in tools if tool.kind == "mcp")
        server = next((tool for tool in servers if tool.fields.get("server_label") == call["server_label"]), None)
        if server is None:
            raise invalid("tools", "must hold the MCP server whose call is approved or denied")
        verdict = {"approve": required(decision, "approve", bool, at), "reason": optional(decision, "reason", str, at)}
        server.approvals.append((call, verdict))


def replayed(kind: str, item: Json, adjusted: dict[str, str]) -> str | None:
    """What a model is told of one of the `RECORDS` in the history."""
    facts = {name: item.get(name) for name in RECORDS[kind]}
    text = recap(kind, facts | {"failed": item.get("status") == "failed"})
    if not kind.startswith("mcp_approval"):  # A pending approval travels with its tool, and a call records the rest.
        adjusted[f"input.{kind}"] = "as_text" if text else "skipped"
    return text


def output_item(call: HostedCall, unique: str, *, is_done: bool = True) -> Json:
    kind, prefix = _ITEMS[call.kind]
    item = {"id": f"{prefix}_{unique}", "type": kind, **call.fields}
    if kind.endswith("_call"):
        item["status"] = "in_progress" if not is_done else "failed" if call.failed else "completed"
    return item if is_done else item | {name: None for name in _RESULTS if name in item}


def annotations(choice: Choice, block: Block) -> list[Json]:
    """The citations that begin in a text block, placed within it. Those past the answer's end go to its first."""
    texts = [one for one in choice.blocks if one.kind == "text"]
    lengths = [sum(map(len, one.pieces)) for one in texts]
    at = next(at for at, one in enumerate(texts) if one is block)
    start, end, total = sum(lengths[:at]), sum(lengths[: at + 1]), sum(lengths)
    found = []
    for cited in choice.citations:
        if not (start <= cited.start < end or (at == 0 and cited.start >= total)):
            continue
        if cited.file_id:
            file = {"file_id": cited.file_id, "filename": cited.title}
            found.append({"type": "file_citation", **file, "index": cited.end - start})
        else:
            span = {"start_index": cited.start - start, "end_index": cited.end - start}
            found.append({"type": "url_citation", **citation_body(cited), **span})
    return found


def progress(call: HostedCall) -> list[tuple[str, Json]]:
    """The events between an item's `added` and its `done`: the end of each one's type, and its own fields."""
    kind = _ITEMS[call.kind][0]
    if kind == "mcp_approval_request":
        return []
    steps: list[tuple[str, Json]] = [(f"{kind}.in_progress", {})]
    if kind == "code_interpreter_call":
        steps += [(f"{kind}_code.done", {"code": call.fields["code"]}), (f"{kind}.interpreting", {})]
    elif kind == "mcp_call":
        steps.append((f"{kind}_arguments.done", {"arguments": call.fields["arguments"]}))
    elif kind.endswith("search_call"):
        steps.append((f"{kind}.searching", {}))
    if not call.failed:
        steps.append((f"{kind}.completed", {}))
    elif kind.startswith("mcp"):  # The other tools have no event for a failure.
        steps.append((f"{kind}.failed", {}))
    return steps
