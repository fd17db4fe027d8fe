"""Any JSON Schema reaches every family in a form that it takes, and values come back in the declared types."""

import json
from random import Random

import pytest
from jsonschema import Draft202012Validator

from oci_proxy.emulator import Script, Switches
from tests.support.chat import STOCK, STOP, call_event, calling, calls, content, result, sent, text_event, user
from tests.support.proxy import COHERE, GEMINI, GROK, LLAMA
from tests.support.schemas import APIS, COHERE_V2, FAMILIES, SchemaMaker, answer_in, call_tool

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
DEPTH = {"type": "integer", "enum": [23, 47]}
UNION = {
    "type": "object",
    "oneOf": [
        {"properties": {"by": {"const": "name"}, "port": {"type": "string"}}, "required": ["by", "port"]},
        {"properties": {"by": {"const": "place"}, "lat": {"type": "number"}}, "required": ["by", "lat"]},
    ],
}


@pytest.fixture
async def proxy(start_proxy, oci):
    oci.switches = Switches.strict()
    return await start_proxy(models=[COHERE_V2])


def taking(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tool(schema, name="f", **more):
    return {"type": "function", "function": {"name": name, "parameters": schema, **more}}


def wrong_types(errors):
    """The errors that are about a value's type. The emulator cannot read the rules that are said in words."""
    for error in errors:
        if error.validator in ("anyOf", "oneOf"):
            forms = {one.schema_path[0] for one in wrong_types(error.context)}
            if len(forms) == len(error.validator_value):
                yield error
        elif error.validator in ("enum", "const"):
            values = error.validator_value if error.validator == "enum" else [error.validator_value]
            kinds = {float if type(value) is int else type(value) for value in values}
            if (float if type(error.instance) is int else type(error.instance)) not in kinds:
                yield error
        elif error.validator == "type":
            yield error


@pytest.mark.parametrize("model", FAMILIES)
async def test_random_schemas_are_taken_whole_and_answered_in_their_types(proxy, oci, model):
    for seed in range(24 if model in (GEMINI, COHERE) else 6):
        maker = SchemaMaker(Random(f"{model}{seed}"))
        schema, api, stream = maker.root(), APIS[seed % 3], seed % 2 == 1
        for value in (
            call_tool(proxy, api, model, {"f": schema}, stream),
            answer_in(proxy, api, model, schema, stream),
        ):
            errors = Draft202012Validator(schema).iter_errors(await value)
            found = [error for error in wrong_types(errors) if "prefixItems" not in error.absolute_schema_path]
            assert not found, (seed, schema, sent(oci))
            assert [fact for fact in maker.facts if fact not in oci.requests[-1].body.decode()] == [], (seed, schema)
    assert {record.status for record in oci.requests} == {200}


async def test_gemini_gets_only_what_its_parser_takes(proxy, oci):
    side = {"enum": ["bow", "stern"], "enumDescriptions": ["The front", "The back"]}
    when = {"description": "When to sail", "anyOf": [{"type": "string"}, {"type": "integer"}]}
    reply = await proxy.chat(model=GEMINI, tools=[tool(taking(depth=DEPTH, side=side, when=when))])
    depth, side, when = sent(oci)["tools"][0]["parameters"]["properties"].values()
    assert (depth["enum"], side["type"], list(when)) == (["23", "47"], "string", ["anyOf"])
    assert "The front" in side["description"] and when["anyOf"][0]["description"] == "When to sail"
    assert json.loads(calls(reply)[0][1])["depth"] == 23
    assert reply.headers["x-oci-proxy-adjusted"] == "tools.schema=rewritten"


@pytest.mark.parametrize("as_output", [False, True])
async def test_values_are_restored_however_the_stream_splits_them(proxy, oci, as_output):
    schema = taking(note={"type": "string"}, depths={"type": "array", "items": DEPTH}, last=DEPTH)
    written = r'{"note": "\"last\": \"23\\", "other": {"last": "23"}, "depths": ["23", 47, "9"], "l\u0061st" : "47"}'
    wanted = {"note": '"last": "23\\', "other": {"last": "23"}, "depths": [23, 47, "9"], "last": 47}
    for text in (written, written[:-3]):
        if as_output:
            oci.script(Script(events=[*map(text_event, text), STOP, "[DONE]"]))
            shape = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
            got = content(await proxy.chat(model=GEMINI, response_format=shape, stream=True))
        else:
            pieces = [call_event(arguments=character) for character in text]
            oci.script(Script(events=[call_event(name="f"), *pieces, STOP, "[DONE]"]))
            got = calls(await proxy.chat(model=GEMINI, tools=[tool(schema)], stream=True))[0][1]
        assert json.loads(got) == wanted if text == written else got.endswith(' : "4')


async def test_what_a_schema_loses_is_said_in_its_description(proxy, oci):
    at = {"type": "string", "format": "date-time", "pattern": r"^\d+", "description": "Departure."}
    await proxy.chat(model=GEMINI, tools=[tool(taking(at=at))])
    said = r"Departure. Its format is date-time. It must match the regular expression ^\d+ ."
    assert sent(oci)["tools"][0]["parameters"]["properties"]["at"] == {"type": "string", "description": said}


@pytest.mark.parametrize("model", [GROK, GEMINI, COHERE])
async def test_a_union_at_the_top_becomes_one_object_and_a_rule(proxy, oci, model):
    assert (await proxy.chat(model=model, tools=[tool(UNION, name="tide")])).status == 200
    (offered,) = sent(oci)["tools"]
    assert list(offered.get("parameterDefinitions") or offered["parameters"]["properties"]) == ["by", "port", "lat"]
    assert '(1) It needs by, port. Its by is "name".' in offered["description"]


async def test_cohere_writes_a_value_of_several_types_as_text(proxy, oci):
    either = {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"type": "integer"}}]}
    call = {"name": "f", "parameters": {"a": "[1, 2]", "b": "3", "c": "true", "d": "3"}}
    oci.script(Script(body={"chatResponse": {"apiFormat": "COHERE", "toolCalls": [call]}}))
    schema = taking(a=either, b=either, c={"type": ["string", "integer"]}, d={"type": "string"})
    assert await call_tool(proxy, "chat", COHERE, {"f": schema}) == {"a": [1, 2], "b": 3, "c": "true", "d": "3"}


