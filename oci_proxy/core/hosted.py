"""Hosted tools, which OCI runs while the model answers. Their fields have the names that the Responses API gives."""

from dataclasses import dataclass, field
from typing import Any, Literal

CHAT_SEARCH = "web_search_options"  # Chat asks for a search with this option, and not with a tool.
NO_SEARCH = "Web search is unavailable here, so nothing was searched."
HostedKind = Literal["web_search", "x_search", "code_interpreter", "file_search", "mcp"]
# Listing an MCP server's tools and asking for approval appear in a reply, but are not calls to a tool.
StepKind = HostedKind | Literal["mcp_list_tools", "mcp_approval_request"]


@dataclass(slots=True)
class HostedTool:
    """A tool that the client expects the server to run."""

    kind: str  # This is a HostedKind, or the client's name for a tool that OCI never runs.
    path: str  # Errors name this place in the request.
    notice: str  # This is its name in x-oci-proxy-adjusted.
    fields: dict[str, Any] = field(default_factory=dict)  # They are checked only if the tool is going to run.
    is_cleared: bool = False  # The gateway has checked it for this caller. No other tool is sent to OCI.
    forced: bool = False
    max_calls: int | None = None
    # Each pair is a call to this MCP server that awaited approval, and the client's decision, latest first.
    approvals: list[tuple[dict[str, Any], dict[str, Any]]] = field(default_factory=list)
    needs_sources: bool = False  # If true, the client takes a search that lists no pages for one that found none.


@dataclass(slots=True)
class HostedCall:
    """An event of a reply: one finished step of a hosted tool, with its input and its result."""

    kind: StepKind
    fields: dict[str, Any]
    failed: bool = False
    choice: int = 0
