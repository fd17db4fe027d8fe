"""A small value that fits a JSON Schema."""

import math
import re
import string
from importlib import import_module
from typing import Any
from urllib.parse import unquote

from oci_proxy.emulator.errors import ApiError, Json
from oci_proxy.emulator.prompt import dump

MAX_VALUES = 20_000
MAX_SIZE = 100_000
WORD = "emulator"
FORMATS = {
    "date-time": "2026-01-02T03:04:05Z",
    "date": "2026-01-02",
    "time": "03:04:05Z",
    "duration": "PT1H",
    "email": "emulator@example.com",
    "hostname": "emulator.example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/emulator",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
CLASSES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s", "NOT_SPACE": r"\S"}


class RecursiveSchema(Exception):
    """This branch leads back into a definition that is being filled in."""


def example(schema: Json) -> Any:
    try:
        value = ExampleBuilder(schema).build(schema, ("#",))
        dump(value)  # A malformed schema can lead to a value that JSON cannot hold.
        return value
    except (
        RecursiveSchema,
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ApiError("Invalid function schema.", reason=f"no value fits the schema: {error!r}") from None


class ExampleBuilder:
    """Builds a value for one schema, and limits how large that value grows."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.values = 0

    def build(self, schema: Any, within: tuple[str, ...], nth: int = 0) -> Any:
        """`within` holds the references being filled in, and `nth` tells an array's items apart."""
        self.values += 1
        if self.values > MAX_VALUES:
            raise ValueError(f"it needs over {MAX_VALUES} values")
        if not isinstance(schema, dict):
            return WORD
        if "$ref" in schema:
            if within.count(schema["$ref"]) > 1:
                raise RecursiveSchema
            return self.build(
                _merge(target_of(self.root, schema["$ref"]), schema, "$ref"), (*within, schema["$ref"]), nth
            )
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return schema["enum"][nth % len(schema["enum"])]
        if schema.get("allOf"):
            first, *rest = schema["allOf"]
            if "$ref" in first:
                within, first = (*within, first["$ref"]), _merge(target_of(self.root, first["$ref"]), first, "$ref")
            merged = _merge(first, schema, "allOf")
            return self.build(merged | {"allOf": [*merged.get("allOf", []), *rest]}, within, nth)
        for key in ("anyOf", "oneOf", "type"):
            if isinstance(schema.get(key), list):
                options = [{"type": name} for name in schema[key]] if key == "type" else schema[key]
                return self._first_that_ends([_merge(option, schema, key) for option in options], within, nth)
        implied = "object" if "properties" in schema else "array" if "items" in schema else "string"
        match str(schema.get("type", implied)).lower():
            case "object":
                return self._object(schema, within, nth)
            case "array":
                return self._array(schema, within)
            case "integer" | "number" as kind:
                return _number(schema, kind == "integer", nth)
            case "boolean":
                return nth % 2 == 0
            case "null":
                return None
        return _string(schema, nth)

    def _first_that_ends(self, options: list[Json], within: tuple[str, ...], nth: int) -> Any:
        for option in sorted(options, key=lambda option: option.get("type") == "null"):
            try:
                return self.build(option, within, nth)
            except RecursiveSchema:
                continue
        raise RecursiveSchema

    def _object(self, schema: Json, within: tuple[str, ...], nth: int) -> Json:
        """The required properties, or all of them where none is."""
        properties, required = schema.get("properties", {}), schema.get("required") or []
        other = schema.get("additionalProperties")
        value = {name: self.build(properties.get(name, other), within, nth) for name in required}
        minimum = schema.get("minProperties", 0)
        wanted = max(minimum, 0 if required else min(len(properties), schema.get("maxProperties", MAX_SIZE)))
        for name in [*properties, *(f"{WORD}{n}" for n in range(min(minimum, MAX_VALUES)))]:
            if len(value) < wanted and name not in value and properties.get(name) is not False:
                try:
                    value[name] = self.build(properties.get(name, other), within, nth)
                except RecursiveSchema:
                    continue
        return {**{name: value[name] for name in properties if name in value}, **value}

    def _array(self, schema: Json, within: tuple[str, ...]) -> list[Any]:
        items: Any = schema.get("items", {})
        minimum: int = schema.get("minItems", 0)
        prefix = items if isinstance(items, list) else schema.get("prefixItems", [])
        count = min(max(minimum, len(prefix), items is not False), schema.get("maxItems", MAX_SIZE))
        try:
            return [self.build(prefix[n] if n < len(prefix) else items, within, n) for n in range(count)]
        except RecursiveSchema:
            if minimum:
                raise
            return []


def target_of(root: Json, reference: str) -> Any:
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    return node


def _merge(inner: Any, outer: Json, without: str) -> Json:
    inner = inner if isinstance(inner, dict) else {}
    merged: Json = {key: value for key, value in outer.items() if key != without} | inner
    if "properties" in inner and "properties" in outer:
        merged["properties"] = outer["properties"] | inner["properties"]
    if "required" in inner and "required" in outer:
        merged["required"] = outer["required"] + inner["required"]
    return merged


def _number(schema: Json, whole: bool, nth: int) -> float:
    above: float = schema.get("exclusiveMinimum", -math.inf)
    below: float = schema.get("exclusiveMaximum", math.inf)
    low, high = max(schema.get("minimum", -math.inf), above), min(schema.get("maximum", math.inf), below)
    step = schema.get("multipleOf", 1)
    start = math.floor(min(max(1, low), high) / step)
    near = [(start + offset) * step for offset in (*range(nth + 12), *range(-1, -nth - 12, -1))]
    fitting = [n for n in near if low <= n <= high and above < n < below and not (whole and n % 1)]
    value: float = fitting[nth % len(fitting)] if fitting else (low + high) / 2
    return int(value) if whole else value


def _string(schema: Json, nth: int) -> str:
    if schema.get("format") in FORMATS:
        return FORMATS[schema["format"]]
    min_length, max_length = min(schema.get("minLength", 0), MAX_SIZE), schema.get("maxLength", MAX_SIZE)
    text = f"{nth or ''}{WORD}".ljust(min_length, "x")[:max_length]
    if "pattern" not in schema:
        return text
    try:
        # The standard library has no public regex parser.
        parsed = import_module("re._parser").parse(schema["pattern"])
    except re.error:
        return text
    candidates = (_matching(parsed, repeats) for repeats in (1, 0, *range(2, min(min_length, 256) + 1)))
    return next((candidate for candidate in candidates if min_length <= len(candidate) <= max_length), text)


def _matching(parsed: Any, repeats: int) -> str:
    text = ""
    for operation, argument in parsed:
        match operation.name:
            case "LITERAL":
                text += chr(argument)
            case "ANY" | "NOT_LITERAL":
                text += "y" if argument == ord("x") else "x"
            case "IN":
                text += _member(argument)
            case "BRANCH":
                text += _matching(argument[1][0], repeats)
            case "SUBPATTERN":
                text += _matching(argument[3], repeats)
            case "MAX_REPEAT" | "MIN_REPEAT":
                piece = _matching(argument[2], repeats)
                text += piece * min(max(argument[0], repeats), argument[1], MAX_SIZE // (len(piece) or 1))
    return text[:MAX_SIZE]


def _member(character_class: Any) -> str:
    members = [(operation.name, argument) for operation, argument in character_class]
    if members[0][0] in ("LITERAL", "RANGE"):
        return chr(members[0][1] if members[0][0] == "LITERAL" else members[0][1][0])

    def holds(character: str) -> bool:
        return any(
            (kind == "LITERAL" and ord(character) == argument)
            or (kind == "RANGE" and argument[0] <= ord(character) <= argument[1])
            or (kind == "CATEGORY" and re.match(CLASSES[argument.name.removeprefix("CATEGORY_")], character))
            for kind, argument in members
        )

    return next((c for c in string.printable if holds(c) != (members[0][0] == "NEGATE")), "x")
