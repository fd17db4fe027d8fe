import struct
from base64 import b64decode

import pytest

from tests.emulator.bare import COMMAND, GEMINI, ITEM, LLAMA, TOOLS, envelope, generic, said

FORMAT = "Please pass in correct format of request."
PNG = "data:image/png;base64,iVBORw0KGgo="
CALL = {"type": "FUNCTION", "id": "c1", "name": "stock", "arguments": "{}"}
RESULT = said("TOOL", "9", toolCallId="c1")
V1_CALL = {"name": "stock", "parameters": {}}
V1_RESULT = {"call": V1_CALL, "outputs": [{"n": 9}]}
V2 = {"apiFormat": "COHEREV2", "messages": [said("USER", "Hi")]}
V2_TOOL = {"type": "FUNCTION", "function": {"name": "stock", "parameters": ITEM}}
EMBED, EMBED3 = "cohere.embed-v4.0", "cohere.embed-english-v3.0"


def cohere(message="Hi", **more):
    return {"apiFormat": "COHERE", "message": message, **more}


def images(*urls):
    return generic(messages=[{"role": "USER", "content": [{"type": "IMAGE", "imageUrl": {"url": u}} for u in urls]}])


def after_calls(text, count):
    return generic(messages=[said("USER", "Hi"), said("ASSISTANT", text, toolCalls=[CALL] * count), *[RESULT] * count])


def taking(**properties):
    return generic(tools=[{"type": "FUNCTION", "name": "f", "parameters": {"properties": properties}}])


def v1_calls(count):
    return [{"role": "CHATBOT", "message": " ", "toolCalls": [V1_CALL] * count}]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (generic(user="u1"), "chatRequest.user is unknown"),
        (generic(reasoningEffort="low"), "reasoningEffort must be one of"),
        (generic(logProbs=True), "logProbs must be of type int"),
        (generic(stop="END"), "stop must be of type list"),
        (generic(toolChoice="AUTO"), "toolChoice must be of type dict"),
        (generic(tools=[V2_TOOL]), "tools[0].name is required"),
        (generic(messages=[{"role": "USER", "content": "Hi"}]), "content must be of type list"),
        (generic(messages=[said("TOOL", "9")]), "toolCallId is required"),
        (generic(responseFormat={"type": "JSON_SCHEMA", "jsonSchema": {"name": "a", "strict": True}}), "strict is"),
        (cohere(stop=["END"]), "stop is unknown"),
        (cohere(responseFormat={"type": "JSON_SCHEMA"}), "type must be one of"),
        (V2 | {"toolChoice": "NONE"}, "toolChoice is unknown"),
        (V2 | {"tools": TOOLS}, "function is required"),
        (V2 | {"messages": [{"role": "USER"}]}, "content is required"),
    ],
)
async def test_parsing_is_strict_and_names_no_field(wire, request_, reason):
    outcome = await wire.chat(request_)
    assert (outcome.status, outcome.json) == (400, {"code": "400", "message": FORMAT})
    assert reason in wire.oci.requests[-1].reason
    assert outcome.headers["Content-Type"] == "application/json"


