"""Histories that a model would refuse, and that the user cannot mend."""

import json

import pytest

from oci_proxy.emulator import Script, Switches
from tests.support.chat import STOP, TOOLS, calling, content, result, sent, text_event, user
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA

A, B, C = (("a", "stock", "{}"), ("b", "clock", "{}"), ("c", "stock", "{}"))
ASK = user("Tide?")


def said(role, text, **fields):
    return {"role": role, "content": text, **fields}


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
async def proxy(start_proxy, oci):
    oci.switches = Switches.strict()
    imported = {"endpoint_id": oci.models["imported-qwen"].endpoint_id}
    template = {"system": "{instruction}", "user": "<u>{instruction}</u>", "assistant": "<a>{instruction}</a>"}
    models = [{"name": "qwen"}, {"name": "mistral-7b"}, {"name": "base", "prompt_format": template}]
    return await start_proxy(models=[model | imported for model in models])


@pytest.fixture
def wire(proxy, oci):
    """The messages that OCI got, and the notice that the client got."""

    async def wire(model, *turns):
        reply = await proxy.chat(model=model, messages=turns)
        assert reply.status == 200, reply.body
        return sent(oci).get("messages") or sent(oci), reply.headers.get("x-oci-proxy-adjusted")

    return wire


def texts(messages):
    return [(one["role"], "\n".join(part["text"] for part in one.get("content", ()))) for one in messages]


async def test_results_follow_their_calls_at_once_and_in_order(wire):
    ra, rb, rc = (result(name, name.upper()) for name in "abc")
    for model in (GROK, LLAMA, GPT_OSS, GEMINI):
        for turns in (
            [calling(A, B, C), rc, rb, ra],
            [calling(A), calling(B), calling(C), rb, ra, rc],
            [calling(A, B), ra, user("Hurry"), calling(C), rc, rb],
            [calling(A, B), rb, said("assistant", "Waiting."), said("system", "Mind"), calling(C), ra, rc],
        ):
            messages, notice = await wire(model, ASK, *turns)
            assert [text for role, text in texts(messages) if role == "TOOL"] == ["A", "B", "C"]
            assert "messages.tool_results=reordered" in notice


async def test_a_sound_history_goes_as_it_is_with_no_notice(wire):
    messages, notice = await wire(GROK, ASK, calling(("a", "stock", '{ "n": 1.0 }')), result("a", "9"))
    assert (messages[1]["toolCalls"][0]["arguments"], messages[2]["toolCallId"], notice) == ('{ "n": 1.0 }', "a", None)


async def test_a_call_with_no_result_gets_one_and_a_result_with_no_call_becomes_text(wire):
    messages, notice = await wire(GROK, result("cut", "7"), calling(A), ASK)
    stray, missing = ("USER", "[Result of the tool call cut]\n7"), ("TOOL", "(no result was returned)")
    assert texts(messages) == [stray, ("ASSISTANT", ""), missing, ("USER", "Tide?")]
    assert notice == "messages.stray_results=text, messages.missing_results=added"
    assert (await wire(COHERE, ASK, result("cut", "7")))[0]["message"] == stray[1]


async def test_replayed_arguments_are_always_an_object(wire):
    for written, expected in (
        ('{"port": "Co', {"invalid_json": '{"port": "Co'}),
        ("[1]", {"invalid_json": "[1]"}),
        (json.dumps('{"port": 1}'), {"port": 1}),
        ('{"port": "\\ud83d"}', {"port": "\ufffd"}),
        ("null", {}),
        (" ", {}),
    ):
        messages, notice = await wire(GPT_OSS, ASK, calling(("a", "stock", written)), result("a", "Bad JSON"), ASK)
        assert json.loads(messages[1]["toolCalls"][0]["arguments"]) == expected
        assert notice == "messages.tool_arguments=repaired"


