"""What clients send, and what OCI gets."""

import base64

import pytest

from oci_proxy.emulator import Script
from tests.support.chat import PNG, STOCK, TOOLS, calling, calls, first, result, sent, user, whole_reply
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA, LLAMA_VISION

NUT = '{"item":"nut"}'
TWO_RESULTS = [
    user("Nuts?"),
    calling(("c1", "stock", NUT), ("c2", "clock", "")),
    result("c2", "noon"),
    result("c1", "9"),
]


@pytest.fixture
def wire(proxy, oci):
    """The chatRequest that a successful request became."""

    async def wire(**fields):
        reply = await proxy.chat(**fields)
        assert reply.status == 200, (reply.body, oci.requests and oci.requests[-1].reason)
        return sent(oci)

    return wire


def text(value):
    return [{"type": "TEXT", "text": value}]


async def test_every_option_is_mapped(wire):
    options = {"temperature": 0, "top_p": 0.5, "top_k": 7, "seed": 0, "stop": "END", "max_completion_tokens": 99}
    options |= {"frequency_penalty": 0.1, "presence_penalty": -1, "logit_bias": {"5": -100}, "service_tier": "priority"}
    assert await wire(**options, prediction={"type": "content", "content": "Hi"}) == {
        "apiFormat": "GENERIC",
        "messages": [{"role": "USER", "content": text("Hello")}],
        "temperature": 0,
        "topP": 0.5,
        "topK": 7,
        "seed": 0,
        "stop": ["END"],
        "maxTokens": 99,
        "frequencyPenalty": 0.1,
        "presencePenalty": -1,
        "logitBias": {"5": -100},
        "serviceTier": "PRIORITY",
        "prediction": {"type": "CONTENT", "content": text("Hi")},
    }


async def test_every_role(wire):
    turns = [{"role": role, "content": role} for role in ("system", "developer", "user", "assistant", "system", "user")]
    assert [message["role"] for message in (await wire(messages=turns))["messages"]] == [
        *("SYSTEM", "SYSTEM", "USER", "ASSISTANT", "SYSTEM", "USER")
    ]
    cohere = await wire(model=COHERE, messages=turns)
    assert (cohere["preambleOverride"], cohere["message"]) == ("system\n\ndeveloper", "user")
    assert [entry["role"] for entry in cohere["chatHistory"]] == ["USER", "CHATBOT", "SYSTEM"]


async def test_neutral_values_and_unknown_fields_send_nothing(proxy, oci):
    neutral = {"n": 1, "tool_choice": "auto", "parallel_tool_calls": True, "user": "u1", "stop": None, "logit_bias": {}}
    reply = await proxy.chat(model=COHERE, tools=TOOLS, presence_penalty=0, logprobs=False, brand_new=1, **neutral)
    assert set(sent(oci)) == {"apiFormat", "message", "tools", "maxTokens"}
    assert reply.status == 200 and "x-oci-proxy-adjusted" not in reply.headers


async def test_output_formats_and_tool_choices(wire):
    schema = {"type": "json_schema", "json_schema": {"name": "count", "strict": True, "schema": STOCK}}
    generic = {"type": "JSON_SCHEMA", "jsonSchema": {"name": "count", "schema": STOCK, "isStrict": True}}
    assert (await wire(response_format=schema))["responseFormat"] == generic
    for model in (COHERE, COHERE_VISION):
        assert (await wire(model=model, response_format=schema))["responseFormat"] == {
            "type": "JSON_OBJECT",
            "schema": STOCK,
        }
    assert (await wire(response_format={"type": "json_object"}))["responseFormat"] == {"type": "JSON_OBJECT"}

    named = {"type": "function", "function": {"name": "clock"}}
    assert (await wire(tools=TOOLS, tool_choice=named))["toolChoice"] == {"type": "FUNCTION", "name": "clock"}
    assert (await wire(tools=TOOLS, tool_choice="none"))["toolChoice"] == {"type": "NONE"}
    assert "tools" not in await wire(model=COHERE, tools=TOOLS, tool_choice="none")
    forced = await wire(model=COHERE, tools=TOOLS, tool_choice=named)
    assert (forced["apiFormat"], forced["toolsChoice"]) == ("COHEREV2", "REQUIRED")
    assert [tool["function"]["name"] for tool in forced["tools"]] == ["clock"]


async def test_a_fixed_format_that_cannot_force_a_call_says_so(start_proxy, oci):
    proxy = await start_proxy(models=[{"name": COHERE, "api_format": "cohere"}])
    reply = await proxy.chat(model=COHERE, tools=TOOLS, tool_choice="required")
    assert (reply.status, reply.error["param"], oci.requests) == (400, "tool_choice", [])


