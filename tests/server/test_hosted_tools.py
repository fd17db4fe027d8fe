"""Tools that OCI runs, from each API, and what happens where they cannot run."""

import json

import anthropic
import pytest

from oci_proxy.emulator import Script, Switches
from tests.support.hosted import kinds, respond, served
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA

MULTI_AGENT = "xai.grok-4.20-multi-agent"
PAGE = "https://example.com/emulated-page"
STORE = "vs_ord_emulator"
SEARCH = {"type": "web_search"}
CODE = {"type": "code_interpreter", "container": {"type": "auto"}}
FILES = {"type": "file_search", "vector_store_ids": [STORE]}
MCP = {"type": "mcp", "server_label": "docs", "server_url": "https://mcp.invalid/", "require_approval": "never"}
STOCK = {"type": "function", "name": "stock", "parameters": {"type": "object", "properties": {}}}
CLAUDE_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
QUESTION = [{"role": "user", "content": "When is low tide?"}]
KEY, OTHER_KEY = "sk-with-a-vector-store-0123456789", "sk-with-no-vector-store-0123456789"
KEYS = [{"name": "ann", "key": KEY, "vector_stores": [STORE]}, {"name": "bob", "key": OTHER_KEY, "models": ["meta.*"]}]


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
def start_hosted(start_proxy, oci):
    oci.switches = Switches.strict()

    async def start(**settings):
        return await start_proxy(**{"upstreams": [oci.upstream(name="main", project_id=oci.project.id)]} | settings)

    return start


@pytest.fixture
async def hosted(start_hosted):
    return await start_hosted()


@pytest.fixture
async def claude(stack):
    shared = await stack.enter_async_context(anthropic.AsyncAnthropic(base_url="http://127.0.0.1", api_key="EMPTY"))

    async def ask(proxy, *, key="EMPTY", **fields):
        client = shared.with_options(base_url=proxy.url, api_key=key)
        request = {"model": GROK, "max_tokens": 500, "messages": QUESTION} | fields
        async with client.beta.messages.stream(**request) as stream:
            streamed = await stream.get_final_message()
        whole = await client.beta.messages.create(**request)
        anthropic.types.beta.BetaMessage.model_validate(whole.to_dict())
        ids = {"id", "tool_use_id", "parsed_output"}
        assert [block.model_dump(exclude=ids) for block in streamed.content] == [
            block.model_dump(exclude=ids) for block in whole.content
        ]
        return whole

    return ask


def item(kind, **fields):
    return {"type": "response.output_item.done", "item": {"type": kind, **fields}}


def said(text, start, end):
    note = {"type": "url_citation", "url": PAGE, "title": text, "start_index": start, "end_index": end}
    return item("message", content=[{"type": "output_text", "text": text, "annotations": [note]}])


COMPLETED = {"type": "response.completed", "response": {}}


@pytest.mark.parametrize("transport", ["thread", "asyncio"])
async def test_a_search_is_signed_unstored_cited_and_counted(hosted, oci):
    records = []
    hosted.gateway.observers.append(lambda caller, record: records.append(record.usage))
    tool = SEARCH | {"search_context_size": "low", "filters": {"allowed_domains": ["example.com"]}}
    async with hosted.openai.responses.stream(model=GROK, input="Low tide?", tools=[tool], user="ann") as stream:
        response = await stream.get_final_response()

    search, message = response.output
    assert (search.action.query, search.action.sources[0].url) == ("Low tide?", PAGE)
    (cited,) = message.content[0].annotations
    assert response.output_text[cited.start_index : cited.end_index] == "an emulated page"
    (sent,) = oci.requests
    assert (sent.path, sent.json["store"]) == ("/openai/v1/responses", False)
    assert sent.headers["Authorization"].startswith("Signature")
    assert sent.json["tools"] == [SEARCH | {"filters": {"allowed_domains": ["example.com"]}}]
    assert records[0].hosted_calls == ("web_search",)
    assert (records[0].input, records[0].output) == (oci.totals[GROK].input_tokens, oci.totals[GROK].output_tokens)


