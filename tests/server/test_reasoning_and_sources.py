"""Reasoning, citations, keep-alives and estimates, as each client needs them."""

import asyncio
import json

import anthropic
import pytest

from oci_proxy.emulator import Script
from tests.support.agent_streams import check_response, named_events, response_events, streamed_message
from tests.support.chat import STOP, first, sent, text_event, user, whole_reply
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_OSS, LLAMA

THOUGHT = "The emulator is thinking it over."
PAGE = {"url": "https://example.com/tides", "title": "Tides"}


@pytest.fixture
def transport():
    return "asyncio"


async def test_a_leading_think_block_is_reasoning_however_it_is_split(start_proxy, oci):
    imported = {"endpoint_id": oci.models["imported-qwen"].endpoint_id}
    models = [{"name": "qwen", **imported}, {"name": "plain", "profile": {"think_tags": False}, **imported}]
    proxy = await start_proxy(models=models)
    for model, written, thought, answer in (
        ("qwen", '<think>Check the moon.</think>{"tide":"low"}', "Check the moon.", '{"tide":"low"}'),
        ("qwen", "\n<think>\n\n</think>\n\nLow", None, "Low"),
        ("qwen", "<think>Cut off </thi", "Cut off </thi", ""),
        ("qwen", "<think>a</think> b <think>c</think>", "a", "b <think>c</think>"),
        ("qwen", " <thin air", None, " <thin air"),
        ("qwen", "<thi", None, "<thi"),
        ("plain", "<think>a</think>b", None, "<think>a</think>b"),
    ):
        for pieces in ([written], list(written)):
            oci.script(Script(events=[*map(text_event, pieces), STOP]))
            message = first(await proxy.chat(model=model, stream=len(pieces) > 1))["message"]
            assert (message.get("reasoning_content"), message["content"]) == (thought, answer)
    await proxy.chat(
        model="qwen", messages=[user("a"), {"role": "assistant", "content": "b", "reasoning": "c"}, user("d")]
    )
    assert sent(oci)["messages"][1]["reasoningContent"] == "c"


@pytest.mark.parametrize("stream", [False, True])
async def test_omitted_thinking_returns_to_the_model_in_its_signature(proxy, oci, stream):
    asked = {"model": GPT_OSS, "max_tokens": 500, "thinking": {"type": "adaptive", "display": "omitted"}}
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="EMPTY", max_retries=0) as sdk:
        if stream:
            async with sdk.messages.stream(messages=[user("Tide?")], **asked) as events:
                message = await events.get_final_message()
        else:
            message = await sdk.messages.create(messages=[user("Tide?")], **asked)
        assert (message.content[0].type, message.content[0].thinking) == ("thinking", "")
        turns = [user("Tide?"), {"role": "assistant", "content": message.content}, user("Sure?")]
        await sdk.messages.create(messages=turns, **asked)
        assert sent(oci)["messages"][1]["reasoningContent"] == THOUGHT
        message.content[0].signature = "oci-proxy:\u00e9"
        await sdk.messages.create(messages=turns, **asked)
        assert "reasoningContent" not in sent(oci)["messages"][1]


@pytest.mark.parametrize("stream", [False, True])
async def test_chat_has_reasoning_under_both_names_and_takes_it_back_once(proxy, oci, stream):
    message = first(await proxy.chat(model=GPT_OSS, stream=stream))["message"]
    assert message["reasoning"] == message["reasoning_content"] == THOUGHT
    await proxy.chat(model=GPT_OSS, messages=[user("Hello"), message, user("Sure?")])
    assert sent(oci)["messages"][1]["reasoningContent"] == THOUGHT


async def test_a_client_that_reports_both_names_is_streamed_one(proxy):
    reply = await proxy.chat(model=GPT_OSS, stream=True, headers={"User-Agent": "Agents/Python 0.28.0"})
    assert first(reply)["message"]["reasoning_content"] == THOUGHT and b'"reasoning":' not in reply.body


async def test_a_reasoning_item_has_both_forms_but_is_streamed_and_taken_back_once(proxy, oci):
    asked = {"model": GPT_OSS, "input": "Tide?"}
    events = response_events((await proxy.post("/v1/responses", asked | {"stream": True})).body)
    assert "".join(event["delta"] for event in events if "reasoning" in event["type"] and "delta" in event) == THOUGHT
    item, answer = events[-1]["response"]["output"]
    assert item["content"] == [{"type": "reasoning_text", "text": THOUGHT}] and item["summary"][0]["text"] == THOUGHT
    for returned in (item, item | {"summary": []}, item | {"content": None}):
        await proxy.post("/v1/responses", asked | {"input": [user("Tide?"), returned, answer, user("Sure?")]})
        assert sent(oci)["messages"][1]["reasoningContent"] == THOUGHT
    summarised = await proxy.post("/v1/responses", asked | {"reasoning": {"summary": "auto"}})
    assert "content" not in summarised.json["output"][0]