@pytest.mark.parametrize("model", [LLAMA, GEMINI, COHERE])
@pytest.mark.parametrize("empty", [None, "", [{"type": "text", "text": ""}]])
async def test_no_empty_text_is_sent(wire, oci, model, empty):
    history = [user(""), calling(("c1", "stock", NUT), content=empty), result("c1", empty)]
    await wire(model=model, tools=TOOLS, messages=[{"role": "system", "content": ""}, *history])
    assert b'"text":""' not in oci.requests[-1].body


async def test_gemini_gets_one_call_and_result_at_a_time(wire):
    messages = (await wire(model=GEMINI, tools=TOOLS, messages=TWO_RESULTS))["messages"]
    assert [message.get("toolCallId") or message["toolCalls"][0]["id"] for message in messages[1:]] == [
        "c1",
        "c1",
        "c2",
        "c2",
    ]
    assert (await wire(model=GEMINI, messages=[{"role": "system", "content": "Hi"}]))["messages"][0]["role"] == "USER"


async def test_cohere_tool_results(wire):
    request = await wire(model=COHERE, tools=TOOLS, messages=TWO_RESULTS)
    assert request["message"] == ""
    assert request["toolResults"] == [
        {"call": {"name": "clock", "parameters": {}}, "outputs": [{"output": "noon"}]},
        {"call": {"name": "stock", "parameters": {"item": "nut"}}, "outputs": [{"output": "9"}]},
    ]
    request = await wire(model=COHERE, tools=TOOLS, messages=[*TWO_RESULTS, user("And bolts?")])
    assert [entry["role"] for entry in request["chatHistory"]] == ["USER", "CHATBOT", "TOOL", "CHATBOT"]
    assert request["message"] == "And bolts?" and "toolResults" not in request
    unanswered = await wire(model=COHERE, tools=TOOLS, messages=[*TWO_RESULTS[:3], user("Never mind")])
    assert len(unanswered["chatHistory"][2]["toolResults"]) == 2


@pytest.mark.parametrize("model", [GEMINI, COHERE])
async def test_calls_in_neighbouring_messages_keep_their_results(wire, model):
    apart = [user("Nuts?"), calling(("c1", "stock", NUT)), calling(("c2", "clock", "")), *TWO_RESULTS[2:]]
    assert await wire(model=model, messages=apart) == await wire(model=model, messages=TWO_RESULTS)


async def test_a_turn_of_reasoning_alone_is_left_out(proxy, oci):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    await proxy.post("/v1/responses", {"model": GEMINI, "input": [user("a"), thought, thought, user("b")]})
    assert [message["role"] for message in sent(oci)["messages"]] == ["USER", "USER"]


async def test_a_repeated_call_is_passed_on(proxy, oci):
    oci.script(Script(body=whole_reply({"toolCalls": [{"id": "c3", "name": "stock", "arguments": NUT}]})))
    assert calls(await proxy.chat(tools=TOOLS, messages=TWO_RESULTS)) == [("stock", NUT)]
    assert "toolChoice" not in sent(oci)


@pytest.mark.parametrize("link", [PNG, {"url": PNG, "detail": "auto"}])
async def test_images(wire, proxy, link):
    messages = [user([{"type": "text", "text": "Colour?"}, {"type": "image_url", "image_url": link}])]
    for model, kind in ((LLAMA_VISION, "IMAGE"), (COHERE_VISION, "IMAGE_URL")):
        parts = (await wire(model=model, messages=messages))["messages"][0]["content"]
        assert parts == [*text("Colour?"), {"type": kind, "imageUrl": {"url": PNG}}]
    for model in (LLAMA, COHERE, GPT_OSS):
        reply = await proxy.chat(model=model, messages=messages)
        assert reply.status == 400 and "image" in reply.error["message"]


async def test_audio_video_and_documents(wire):
    parts = [
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}},
    ]
    assert (await wire(model=GEMINI, messages=[user(parts)]))["messages"][0]["content"] == [
        {"type": "AUDIO", "audioUrl": {"url": "data:audio/wav;base64,AAAA"}},
        {"type": "VIDEO", "videoUrl": {"url": "data:video/mp4;base64,AAAA"}},
        {"type": "DOCUMENT", "documentUrl": {"url": "data:application/pdf;base64,AAAA"}},
    ]
    notes = {"type": "file", "file": {"filename": "notes.txt", "file_data": base64.b64encode(b"Nine nuts").decode()}}
    assert (await wire(model=COHERE, messages=[user([notes])]))["message"] == "Nine nuts"


