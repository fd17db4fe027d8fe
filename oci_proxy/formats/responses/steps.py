"""Reads the items in which OCI reports a hosted tool's work, and fills in what a vendor leaves out."""

from typing import Any

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.hosted import HostedCall

_FILE_FIELDS = ("file_id", "filename", "text", "score", "attributes")


def read_step(item: Json) -> HostedCall | None:
    """None for an item of a type that is not known."""
    failed = item.get("status") in ("failed", "incomplete") or bool(item.get("error"))
    match item.get("type"):
        case "web_search_call":
            return HostedCall("web_search", {"action": _action(item)}, failed)
        # The proxy offers no custom tools here, and xAI's own API reports a search of X as a call to one.
        case "x_search_call" | "custom_tool_call":
            return HostedCall("x_search", {"action": _action(item)}, failed)
        case "file_search_call":
            queries = [str(query) for query in item.get("queries") or ()]
            results = [_file(result) for result in item.get("results") or ()]
            return HostedCall("file_search", {"queries": queries, "results": results}, failed)
        case "code_interpreter_call":
            outputs = [_output(output) for output in item.get("outputs") or ()]
            return HostedCall("code_interpreter", _texts(item, "code", "container_id") | {"outputs": outputs}, failed)
        case "mcp_call":
            fields = _texts(item, "server_label", "name", "arguments", "output")
            error = item.get("error") and {"type": "mcp_tool_execution_error", "content": _text(item["error"])}
            approval = {"approval_request_id": _text(item.get("approval_request_id")) or None}
            return HostedCall("mcp", fields | {"error": error or None} | approval, failed)
        case "mcp_list_tools":
            tools = [
                _texts(tool, "name", "description") | {"input_schema": dict(tool.get("input_schema") or {})}
                for tool in item.get("tools") or ()
            ]
            listing = {"tools": tools, "error": _text(item.get("error")) or None}
            return HostedCall("mcp_list_tools", _texts(item, "server_label") | listing, failed)
        case "mcp_approval_request":
            return HostedCall("mcp_approval_request", _texts(item, "server_label", "name", "arguments"))
    return None


def _text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else jsonio.dumps(value)


def _texts(source: Json, *names: str) -> Json:
    return {name: _text(source.get(name)) for name in names}


def _action(item: Json) -> Json:
    action = item.get("action") or jsonio.as_object(_text(item.get("arguments") or item.get("input"))) or {}
    if action.get("type") == "open_page":
        return {"type": "open_page", **_texts(action, "url")}
    if action.get("type") in ("find", "find_in_page"):
        return {"type": "find_in_page", **_texts(action, "url", "pattern")}
    query = _text(action.get("query") or next(iter(action.get("queries") or ()), None))
    sources = [source_body(one["url"], one.get("title")) for one in action.get("sources") or () if one.get("url")]
    return {"type": "search", "query": query, "sources": sources}


def source_body(url: Any, title: Any) -> Json:
    return {"type": "url", "url": _text(url)} | ({"title": _text(title)} if title else {})


def _file(result: Json) -> Json:
    return {name: result[name] for name in _FILE_FIELDS if result.get(name) is not None}


def _output(output: Json) -> Json:
    if output.get("type") == "image":
        return {"type": "image", **_texts(output, "url")}
    return {"type": "logs", **_texts(output, "logs")}