async def test_long_odd_and_repeated_ids_are_replaced_alike_in_call_and_result(wire):
    turns = [ASK]
    for number, call_id in enumerate(["x" * 277, "x" * 278, "a b|c", "call_0", "call_0"]):
        turns += [calling((call_id, "stock", "{}")), result(call_id, str(number))]
    messages, notice = await wire(GPT_5, *turns)
    ids = [message["toolCalls"][0]["id"] for message in messages[1::2]]
    assert ids == [message["toolCallId"] for message in messages[2::2]]
    assert (len(set(ids)), ids[3], notice) == (5, "call_0", "messages.tool_call_ids=renamed")
    assert (await wire(GPT_5, *turns))[0] == messages


async def test_a_name_that_the_model_would_refuse_or_lose_goes_into_the_text(wire):
    turns = [said("user", "Hi", name="ada"), said("assistant", "Yes", name="bot"), said("user", "Go", name="Bo Li")]
    messages, notice = await wire(GROK, *turns)
    assert [message.get("name") for message in messages] == ["ada", None, None]
    assert ([text for _, text in texts(messages)], notice) == (["Hi", "bot: Yes", "Bo Li: Go"], "messages.name=text")
    request, _ = await wire(COHERE, *turns)
    assert [entry["message"] for entry in [*request["chatHistory"], request]] == ["ada: Hi", "bot: Yes", "Bo Li: Go"]


async def test_an_imported_model_gets_one_system_message_at_the_start(proxy, oci):
    items = [said("developer", "Use metres."), ASK, said("developer", "Hurry.")]
    reply = await proxy.post("/v1/responses", {"model": "qwen", "instructions": "Be brief.", "input": items})
    assert reply.headers["x-oci-proxy-adjusted"] == "messages.system=merged, messages.later_system=text"
    expected = [("SYSTEM", "Be brief.\n\nUse metres."), ("USER", "Tide?"), ("USER", "[System message] Hurry.")]
    assert texts(sent(oci)["messages"]) == expected


async def test_roles_alternate_for_a_template_that_demands_it(wire):
    messages, _ = await wire("mistral-7b", said("assistant", "Hello"), ASK, ASK, calling(A), result("a", "9"), ASK)
    assert "".join(message["role"][0] for message in messages) == "UAUATAU"


async def test_a_last_system_message_leaves_coheres_preamble_alone(wire):
    request, _ = await wire(COHERE, said("system", "Rules"), ASK, calling(A), result("a", "9"), said("system", "Mind"))
    assert [entry["role"] for entry in request["chatHistory"]] == ["USER", "SYSTEM", "CHATBOT"]
    assert (request["preambleOverride"], len(request["toolResults"])) == ("Rules", 1)


async def test_a_model_without_tools_reads_earlier_calls_as_text(wire):
    for model in (COHERE_VISION, "base"):
        messages, notice = await wire(model, ASK, calling(A), result("a", "Nine"))
        assert "[Tool call a: stock {}]" in str(messages) and "Nine" in str(messages)
        assert notice == "messages.tool_calls=text"


@pytest.mark.parametrize("model", [LLAMA, COHERE])
async def test_a_prefill_is_continued_and_not_repeated(proxy, oci, model):
    for written, expected in (('"low"}', '"low"}'), ('{\n "tide": "low"}', ' "low"}'), ('{"time":1}', '{"time":1}')):
        for pieces in ([written], list(written)):
            events = [text_event(piece) if model == LLAMA else {"text": piece} for piece in pieces]
            oci.script(Script(events=[*events, STOP]))
            reply = await proxy.chat(model=model, messages=[ASK, said("assistant", '{"tide":')], stream=True)
            assert (content(reply), reply.headers["x-oci-proxy-adjusted"]) == (expected, "messages.prefill=emulated")
    assert "from exactly where it stops" in oci.requests[-1].body.decode()


async def test_a_prompt_format_leaves_a_prefill_open(wire):
    assert texts((await wire("base", ASK, said("assistant", "It is")))[0]) == [("USER", "<u>Tide?</u><a>It is")]


async def test_earlier_calls_need_no_tools_on_offer(proxy):
    for tools in (TOOLS, []):
        assert (await proxy.chat(model=GEMINI, messages=[calling(A), result("a", "9")], tools=tools)).status == 200
