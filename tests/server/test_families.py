"""One set of scenarios on every family, through the official client and the strict emulator."""

import asyncio
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from oci_proxy.emulator import Switches
from tests.support.chat import PNG, TOOLS, content, result, sent, user, whole
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA, LLAMA_VISION
from tests.support.shared import validate

GROK_420, GPT_54 = "xai.grok-4.20-reasoning", "openai.gpt-5.4"
WITH_TOOLS = [
    LLAMA,
    LLAMA_VISION,
    GROK,
    GROK_420,
    GEMINI,
    GPT_OSS,
    GPT_5,
    GPT_54,
    COHERE,
    "command-v2",
    "tuned",
    "lora",
]
EVERY = [*WITH_TOOLS, COHERE_VISION]
WITH_VISION = [LLAMA_VISION, GROK, GROK_420, GEMINI, GPT_5, GPT_54, COHERE_VISION]


class Part(BaseModel):
    title: str
    kind: Literal["bolt", "nut"]
    count: int = Field(gt=0, multiple_of=1)
    sizes: set[int]
    note: str | None


class Order(BaseModel):
    parts: list[Part]
    spare: Part | None


@pytest.fixture
async def proxy(start_proxy, oci):
    oci.switches = Switches.strict()
    return await start_proxy(
        models=[
            {"name": "command-v2", "model_id": COHERE, "api_format": "cohere_v2"},
            {"name": "tuned", "api_format": "cohere", "endpoint_id": oci.models["tuned-command"].endpoint_id},
            {"name": "lora", "model_id": LLAMA, "endpoint_id": oci.models["lora-llama"].endpoint_id},
        ]
    )


@pytest.mark.parametrize("model", EVERY)
async def test_scenarios(proxy, oci, model):
    chat = proxy.openai.chat.completions
    answer = await chat.create(model=model, messages=[user("Hello")], max_tokens=32000, temperature=0.2, stop=["END"])
    assert "emulator" in answer.choices[0].message.content
    assert (answer.model, answer.choices[0].finish_reason) == (model, "stop")

    async with chat.stream(model=model, messages=[user("Hello")], stream_options={"include_usage": True}) as stream:
        streamed = await stream.get_final_completion()
    assert streamed.choices[0].message.content == answer.choices[0].message.content
    assert streamed.usage == answer.usage

    parsed = await chat.parse(model=model, messages=[user("Order")], response_format=Order)
    assert isinstance(parsed.choices[0].message.parsed, Order)

    if model in WITH_VISION:
        image = {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}
        reply = await proxy.chat(model=model, messages=[user([{"type": "text", "text": "Colour?"}, image])])
        assert content(reply) and reply.headers["x-oci-proxy-adjusted"] == "detail=dropped"
        assert PNG in oci.requests[-1].body.decode()
    if model not in ("tuned", "lora"):  # a dedicated endpoint's output cap has to be learned
        assert {record.status for record in oci.requests} == {200}


@pytest.mark.parametrize("model", WITH_TOOLS)
async def test_parallel_tool_loop(proxy, oci, model):
    messages = [{"role": "system", "content": "Be brief."}]
    for question, expected in (("Use stock and clock.", ["stock", "clock"]), ("Now stock again.", ["stock"])):
        messages.append(user(question))
        async with proxy.openai.chat.completions.stream(model=model, messages=messages, tools=TOOLS) as stream:
            asked = (await stream.get_final_completion()).choices[0]
        assert asked.finish_reason == "tool_calls"
        assert [call.function.name for call in asked.message.tool_calls] == expected
        messages += [asked.message, *(result(call.id, "4217 left") for call in asked.message.tool_calls)]
        answer = await proxy.openai.chat.completions.create(model=model, messages=messages, tools=TOOLS)
        assert "4217" in answer.choices[0].message.content
        messages.append(answer.choices[0].message)
    assert {record.status for record in oci.requests} == {200}


