import json
from datetime import date
from pathlib import Path
from typing import Literal
from uuid import UUID

import jsonschema
import pytest
from pydantic import BaseModel, Field

from oci_proxy.emulator import Says
from oci_proxy.emulator.errors import ApiError
from oci_proxy.emulator.examples import example
from tests.emulator.bare import COMMAND, GEMINI, ITEM, LLAMA, TOOLS, Outcome, generic, said

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
STREAM = {"isStream": True, "streamOptions": {"isIncludeUsage": True}}
BOTH = generic("The clock and the stock?", tools=TOOLS)
ANSWERED = [
    said("USER", "Hi"),
    {"role": "ASSISTANT", "toolCalls": [{"type": "FUNCTION", "id": "c1", "name": "stock", "arguments": "{}"}]},
    said("TOOL", "9", toolCallId="c1"),
]
FINAL = {"type": "FUNCTION", "name": "final_result"}


def outline(value):
    """The keys and types of a value, and of each different item of a list."""
    if isinstance(value, dict):
        return {key: outline(member) for key, member in value.items()}
    if isinstance(value, list):
        return sorted({json.dumps(outline(item), sort_keys=True) for item in value})
    return type(value).__name__


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings of real OCI replies are not here")
@pytest.mark.parametrize("name", ["llama", "llama-stream", "gpt-5", "cohere-stream", "rerank"])
async def test_replies_have_the_shape_of_real_ones(wire, name):
    recording = json.loads((RECORDINGS / f"{name}.json").read_text())
    ours = await wire.post(recording["path"].rpartition("/")[2], recording["request"])
    real = Outcome(200, {}, recording["body"].encode())
    assert ours.headers["Content-Type"] == recording["content_type"]
    form = "events" if "stream" in name else "json"
    assert outline(getattr(ours, form)) == outline(getattr(real, form))


def first_choice(outcome):
    return outcome.json["chatResponse"]["choices"][0]


@pytest.mark.parametrize(
    ("request_", "names"),
    [
        (generic(tools=TOOLS), ["stock"]),
        (generic("Ask the Clock.", tools=TOOLS), ["clock"]),
        (BOTH, ["stock", "clock"]),
        (BOTH | {"isParallelToolCalls": False}, ["stock"]),
        (BOTH | {"toolChoice": {"type": "NONE"}}, []),
        (BOTH | {"toolChoice": {"type": "FUNCTION", "name": "clock"}}, ["clock"]),
        (BOTH | {"responseFormat": {"type": "JSON_OBJECT"}}, ["stock", "clock"]),
        (generic(messages=ANSWERED, tools=TOOLS), []),
        (generic(messages=ANSWERED, tools=[*TOOLS, FINAL], toolChoice={"type": "REQUIRED"}), ["final_result"]),
        (generic(messages=[*ANSWERED, said("ASSISTANT", "9"), said("USER", "Again")], tools=TOOLS), ["stock"]),
    ],
)
async def test_which_tools_are_called(wire, request_, names):
    assert [call["name"] for call in first_choice(await wire.chat(request_))["message"]["toolCalls"]] == names


@pytest.mark.parametrize(
    ("model", "opener", "second", "finish"),
    [
        (LLAMA, {"id", "name"}, {"arguments"}, "tool_calls"),
        ("openai.gpt-oss-20b", {"id", "name", "arguments"}, {"arguments"}, "tool_calls"),
        ("openai.gpt-5.4", {"id", "name", "arguments"}, {"id", "name", "arguments"}, "tool_calls"),
        ("xai.grok-4", {"id", "name", "arguments"}, {"id", "name", "arguments"}, "tool_calls"),
        (GEMINI, {"name", "arguments"}, {"name", "arguments"}, "stop"),
    ],
)
async def test_each_vendor_streams_calls_its_own_way(wire, model, opener, second, finish):
    *events, last, usage, done = (await wire.chat(BOTH | STREAM, model)).events
    pieces = [call for event in events for call in event["message"].get("toolCalls", [])]
    assert [set(piece) - {"type"} for piece in pieces[:2]] == [opener, second]
    assert "".join(piece.get("arguments", "") for piece in pieces) == '{"item":"emulator"}{}'
    assert (last["finishReason"], set(usage), done) == (finish, {"usage", "pad"}, "[DONE]")


@pytest.mark.parametrize(
    ("switch", "model", "request_", "mark"),
    [
        ("no_done", LLAMA, generic(**STREAM), b"[DONE]"),
        ("single_newline", LLAMA, generic(**STREAM), b"\n\n"),
        ("finish_carries_delta", LLAMA, generic(**STREAM), b'"\\""}]},"finishReason"'),
        ("whole_calls", LLAMA, BOTH | STREAM, b'"name":"clock","arguments":"{}"'),
        ("repeat_calls", LLAMA, generic(messages=ANSWERED, tools=TOOLS), b"tool_calls"),
        ("tiny_default_limit", LLAMA, generic("In 50 words"), b'"length"'),
        ("long_thinking", GEMINI, generic(maxTokens=512), b"max_tokens"),
        ("gemini_call_ids", GEMINI, BOTH | STREAM, b'"id"'),
        ("gemini_counts_reasoning", GEMINI, generic(maxTokens=2), b'"completionTokens":2'),
        ("cohere_v2_done", COMMAND, generic(apiFormat="COHEREV2", **STREAM), b"[DONE]"),
    ],
)
async def test_switches_that_change_replies(wire, switch, model, request_, mark):
    before = mark in (await wire.chat(request_, model)).body
    setattr(wire.oci.switches, switch, True)
    assert (mark in (await wire.chat(request_, model)).body) != before


