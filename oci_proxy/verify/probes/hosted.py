"""OCI's own Responses endpoint, and the tools that it runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import quote, urlsplit

from oci_proxy.core.conversation import Json
from oci_proxy.formats.responses.request import INCLUDES
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request, values_in
from oci_proxy.verify.probe import Probe, Subject, answered, is_refused, never, removing, setting
from oci_proxy.verify.requests import PORT, REASONING_LIMIT

_NEEDS = ("answers", "responses")
_DOMAIN = "example.com"
_TASKS = {
    "web_search": "Search the web for the tides at Saint-Malo. Begin with 'Marée 🌊', and cite one page.",
    "x_search": "Find recent posts about tides, and quote one.",
    "code_interpreter": "Run code that prints 6 * 7.",
    "file_search": "Look in the files, and name one.",
    "mcp": "Call a tool of the probe server that only reads.",
}


def _message(text: str, role: str = "user", part: str = "input_text") -> Json:
    return {"type": "message", "role": role, "content": [{"type": part, "text": text}]}


def _respond(subject: Subject, *items: Json, **fields: object) -> Request:
    body = {"model": subject.model.quota_name, "store": False, "max_output_tokens": REASONING_LIMIT}
    body |= {"input": list(items) or [_message("Say OK.")], **fields}
    return Request("/responses", body, subject.profile.responses_base)


def _using(kind: str, subject: Subject, *items: Json, tool: Json | None = None, **fields: object) -> Request:
    """An MCP call always awaits approval, and is never approved, so no tool of the user's server runs."""
    own: dict[str, Json] = {
        "code_interpreter": {"container": {"type": "auto"}},
        "file_search": {"vector_store_ids": [subject.given.vector_store]},
        "mcp": {"server_label": "probe", "server_url": subject.given.mcp_server, "require_approval": "always"},
    }
    tools = [{"type": kind, **own.get(kind, {}), **(tool or {})}]
    included = {"include": [INCLUDES[kind]]} if kind in INCLUDES else {}
    return _respond(subject, *(items or [_message(_TASKS[kind])]), tools=tools, **included, **fields)


def _is_hosted(subject: Subject) -> bool:
    profile = subject.profile
    return subject.given.has_project and (bool(profile.hosted_tools) or profile.api_format == "responses")


def _runs(kind: str, subject: Subject) -> bool:
    has_input = {"file_search": subject.given.vector_store, "mcp": subject.given.mcp_server}.get(kind, True)
    return _is_hosted(subject) and kind in subject.profile.hosted_tools and bool(has_input)


def _probe(name: str, statement: str, ask: Callable[[Subject], Request], judge: Callable[[Exchange], bool]) -> Probe:
    return Probe(f"hosted_{name}", statement, _is_hosted, ask, judge, assumed=never, needs=_NEEDS)


def _tool(
    kind: str, name: str, statement: str, judge: Callable[[Exchange], bool], tool: Json | None = None, **fields: object
) -> Probe:
    return Probe(
        f"hosted_{kind}{name}",
        statement,
        partial(_runs, kind),
        lambda s: _using(kind, s, tool=tool, **fields),
        judge,
        needs=_NEEDS,
        private=kind in ("file_search", "mcp"),
    )


def _offered(kind: str) -> tuple[Probe, Probe]:
    steps = {"mcp": ["mcp_list_tools"], "x_search": ["x_search_call", "custom_tool_call"]}.get(kind, [f"{kind}_call"])
    whole = _tool(kind, "", f"It refuses the tool {kind}.", is_refused)
    ran = answered(lambda e: not any(map(e.items, steps)))
    streamed = _tool(kind, "_stream", f"Its stream shows no step of {kind}.", ran, stream=True)
    # A refusal of the user's own store or server may be that store's or server's fault.
    fix = None if whole.private else removing("hosted_tools", kind)
    return replace(whole, assumed=never, if_true=fix), replace(streamed, assumed=never)


def _on_other_base(subject: Subject, first: Exchange) -> Request | None:
    return replace(first.request, base="/v1") if first.status == 404 else None


def _fetch(_: Subject, first: Exchange) -> Request:
    if first.status != 200:
        raise Inconclusive(first.error.message)
    return Request(f"/responses/{quote(first.documents[0]['id'], safe='')}", None, first.request.base, "GET")


def _is_stored(exchange: Exchange) -> bool:
    if exchange.status not in (200, 404):
        raise Inconclusive(exchange.error.message)
    return exchange.status == 200


def _omits_reasoning(exchange: Exchange) -> bool:
    usage = exchange.values("usage")[-1]
    if not values_in(usage, "reasoning_tokens"):
        raise Inconclusive("It reported no reasoning tokens.")
    return bool(usage["input_tokens"] + usage["output_tokens"] < usage["total_tokens"])


def _searches(exchange: Exchange) -> list[Json]:
    if not (searches := exchange.items("web_search_call")):
        raise Inconclusive("It did not search.")
    return searches


def _cites_past_the_end(exchange: Exchange) -> bool:
    parts = [part for item in exchange.items("message") for part in item["content"] if values_in(part, "end_index")]
    if not parts:
        raise Inconclusive("It cited nothing.")
    return any(max(values_in(part, "end_index")) > len(part["text"]) for part in parts)


def _leaves_the_domain(exchange: Exchange) -> bool:
    hosts = (urlsplit(url).hostname or "" for url in values_in(_searches(exchange), "url"))
    return any(not f".{host}".endswith(f".{_DOMAIN}") for host in hosts)