@pytest.mark.parametrize(
    ("model", "request_", "status", "words"),
    [
        (LLAMA, generic(maxTokens=4097), 400, "Invalid 'maxTokens': Value is greater than maximum: 4096"),
        (LLAMA, images(PNG), 400, "IMAGE is not supported"),
        (LLAMA, generic("EMULATE_UNSAFE"), 400, "Inappropriate content detected!!!"),
        (LLAMA, generic("word " * 110_000), 400, "maximum context length is 128000"),
        ("meta.llama-3.2-90b-vision-instruct", images(PNG, PNG), 400, "At most 1 image(s)"),
        ("meta.llama-4-scout-17b-16e-instruct", images("https://example.com/a.png"), 400, "Invalid image URL"),
        ("xai.grok-4", generic(presencePenalty=0), 400, "Model grok-4 does not support parameter presencePenalty"),
        ("xai.grok-4.3", generic(frequencyPenalty=0), 400, "This parameter is not supported by this model."),
        ("xai.grok-4", generic(stop=["END"]), 400, '"error":"Argument not supported on this model: stop"'),
        ("xai.grok-4.20-non-reasoning", generic(reasoningEffort="LOW"), 400, "this model: reasoningEffort"),
        ("openai.gpt-5.4", generic(maxTokens=9), 400, "Use 'maxCompletionTokens' instead."),
        ("openai.gpt-5", generic(topP=0.5), 400, '"param":"top_p","code":"unsupported_value"'),
        ("openai.gpt-oss-20b", generic(maxTokens=128_000), 400, "context_length_exceeded"),
        (GEMINI, after_calls(".", 2), 400, "number of function response parts"),
        (GEMINI, after_calls("", 1), 500, "Internal"),
        (GEMINI, taking(n={"type": "integer", "exclusiveMinimum": 0}), 400, "Unknown name"),
        (GEMINI, taking(const={"type": "string"}), 200, "toolCalls"),
        (GEMINI, generic(messages=[said("SYSTEM", "Be brief")]), 400, "at least one contents"),
        (COMMAND, generic(), 400, "Chat request type does not match serving model."),
        (COMMAND, cohere(maxTokens=4001), 400, "maximum: 4000"),
        (COMMAND, cohere(presencePenalty=-1), 400, "minimum: 0"),
        (COMMAND, cohere(""), 400, "at least 1 token"),
        (COMMAND, cohere(tools=[{"name": "a-b", "description": "d"}]), 400, "tool name"),
        (COMMAND, cohere(chatHistory=[{"role": "CHATBOT", "message": ""}]), 400, "must have a message"),
        (COMMAND, cohere(chatHistory=[{"role": "TOOL", "toolResults": [V1_RESULT]}]), 400, "cannot specify message"),
        (COMMAND, cohere(chatHistory=v1_calls(1), toolResults=[V1_RESULT]), 400, "both message and tool_results"),
        (COMMAND, cohere("", chatHistory=v1_calls(2), toolResults=[V1_RESULT]), 400, "must have a tool result"),
        ("cohere.command-a-vision", cohere(), 400, "does not match"),
        ("cohere.command-a-vision", V2 | {"tools": [V2_TOOL]}, 400, "tool use is not supported by the provided model"),
        ("cohere.command-a-reasoning", V2, 404, "Hostname is null"),
        ("meta.llama-3.1-405b-instruct", generic(), 404, "Entity with key meta.llama-3.1-405b-instruct not found"),
        ("acme.new-1", generic(), 404, "Entity with key acme.new-1 not found"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_vendors_refusals(wire, model, request_, status, words):
    outcome = await wire.chat(request_, model)
    assert outcome.status == status
    assert words in outcome.json.get("message", outcome.body.decode())


@pytest.mark.parametrize(
    ("switch", "model", "request_", "before", "after"),
    [
        ("ignore_unknown_keys", LLAMA, generic(user="u1"), 400, 200),
        ("bearer_refuses_tools", LLAMA, generic(tools=TOOLS), 200, 400),
        ("strict_images", GEMINI, images("https://example.com/a.png"), 200, 400),
        ("grok_refuses_stop", "xai.grok-4.20-non-reasoning", generic(stop=["x"]), 200, 400),
        ("gemini_refuses_low_effort", GEMINI, generic(reasoningEffort="LOW"), 200, 400),
        ("gemini_needs_text", GEMINI, generic(""), 200, 500),
        ("gemini_strict_schemas", GEMINI, taking(a={"type": "array"}), 200, 400),
        ("gemini_not_found", GEMINI, generic(), 200, 404),
    ],
)
async def test_switches_that_refuse(wire, switch, model, request_, before, after):
    assert (await wire.chat(request_, model)).status == before
    setattr(wire.oci.switches, switch, True)
    assert (await wire.chat(request_, model)).status == after


@pytest.mark.parametrize(
    ("action", "model", "fields", "status"),
    [
        ("embedText", EMBED, {"inputs": ["a"] * 96}, 200),
        ("embedText", EMBED, {"inputs": ["a"] * 97}, 400),
        ("embedText", EMBED, {"inputs": [[1, 2]]}, 400),
        ("embedText", EMBED, {"inputs": ["a"], "outputDimensions": 300}, 400),
        ("embedText", EMBED, {"inputs": [PNG], "inputType": "IMAGE"}, 200),
        ("embedText", EMBED, {"inputs": [PNG, PNG], "inputType": "IMAGE"}, 400),
        ("embedText", EMBED3, {"inputs": [PNG], "inputType": "IMAGE"}, 400),
        ("embedText", EMBED3, {"inputs": ["a"], "outputDimensions": 1024}, 400),
        ("embedText", EMBED3, {"inputs": ["a " * 2000], "truncate": "NONE"}, 400),
        ("embedText", EMBED3, {"inputs": ["a " * 2000], "truncate": "END"}, 200),
        ("embedText", LLAMA, {"inputs": ["a"]}, 400),
        ("rerankText", "cohere.rerank-v4.0-fast", {"input": "a", "documents": ["a"] * 1001}, 400),
        ("rerankText", "cohere.rerank-v3.5", {"input": "a", "documents": ["a"]}, 404),
        ("generateText", LLAMA, {}, 404),
    ],
)
async def test_limits_of_the_other_actions(wire, action, model, fields, status):
    assert (await wire.post(action, envelope(model, **fields))).status == status


async def test_embedding_types_describe_one_vector(wire):
    body = envelope(EMBED, inputs=["bolt"], outputDimensions=256, embeddingTypes=["float", "base64", "ubinary"])
    (floats,), (packed,), (bits,) = (await wire.post("embedText", body)).json["embeddingsByType"].values()
    assert struct.unpack("<256f", b64decode(packed)) == pytest.approx(floats)
    assert [bit == "1" for byte in bits for bit in f"{byte:08b}"] == [value > 0 for value in floats]