@pytest.mark.parametrize(
    ("model", "tool", "items", "found"),
    [
        (GROK, SEARCH, ["web_search_call"], PAGE),
        (GROK, {"type": "x_search"}, ["web_search_call"], "Low tide?"),
        (GPT_OSS, CODE, ["code_interpreter_call"], "print(6 * 7)"),
        (GEMINI, FILES, ["file_search_call"], "tides.md"),
        (GPT_OSS, MCP, ["mcp_list_tools", "mcp_call"], "server heard"),
    ],
)
async def test_each_tool_runs_and_its_work_is_replayed_on_any_model(start_hosted, oci, model, tool, items, found):
    proxy = await start_hosted(api_keys=KEYS)
    asked = {"model": model, "input": "Low tide?", "instructions": "Be brief.", "tools": [tool], "key": KEY}
    whole, streamed = await respond(proxy, **asked), await respond(proxy, **asked, stream=True)
    assert kinds(whole["output"]) == kinds(streamed["output"]) == [*items, "message"]
    assert whole["output"][-1]["content"] == streamed["output"][-1]["content"]

    for later in ({"model": model, "tools": [tool]}, {"model": LLAMA}, {"model": COHERE}):
        body = {"input": "And then?", "previous_response_id": whole["id"], **later}
        assert (await proxy.post("/v1/responses", body, key=KEY)).status == 200
        record = oci.requests[-1].body.decode().partition("Record from the server")[2]
        assert found in record.partition("This is the OCI emulator")[0]
        assert whole["id"].removeprefix("resp_") not in oci.requests[-1].body.decode()