def sourced_replies():
    """Each format's reply "Marée basse. Low tide.", in which the second sentence has a source."""
    text = "Mar\u00e9e basse. Low tide."
    grounding = {
        "groundingChunks": [{"web": {"uri": PAGE["url"], "title": PAGE["title"]}}],
        "groundingSupports": [{"segment": {"startIndex": 14, "endIndex": 23}, "groundingChunkIndices": [0]}],
    }
    whole = whole_reply(text_event(text)["message"])
    whole["chatResponse"]["choices"][0]["groundingMetadata"] = grounding
    yield GEMINI, Script(body=whole)
    yield GEMINI, Script(events=[text_event(text[:9]), text_event(text[9:]), STOP | {"groundingMetadata": grounding}])

    cited = {"citations": [{"start": 13, "end": 22, "documentIds": ["d", "stock:0"]}]}
    last = {
        "text": text,
        "finishReason": "COMPLETE",
        "documents": [PAGE | {"id": "d"}, {"id": "stock:0", "output": "9"}],
    }
    yield COHERE, Script(body={"chatResponse": last | cited})
    yield COHERE, Script(events=[{"text": text}, {"apiFormat": "COHERE"} | cited, last | cited])

    sources = [{"type": "DOCUMENT", "document": {"id": "d", "document": PAGE}}, {"type": "TOOL", "tool": {"id": "t"}}]
    message = {"content": [{"text": text}], "citations": [{"start": 13, "end": 22, "sources": sources}]}
    yield COHERE_VISION, Script(body={"chatResponse": {"message": message, "finishReason": "COMPLETE"}})


@pytest.mark.parametrize("stream", [False, True])
async def test_sources_become_citations_from_every_format_on_every_api(proxy, oci, stream):
    cited = PAGE | {"start_index": 13, "end_index": 22}
    for model, script in sourced_replies():
        oci.script(script, script, script)
        asked = {"model": model, "stream": stream}
        assert first(await proxy.chat(**asked))["message"]["annotations"] == [
            {"type": "url_citation", "url_citation": cited}
        ]

        reply = await proxy.post("/v1/responses", asked | {"input": "Tide?"})
        response = response_events(reply.body)[-1]["response"] if stream else check_response(reply.json)
        assert response["output"][0]["content"][0]["annotations"] == [{"type": "url_citation", **cited}]

        reply = await proxy.post("/v1/messages", asked | {"max_tokens": 99, "messages": [user("Tide?")]})
        message = anthropic.types.Message.model_validate(streamed_message(reply.body) if stream else reply.json)
        assert [(one.url, one.cited_text) for one in message.content[0].citations] == [(PAGE["url"], "Low tide.")]


@pytest.mark.parametrize("path", ["chat/completions", "completions"])
async def test_a_keep_alive_is_a_chunk_that_adds_nothing(start_proxy, oci, path):
    """openai-go parses the data at every blank line, so it fails on a frame that has none."""
    proxy, release = await start_proxy(keepalive_interval=0.01), asyncio.Event()
    oci.script(Script(events=[text_event("Nine"), STOP], hold=release))
    asked = {"model": LLAMA, "stream": True, "messages": [user("Nuts?")], "prompt": "Nuts?"}
    async with proxy.http.post(f"{proxy.url}/v1/{path}", json=asked) as reply:
        early = b"".join([await reply.content.readline() for _ in range(6)])
        release.set()
        frames = (early + await reply.read()).removesuffix(b"\n\ndata: [DONE]\n\n").split(b"\n\n")
    choices = [json.loads(frame.removeprefix(b"data: "))["choices"][0] for frame in frames]
    assert "".join(choice.get("text") or choice.get("delta", {}).get("content", "") for choice in choices) == "Nine"


async def test_a_messages_stream_starts_with_an_estimate_of_its_input(proxy):
    asked = {"model": LLAMA, "messages": [user("The tide is low at noon. " * 100)]}
    counted = (await proxy.post("/v1/messages/count_tokens", asked)).json["input_tokens"]
    start, *_ = named_events((await proxy.post("/v1/messages", asked | {"max_tokens": 99, "stream": True})).body)
    assert start["message"]["usage"]["input_tokens"] == counted > 500
