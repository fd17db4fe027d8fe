import json

import pytest

from oci_proxy.core.events import Finish, Text
from oci_proxy.emulator import Switches
from oci_proxy.fitting.wrapped_output import UnwrappedOutput, wrap
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GROK, LLAMA

CAT = {
    "type": "object",
    "properties": {"lives": {"type": "integer", "minimum": 9, "maximum": 9}},
    "required": ["lives"],
}
SCHEMAS = [
    ({"type": "array", "items": {"$ref": "#/$defs/Cat"}, "minItems": 1, "$defs": {"Cat": CAT}}, [{"lives": 9}]),
    ({"anyOf": [CAT, {"type": "string"}]}, {"lives": 9}),
    ({"$ref": "#/definitions/Size", "definitions": {"Size": {"type": "integer", "enum": [3, 5]}}}, 3),
]
TOOLS = [{"type": "function", "function": {"name": "feed", "parameters": {"type": "object"}}}]
FED = [
    {"role": "user", "content": "Hi"},
    {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "feed", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "Fed"},
]


@pytest.fixture
def transport():
    return "asyncio"


@pytest.mark.parametrize("model", [GPT_5, COHERE, COHERE_VISION, GEMINI, GROK, LLAMA])
async def test_the_client_gets_what_it_declared(oci, proxy, model):
    oci.switches = Switches.strict()
    for schema, expected in SCHEMAS:
        for more in ({}, {"tools": TOOLS, "messages": FED})[: 1 if model == COHERE_VISION else 2]:
            output = {"type": "json_schema", "json_schema": {"name": "pets", "schema": schema}}
            whole = await proxy.chat(model=model, response_format=output, **more)
            assert whole.status == 200, whole.body
            assert json.loads(whole.json["choices"][0]["message"]["content"]) == expected
            chunks = (await proxy.chat(model=model, response_format=output, stream=True, **more)).data[:-1]
            assert json.loads("".join(one["choices"][0]["delta"].get("content") or "" for one in chunks)) == expected


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ('{"value":["a}\\\\",{"b":"\\",]"}]}', '["a}\\\\",{"b":"\\",]"}]'),
        (' {\n "value" : null, "more": {}}\n', "null"),
        ('{"value": [1, 2', "[1, 2"),
        ('{"valued": 1}', '{"valued": 1}'),
        ("[1]", "[1]"),
        ('{"val', '{"val'),
    ],
)
def test_the_wrapper_comes_off_however_the_text_is_split(said, expected):
    for pieces in [list(said), *([said[:at], said[at:]] for at in range(len(said)))]:
        events = UnwrappedOutput()([*map(Text, pieces), Finish("stop")])
        assert "".join(event.text for event in events[:-1]) == expected


def test_references_follow_the_schema_and_data_is_left_alone():
    schema = {"type": "array", "items": {"anyOf": [{"$ref": "#"}, {"const": {"$ref": "#"}}]}}
    before = json.dumps(schema)
    forms = wrap(schema)["properties"]["value"]["items"]["anyOf"]
    assert forms == [{"$ref": "#/properties/value"}, {"const": {"$ref": "#"}}]
    assert json.dumps(schema) == before


async def test_a_prompt_format_takes_several_system_messages(oci, start_proxy):
    templates = {role: f"<{role[0]}>{{instruction}}" for role in ("system", "user", "assistant")}
    proxy = await start_proxy(models=[{"name": LLAMA, "prompt_format": templates}])
    turns = [("system", "A"), ("developer", "B"), ("user", "Hi"), ("assistant", "Yes"), ("system", "C"), ("user", "Go")]
    prompts = []
    for count in (3, 6):
        reply = await proxy.chat(messages=[{"role": role, "content": text} for role, text in turns[:count]])
        assert reply.status == 200
        prompts.append(oci.requests[-1].json["chatRequest"]["messages"][0]["content"][0]["text"])
    assert prompts[0] == "<s>A\n\nB<u>Hi"
    assert prompts[1].startswith(prompts[0] + "<a>Yes<u>")
    assert prompts[1].endswith("C<u>Go")