async def test_other_requests_stay_native_and_functions_work_beside_a_hosted_tool(hosted, oci):
    await served(hosted, model=GROK, input="Hello", tools=[STOCK])
    await served(hosted, model=GROK, input="Hello", tools=[SEARCH], tool_choice="none")
    assert {sent.path for sent in oci.requests} == {"/20231130/actions/chat"}

    asked = {"model": GEMINI, "tools": [STOCK, CODE], "stream": True}
    first = await respond(hosted, input="Check the stock.", **asked)
    result = {"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "7 bolts"}
    second = await respond(hosted, input=[result], previous_response_id=first["id"], **asked)
    assert "7 bolts" in second["output"][0]["content"][0]["text"]
    forced = await respond(hosted, input="Check the stock.", tool_choice={"type": "code_interpreter"}, **asked)
    assert kinds(forced["output"]) == ["code_interpreter_call", "message"]


@pytest.mark.parametrize("switch", ["search_without_sources", "grok_output_omits_reasoning"])
async def test_claude_codes_search_goes_to_the_search_model(start_hosted, claude, oci, switch):
    proxy = await start_hosted(hosted_tools={"search_model": GROK})
    setattr(oci.switches, switch, True)
    message = await claude(
        proxy, model=LLAMA, tools=[CLAUDE_SEARCH], tool_choice={"type": "tool", "name": "web_search"}
    )

    use, result, text = message.content
    assert (use.input, result.tool_use_id) == ({"query": "When is low tide?"}, use.id)
    assert [page.url for page in result.content] == [citation.url for citation in text.citations] == [PAGE]
    assert message.usage.server_tool_use.web_search_requests == 1
    assert (list(oci.totals), 2 * message.usage.output_tokens) == ([GROK], oci.totals[GROK].output_tokens)

    history = [*QUESTION, {"role": "assistant", "content": message.to_dict()["content"]}, *QUESTION]
    await claude(proxy, model=LLAMA, messages=history)
    assert PAGE in oci.requests[-1].body.decode()


async def test_messages_runs_code_and_mcp_servers(hosted, claude, oci):
    code = await claude(hosted, tools=[{"type": "code_execution_20250825", "name": "code_execution"}])
    assert (code.content[0].input, code.content[1].content.stdout) == ({"code": "print(6 * 7)"}, "42\n")

    server = {"type": "url", "name": "docs", "url": "https://mcp.invalid/", "authorization_token": "t"}
    toolset = {"type": "mcp_toolset", "mcp_server_name": "docs", "default_config": {"enabled": False}}
    called = await claude(hosted, mcp_servers=[server], tools=[toolset | {"configs": {"echo": {"enabled": True}}}])
    assert [block.type for block in called.content] == ["mcp_tool_use", "mcp_tool_result", "text"]
    assert oci.requests[-1].json["tools"] == [MCP | {"authorization": "t", "allowed_tools": ["echo"]}]

    turned_off = {"type": "mcp_toolset", "mcp_server_name": "docs", "configs": {"erase": {"enabled": False}}}
    with pytest.raises(anthropic.BadRequestError, match="cannot turn off single tools"):
        await claude(hosted, mcp_servers=[server], tools=[turned_off])


async def test_chat_searches_with_annotations_or_tells_the_model(hosted, oci):
    reply = await hosted.openai.chat.completions.create(model=GROK, messages=QUESTION, web_search_options={}, n=2)
    assert [choice.message.annotations[0].url_citation.url for choice in reply.choices] == [PAGE, PAGE]
    streamed = await hosted.chat(model=GROK, web_search_options={}, stream=True)
    assert PAGE in streamed.body.decode()

    result = await hosted.chat(model=GEMINI, web_search_options={})
    assert result.headers["x-oci-proxy-adjusted"] == "web_search_options=unconfirmed"
    assert "cannot run in this conversation: web_search" in oci.requests[-1].body.decode()


async def test_a_search_that_cannot_run_is_unavailable_and_asks_no_model(start_hosted, proxy, claude, oci):
    limited = await start_hosted(api_keys=KEYS, hosted_tools={"search_model": GROK})
    for server, model in ((proxy, GROK), (limited, LLAMA)):
        message = await claude(server, key=OTHER_KEY, model=model, tools=[CLAUDE_SEARCH])
        assert message.content[1].content.error_code == "unavailable"
    for stream in (False, True):
        response = await respond(proxy, model=GROK, input="Low tide?", tools=[SEARCH], stream=stream)
        assert (response["output"][0]["type"], response["output"][0]["status"]) == ("web_search_call", "failed")
    assert oci.requests == []


async def test_a_model_is_told_what_it_lacks_unless_the_operator_refuses(hosted, start_hosted, oci):
    body = {"model": GPT_OSS, "input": "Run some code.", "tools": [SEARCH, CODE, {"type": "image_generation"}]}
    result = await hosted.post("/v1/responses", body)
    assert result.headers["x-oci-proxy-adjusted"] == "tools.web_search=skipped, tools.image_generation=skipped"
    assert oci.requests[-1].json["tools"] == [CODE]
    assert "web_search, image_generation" in oci.requests[-1].json["instructions"]

    for choice in ({"tool_choice": SEARCH}, {"tool_choice": "required", "model": LLAMA}):
        forced = await hosted.post("/v1/responses", body | choice)
        assert (forced.status, forced.error["param"]) == (400, "tool_choice")
    refused = await (await start_hosted(hosted_tools={"unavailable": "refuse"})).post("/v1/responses", body)
    assert (refused.status, refused.error["param"], len(oci.requests)) == (400, "tools[0]", 1)


async def test_a_fallback_that_lacks_the_tool_is_told_but_never_takes_a_search(start_hosted, oci):
    proxy = await start_hosted(models=[{"name": GROK, "fallbacks": [LLAMA]}])
    oci.script(Script(500, path="/responses", times=None))
    assert (await proxy.post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [SEARCH]})).status == 500
    result = await proxy.post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [SEARCH, STOCK]})
    assert result.headers["x-oci-proxy-model"] == LLAMA
    assert result.headers["x-oci-proxy-adjusted"] == "tools.web_search=skipped"


async def test_no_id_reaches_things_that_oci_stores(start_hosted, oci):
    proxy = await start_hosted(api_keys=KEYS)
    decision = {"type": "mcp_approval_response", "approval_request_id": "mcpr_ord_abc", "approve": True}
    for fields, status, param in [
        ({"tools": [FILES | {"vector_store_ids": [STORE, "vs_ord_other"]}]}, 403, "tools[0].vector_store_ids"),
        ({"tools": [FILES | {"vector_store_ids": STORE}]}, 400, "tools[0].vector_store_ids"),
        ({"tools": [CODE | {"container": "cntr_ord_other"}]}, 400, "tools[0].container"),
        ({"tools": [CODE | {"container": {"type": "auto", "file_ids": ["f"]}}]}, 400, "tools[0].container.file_ids"),
        ({"tools": [MCP | {"connector_id": "connector_gmail"}]}, 400, "tools[0].connector_id"),
        ({"tools": [MCP], "input": [*QUESTION, decision]}, 400, "input[1].approval_request_id"),
    ]:
        result = await proxy.post("/v1/responses", {"model": GROK, "input": "Hi"} | fields, key=KEY)
        assert (result.status, result.error["param"]) == (status, param)
    keyless = await (await start_hosted()).post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [FILES]})
    assert (keyless.status, oci.requests) == (403, [])

    extras = {"oci": {"store": True, "conversation": "secret"}, "metadata": {"memory_subject_id": "secret"}}
    await served(proxy, model=GROK, input="Hi", tools=[CODE | {"file_ids": ["secret"]}], key=KEY, **extras)
    assert (b"secret" in oci.requests[0].body, oci.requests[0].json["store"]) == (False, False)


