"""The four ways to compact a history."""

import asyncio
from dataclasses import replace

import pytest

from oci_proxy.emulator import Script
from tests.server.test_responses import STOCK, create, post, response_of, sent_texts, text_of
from tests.server.test_sockets import connect, turn
from tests.support.agent_streams import oci_text
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA
from tests.support.shared import OPEN_RESPONSES, OPENAI, validate

TRIGGER = {"type": "compaction_trigger"}
HISTORY = [
    {"role": "developer", "content": "No jokes."},
    {"role": "user", "content": "The code word is slate."},
    {"type": "function_call", "call_id": "a", "name": "stock", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "filler " * 40 + "nine bolts"},
    {"role": "assistant", "content": "Noted.", "phase": "final_answer"},
]
QUESTION = {"role": "user", "content": "What is the word?"}
SMALL = "small"  # a model with a window of 4,000 tokens


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
async def small(oci, start_proxy):
    """Its profile promises more than the model takes, as an imported model's may."""
    oci.models[LLAMA] = replace(oci.models[LLAMA], context=4000)
    profile = {"context": 6000, "default_output": 100}
    return await start_proxy(models=[{"name": SMALL, "model_id": LLAMA, "profile": profile}])


def long_history(turns=30):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": f"Fact {n}. " + "filler " * 200} for n in range(turns)]


def answered(oci):
    return [request for request in oci.requests if request.status == 200]


@pytest.mark.parametrize("model", [LLAMA, GPT_OSS, GROK, GEMINI, COHERE])
async def test_a_trigger_gives_one_item_that_stands_for_the_history(proxy, oci, model):
    request = {"model": model, "store": False, "tools": [STOCK]}
    (item,) = (await create(proxy, **request, input=[*HISTORY, TRIGGER], stream=model != GROK))["output"]
    assert item["type"] == "compaction"
    assert b"nine bolts" in oci.requests[-1].body
    assert "tools" not in oci.requests[-1].json["chatRequest"]

    await create(proxy, **request, input=[*HISTORY, item, QUESTION])
    sent = oci.requests[-1].body.decode()
    places = [sent.index(text) for text in ("No jokes.", "The code word", "OCI emulator", "What is the word?")]
    assert "nine bolts" not in sent
    assert model == COHERE or places == sorted(places)


async def test_compacted_items_start_a_chain_on_a_proxy_that_never_saw_them(proxy, start_proxy, oci, tmp_path):
    first = await create(proxy, input=HISTORY[:2])
    raw = await proxy.openai.responses.with_raw_response.compact(
        model=LLAMA, previous_response_id=first["id"], input=HISTORY[2:], prompt_cache_key="a"
    )
    compacted = raw.http_response.json()
    assert [item.get("role", item["type"]) for item in compacted["output"]] == ["developer", "user", "compaction"]
    assert raw.parse().usage.output_tokens > 0
    other = await start_proxy(state=str(tmp_path / "other.db"))
    async with connect(other) as socket:
        assert (await turn(socket, input=[*compacted["output"], QUESTION]))["status"] == "completed"
    assert "OCI emulator" in sent_texts(oci)[-2]
    for spec in (OPENAI, OPEN_RESPONSES):
        validate(compacted, "CompactResource", spec)


async def test_a_history_that_does_not_fit_is_summarized_in_parts_and_all_are_counted(small, oci):
    result = await small.post("/v1/responses/compact", {"model": SMALL, "input": long_history()})
    *parts, last = [request.body.decode() for request in answered(oci)]
    assert len(parts) > 2
    assert all(any(f"Fact {n}." in part for part in parts) for n in range(30))
    assert "[notes on part 2]" in last
    assert len(result.body) < 6000
    (row,) = await small.gateway.state.usage(0, 2e9)
    totals = oci.totals[LLAMA]
    assert row["input_tokens"] == result.json["usage"]["input_tokens"] == totals.input_tokens
    assert row["output_tokens"] == totals.output_tokens