@pytest.mark.parametrize("model", [LLAMA, GROK, GEMINI, COHERE, "command-v2"])
async def test_tools_beside_an_output_schema(proxy, oci, model):
    chat, messages = proxy.openai.chat.completions, [user("Use stock.")]
    asking = {"model": model, "tools": [openai.pydantic_function_tool(Part, name="stock")], "response_format": Order}
    asked = (await chat.parse(messages=messages, **asking)).choices[0]
    (call,) = asked.message.tool_calls
    assert (asked.finish_reason, call.function.name) == ("tool_calls", "stock")
    messages += [asked.message, result(call.id, "9")]
    async with chat.stream(messages=messages, **asking) as stream:
        answer = (await stream.get_final_completion()).choices[0]
    assert isinstance(answer.message.parsed, Order) and not answer.message.tool_calls
    assert answer.finish_reason == "stop"
    assert ("responseFormat" in sent(oci)) == (model == GROK)
    assert (await chat.parse(messages=messages, tool_choice="none", **asking)).choices[0].message.parsed
    assert (await chat.parse(messages=messages, tool_choice="required", **asking)).choices[0].message.tool_calls


async def test_sync_client(proxy):
    def use():
        with openai.OpenAI(base_url=f"{proxy.url}/api/v1", api_key="EMPTY") as client:
            model = client.models.list().data[0].id
            chunks = client.chat.completions.create(model=model, messages=[user("Hello")], stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    assert "emulator" in await asyncio.to_thread(use)


@pytest.mark.parametrize("model", [LLAMA, GEMINI, GPT_OSS, COHERE, "command-v2"])
async def test_replies_fit_the_spec(proxy, model):
    scored = {"logprobs": True, "top_logprobs": 2} if model == LLAMA else {}
    for fields in ({"n": 2, **scored}, {"tools": TOOLS}):
        validate((await proxy.chat(model=model, **fields)).json, "CreateChatCompletionResponse")
        stream = await proxy.chat(model=model, stream=True, stream_options={"include_usage": True}, **fields)
        for chunk in stream.data[:-1]:
            validate(chunk, "CreateChatCompletionStreamResponse")
    validate((await proxy.chat(model=model, messages=[])).json, "ErrorResponse")
    validate((await proxy.get("/v1/models")).json, "ListModelsResponse")


@pytest.mark.parametrize("stream", [False, True])
async def test_reasoning_comes_apart_from_the_answer(proxy, oci, stream):
    reply = await proxy.chat(model=GPT_OSS, reasoning_effort="low", stream=stream)
    message = whole(reply)["choices"][0]["message"]
    assert sent(oci)["reasoningEffort"] == "LOW"
    assert message["reasoning_content"] and message["reasoning_content"] not in message["content"]


async def test_hidden_reasoning_counts_as_output(proxy, oci):
    usage = (await proxy.chat(model=GROK)).json["usage"]
    assert usage["completion_tokens"] == oci.totals[GROK].output_tokens
    assert 0 < usage["completion_tokens_details"]["reasoning_tokens"] < usage["completion_tokens"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("model", "n", "oci_calls"), [(LLAMA, 3, 1), (LLAMA, 7, 7), (COHERE, 3, 3)])
async def test_several_choices(proxy, oci, model, n, oci_calls, stream):
    reply = whole(await proxy.chat(model=model, n=n, seed=4, stream=stream, stream_options={"include_usage": True}))
    assert [choice["index"] for choice in reply["choices"]] == list(range(n))
    assert all("emulator" in choice["message"]["content"] for choice in reply["choices"])
    assert len({record.json["chatRequest"]["seed"] for record in oci.requests}) == len(oci.requests) == oci_calls
    assert reply["usage"]["completion_tokens"] == oci.totals[model].output_tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("alternatives", [0, 3])
async def test_log_probabilities(proxy, stream, alternatives):
    reply = await proxy.chat(logprobs=True, top_logprobs=alternatives, stream=stream)
    scores = whole(reply)["choices"][0]["logprobs"]["content"]
    assert "".join(score["token"] for score in scores) == content(reply)
    assert {len(score["top_logprobs"]) for score in scores} == {alternatives}
    assert bytes(scores[0]["bytes"]).decode() == scores[0]["token"]