async def test_an_mcp_call_waits_for_approval(hosted):
    tools = [MCP | {"require_approval": "always"}]
    first = await respond(hosted, model=GROK, input="Low tide?", tools=tools, stream=True)
    request = first["output"][-1]
    for approve, items in ((True, ["mcp_list_tools", "mcp_call", "message"]), (False, ["mcp_list_tools", "message"])):
        decision = {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": approve}
        second = await respond(hosted, model=GROK, input=[decision], tools=tools, previous_response_id=first["id"])
        assert kinds(second["output"]) == items
        await served(hosted, model=LLAMA, input="Thanks.", previous_response_id=second["id"])


async def test_only_upstreams_with_a_project_are_used_and_a_store_keeps_its_region(start_proxy, start_oci, oci):
    plain, far = await start_oci(), await start_oci(region="us-ashburn-1")
    upstreams = [
        plain.upstream(name="plain"),
        far.upstream(name="far", project_id=oci.project.id),
        oci.upstream(name="near", project_id=oci.project.id, priority=1),
    ]
    proxy = await start_proxy(upstreams=upstreams, api_keys=KEYS, retries={"attempts": 0, "eject_after": 1})
    await served(proxy, model=GROK, input="Hi", tools=[FILES], key=KEY)
    assert (plain.requests, far.requests) == ([], [])

    await served(proxy, model=GROK, input="Hi", tools=[SEARCH], key=KEY)
    assert (plain.requests, [sent.reason for sent in far.requests]) == ([], ["Invalid OpenAI project"])
    assert not proxy.gateway.config.pool.members[1].health.is_ejected(GROK)


async def test_a_request_that_may_have_called_an_mcp_server_is_not_sent_again(start_hosted, oci):
    proxy = await start_hosted(retries={"attempts": 2, "backoff": 0.001})
    for tool, status, calls in ((CODE, 200, 2), (MCP, 500, 1)):
        oci.requests.clear()
        oci.script(Script(500))
        result = await proxy.post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [tool]})
        assert (result.status, len(oci.requests)) == (status, calls)


async def test_a_model_that_answers_only_there_is_listed_with_a_project(start_hosted, start_proxy, oci):
    for start, listed in ((start_proxy, False), (start_hosted, True)):
        proxy = await start(discovery=True)
        assert (MULTI_AGENT in [model["id"] for model in (await proxy.get("/v1/models")).json["data"]]) is listed
        result = await proxy.chat(model=MULTI_AGENT)
        assert ("answering as" if listed else "project_id") in result.body.decode()

    oci.switches.multi_agent_on_plain_route = True
    moved = await start_hosted(models=[{"name": MULTI_AGENT, "profile": {"responses_base": "/v1"}}])
    assert (await moved.chat(model=MULTI_AGENT, stream=True)).data[-1] == "[DONE]"


@pytest.mark.parametrize(
    ("switch", "tool", "expected"),
    [
        ("responses_denied", SEARCH, "manage generative-ai-response"),
        ("quoted_stream_error", SEARCH, "The emulated stream failed."),
        ("mcp_server_down", MCP, "external_connector_error"),
        ("x_search_as_custom_call", {"type": "x_search"}, "response.web_search_call.completed"),
    ],
)
async def test_what_is_unsure_of_oci_reaches_the_client_clearly(hosted, oci, switch, tool, expected):
    setattr(oci.switches, switch, True)
    result = await hosted.post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [tool], "stream": True})
    assert expected in result.body.decode()