async def test_media_in_a_result_follows_the_results(wire):
    history = [*TWO_RESULTS[:2], result("c1", [{"type": "image_url", "image_url": PNG}]), result("c2", "noon")]
    messages = (await wire(model=LLAMA_VISION, tools=TOOLS, messages=history))["messages"]
    assert [message["role"] for message in messages] == ["USER", "ASSISTANT", "TOOL", "TOOL", "USER"]
    assert messages[-1]["content"][0]["imageUrl"]["url"] == PNG


@pytest.mark.parametrize("model", [LLAMA, COHERE])
async def test_tool_names_are_changed_and_restored(proxy, model):
    names = ["get-stock", "get_stock", "1st.look", "x" * 70, "x" * 71, "\u5009"]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    for name in names:
        history = [user("Go"), calling(("c", name, "{}")), result("c", "ok"), user("Again")]
        reply = await proxy.chat(model=model, messages=history, tools=tools, tool_choice={"function": {"name": name}})
        assert calls(reply) == [(name, "{}")]


async def test_cohere_parameters_keep_their_detail(wire):
    properties = {"size": {"$ref": "#/$defs/Size"}, "tags": {"type": "array", "items": {"type": "integer"}}}
    schema = {"properties": properties, "required": ["size"], "$defs": {"Size": {"type": "string", "enum": ["S", "L"]}}}
    (tool,) = (await wire(model=COHERE, tools=[{"function": {"name": "pick", "parameters": schema}}]))["tools"]
    size, tags = tool["parameterDefinitions"].values()
    assert (size["type"], size["isRequired"], tags["type"], tags["isRequired"]) == ("str", True, "List", False)
    assert '["S","L"]' in size["description"]


async def test_output_limits(proxy, oci):
    for fields, notice in (({}, None), ({"max_tokens": 32000}, "max_tokens=4000")):
        reply = await proxy.chat(model=COHERE, **fields)
        assert (sent(oci)["maxTokens"], reply.headers.get("x-oci-proxy-adjusted")) == (4000, notice)
    reply = await proxy.chat("word " * 90_000, model=GPT_OSS, max_tokens=32000)
    assert reply.status == 200 and 15_000 < sent(oci)["maxTokens"] < 15_500


async def test_known_refusals_are_avoided_with_notice(proxy, oci):
    reply = await proxy.chat(model=GPT_5, max_tokens=200, temperature=0.2, top_p=1)
    assert (sent(oci)["maxCompletionTokens"], reply.headers["x-oci-proxy-adjusted"]) == (200, "temperature=dropped")
    reply = await proxy.chat(model="xai.grok-4", stop=["END"], presence_penalty=0, reasoning_effort="low")
    assert set(reply.headers["x-oci-proxy-adjusted"].split(", ")) == {"stop=emulated", "reasoning_effort=dropped"}
    reply = await proxy.chat(model=COHERE, temperature=1.5, typical_p=0.9, watermark=True, repetition_penalty=1.1)
    notices = "temperature=1, typical_p=dropped, watermark=dropped, repetition_penalty=dropped"
    assert (sent(oci)["temperature"], reply.headers["x-oci-proxy-adjusted"]) == (1, notices)
    assert [record.status for record in oci.requests] == [200] * 3


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({"reasoning_effort": "xhigh"}, "HIGH"),
        ({"reasoning_effort": "minimal"}, "LOW"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "MEDIUM"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "LOW"),
        ({"thinking": {"type": "enabled", "budget_tokens": 20000}}, "HIGH"),
        ({"thinking": {"type": "adaptive"}}, None),
        *(
            ({"extra_body": {"google": {"thinking_config": {"thinking_budget": budget}}}}, effort)
            for budget, effort in ((1760, "LOW"), (1761, "MEDIUM"), (16449, "HIGH"), (-1, None))
        ),
    ],
)
async def test_reasoning_dialects(wire, fields, effort):
    assert (await wire(model=GROK, **fields)).get("reasoningEffort") == effort


async def test_cohere_thinking(start_proxy, oci):
    name = "cohere.command-a-reasoning"
    proxy = await start_proxy(models=[{"name": name, "endpoint_id": oci.models[name].endpoint_id}])
    reply = await proxy.chat(model=name, thinking={"type": "enabled", "budget_tokens": 500})
    assert sent(oci)["thinking"] == {"type": "ENABLED", "tokenBudget": 500}
    assert first(reply)["message"]["reasoning_content"]