async def test_cohere_restates_its_text_and_calls(wire):
    enum = {"type": "str", "isRequired": True, "description": 'One {of} these: {"enum": ["nut"]}'}
    tools = [{"name": "stock", "description": "Count", "parameterDefinitions": {"item": enum}}]
    request = {"apiFormat": "COHERE", "message": "Hi", "tools": tools, **STREAM}
    *deltas, calls, last = (await wire.chat(request, COMMAND)).events
    assert "".join(delta["text"] for delta in deltas) == calls["text"] == last["text"]
    assert calls["toolCalls"] == last["toolCalls"] == [{"name": "stock", "parameters": {"item": "nut"}}]


async def test_cohere_stops_at_twenty_tokens_by_default(wire):
    reply = (await wire.chat({"apiFormat": "COHERE", "message": "In 300 words"}, COMMAND)).json["chatResponse"]
    assert (reply["finishReason"], reply["usage"]["completionTokens"]) == ("MAX_TOKENS", 20)


async def test_reasoning_is_counted_as_each_vendor_does(wire):
    usage = (await wire.chat(generic(maxTokens=3), "xai.grok-4")).json["chatResponse"]["usage"]
    assert (usage["completionTokens"], usage["totalTokens"] - usage["promptTokens"]) == (3, 9)
    spent = await wire.chat(generic(maxTokens=3), GEMINI)
    assert first_choice(spent) == {"index": 0, "finishReason": "max_tokens", "logprobs": {}}
    assert "completionTokens" not in spent.json["chatResponse"]["usage"]
    message = first_choice(await wire.chat(generic(maxTokens=3), "openai.gpt-oss-20b"))["message"]
    assert message == {"role": "ASSISTANT", "reasoningContent": "The emulator is"}


async def test_stops_choices_and_log_probabilities(wire):
    outcome = await wire.chat(generic(stop=["never", "he OC"], numGenerations=2, logProbs=2))
    first, second = outcome.json["chatResponse"]["choices"]
    assert (first["message"]["content"][0]["text"], second["index"]) == ("This is t", 1)
    assert (first["logprobs"]["tokens"], first["logprobs"]["textOffset"]) == (["This", " is", " t"], [0, 4, 7])
    assert [len(top) for top in first["logprobs"]["topLogprobs"]] == [2, 2, 2]


async def test_an_imported_model_writes_calls_as_text(wire):
    outcome = await wire.chat(generic(tools=TOOLS), wire.oci.models["imported-qwen"].endpoint_id)
    text = first_choice(outcome)["message"]["content"][0]["text"]
    assert text == '<tool_call>\n{"name":"stock","arguments":{"item":"emulator"}}\n</tool_call>'


async def test_an_output_schema_is_obeyed(wire):
    request = generic(responseFormat={"type": "JSON_SCHEMA", "jsonSchema": {"name": "item", "schema": ITEM}})
    assert first_choice(await wire.chat(request))["message"]["content"][0]["text"] == '{"item":"emulator"}'


class Part(BaseModel):
    id: UUID
    made: date
    kind: Literal["bolt", "nut"]
    code: str = Field(pattern=r"^[A-Z]{2}-\d+(x|y)?[^a-z0-9]$", min_length=8)
    share: float = Field(gt=0, lt=1)
    count: int = Field(ge=10, multiple_of=7)
    size: tuple[int, str]
    tags: set[str] = Field(min_length=3)
    parent: "Part | None"
    children: list["Part"]


@pytest.mark.parametrize(
    "schema",
    [
        Part.model_json_schema(),
        {"type": "object", "properties": {"next": {"$ref": "#"}}},
        {"allOf": [ITEM, {"properties": {"n": {"const": 3}}, "required": ["n"]}]},
        {"type": ["null", "integer"], "exclusiveMaximum": -4},
        {"type": "array", "items": {"type": "integer", "maximum": 2}, "minItems": 4, "uniqueItems": True},
        {"type": "object", "additionalProperties": {"type": "boolean"}, "minProperties": 2},
        {"type": "string", "maxLength": 3},
    ],
)
def test_examples_fit_their_schema(schema):
    jsonschema.validate(example(schema), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"next": {"$ref": "#"}}, "required": ["next"]},
        {"allOf": [{"$ref": "#"}]},
        {"$ref": "#/$defs/missing"},
        {"type": "array", "minItems": 10**9},
        {"type": "integer", "minimum": "one"},
    ],
)
def test_an_impossible_schema_is_refused(schema):
    with pytest.raises(ApiError, match="no value fits"):
        example(schema)


async def test_a_responder_chooses_the_answer_only_to_requests_that_pass_the_checks(wire):
    answers = [Says("Both.", [("stock", {"n": 1}), ("stock", {"n": 2})]), None]
    wire.oci.responder = lambda prompt: answers.pop(0)
    assert (await wire.chat(BOTH | {"temperature": 9})).status == 400
    message = (await wire.chat(BOTH)).json["chatResponse"]["choices"][0]["message"]
    assert message["content"][0]["text"] == "Both."
    assert [json.loads(call["arguments"]) for call in message["toolCalls"]] == [{"n": 1}, {"n": 2}]
    assert len({call["id"] for call in message["toolCalls"]}) == 2
    assert b"This is the OCI emulator" in (await wire.chat(generic())).body
