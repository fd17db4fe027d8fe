"""Which JSON Schemas a model takes, for tools and for its output."""

from collections.abc import Callable
from dataclasses import replace

from oci_proxy.core.conversation import Json
from oci_proxy.settings import Profile
from oci_proxy.verify.exchange import Exchange
from oci_proxy.verify.probe import Fix, Probe, adding, is_refused, never, setting
from oci_proxy.verify.requests import PORT, QUESTION, TIDE, chat, has_tools, is_chat

_TEXT = {"type": "string"}


def _tool_schema(
    name: str,
    what: str,
    port: Json,
    assumed: Callable[[Profile], bool] | None = None,
    fix: Fix | None = None,
    switch: str | None = None,
) -> Probe:
    definitions = {"$defs": {"name": _TEXT}} if "$ref" in port else {}
    tool = replace(TIDE, parameters=PORT | {"properties": {"port": port}} | definitions)
    return Probe(
        f"schema_{name}",
        f"It refuses a tool whose schema has {what}.",
        has_tools,
        lambda s: chat(s, QUESTION, tools=[tool]),
        assumed=assumed,
        if_true=fix,
        switch=switch,
        needs=("answers", "tools"),
    )


def _keyword(keyword: str, port: Json, switch: str | None = None) -> Probe:
    def is_dropped(profile: Profile) -> bool:
        is_listed = profile.schema_keywords is None or keyword in profile.schema_keywords
        return profile.simplify_schemas and (keyword in profile.schema_drops or not is_listed)

    def drop(profile: Profile, exchange: Exchange) -> Json:
        return {"simplify_schemas": True} | adding("schema_drops", keyword)(profile, exchange)

    return _tool_schema(keyword, f"`{keyword}`", port, is_dropped, drop, switch)


def _is_simplified(profile: Profile) -> bool:
    return profile.simplify_schemas


_SIMPLIFY = setting(simplify_schemas=True)
PROBES = (
    _tool_schema("reference", "a reference", {"$ref": "#/$defs/name"}, _is_simplified, _SIMPLIFY),
    _tool_schema("type_list", "a list of types", {"type": ["string", "null"]}, _is_simplified, _SIMPLIFY),
    _tool_schema(
        "number_enum",
        "an enum of numbers",
        {"type": "integer", "enum": [1, 2]},
        lambda p: p.simplify_schemas and p.typed_schemas,
        setting(simplify_schemas=True, typed_schemas=True),
        "gemini_strict_schemas",
    ),
    _tool_schema("bare_array", "an array without `items`", {"type": "array"}, switch="strict_tool_schemas"),
    _keyword("pattern", _TEXT | {"pattern": "^[A-Za-z]+$"}, "gemini_strict_schemas"),
    _keyword("format", _TEXT | {"format": "hostname"}, "gemini_strict_schemas"),
    _keyword("exclusiveMinimum", {"type": "integer", "exclusiveMinimum": 0}),
    Probe(
        "output_schema",
        "It refuses an output schema.",
        is_chat,
        lambda s: chat(s, schema=PORT),
        assumed=never,
        gates="output",
    ),
    Probe(
        "output_array",
        "It refuses an output schema that is not an object at its top.",
        is_chat,
        lambda s: chat(s, schema={"type": "array", "items": _TEXT}),
        assumed=lambda p: p.object_output,
        if_true=setting(object_output=True),
        switch="strict_output_schemas",
        needs=("answers", "output"),
    ),
    Probe(
        "output_beside_tools",
        "Beside an output schema, it refuses tools or does not call them.",
        lambda s: is_chat(s) and s.profile.tools,
        lambda s: chat(s, QUESTION, tools=[TIDE], schema=PORT),
        judge=lambda e: is_refused(e) or not (e.values("toolCalls") or "<tool_call>" in e.text),
        assumed=lambda p: not p.schema_with_tools,
        if_true=setting(schema_with_tools=False),
        switch="schema_excludes_tools",
        needs=("answers", "tools", "output"),
    ),
)