async def test_old_functions(proxy, oci):
    functions = [tool["function"] for tool in TOOLS]
    choice = first(await proxy.chat(functions=functions, function_call={"name": "clock"}))
    assert (choice["finish_reason"], choice["message"]["function_call"]["name"]) == ("function_call", "clock")
    history = [user("Time?"), choice["message"], {"role": "function", "name": "clock", "content": "noon"}]
    assert "noon" in first(await proxy.chat(functions=functions, messages=history))["message"]["content"]
    stream = await proxy.chat(functions=functions, stream=True)
    assert b'"function_call":{"name":"stock"' in stream.body and b"tool_calls" not in stream.body


async def test_extension_field(wire, proxy):
    extension = {"safetyMode": "STRICT", "documents": [{"title": "Nuts", "snippet": "Nine"}]}
    assert (await wire(model=COHERE, oci=extension)).items() >= extension.items()
    for name in ("compartmentId", "serving_mode", "apiFormat", "isStream", "messages"):
        assert (await proxy.chat(oci={name: "x"})).error["param"] == f"oci.{name}"


async def test_a_request_cannot_choose_where_we_connect(wire, start_oci):
    other = await start_oci()
    picture = user([{"type": "image_url", "image_url": {"url": f"{other.url}/a.png"}}])
    await wire(model=GEMINI, api_base=other.url, endpoint=other.url, messages=[picture])
    assert other.requests == []


async def test_half_an_emoji_is_repaired(proxy, oci):
    said = rb"cut \ud83d, whole \ud83d\ude00, low \ude00, escaped \\ud83d"
    body = b'{"model":"%b","messages":[{"role":"user","content":"%b"}]}' % (LLAMA.encode(), said)
    assert (await proxy.post("/v1/chat/completions", body)).status == 200
    assert sent(oci)["messages"][0]["content"] == text("cut \ufffd, whole \U0001f600, low \ufffd, escaped \\ud83d")


async def test_bad_input_is_named_and_never_reaches_oci(proxy, oci):
    cases = [
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": [user(7)]}, "messages[0].content"),
        ({"messages": [user("x"), {"role": "tool", "content": "9"}]}, "messages[1].tool_call_id"),
        ({"messages": [user([{"type": "hologram"}])]}, "messages[0].content[0].type"),
        ({"messages": [user([{"type": "file", "file": {"file_id": "f"}}])]}, "messages[0].content[0].file.file_id"),
        ({"model": None}, "model"),
        ({"model": "cohere.embed-v4.0"}, "model"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": True}, "n"),
        ({"stop": ["x"] * 65}, "stop"),
        ({"stream": "yes"}, "stream"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"model": COHERE, "logprobs": True}, "logprobs"),
        ({"model": COHERE_VISION, "tools": TOOLS}, "tools"),
    ]
    for fields, param in cases:
        reply = await proxy.chat(**fields)
        assert (reply.status, reply.error["param"]) == (400, param)
    for body in (b"", b'{"model":', b"[]", b"\xff"):
        assert (await proxy.post("/v1/chat/completions", body)).error["code"] == "invalid_json"
    assert oci.requests == []


async def test_parameters_that_name_no_type_are_an_object(wire):
    tools = [{"type": "function", "function": {"name": "stock", "parameters": {"properties": {}}}}]
    assert (await wire(model=GROK, tools=tools))["tools"][0]["parameters"] == {"type": "object", "properties": {}}


async def test_turning_thinking_off_never_turns_it_on(wire):
    assert "reasoningEffort" not in await wire(model="google.gemini-2.5-flash-lite", reasoning_effort="none")


async def test_a_thinking_budget_leaves_room_for_the_answer(start_proxy, oci):
    name = "cohere.command-a-reasoning"
    proxy = await start_proxy(models=[{"name": name, "endpoint_id": oci.models[name].endpoint_id}])
    reply = await proxy.chat(model=name, max_tokens=4000, thinking={"type": "enabled", "budget_tokens": 16000})
    assert (sent(oci)["thinking"]["tokenBudget"], sent(oci)["maxTokens"]) == (2000, 4000)
    assert reply.headers["x-oci-proxy-adjusted"] == "thinking_budget=2000"


async def test_refusals_that_a_user_can_act_on_say_how(start_proxy):
    proxy = await start_proxy(models=[{"name": COHERE, "api_format": "generic"}])
    assert "`api_format`" in (await proxy.chat(model=COHERE)).error["message"]
    reply = await proxy.chat(messages=[user("EMULATE_UNSAFE")])
    assert (reply.status, reply.error["code"]) == (400, "content_filter")
