"""Seeded properties of the whole server."""

import json
import random
import re

import pytest

from oci_proxy.server.routes import ROUTES
from tests.support.agent_streams import response_events, streamed_message
from tests.support.chat import PNG, STOCK, TOOLS, calling, fold, result, user
from tests.support.mutations import AWKWARD, WRONG, mutate
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_OSS, GROK, LLAMA

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])  # nothing here depends on the transport

SCHEMA = {"properties": {"a": {"anyOf": [{"$ref": "#/$defs/b"}, {"type": "null"}]}}, "$defs": {"b": STOCK}}
TUNING = {"temperature": 0.5, "top_k": 3, "seed": 1, "stop": ["x"], "n": 2, "logit_bias": {"1": 1}, "stream": True}
FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in TOOLS]
ANTHROPIC_TOOLS = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in FLAT_TOOLS]
FILE = {"type": "file", "file": {"filename": "a.txt", "file_data": "SGk="}}
CHAT = TUNING | {
    "messages": [user([{"type": "text", "text": "Hi"}, FILE]), calling(("c", "a-b", "{}")), result("c", "9")],
    "tools": [{"type": "function", "function": {"name": "a-b", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "a-b"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
    "stream_options": {"include_usage": True},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "prediction": {"content": [{"text": "Hi"}]},
    "typical_p": 0.5,
    "oci": {},
}
RESPONSES = {
    "input": [
        user([{"type": "input_text", "text": "Hi"}]),
        {"type": "function_call", "call_id": "c", "name": "stock", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "9", "id": "item"},
    ],
    "tools": [*FLAT_TOOLS, {"type": "custom", "name": "patch"}, {"type": "web_search"}],
    "text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA}},
    "metadata": {"a": "b"},
    "reasoning": {"effort": "low"},
    "stream": True,
}
MESSAGES = {
    "max_tokens": 99,
    "system": [{"type": "text", "text": "Be brief"}],
    "messages": [
        user("Hi"),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "stock", "input": {}}]},
        user([{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "9"}]}]),
    ],
    "tools": [*ANTHROPIC_TOOLS, {"type": "web_search_1", "name": "web_search"}],
    "stop_sequences": ["x"],
    "stream": True,
}
BODIES = {
    "chat": CHAT,
    "responses": RESPONSES,
    "messages": MESSAGES,
    "completions": TUNING | {"prompt": ["Hi", "Ho"], "echo": True, "logprobs": 1, "best_of": 3},
    "embeddings": {
        "model": "cohere.embed-v4.0",
        "input": ["a", {"image_url": {"url": PNG}}],
        "dimensions": 256,
        "truncate": "end",
    },
    "rerank": {
        "model": "cohere.rerank-v4.0-fast",
        "query": "a",
        "documents": ["a", {"text": "b"}],
        "top_n": 1,
        "rank_fields": ["text"],
    },
    "moderations": {
        "input": [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": PNG}}],
        "language": "en",
    },
    "search": {
        "commands": {"search_query": [{"q": "a", "domains": ["b"], "recency": 1}], "open": [{"ref_id": "c"}]},
        "settings": {"filters": {"allowed_domains": ["b"]}},
    },
    "speech": {"model": "xai.grok-tts", "input": "Hi", "voice": "ash", "response_format": "pcm", "speed": 1},
}
FORM_APIS = ("transcriptions", "translations")
FORM = (
    b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n%b\r\n'
    b'--b\r\nContent-Disposition: form-data; name="temperature"\r\n\r\n0.5\r\n'
    b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.mp3"\r\n'
    b"Content-Type: audio/mpeg\r\nContent-Length: 3\r\n\r\nabc\r\n--b--\r\n"
) % GEMINI.encode()


@pytest.mark.parametrize("api", BODIES)
async def test_no_json_body_gives_a_500(proxy, logs, api):
    chance = random.Random(api)
    paths = [f"/v1{route.path}" for route in ROUTES if route.method == "POST" and route.api == api and route.prefixed]
    statuses = set()
    for body in [*WRONG, *AWKWARD] + [BODIES[api]] * 250:
        if body is BODIES[api]:
            body = {"model": chance.choice([LLAMA, GEMINI, COHERE, GROK])} | body
            for _ in range(chance.randint(1, 3)):
                body = mutate(body, chance)
        path = paths[0] if chance.random() < 0.8 else chance.choice(paths)
        statuses.add((await proxy.post(path.replace("{", "").replace("}", ""), json.dumps(body).encode())).status)
        assert statuses <= {200, 400, 404}, (body, logs)
        logs.clear()
    assert {200, 400} <= statuses


@pytest.mark.filterwarnings("ignore::aiohttp.BadContentDispositionHeader", "ignore::aiohttp.BadContentDispositionParam")
@pytest.mark.parametrize("api", FORM_APIS)
async def test_no_form_gives_a_500(proxy, logs, api):
    chance, statuses = random.Random(api), set()
    for _ in range(100):
        at, noise = chance.randrange(len(FORM)), chance.choice([b"", b"\xff", b"\r\n", b'"', b"9", b"--b", b";"])
        body = FORM[:at] + noise + FORM[at + chance.choice([0, 1, 9, 999]) :]
        reply = await proxy.post(f"/v1/audio/{api}", body, headers={"Content-Type": "multipart/form-data; boundary=b"})
        statuses.add(reply.status)
        assert statuses <= {200, 400, 404}, (body, logs)
        logs.clear()
    assert {200, 400} <= statuses


def test_every_route_that_calls_oci_is_covered(transport):
    assert {route.api for route in ROUTES if route.metered} - {"playground"} <= {*BODIES, *FORM_APIS}


def anonymous(value):
    """Without what differs from one reply to the next."""
    return re.sub(
        r'"(id|call_id|created|created_at|completed_at)": ("[^"]*"|\d+)', "", json.dumps(value, sort_keys=True)
    )


async def both_ways(proxy, path, body, fold_stream):
    whole, stream = await proxy.post(path, body), await proxy.post(path, body | {"stream": True})
    assert whole.status == 200, whole.body
    return whole.json, fold_stream(stream)


@pytest.mark.parametrize("model", [LLAMA, GROK, GEMINI, GPT_OSS, COHERE, "command-v2", COHERE_VISION])
async def test_a_folded_stream_equals_the_whole_reply(start_proxy, oci, model):
    proxy = await start_proxy(models=[{"name": "command-v2", "model_id": COHERE, "api_format": "cohere_v2"}])
    chance = random.Random(model)
    for interval in [0, 0.001] * 3:  # a paced stream reaches the proxy event by event
        oci.token_interval = interval
        text = " ".join(chance.choices(["stock", "clock", "\u5009\u5eab", 'a"b', "\u2028", "nut"], k=3))
        offered, limit = model != COHERE_VISION and chance.random() < 0.6, chance.choice([3, 12, 2000, 2000])
        asked = {"model": model, "max_tokens": limit, "stream_options": {"include_usage": True}}

        body = asked | {"messages": [user(text)], "tools": TOOLS * offered, "n": chance.choice([1, 2])}
        whole, folded = await both_ways(proxy, "/v1/chat/completions", body, fold)
        assert anonymous([whole["choices"], whole["usage"]]) == anonymous([folded["choices"], folded["usage"]])

        whole, chunks = await both_ways(proxy, "/v1/completions", asked | {"prompt": text}, lambda stream: stream.data)
        assert whole["choices"][0]["text"] == "".join(chunk["choices"][0]["text"] for chunk in chunks[:-2])
        assert (whole["choices"][0]["finish_reason"], whole["usage"]) == (
            chunks[-3]["choices"][0]["finish_reason"],
            chunks[-2]["usage"],
        )

        body = {"model": model, "input": text, "max_output_tokens": max(limit, 16), "tools": FLAT_TOOLS * offered}
        whole, events = await both_ways(proxy, "/v1/responses", body, lambda stream: response_events(stream.body))
        assert anonymous(whole) == anonymous(events[-1]["response"])

        body = asked | {"messages": [user(text)], "tools": ANTHROPIC_TOOLS * offered, "thinking": {"type": "adaptive"}}
        whole, folded = await both_ways(proxy, "/v1/messages", body, lambda stream: streamed_message(stream.body))
        assert anonymous(whole) == anonymous(folded)
