"""Plays hosted tools. Nothing is searched, run or fetched, and every result says that it is the emulator's."""

import re
from dataclasses import dataclass, field

from oci_proxy.emulator.compatible import Project
from oci_proxy.emulator.errors import ApiError, Json
from oci_proxy.emulator.models import Switches
from oci_proxy.emulator.prompt import dump

PAGE = {"url": "https://example.com/emulated-page", "title": "An emulated page"}
POST = {"url": "https://example.com/emulated-post", "title": "An emulated post"}
MCP_TOOL = "echo"
_CUES = {"web_search": "search", "x_search": "posts", "file_search": "files", "code_interpreter": "code"}


@dataclass(slots=True)
class Work:
    """What the hosted tools did for one response."""

    items: list[Json] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    annotations: list[Json] = field(default_factory=list)
    awaits_approval: bool = False


def run_tools(body: Json, question: str, project: Project, switches: Switches) -> Work:
    """Runs the tools that the question mentions. If it mentions none, the first runs, unless a function may instead."""
    work, tools = Work(), body.get("tools", [])
    hosted = [tool for tool in tools if tool["type"] != "function"]
    words = set(re.findall(r"[\w-]+", question.lower()))
    chosen = [tool for tool in hosted if _CUES.get(tool["type"], tool.get("server_label")) in words]
    if not chosen and len(hosted) == len(tools):
        chosen = hosted[:1]
    query, included = question[-80:], body.get("include", [])
    for tool in chosen[: body.get("max_tool_calls")]:
        if tool["type"] == "mcp":
            _mcp(work, tool, query, body["input"], switches)
        elif tool["type"] == "file_search":
            _file_search(work, tool, query, project, "file_search_call.results" in included)
        elif tool["type"] == "code_interpreter":
            outputs = [{"type": "logs", "logs": "42\n"}] if "code_interpreter_call.outputs" in included else None
            run = {"code": "print(6 * 7)", "outputs": outputs, "container_id": f"cntr_{project.region_key}_emulator"}
            work.items.append({"type": "code_interpreter_call", **run})
            work.findings.append("the emulated code printed 42")
        else:
            _search(work, tool["type"], query, "web_search_call.action.sources" in included, switches)
    return work


def _search(work: Work, kind: str, query: str, wants_sources: bool, switches: Switches) -> None:
    found = PAGE if kind == "web_search" else POST
    item: Json = {"type": f"{kind}_call", "action": {"type": "search", "query": query}}
    if kind == "x_search" and switches.x_search_as_custom_call:
        item = {"type": "custom_tool_call", "name": "x_keyword_search", "input": dump({"query": query})}
    elif wants_sources and not switches.search_without_sources:
        item["action"]["sources"] = [{"type": "url", "url": found["url"]}]
    work.items.append(item)
    work.findings.append(found["title"].lower())
    work.annotations.append({"type": "url_citation", **found})


def _file_search(work: Work, tool: Json, query: str, project: Project, wants_results: bool) -> None:
    results = [
        {"file_id": f"file-{project.region_key}-{number}", "filename": name, "text": text}
        | {"score": 1.0, "attributes": {}, "vector_store_id": store}
        for store in tool["vector_store_ids"]
        for number, (name, text) in enumerate(project.vector_stores[store].items())
    ]
    work.items.append({"type": "file_search_call", "queries": [query], "results": results if wants_results else None})
    for result in results[:1]:
        work.findings.append(str(result["text"]))
        work.annotations.append({"type": "file_citation", "file_id": result["file_id"], "filename": result["filename"]})


def _mcp(work: Work, server: Json, query: str, items: list[Json] | str, switches: Switches) -> None:
    label = {"server_label": server["server_label"]}
    if switches.mcp_server_down:
        raise ApiError("Error retrieving tool list from MCP server", 424, "external_connector_error")
    listed = {"name": MCP_TOOL, "description": "Repeats its text.", "input_schema": {"type": "object"}}
    work.items.append({"type": "mcp_list_tools", **label, "tools": [listed]})
    call = label | {"name": MCP_TOOL, "arguments": dump({"text": query})}
    decision = items[-1] if isinstance(items, list) and items[-1]["type"] == "mcp_approval_response" else {}
    if not decision and server.get("require_approval") != "never":
        work.items.append({"type": "mcp_approval_request", **call})
        work.awaits_approval = True
    elif decision.get("approve", True):
        output = f"The emulated server heard: {query}"
        approval = {"approval_request_id": decision.get("approval_request_id")}
        work.items.append({"type": "mcp_call", **call, "output": output, **approval})
        work.findings.append(output)