@pytest.mark.parametrize("model", FAMILIES)
async def test_a_reference_to_nowhere_leaves_its_property_open(proxy, oci, model):
    assert "state" in await call_tool(proxy, "chat", model, {"f": taking(state={"$ref": "#/$defs/State"})})
    assert "State, which is not defined here" in oci.requests[-1].body.decode()


async def test_a_standard_schema_goes_unchanged_and_without_notice(proxy, oci):
    node = taking(next={"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}, at={"type": "string", "format": "date"})
    schema = taking(first={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": node}, "additionalProperties": False}
    for _ in range(2):
        reply = await proxy.chat(model=GROK, tools=[tool(schema)])
        assert sent(oci)["tools"][0]["parameters"] == schema and "x-oci-proxy-adjusted" not in reply.headers


async def test_more_tools_than_oci_takes(proxy, oci):
    reply = await proxy.chat(tools=[tool(STOCK, f"t{n}") for n in range(140)])
    assert (reply.status, reply.error["param"], oci.requests) == (400, "tools", []) and "128" in reply.error["message"]

    tools = [tool(STOCK, f"t{n}", defer_loading=n > 1) for n in range(140)]
    history = [user("Go"), calling(("c", "t70", "{}")), result("c", "9")]
    reply = await proxy.chat(tools=tools, messages=history)
    assert [one["name"] for one in sent(oci)["tools"]] == ["t0", "t1", "t70"]
    assert reply.headers["x-oci-proxy-adjusted"] == "tools=3"


async def test_a_deferred_tool_is_offered_once_a_search_has_found_it(proxy, oci):
    tools = [{"name": f"t{n}", "input_schema": STOCK, "defer_loading": n > 0} for n in range(140)]
    found = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "t9"}]}
    search = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "t0", "input": {}}]}
    body = {"model": LLAMA, "max_tokens": 99, "tools": tools, "messages": [user("Go"), search, user([found])]}
    assert (await proxy.post("/v1/messages", body)).status == 200
    assert [one["name"] for one in sent(oci)["tools"]] == ["t0", "t9"]
