"""The JSON Schemas that a model's vendor refuses."""

from collections.abc import Iterator
from typing import Any

from oci_proxy.emulator.errors import ApiError, Json, from_google, from_openai, from_xai
from oci_proxy.emulator.examples import target_of
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt

GEMINI_UNKNOWN = {"exclusiveMinimum", "exclusiveMaximum", "$ref", "$defs", "const"}
# These are the fields of Google's parser, less those that clients of OCI remove.
GEMINI_STRICT_FIELDS = {
    *("type", "description", "nullable", "default", "example", "items", "minItems", "maxItems", "enum", "properties"),
    *("propertyOrdering", "required", "minProperties", "maxProperties", "minimum", "maximum", "anyOf"),
}
GEMINI_TYPES = ("string", "number", "integer", "boolean", "array", "object")
UNIONS = ("anyOf", "oneOf", "allOf")


def check_schemas(prompt: Prompt, model: Model, switches: Switches) -> None:
    if switches.strict_tool_schemas and prompt.format != "COHERE":
        for name, schema in prompt.tools.items():
            if problem := _tool_problem(schema):
                raise _invalid_tool(name, problem, model)
    needs_object = model.vendor in ("openai", "cohere") and "gpt-oss" not in model.name
    if switches.strict_output_schemas and needs_object and (output := prompt.schema):
        is_union = "anyOf" in output or "oneOf" in output
        if is_union or output.get("type", "object") != "object":
            raise ApiError("Invalid schema for the response format: it must have the type 'object' at the top level.")
    if model.vendor != "google":
        return
    strict = switches.gemini_strict_schemas
    for schema in _subschemas([*prompt.tools.values(), (prompt.schema or None) if strict else None]):
        for key, value in schema.items():
            is_unknown = key not in GEMINI_STRICT_FIELDS if strict else key in GEMINI_UNKNOWN
            if is_unknown or (key == "type" and isinstance(value, list)):
                raise from_google(f"Invalid JSON payload received. Unknown name \"{key}\" at 'parameters'.")
        if strict and (problem := _gemini_problem(schema)):
            raise from_google(f"parameters.{problem}")


def _tool_problem(root: Json) -> str | None:
    if root.get("type") != "object" or any(key in root for key in (*UNIONS, "enum", "not", "$ref")):
        return "schema must have type 'object' and no union, enum or reference at the top level"
    for schema in _subschemas(root):
        if schema.get("type") == "array" and "items" not in schema:
            return "array schema missing items"
        try:
            target_of(root, schema.get("$ref", "#"))
        except (LookupError, TypeError, ValueError):
            return f"reference to an undefined schema: {schema['$ref']}"
    return None


def _invalid_tool(name: str, problem: str, model: Model) -> ApiError:
    if model.vendor == "xai":
        return from_xai("Invalid function schema.")
    return from_openai(f"Invalid schema for function '{name}': {problem}.", "tools", "invalid_function_parameters")


def _gemini_problem(schema: Json) -> str | None:
    if "anyOf" in schema:
        return "any_of: it must be the only field set." if len(schema) > 1 else None
    if str(schema.get("type")).lower() not in GEMINI_TYPES:
        return "type: the schema did not specify its type."
    if schema["type"] == "array" and "items" not in schema:
        return "items: missing field."
    if "enum" in schema and not (
        schema["type"] == "string" and all(type(one) is str and one for one in schema["enum"])
    ):
        return "enum: only non-empty strings are allowed, and only for the STRING type."
    if not set(schema.get("required", ())) <= schema.get("properties", {}).keys():
        return "required: property is not defined."
    return None


def _subschemas(node: Any) -> Iterator[Json]:
    """Every schema within, but never a map of properties, whose keys are the user's own names."""
    if isinstance(node, list):
        for item in node:
            yield from _subschemas(item)
    elif isinstance(node, dict):
        yield node
        for key in ("properties", "$defs", "definitions"):
            if isinstance(named := node.get(key), dict):
                yield from _subschemas(list(named.values()))
        yield from _subschemas([node.get(key) for key in ("items", *UNIONS, "additionalProperties")])
