import pytest

from oci_proxy.apis.messages import MessagesWriter, decode, error_body
from oci_proxy.core.conversation import Media, OutputFormat, Thought, Tool, ToolCall, ToolChoice, Turn
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.core.events import Answer, CallArguments, CallStart, Finish, Reasoning, Refusal, Text, Usage
from tests.support.mutations import mutations

BASE = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": "Nuts?"}]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBO"}}
SCHEMA = {"type": "object"}


def text(words):
    return {"type": "text", "text": words}


RESULT = [
    IMAGE,
    {"type": "document", "title": "Notes", "source": {"type": "text", "media_type": "text/plain", "data": "Plain"}},
    {"type": "document", "source": {"type": "content", "content": [text("Nested")]}},
    {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
    {"type": "search_result", "title": "Hit", "source": "wiki", "content": [text("Found")]},
    {"type": "tool_reference", "tool_name": "stock"},
]
CHANGES = [
    {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": {"name": "new", "input_schema": SCHEMA}},
    },
    {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "stock"}},
    {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "new"}},
    {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "stock"}},
]
EVERYTHING = BASE | {
    "system": [text("x-anthropic-billing-header: cc_version=2; cch=1;"), text("Be brief.") | {"cache_control": {}}],
    "messages": [
        {"role": "user", "content": "Nuts?"},
        {"role": "system", "content": [text("No jokes.")]},
        {"role": "system", "content": CHANGES},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Count.", "signature": "s"},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": key, "name": "stock", "input": {}} for key in "ab"],
        },
        {
            "role": "user",
            "content": [
                text("Go on."),
                {"type": "tool_result", "tool_use_id": "a", "content": RESULT},
                {"type": "tool_result", "tool_use_id": "b", "content": "No such item", "is_error": True},
            ],
        },
    ],
    "tools": [{"name": "stock", "input_schema": SCHEMA, "defer_loading": True}, {"type": "web_search_20250305"}],
    "tool_choice": {"type": "tool", "name": "stock", "disable_parallel_tool_use": True},
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": SCHEMA}},
    "stop_sequences": ["END"],
    "top_k": 3,
    "service_tier": "standard_only",
    "context_management": {"edits": []},
    "stream": True,
    "oci": {"seed": 1},
}


def whole(*events, **fields):
    answer = Answer()
    answer.add(events)
    return MessagesWriter(BASE | fields, "1").whole(answer)


def test_every_kind_of_block_reaches_the_conversation():
    generation = decode(EVERYTHING)
    (conversation,) = generation.conversations
    result = [Media("image", "data:image/png;base64,iVBO"), "Notes", "Plain", "Nested"]
    result += [Media("document", "https://example.com/a.pdf"), "Hit", "wiki", "Found", "The tool stock is available."]
    assert conversation.turns == [
        Turn("system", ["Be brief."]),
        Turn("user", ["Nuts?"]),
        Turn("system", ["No jokes."]),
        Turn("assistant", [Thought("Count."), ToolCall("a", "stock", "{}"), ToolCall("b", "stock", "{}")]),
        Turn("tool", result, call_id="a"),
        Turn("tool", ["The tool failed.", "No such item"], call_id="b"),
        Turn("user", ["Go on."]),
    ]
    assert conversation.tools == [Tool("stock", "", SCHEMA)]
    assert conversation.tool_choice == ToolChoice("required", "stock")
    assert conversation.output == OutputFormat(SCHEMA)
    wanted = {"max_tokens": 99, "top_k": 3, "reasoning_effort": "high", "stop": ["END"], "parallel_tool_calls": False}
    assert (conversation.options, conversation.extension) == (wanted, {"seed": 1})
    skipped = {"tools.web_search_20250305": "skipped", "messages.server_tool_use": "skipped"}
    assert generation.adjusted == skipped | {"context_management": "dropped"}


def test_tools_come_and_go_in_mid_conversation():
    def offered(changes):
        messages = [*BASE["messages"], {"role": "system", "content": changes}]
        request = BASE | {"tools": EVERYTHING["tools"], "messages": messages}
        return [tool.name for tool in decode(request).conversations[0].tools]

    assert [offered(CHANGES[:count]) for count in (1, 2, 3, 4)] == [["stock", "new"], ["new"], [], ["stock"]]


