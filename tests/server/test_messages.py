import asyncio

import anthropic
import pytest

from oci_proxy.emulator import Script
from tests.support.agent_streams import FRAGMENTED_CALLS, OVERFLOW, named_events, oci_text, streamed_message
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA

REQUEST = {"model": LLAMA, "max_tokens": 500, "messages": [{"role": "user", "content": "Nuts?"}]}
STOCK = {"name": "stock", "input_schema": {"type": "object", "properties": {"item": {"type": "string"}}}}
KEY = "sk-the-only-key"


@pytest.fixture
async def sdk(proxy):
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="EMPTY", max_retries=0) as client:
        yield client


async def create(proxy, **fields):
    result = await proxy.post("/v1/messages", REQUEST | fields)
    assert result.status == 200, result.body
    message = streamed_message(result.body) if fields.get("stream") else result.json
    anthropic.types.Message.model_validate(message)
    return message


async def test_blocks_open_in_order_with_real_usage(proxy, oci):
    counts = {"promptTokens": 21, "completionTokens": 3, "promptTokensDetails": {"cachedTokens": 8}}
    opening = [oci_text(""), oci_text("Checking.", reasoningContent="Need a count.")]
    oci.script(Script(events=[*opening, *FRAGMENTED_CALLS, {"usage": counts}]))
    message = await create(proxy, model=GPT_OSS, stream=True, thinking={"type": "adaptive"}, tools=[STOCK])
    assert message["content"] == [
        {"type": "thinking", "thinking": "Need a count.", "signature": "oci-proxy"},
        {"type": "text", "text": "Checking."},
        {"type": "tool_use", "id": "call_a1", "name": "stock", "input": {"item": "bolt"}},
        {"type": "tool_use", "id": "call_b2", "name": "stock", "input": {"item": "nut"}},
    ]
    assert message["stop_reason"] == "tool_use"
    assert [message["usage"][f"{kind}_tokens"] for kind in ("input", "cache_read_input", "output")] == [13, 8, 3]


@pytest.mark.parametrize("transport", ["thread"])
@pytest.mark.parametrize("model", [LLAMA, GPT_OSS, GROK, GEMINI, COHERE])
async def test_a_tool_loop_as_claude_code_sends_it(proxy, model):
    request = {"model": model, "max_tokens": 32000, "thinking": {"type": "adaptive"}, "tools": [STOCK]}
    for stream in (False, True):
        messages = [*REQUEST["messages"], {"role": "system", "content": "Be brief."}]
        first = await create(proxy, **request, messages=messages, stream=stream)
        result = {"type": "tool_result", "tool_use_id": first["content"][-1]["id"], "content": "9 in stock"}
        messages += [{"role": "assistant", "content": first["content"]}, {"role": "user", "content": [result]}]
        second = await create(proxy, **request, messages=messages, stream=stream)
        assert (first["stop_reason"], second["stop_reason"]) == ("tool_use", "end_turn")
        assert second["content"][-1]["text"].endswith("9 in stock")


async def test_an_image_in_a_result_moves_to_a_user_turn(proxy, oci):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "stock", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]}
    await create(proxy, model=GEMINI, tools=[STOCK], messages=[*REQUEST["messages"], call, result], oci={"seed": 3})
    sent = oci.requests[-1].json["chatRequest"]
    assert [message["role"] for message in sent["messages"]] == ["USER", "ASSISTANT", "TOOL", "USER"]
    assert sent["messages"][-1]["content"][-1]["imageUrl"] == {"url": "data:image/png;base64,iVBORw0KGgo="}
    assert sent["seed"] == 3


@pytest.mark.parametrize("model", [LLAMA, GROK, COHERE])
async def test_a_stop_sequence_ends_the_text(proxy, model):
    for stream in (False, True):
        message = await create(proxy, model=model, stop_sequences=["never", " OCI"], stream=stream)
        assert message["content"] == [{"type": "text", "text": "This is the"}]
        assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " OCI")


async def test_overflow_has_the_words_that_make_claude_code_compact(proxy, oci):
    oci.script(Script(400, OVERFLOW, times=None))
    for stream in (False, True):
        result = await proxy.post("/v1/messages", REQUEST | {"stream": stream})
        assert (result.status, result.json["type"], result.error["type"]) == (400, "error", "invalid_request_error")
        assert "prompt is too long" in result.error["message"]


async def test_a_failure_in_mid_stream_raises_in_the_sdk(sdk, oci):
    oci.script(Script(events=[oci_text("There are")], end="reset"))
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        async with sdk.messages.stream(**REQUEST) as stream:
            await stream.get_final_message()


async def test_silence_is_filled_with_pings(start_proxy, oci):
    proxy, release = await start_proxy(keepalive_interval=0.02), asyncio.Event()
    oci.script(Script(hold=release))
    async with proxy.http.post(f"{proxy.url}/v1/messages", json=REQUEST | {"stream": True}) as reply:
        stream = b"".join([await reply.content.readline() for _ in range(3 * 3)])
        assert [event["type"] for event in named_events(stream)] == ["message_start", "ping", "ping"]
        release.set()
        assert streamed_message(stream + await reply.read())["stop_reason"] == "end_turn"


async def test_either_key_header_a_doubled_prefix_and_a_pattern_alias(start_proxy):
    proxy = await start_proxy(api_keys=[KEY], models=[{"name": LLAMA, "aliases": ["claude-*"]}])
    request = REQUEST | {"model": "claude-haiku-4-5"}
    for path in ("/v1/messages?beta=true", "/v1/v1/messages", "/v1/v1/messages/count_tokens"):
        for headers in ({"x-api-key": KEY}, {"authorization": f"Bearer {KEY}"}):
            assert (await proxy.post(path, request, headers=headers)).status == 200
        result = await proxy.post(path, request)
        assert (result.status, result.json["type"], result.error["type"]) == (401, "error", "authentication_error")


async def test_the_token_count_is_a_stated_estimate_that_errs_high(sdk, oci):
    request = {"model": LLAMA, "tools": [STOCK], "messages": [{"role": "user", "content": "word " * 200}]}
    counted = await sdk.messages.with_raw_response.count_tokens(**request)
    assert (counted.headers["x-oci-proxy-adjusted"], oci.requests) == ("input_tokens=estimated", [])
    message = await sdk.messages.create(**request, max_tokens=99)
    assert message.usage.input_tokens < (await counted.parse()).input_tokens < 2 * message.usage.input_tokens
    assert message._request_id.startswith("req_")
    compacted = await sdk.beta.messages.count_tokens(**request, compaction={"type": "summarize"})
    assert compacted.input_tokens == (await counted.parse()).input_tokens
