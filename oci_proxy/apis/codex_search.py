"""Codex's `web.run` tool, which calls a route of its own: as a search-only Responses request, and back."""

from oci_proxy.apis.fields import filled, integer, invalid, objects, optional
from oci_proxy.core.conversation import Json
from oci_proxy.core.hosted import NO_SEARCH

MAX_QUERIES = 20
_SEARCHES = ("search_query", "literature_search_query")
_INSTRUCTIONS = "Search the web for each query. Report what the pages say, cite them, and add nothing from memory."


def as_response_request(body: Json) -> Json | None:
    """None if no command is a search. The conversation in `input` is not passed on to the search model."""
    model, commands = filled(body, "model", str), optional(body, "commands", dict) or {}
    queries = [
        _query(query, at)
        for name in _SEARCHES
        for query, at in objects(optional(commands, name, list, "commands"), f"commands.{name}")
    ]
    if len(queries) > MAX_QUERIES:
        raise invalid("commands", f"may hold {MAX_QUERIES} queries at most")
    if not queries:
        return None
    filters = optional(optional(body, "settings", dict) or {}, "filters", dict, "settings")
    return {
        "model": model,
        "instructions": _INSTRUCTIONS,
        "input": "\n".join(queries),
        "tools": [{"type": "web_search"} | ({"filters": filters} if filters else {})],
        "tool_choice": "required",
        "store": False,
    }


def reply_body(body: Json, response: Json | None) -> Json:
    """What the search found, and which of the request's commands were not run."""
    paragraphs = [_findings(response["output"])] if response else []
    commands = body.get("commands") or {}
    if skipped := [name for name, given in commands.items() if given and name not in (*_SEARCHES, "response_length")]:
        paragraphs.append(f"These commands are unavailable here, and were not run: {', '.join(skipped)}.")
    return {"output": "\n\n".join(paragraphs) or "No command was given, so nothing was searched."}


def _query(query: Json, at: str) -> str:
    text = filled(query, "q", str, at)
    if domains := optional(query, "domains", list, at):
        text += f" (only on {', '.join(map(str, domains))})"
    if days := integer(query, "recency", 0, at=at):
        text += f" (only from the last {days} days)"
    return text


def _findings(output: list[Json]) -> str:
    searches = [item for item in output if item["type"] == "web_search_call" and item["status"] == "completed"]
    if not searches:  # Whatever the model wrote is then a guess.
        return NO_SEARCH
    parts = [part for item in output if item["type"] == "message" for part in item["content"] if "text" in part]
    pages = [source for search in searches for source in search.get("action", {}).get("sources") or ()]
    pages += [note for part in parts for note in part["annotations"]]
    titles = {page["url"]: page.get("title") for page in pages if page.get("url")}
    sources = "".join(f"\n- {title}: {url}" if title else f"\n- {url}" for url, title in titles.items())
    return "".join(part["text"] for part in parts) + (f"\n\nSources:{sources}" if sources else "")