@pytest.mark.parametrize("stream", [False, True])
async def test_context_management_compacts_past_its_threshold_and_then_answers(small, oci, stream):
    request = {
        "model": SMALL,
        "stream": stream,
        "context_management": [{"type": "compaction", "compact_threshold": 1000}],
    }
    assert len((await create(small, **request, input=[*HISTORY, QUESTION]))["output"]) == 1
    first = await create(small, **request, input=[*long_history(6), QUESTION])
    assert [item["type"] for item in first["output"]] == ["compaction", "message"]
    assert "What is the word?" in text_of(first)
    asked = sent_texts(oci)

    second = await create(small, **request, input="More?", previous_response_id=first["id"])
    assert [item["type"] for item in second["output"]] == ["message"]
    assert sent_texts(oci) == [*asked, text_of(first), "More?"]


@pytest.mark.parametrize("stream", [False, True])
async def test_truncation_summarizes_only_on_overflow_and_only_once(small, oci, stream):
    request = {"model": SMALL, "stream": stream, "truncation": "auto"}
    await create(small, **request, input=[*long_history(4), QUESTION])
    assert len(oci.requests) == 1
    result = await post(small, **request, input=[*long_history(), QUESTION])
    first = response_of(result)
    assert ([item["type"] for item in first["output"]], first["truncation"]) == (["message"], "auto")
    assert "truncation=summarized" in result.headers["x-oci-proxy-adjusted"]
    assert sent_texts(oci)[-1] == QUESTION["content"]

    calls = len(oci.requests)
    await create(small, **request, input="More?", previous_response_id=first["id"])
    assert len(oci.requests) == calls + 1


async def test_an_overflow_is_compacted_for_codex_unless_it_forbids_that(small, oci):
    async def ask(items, agent="codex_exec/0.177.3", **fields):
        body = {"model": SMALL, "store": False, "input": items, **fields}
        return await small.post("/v1/responses", body, headers={"User-Agent": agent})

    history = [*long_history(), QUESTION]
    assert (await ask(history, agent="OpenAI/Python")).error["code"] == "context_length_exceeded"
    assert (await ask(history, truncation="disabled")).error["code"] == "context_length_exceeded"
    assert [item["type"] for item in response_of(await ask([QUESTION]))["output"]] == ["message"]
    output = response_of(await ask(history, stream=True))["output"]
    assert [item["type"] for item in output] == ["compaction", "message"]

    calls = len(oci.requests)
    later = response_of(await ask([*history, *output, QUESTION]))
    assert ([item["type"] for item in later["output"]], len(oci.requests)) == (["message"], calls + 1)


async def test_a_question_that_alone_is_too_long_is_refused_unsummarized(small, oci):
    items = [*HISTORY, {"role": "user", "content": "filler " * 8000}]
    result = await post(small, model=SMALL, truncation="auto", input=items)
    assert (result.error["code"], answered(oci)) == ("context_length_exceeded", [])


async def test_keep_alives_fill_the_wait_for_a_summary(start_proxy, oci):
    proxy, release = await start_proxy(keepalive_interval=0.02), asyncio.Event()
    oci.script(Script(hold=release))
    stream = await proxy.openai.responses.create(model=LLAMA, input=[*HISTORY, TRIGGER], stream=True)
    assert [(await anext(stream)).type for _ in range(3)][1:] == ["response.in_progress"] * 2
    release.set()
    assert [event async for event in stream][-1].response.output[0].type == "compaction"


async def test_an_empty_summary_never_replaces_a_history(proxy, oci):
    oci.script(Script(events=[oci_text(" "), {"finishReason": "stop"}, "[DONE]"]))
    result = await post(proxy, input=[*HISTORY, TRIGGER])
    assert (result.status, result.error["code"]) == (502, "compaction_failed")


async def test_another_providers_item_is_noted_and_removes_nothing(proxy, oci):
    result = await post(proxy, input=[*HISTORY, {"type": "compaction", "encrypted_content": "gAAAAAB"}, QUESTION])
    assert "input.compaction=unreadable" in result.headers["x-oci-proxy-adjusted"]
    assert b"nine bolts" in oci.requests[-1].body


async def test_what_cannot_be_compacted_is_refused(proxy):
    for body, param in [({"input": HISTORY}, "model"), ({"model": LLAMA}, "input")]:
        result = await proxy.post("/v1/responses/compact", body)
        assert (result.status, result.error["param"]) == (400, param)
    assert (await post(proxy, input=[TRIGGER, QUESTION])).error["param"] == "input[0]"
