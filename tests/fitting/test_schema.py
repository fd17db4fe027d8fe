import copy

import pytest

from oci_proxy.core.errors import BadRequest
from oci_proxy.fitting.schema import simplify
from oci_proxy.fitting.schema_keywords import NOTES

STRING = {"type": "string"}
MAYBE = STRING | {"nullable": True}


def plain(schema, depth=3, max_bytes=2**20):
    before = copy.deepcopy(schema)
    cleaned, _ = simplify(schema, "tools[0]", drops=["title", "x-*", "format"], depth=depth, max_bytes=max_bytes)
    assert schema == before
    return without_notes(cleaned)


def without_notes(value):
    if isinstance(value, dict):
        return {key: without_notes(child) for key, child in value.items() if key != NOTES}
    return list(map(without_notes, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"anyOf": [STRING, {"type": "null"}], "default": None, "description": "d"}, MAYBE | {"description": "d"}),
        ({"type": ["string", "null"], "title": "T", "x-order": 1}, MAYBE),
        ({"type": ["string", "number", "null"]}, {"anyOf": [MAYBE, {"type": "number", "nullable": True}]}),
        ({"type": ["string", "array"]}, {"anyOf": [STRING, {"type": "array", "items": {}}]}),
        ({"oneOf": [STRING, {"const": 1}]}, {"anyOf": [STRING, {"enum": [1], "type": "integer"}]}),
        ({"type": "array", "prefixItems": [{"type": "number"}] * 2}, {"type": "array", "items": {"type": "number"}}),
        ({"properties": {"a": True}, "required": ["a", "gone"]}, {"properties": {"a": {}}, "required": ["a", "gone"]}),
        (
            {"allOf": [{"properties": {"a": STRING}}, {"properties": {"b": STRING}}]},
            {"properties": {"a": STRING, "b": STRING}},
        ),
        (
            {"$ref": "#/definitions/a~1b", "description": "d", "definitions": {"a/b": STRING}},
            STRING | {"description": "d"},
        ),
    ],
)
def test_rewrites(schema, expected):
    assert plain(schema) == expected


def test_names_and_data_that_look_like_keywords_are_kept():
    names = ["title", "x-id", "format", "$ref", "$defs", "const", "default", "properties", "type"]
    data = {"enum": [{"title": "a", "$ref": "#"}, None], "default": {"format": "b"}}
    schema = {"type": "object", "properties": dict.fromkeys(names, data), "required": names}
    assert plain(schema) == schema


def test_recursion_is_cut_off():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    inner = {"type": "object", "properties": {"next": {"type": "object"}}}
    assert plain({"$ref": "#/$defs/Node", "$defs": {"Node": node}}, depth=2) == node | {"properties": {"next": inner}}
    assert plain({"$ref": "#"}) == {"type": "object"}


def test_wide_recursion_is_cut_sooner_rather_than_refused():
    schema = {"type": "object", "properties": {f"p{n}": {"$ref": "#"} for n in range(40)}}
    assert plain(schema, max_bytes=10_000)["properties"]["p0"] == {"type": "object"}


@pytest.mark.parametrize("reference", ["#/$defs/gone", "https://a.example/schema", "#/type/0"])
def test_a_reference_to_nowhere_is_left_open(reference):
    assert plain({"type": "object", "properties": {"a": {"$ref": reference}}})["properties"] == {"a": {}}


def test_a_long_chain_is_refused():
    chain = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(2000)}
    with pytest.raises(BadRequest, match="nested"):
        plain({"$ref": "#/$defs/d0", "$defs": chain})
