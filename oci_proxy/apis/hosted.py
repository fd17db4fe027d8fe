"""Hosted tools in a request: which of their fields may reach OCI, and how their past work is told to any model.

All of the proxy's callers are one principal to OCI. So a field is sent only if it is listed here, and a field that
names something stored at OCI is refused. Vector stores are the exception, and the gateway checks those against the key.
"""

from collections.abc import Mapping
from typing import Any

from oci_proxy.apis.fields import filled, invalid, optional, strings, unsupported
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.hosted import CHAT_SEARCH, HostedTool

MAX_RECAP_LENGTH = 20_000
MAX_TOOLS = 128
_SHARED_THINGS = "every caller of the proxy is one principal to OCI, so ids of things that it stores are not passed on"
_SENT: Mapping[str, tuple[str, ...]] = {
    "web_search": ("filters", "enable_image_understanding"),
    "x_search": (
        *("allowed_x_handles", "excluded_x_handles", "from_date", "to_date"),
        *("enable_image_understanding", "enable_video_understanding"),
    ),
    "code_interpreter": ("container",),
    "file_search": ("vector_store_ids", "max_num_results", "ranking_options", "filters"),
    "mcp": (
        *("server_label", "server_url", "server_description", "authorization", "headers"),
        *("allowed_tools", "require_approval"),
    ),
}


def skipped_tools(body: Json, adjusted: dict[str, str]) -> list[tuple[Json, str]]:
    """The tools that were not taken as functions, each with its path. The request's `tools` have been read already."""
    kinds = [notice.removeprefix("tools.") for notice in adjusted if notice.startswith("tools.")]
    if len(kinds) > MAX_TOOLS:
        raise too_many("tools")
    listed = enumerate(body.get("tools") or () if kinds else ())
    skipped = [(tool, f"tools[{index}]") for index, tool in listed if tool.get("type") in kinds]
    if len(skipped) > MAX_TOOLS:
        raise too_many("tools")
    return skipped


def too_many(path: str) -> BadRequest:
    return invalid(path, f"may hold at most {MAX_TOOLS} hosted tools")


def chat_search(options: Json) -> tuple[HostedTool, ...]:
    """The search that chat's `web_search_options` asks for."""
    if (search := options.get(CHAT_SEARCH)) is None:
        return ()
    fields = {"search_context_size": search["size"], "user_location": search["place"] or None}
    return (HostedTool("web_search", CHAT_SEARCH, CHAT_SEARCH, fields),)


def checked_fields(tool: HostedTool, adjusted: dict[str, str]) -> Json:
    """The fields to send for a tool that is going to run."""
    given, at = {name: value for name, value in tool.fields.items() if value is not None}, tool.path
    if tool.kind == "code_interpreter":
        given["container"] = _new_container(given.get("container", {}), f"{at}.container")
    elif tool.kind == "file_search":
        filled(given, "vector_store_ids", list, at)
        strings(given, "vector_store_ids", at)
    elif tool.kind == "mcp":
        _check_server(given, at)
    adjusted |= {f"{tool.notice}.{name}": "dropped" for name in given if name not in _SENT[tool.kind]}
    return {name: value for name, value in given.items() if name in _SENT[tool.kind]}


def _new_container(container: Any, at: str) -> Json:
    if type(container) is not dict:
        raise unsupported(at, f'{_SHARED_THINGS}. Send {{"type": "auto"}} for a new container')
    for name, value in container.items():
        if value and name not in ("type", "memory_limit"):
            raise unsupported(f"{at}.{name}", _SHARED_THINGS if name == "file_ids" else "OCI is not known to apply it")
    memory = optional(container, "memory_limit", str, at)
    return {"type": "auto"} | ({"memory_limit": memory} if memory else {})


def _check_server(server: Json, at: str) -> None:
    for name in ("connector_id", "tunnel_id"):
        if name in server:
            raise unsupported(f"{at}.{name}", f"{_SHARED_THINGS}. Give the server's address")
    if server.get("disabled_tools"):
        raise unsupported(at, "OCI cannot turn off single tools of a server. Turn off all, and enable those you want")
    filled(server, "server_label", str, at)
    if not filled(server, "server_url", str, at).startswith("https://"):
        raise invalid(at, "must give an https:// address, which OCI connects to")


def recap(step: str, facts: Json) -> str | None:
    """An earlier step of a hosted tool as text, which every model and format takes. None if it holds nothing."""
    facts = {name: value for name, value in facts.items() if value}
    if not facts:
        return None
    text = jsonio.dumps(facts)
    if len(text) > MAX_RECAP_LENGTH:
        text = f"{text[:MAX_RECAP_LENGTH]}... (cut)"
    return f"[Record from the server, {step}: {text}]"
