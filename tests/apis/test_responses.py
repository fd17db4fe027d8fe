import pytest

from oci_proxy.apis.responses import ItemPage, ResponsesWriter, decode, with_ids
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Media, OutputFormat, Thought, ToolCall, ToolChoice, Turn
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.core.events import (
    Answer,
    CallArguments,
    CallStart,
    Citation,
    Finish,
    Logprobs,
    Reasoning,
    Refusal,
    Text,
    TokenScore,
    Usage,
)
from oci_proxy.core.sse import frames
from tests.support.agent_streams import check_response, response_events
from tests.support.mutations import mutations

IMAGE = "data:image/png;base64,iVBORw0KGgo="
STOCK = {"type": "function", "name": "stock", "description": None, "parameters": {"type": "object"}, "strict": True}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}
SHOP = {"type": "namespace", "name": "shop", "description": "Shop tools", "tools": [STOCK, PATCH]}
EVERYTHING = {
    "model": "m",
    "instructions": "Be brief.",
    "input": [
        {"role": "developer", "content": "No jokes."},
        {
            "type": "message",
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Nuts?"},
                {"type": "input_image", "image_url": IMAGE, "detail": "low"},
                {"type": "input_file", "filename": "a.pdf", "file_data": "JVBE"},
                {"type": "input_audio", "input_audio": {"format": "mp3", "data": "SUQz"}},
                {"type": "input_video", "video_url": "data:video/mp4;base64,AAAA"},
            ],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Count."}]},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "item_reference", "id": "msg_1"},
        {"type": "function_call", "call_id": "a", "namespace": "shop", "name": "stock", "arguments": ""},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": IMAGE}]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
        {"type": "additional_tools", "role": "developer", "tools": [STOCK]},
    ],
    "tools": [{"type": "web_search"}, PATCH, SHOP],
    "tool_choice": {"type": "function", "namespace": "shop", "name": "stock"},
    "text": {"format": {"type": "json_schema", "name": "n", "schema": {}, "strict": True}, "verbosity": "low"},
    "reasoning": {"effort": "minimal", "summary": "auto"},
    "max_output_tokens": 99,
    "temperature": 0.5,
    "top_logprobs": 1,
    "include": ["reasoning.encrypted_content"],
    "truncation": "auto",
    "context_management": [{"type": "compaction", "compact_threshold": 9}],
    "conversation": {"id": "conv_1"},
    "metadata": {"a": "b"},
    "store": False,
    "stream": True,
    "oci": {"topK": 3},
}
STORED = {"msg_1": {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]}}


def decoded(**fields):
    return decode({"model": "m", "input": "Nuts?"} | fields)


def replied(events, **fields):
    """The response that these events give, which must be the same streamed and whole."""
    writer, answer = ResponsesWriter(decoded(**fields), "1", lambda: 7), Answer()
    answer.add(events)
    stream = frames(writer.start() + [one for event in events for one in writer.write([event])] + writer.end())
    whole = ResponsesWriter(decoded(**fields), "1", lambda: 7).whole(answer)
    assert response_events(stream)[-1]["response"] == whole
    return whole


def test_every_form_of_input_reaches_the_conversation():
    request = decode(EVERYTHING, [{"role": "user", "content": "Earlier."}], STORED)
    (conversation,) = request.generation.conversations
    media = [
        Media("image", IMAGE, "low"),
        Media("document", "data:application/pdf;base64,JVBE"),
        Media("audio", "data:audio/mpeg;base64,SUQz"),
        Media("video", "data:video/mp4;base64,AAAA"),
    ]
    calls = [ToolCall("a", "shop__stock", "{}"), ToolCall("b", "patch", '{"input":"+x"}')]
    assert conversation.turns == [
        Turn("system", ["Be brief."]),
        Turn("user", ["Earlier."]),
        Turn("system", ["No jokes."]),
        Turn("user", ["Nuts?", *media]),
        Turn("assistant", [Thought("Count."), "Looking.", *calls]),
        Turn("tool", [Media("image", IMAGE)], call_id="a"),
        Turn("tool", ["Done"], call_id="b"),
    ]
    assert [tool.name for tool in conversation.tools] == ["patch", "shop__stock", "shop__patch", "stock"]
    assert "start: X" in conversation.tools[0].parameters["properties"]["input"]["description"]
    assert conversation.tools[1].description == "Shop tools"
    assert conversation.tool_choice == ToolChoice("required", "shop__stock")
    assert conversation.output == OutputFormat({}, "n", None, True)
    wanted = {"max_tokens": 99, "temperature": 0.5, "reasoning_effort": "minimal", "verbosity": "low", "logprobs": 1}
    assert (conversation.options, conversation.extension) == (wanted, {"topK": 3})
    skipped = {"tools.web_search": "skipped", "input.web_search_call": "skipped"}
    assert request.generation.adjusted == skipped
    assert request.items[4] == STORED["msg_1"]
    check_response(ResponsesWriter(request, "1").response)