async def test_each_message_keeps_its_own_citations_and_a_failed_call_is_not_counted(hosted, oci):
    records = []
    hosted.gateway.observers.append(lambda caller, record: records.append(record.usage))
    events = [said("First.", 0, 5), item("web_search_call", status="failed"), said("Second.", 2, 99), COMPLETED]
    stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode()
    oci.script(Script(chunks=[stream[at : at + 7] for at in range(0, len(stream), 7)]))
    first, search, second = (await respond(hosted, model=GROK, input="Hi", tools=[SEARCH], stream=True))["output"]
    notes = [message["content"][0]["annotations"] for message in (first, second)]
    assert [(note["title"], note["start_index"], note["end_index"]) for (note,) in notes] == [
        ("First.", 0, 5),
        ("Second.", 2, 7),
    ]
    assert (search["status"], records[0].hosted_calls) == ("failed", ())


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [
        (Script(events=[item("web_search_call")]), 502, "upstream_incomplete"),
        (Script(events=[item("message", content=[5]), COMPLETED]), 502, "upstream_bad_reply"),
        (Script(body={"status": "in_progress", "output": []}), 502, "upstream_bad_reply"),
        (
            Script(events=[{"type": "error", "code": "rate_limit_exceeded", "message": "Wait"}]),
            429,
            "rate_limit_exceeded",
        ),
        (Script(body={"status": "failed", "error": {"code": "server_error", "message": "No"}}), 502, "upstream_error"),
    ],
)
async def test_a_broken_reply_is_an_error(hosted, oci, script, status, code):
    oci.script(script)
    result = await hosted.post("/v1/responses", {"model": GROK, "input": "Hi", "tools": [SEARCH]})
    assert (result.status, result.error["code"]) == (status, code)


async def test_residency_holds_for_the_search_model_and_for_the_project(start_proxy, start_oci, claude, oci):
    plain = await start_oci()
    upstreams = [plain.upstream(name="plain"), oci.upstream(name="main", project_id=oci.project.id)]
    keys = [{"key": KEY, "external_models": False}, {"key": OTHER_KEY, "upstreams": ["plain"]}]
    proxy = await start_proxy(upstreams=upstreams, api_keys=keys, hosted_tools={"search_model": GROK})
    for key in (KEY, OTHER_KEY):
        message = await claude(proxy, key=key, model=LLAMA, tools=[CLAUDE_SEARCH])
        assert message.content[1].content.error_code == "unavailable"
    await served(proxy, model=GROK, input="Run some code.", tools=[CODE], key=OTHER_KEY)
    assert (oci.requests, len(plain.requests)) == ([], 1)


async def test_a_search_is_paid_for_from_the_keys_budget(start_hosted):
    prices = {GROK: {"input": 0, "output": 0, "hosted_calls": {"web_search": 1}}}
    proxy = await start_hosted(prices=prices, api_keys=[{"key": KEY, "budget": {"cost": 1}}])
    body = {"model": GROK, "input": "Hi", "tools": [SEARCH]}
    assert [(await proxy.post("/v1/responses", body, key=KEY)).status for _ in range(2)] == [200, 429]


async def test_a_search_works_in_the_background_and_after_a_compaction(hosted):
    first = await respond(hosted, model=GROK, input="Low tide? " * 900, tools=[SEARCH])
    compacting = {"context_management": [{"type": "compaction", "compact_threshold": 1000}]}
    for fields in ({"background": True}, compacting):
        asked = {"model": GROK, "input": "And high tide?", "tools": [SEARCH], "previous_response_id": first["id"]}
        output = (await respond(hosted, stream=True, **asked, **fields))["output"]
        assert kinds(output) == ["compaction"] * (fields is compacting) + ["web_search_call", "message"]


async def test_a_throttled_call_is_sent_again_even_with_an_mcp_server(start_hosted, oci):
    proxy = await start_hosted(retries={"attempts": 2})
    oci.script(Script(429))
    await served(proxy, model=GROK, input="Hi", tools=[MCP])
    assert [(sent.path, sent.status) for sent in oci.requests] == [
        ("/openai/v1/responses", code) for code in (429, 200)
    ]