def test_no_spoiled_value_gives_anything_but_a_400():
    refused = 0
    for body in mutations(EVERYTHING):
        try:
            decode(body)
            assert MessagesWriter(body, "1").start()
        except BadRequest:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"thinking": {"type": "adaptive"}}, {}),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, {"thinking_budget": 1024}),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}, {"reasoning_effort": "none"}),
    ],
)
def test_thinking_becomes_an_option(fields, options):
    assert decode(BASE | fields).conversations[0].options == {"max_tokens": 99} | options


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"container": "c"}, "container"),
        ({"tools": [{"type": "computer_20250124", "name": "computer"}]}, "tools[0].type"),
        ({"tools": [{"type": "function", "function": {"name": "stock"}}]}, "tools[0]"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
        ({"stop_sequences": [1]}, "stop_sequences"),
        ({"system": [{"type": "tool_result"}]}, "system[0].type"),
        ({"system": [{"type": "image", "source": {"type": "file", "file_id": "f"}}]}, "system[0].source.file_id"),
    ],
)
def test_a_refusal_names_the_field(fields, param):
    with pytest.raises(BadRequest) as caught:
        decode(BASE | fields)
    assert caught.value.param == param


def test_a_thread_gets_the_refusal_that_makes_the_sdk_resend():
    with pytest.raises(ProxyError) as caught:
        decode(BASE | {"thread": {"type": "create"}})
    assert caught.value.status == 400
    assert error_body(caught.value)["error"]["details"] == {"error_code": "thread_unsupported_request"}


@pytest.mark.parametrize(
    ("events", "reason", "sequence"),
    [
        ([Text("a"), Finish("stop")], "end_turn", None),
        ([Text("a"), Finish("stop", 0, "END")], "stop_sequence", "END"),
        ([Text("a"), Finish("stop", 0, "")], "stop_sequence", None),
        ([Text("a"), Finish("length")], "max_tokens", None),
        ([Finish("content_filter")], "refusal", None),
        ([Refusal("No."), Finish("stop")], "refusal", None),
    ],
)
def test_stop_reasons(events, reason, sequence):
    message = whole(*events)
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


def test_thinking_is_shown_only_on_request():
    events = (Reasoning("Hm."), Text("Nine."), Finish("stop"))
    assert whole(*events)["content"] == [text("Nine.")]
    thinking, _ = whole(*events, thinking={"type": "adaptive"})["content"]
    assert thinking == {"type": "thinking", "thinking": "Hm.", "signature": "oci-proxy"}


def test_broken_arguments_are_kept_inside_an_object():
    (call,) = whole(CallStart(0, "a", "stock"), CallArguments(0, '{"it'), Finish("length"))["content"]
    assert call["input"] == {"invalid_json": '{"it'}


def test_cached_tokens_are_counted_apart():
    usage = whole(Finish("stop"), Usage(21, 5, 8))["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"], usage["output_tokens"]) == (13, 8, 5)


def turns_of(*messages):
    return decode(BASE | {"messages": list(messages)}).conversations[0].turns


def test_a_result_whose_status_is_failed_says_so():
    result = {"type": "tool_result", "tool_use_id": "a", "content": "No such item", "status": "failed"}
    assert turns_of({"role": "user", "content": [result]})[0].parts == ["The tool failed.", "No such item"]


def test_a_compaction_block_keeps_its_tool_changes_and_may_have_failed():
    failed = {"type": "compaction", "content": None}
    summary = {"type": "compaction", "content": "So far: nuts.", "tool_changes": CHANGES[:1]}
    messages = [{"role": "assistant", "content": [summary, failed]}, *BASE["messages"]]
    (conversation,) = decode(BASE | {"messages": messages}).conversations
    assert conversation.turns[0] == Turn("assistant", ["So far: nuts."])
    assert [tool.name for tool in conversation.tools] == ["new"]


def test_a_system_message_that_clears_is_shown_only_until_the_next_user_message():
    (question,) = BASE["messages"]
    lasting = {"role": "system", "content": "No jokes."}
    passing = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    turns = turns_of(question, passing, lasting, passing, {"role": "assistant", "content": "9"}, question, passing)
    assert [turn.text for turn in turns] == ["Nuts?", "No jokes.", "9", "Nuts?", "Hurry."]


def test_what_only_anthropic_can_do_is_named_or_refused():
    body = BASE | {"fallbacks": "default", "resumption": {"type": "enabled"}}
    body["output_config"] = {"task_budget": {"type": "tokens", "total": 20_000}}
    body["messages"] = [*BASE["messages"], {"role": "system", "output_config": {"effort": "low"}}]
    dropped = ("fallbacks", "resumption", "output_config.task_budget", "messages.output_config")
    assert decode(body).adjusted == dict.fromkeys(dropped, "dropped")
    with pytest.raises(BadRequest, match="'compaction' is not supported"):
        decode(BASE | {"compaction": {"type": "summarize"}})


def test_usage_counts_the_thinking():
    usage = whole(Text("9"), Finish("stop"), Usage(5, 40, reasoning=30))["usage"]
    assert (usage["output_tokens"], usage["output_tokens_details"]) == (40, {"thinking_tokens": 30})