def test_no_spoiled_value_gives_anything_but_a_400():
    refused = 0
    for body in mutations(EVERYTHING):
        try:
            request = decode(body, (), STORED)
        except BadRequest:
            refused += 1
        else:
            jsonio.dumps(item_page(with_ids(request.items, "resp_1"), "resp_1", {}))
            assert ResponsesWriter(request, "1").start()
    assert refused > 500


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"background": True, "store": False}, "background"),
        ({"conversation": "conv_1", "previous_response_id": "resp_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"input": None, "instructions": "Hi"}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "content[0].file_id"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "content[0].file_id"),
        ({"input": [{"type": "computer_call"}]}, "input[0].type"),
        ({"input": [{"id": "msg_unknown"}]}, "input[0]"),
        ({"tools": [STOCK, STOCK]}, "tools[1].name"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"oci": {"messages": []}}, "oci.messages"),
    ],
)
def test_a_refusal_names_the_field(fields, param):
    with pytest.raises(BadRequest) as caught:
        decoded(**fields)
    assert caught.value.param.endswith(param)
    assert caught.value.param in caught.value.message


def test_allowed_tools_narrow_the_offer():
    allowed = [{"type": "custom", "name": "patch"}, {"type": "namespace", "name": "shop"}, {"type": "web_search"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    (conversation,) = decoded(tools=[STOCK, PATCH, SHOP], tool_choice=choice).generation.conversations
    assert [tool.name for tool in conversation.tools] == ["patch", "shop__stock", "shop__patch"]
    assert conversation.tool_choice == ToolChoice("required")


def test_a_flattened_name_never_hides_another_tool():
    tools = [STOCK | {"name": "shop__stock"}, SHOP]
    plain, spaced, _ = decoded(tools=tools).generation.conversations[0].tools
    events = [CallStart(0, "a", plain.name), CallArguments(0, "{}"), CallStart(1, "b", spaced.name)]
    output = replied([*events, CallArguments(1, "{}"), Finish("tool_calls")], tools=tools)["output"]
    assert [(item.get("namespace"), item["name"]) for item in output] == [(None, "shop__stock"), ("shop", "stock")]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [('{"input":"+a\\n"}', "+a\n"), ('{"patch":"+a"}', "+a"), ("+a", "+a"), ("{}", ""), ('{"n":1}', '{"n":1}')],
)
def test_a_custom_call_is_unwrapped(arguments, text):
    events = [CallStart(0, "a", "shop__patch"), CallArguments(0, arguments), Finish("tool_calls")]
    (item,) = replied(events, tools=[SHOP])["output"]
    assert [item[key] for key in ("type", "namespace", "name", "input")] == ["custom_tool_call", "shop", "patch", text]


def test_every_kind_of_output():
    scores = Logprobs([TokenScore("é", -0.5, [("é", -0.5), ("e", -1.0)])])
    events = [Reasoning("Hm."), Text("é"), scores, Citation("https://example.com", "Title", 0, 1), Refusal("No.")]
    response = replied([*events, Finish("stop"), Usage(21, 5, 8, 2)], top_logprobs=1)
    reasoning, text, refusal = response["output"]
    assert reasoning["summary"] == [{"type": "summary_text", "text": "Hm."}]
    score = {"token": "é", "logprob": -0.5, "bytes": [195, 169]}
    assert text["content"][0]["logprobs"] == [score | {"top_logprobs": [score]}]
    assert text["content"][0]["annotations"][0]["url"] == "https://example.com"
    assert refusal["content"] == [{"type": "refusal", "refusal": "No."}]
    assert response["usage"] == {
        "input_tokens": 21,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 26,
    }


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter", "content_filter")])
def test_a_cut_off_reply_and_its_unfinished_item_are_incomplete(finish, reason):
    calls = [CallStart(0, "a", "stock"), CallArguments(0, "{}"), CallStart(1, "b", "stock"), CallArguments(1, '{"it')]
    response = replied([Text("So"), *calls, Finish(finish)])
    assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": reason})
    assert [item["status"] for item in response["output"]] == ["completed", "completed", "incomplete"]
    assert replied([Text("So"), Finish(finish)])["output"][0]["status"] == "incomplete"


@pytest.mark.parametrize(
    ("status", "code"), [(400, "invalid_prompt"), (429, "rate_limit_exceeded"), (502, "server_error")]
)
def test_a_failure_never_hands_over_a_half_written_call(status, code):
    writer = ResponsesWriter(decoded(), "1")
    stream = writer.start() + writer.write([CallStart(0, "a", "stock"), CallArguments(0, '{"it')])
    *before, error, failed = response_events(frames(stream + writer.fail(ProxyError(status, "Gone.", code="ours"))))
    assert "response.output_item.done" not in [event["type"] for event in before]
    assert (error["code"], error["message"], error["error"]["message"]) == ("ours", "Gone.", "Gone.")
    assert failed["response"]["error"] == {"code": code, "message": "Gone."}
    assert failed["response"]["output"][0]["status"] == "incomplete"


def item_page(items, response_id, query):
    page = ItemPage(response_id, query)
    return page.body(page.choose(items))


def test_pages_reach_every_item_once_though_ids_repeat():
    items = [{"id": "same", "role": "user", "content": str(number)} for number in range(5)]
    seen, query = [], {"limit": "2", "order": "asc"}
    for more in (True, True, False):
        page = item_page(items, "resp_1", query)
        assert page["has_more"] is more
        seen += [item["content"][0]["text"] for item in page["data"]]
        query["after"] = page["last_id"]
    assert seen == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize("query", [{"limit": "0"}, {"limit": "²"}, {"limit": "101"}, {"order": "up"}, {"after": "x"}])
def test_a_wrong_page_is_refused(query):
    with pytest.raises(BadRequest, match=next(iter(query))):
        item_page([], "resp_1", query)


@pytest.mark.parametrize(
    ("name", "kind", "media_type"),
    [("a.WEBP", "image", "image/webp"), ("notes.md", "document", "text/markdown"), ("a.flac", "audio", "audio/flac")],
)
def test_a_file_is_known_by_its_name_without_the_machines_table_of_types(monkeypatch, name, kind, media_type):
    monkeypatch.setattr("mimetypes.types_map", {})
    file = {"type": "input_file", "filename": name, "file_data": "AAAA"}
    (conversation,) = decoded(input=[{"role": "user", "content": [file]}]).generation.conversations
    assert conversation.turns[0].parts == [Media(kind, f"data:{media_type};base64,AAAA")]


def test_a_history_that_began_with_openais_own_tools_can_go_on():
    request = decoded(
        input=[
            {"role": "user", "content": "Draw a nut, and count them."},
            {"type": "image_generation_call", "status": "completed", "result": "iVBO", "revised_prompt": "A walnut"},
            {"type": "program", "call_id": "p", "code": "count()", "fingerprint": "x"},
            {"type": "program_output", "call_id": "p", "result": "9", "status": "completed"},
            {"type": "clock_call", "call_id": "c"},
            {"type": "clock_call_output", "call_id": "c", "output": "2026-01-02T03:04:05Z"},
            {"role": "user", "content": "Thanks."},
            {"type": "current_time_reminder", "current_time": "2026-01-02T03:05:00Z"},
            {"type": "reasoning_deadline", "deadline": "2026-01-02T03:06:00Z", "reason": "turn_start"},
        ]
    )
    _, told, last = request.generation.conversations[0].turns
    assert told.parts == [
        '[Record from the server, image_generation_call: {"revised_prompt":"A walnut"}]',
        '[Record from the server, program: {"code":"count()"}]',
        '[Record from the server, program_output: {"result":"9"}]',
        '[Record from the server, clock_call_output: {"output":"2026-01-02T03:04:05Z"}]',
    ]
    assert last == Turn("user", ["Thanks."])
    notices = request.generation.adjusted
    assert (notices["input.program"], notices["input.reasoning_deadline"]) == ("as_text", "skipped")