def _replaying(part: str, subject: Subject) -> Request:
    return _respond(subject, _message("Say OK."), _message("OK.", "assistant", part), _message("Again."))


def _replaying_a_call(subject: Subject) -> Request:
    call = {"type": "function_call", "call_id": "call00001", "name": "tide", "arguments": '{"port":"Brest"}'}
    output = {"type": "function_call_output", "call_id": "call00001", "output": "Noon."}
    tools = [{"type": "function", "name": "tide", "parameters": PORT, "strict": False}]
    return _respond(subject, _message("Low tide?"), call, output, instructions="Be brief.", tools=tools, stream=True)


def _is_unreachable(exchange: Exchange) -> bool:
    if exchange.status not in (200, 424):
        raise Inconclusive(exchange.error.message)
    return exchange.status == 424


def _declining(subject: Subject, first: Exchange) -> Request:
    if first.status != 200 or not (asked := first.items("mcp_approval_request")):
        raise Inconclusive("It asked for no approval.")
    call = {name: asked[0][name] for name in ("type", "server_label", "name", "arguments")} | {"id": "mcpr_probe"}
    decision = {"type": "mcp_approval_response", "approval_request_id": "mcpr_probe", "approve": False}
    return _using("mcp", subject, _message(_TASKS["mcp"]), call, decision)


PROBES = (
    Probe(
        "hosted_base",
        "It answers only on /v1/responses.",
        lambda s: _is_hosted(s) and s.profile.responses_base != "/v1",
        _respond,
        answered(lambda e: e.is_second),
        _on_other_base,
        assumed=never,
        if_true=setting(responses_base="/v1"),
        switch="multi_agent_on_plain_route",
    ),
    Probe(
        "hosted_endpoint",
        "The Responses endpoint refuses it. Check the project, its region and the policy.",
        _is_hosted,
        _respond,
        lambda e: e.status in (401, 403, 404) or is_refused(e),
        assumed=never,
        if_true=setting(hosted_tools=[]),
        switch="responses_denied",
        gates="responses",
    ),
    replace(_probe("store", "OCI keeps a response despite `store: false`.", _respond, _is_stored), follow=_fetch),
    replace(
        _probe("usage", "Its output_tokens omit its reasoning.", _respond, answered(_omits_reasoning)),
        assumed=None,
        switch="grok_output_omits_reasoning",
    ),
    replace(
        _probe(
            "stream",
            "Its stream holds an event that is not JSON.",
            partial(_respond, stream=True),
            answered(lambda e: len(e.documents) < sum(line != "[DONE]" for line in e.data_lines)),
        ),
        switch="quoted_stream_error",
    ),
    replace(
        _probe("output_text", "It refuses its answers as output_text.", partial(_replaying, "output_text"), is_refused),
        assumed=lambda p: not p.takes_output_text,
        if_true=setting(takes_output_text=False),
    ),
    replace(
        _probe("input_text", "It refuses its answers as input_text.", partial(_replaying, "input_text"), is_refused),
        applies=lambda s: _is_hosted(s) and not s.profile.takes_output_text,
    ),
    _probe("calls", "It refuses instructions, or an earlier call with no item id.", _replaying_a_call, is_refused),
    *(probe for kind in _TASKS for probe in _offered(kind)),
    replace(
        _tool(
            "web_search",
            "_sources",
            "Its search lists no sources.",
            answered(lambda e: not values_in(_searches(e), "sources")),
        ),
        switch="search_without_sources",
    ),
    replace(
        _tool("web_search", "_offsets", "Its citations count more than characters.", answered(_cites_past_the_end)),
        assumed=never,
    ),
    replace(
        _tool("web_search", "_options", "It refuses a context size.", is_refused, tool={"search_context_size": "low"}),
        switch="strict_search_options",
    ),
    replace(
        _tool(
            "web_search",
            "_domains",
            "It refuses or ignores a filter of domains.",
            lambda e: is_refused(e) or _leaves_the_domain(e),
            tool={"filters": {"allowed_domains": [_DOMAIN]}},
        ),
        assumed=never,
    ),
    replace(
        _tool(
            "web_search",
            "_limit",
            "It refuses or ignores max_tool_calls.",
            lambda e: is_refused(e) or len(_searches(e)) > 1,
        ),
        ask=lambda s: _using("web_search", s, _message("Search twice: for tides, then for winds."), max_tool_calls=1),
        assumed=never,
    ),
    replace(
        _tool(
            "web_search",
            "_required",
            "It refuses or ignores a required search.",
            lambda e: is_refused(e) or not e.items("web_search_call"),
        ),
        ask=lambda s: _using("web_search", s, _message("Say OK."), tool_choice="required"),
        assumed=never,
    ),
    replace(
        _tool("x_search", "_item", "It reports a custom tool's call.", answered(lambda e: e.items("custom_tool_call"))),
        switch="x_search_as_custom_call",
    ),
    replace(
        _probe(
            "unknown_store",
            "It does not refuse an unknown vector store with a 400.",
            lambda s: _using("file_search", s, _message("Look in the files."), tool={"vector_store_ids": ["vs_none"]}),
            lambda e: e.status == 404 or not is_refused(e),
        ),
        applies=lambda s: _is_hosted(s) and "file_search" in s.profile.hosted_tools,
    ),
    replace(
        _tool("mcp", "_reach", "OCI cannot reach the MCP server.", _is_unreachable),
        assumed=never,
        switch="mcp_server_down",
    ),
    replace(
        _tool("mcp", "_approval", "It refuses a decision on a call whose id is the proxy's own.", is_refused),
        follow=_declining,
        assumed=never,
    ),
)
