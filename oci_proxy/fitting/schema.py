"""Rewrites JSON Schemas for models that take only a plain subset.

Only keywords are touched. Property names, enums, defaults and examples are data, whatever they are called.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest

_MAPS = ("properties", "patternProperties", "dependentSchemas")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLES = (
    *("items", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"),
    *("propertyNames", "contains", "not", "if", "then", "else"),
)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_NULLABLE: Json = {"nullable": True}  # Without this, a model has to invent a value for a required property.
MAX_NESTING = 60  # This limit on schemas within schemas keeps the result shallow enough for JSON encoders.


class SchemaTooLarge(BadRequest):
    """A schema is too large or too deeply nested to be sent."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"The schema of '{path}' {problem}.", path, "schema_too_large")


def simplify(schema: Json, path: str, *, drops: Sequence[str], depth: int, max_bytes: int) -> tuple[Json, int]:
    """Return the plain schema and roughly how many bytes of work it took.

    A recursive definition is inlined `depth` times, or fewer if that is what fits, and then cut off.
    """
    spent = 0
    while True:
        simplifier = _Simplifier(schema, path, drops, depth, max_bytes)
        try:
            return simplifier.clean(schema, ("#",), 0), spent + simplifier.size
        except SchemaTooLarge:
            spent += simplifier.size // 4
            if depth == 1 or not simplifier.recursive:
                raise
            depth = 1


class _Simplifier:
    def __init__(self, root: Json, path: str, drops: Sequence[str], depth: int, max_bytes: int) -> None:
        self._root, self._path, self._depth, self._max_bytes = root, path, depth, max_bytes
        self._drops = {"$defs", "definitions", "$ref", *drops}
        self._drop_patterns = [drop for drop in drops if "*" in drop]
        self.size = 0
        self.recursive = False

    def clean(self, node: Any, inlining: tuple[str, ...], nesting: int) -> Json:
        if nesting > MAX_NESTING:
            raise SchemaTooLarge(self._path, f"is nested more than {MAX_NESTING} schemas deep once inlined")
        self._spend(2)
        if type(node) is not dict:
            return {}
        cleaned: Json = {}
        for key, value in node.items():
            self._spend(len(key) + 4)
            if key in self._drops or any(fnmatchcase(key, pattern) for pattern in self._drop_patterns):
                continue
            if key in _MAPS and type(value) is dict:
                self._spend(sum(map(len, value)))
                cleaned[key] = {name: self.clean(child, inlining, nesting + 1) for name, child in value.items()}
            elif (key in _LISTS or key == "items") and type(value) is list:
                cleaned[key] = [self.clean(child, inlining, nesting + 1) for child in value]
            elif key in _SINGLES and type(value) is dict:
                cleaned[key] = self.clean(value, inlining, nesting + 1)
            elif not (key == "default" and value is None):
                self._spend(len(orjson.dumps(value)))
                cleaned[key] = value
        if type(reference := node.get("$ref")) is str:
            cleaned = _merge(self._inline(reference, inlining, nesting), cleaned)
        return _flatten(cleaned)

    def _inline(self, reference: str, inlining: tuple[str, ...], nesting: int) -> Json:
        self._spend(len(reference))
        target = self._resolve(reference)
        self.recursive |= reference in inlining
        if inlining.count(reference) < self._depth:
            return self.clean(target, (*inlining, reference), nesting + 1)
        kind = target.get("type") if type(target) is dict else None
        return {"type": kind if kind in ("array", "string") else "object"}

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root
        try:
            origin, *steps = unquote(reference).split("/")
            if origin != "#":
                raise LookupError(origin)
            for step in steps:
                target = target[int(step) if type(target) is list else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            problem = f"The schema of '{self._path}' has a $ref that does not point into it: {reference[:100]}"
            raise BadRequest(problem, self._path) from None
        return target

    def _spend(self, size: int) -> None:
        self.size += size
        if self.size > self._max_bytes:
            raise SchemaTooLarge(
                self._path, f"takes more than {self._max_bytes} bytes once inlined (limits.schema_bytes)"
            )


def _merge(base: Json, over: Json) -> Json:
    merged = base | over
    if type(base.get("properties")) is dict and type(over.get("properties")) is dict:
        merged["properties"] = base["properties"] | over["properties"]
    if type(base.get("required")) is list and type(over.get("required")) is list:
        merged["required"] = base["required"] + over["required"]
    return merged


def _flatten(schema: Json) -> Json:
    """Rewrite one schema whose children are already plain."""
    if type(schema.get("allOf")) is list:
        combined: Json = {}
        for member in schema.pop("allOf"):
            combined = _merge(combined, member)
        schema = _merge(combined, schema)
    if type(schema.get("oneOf")) is list and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if type(schema.get("anyOf")) is list:
        union = schema.pop("anyOf")
        nullable = _NULLABLE if any(member.get("type") == "null" for member in union) else {}
        members = [member | nullable for member in union if member.get("type") != "null"]
        if len(members) == 1:
            schema = _merge(members[0], schema)
        elif members:
            schema["anyOf"] = members
    if "const" in schema:
        value = schema.pop("const")
        schema["enum"] = [value]
        if type(value) in _JSON_TYPES:
            schema.setdefault("type", _JSON_TYPES[type(value)])
    if type(schema.get("type")) is list:
        nullable = _NULLABLE if "null" in schema["type"] else {}
        kinds = [kind for kind in schema.pop("type") if kind != "null"] or ["null"]
        if len(kinds) == 1:
            schema |= {"type": kinds[0]} | nullable
        else:
            items = {"items": schema.pop("items")} if "items" in schema else {}
            schema.setdefault(
                "anyOf", [_with_items({"type": kind} | nullable | (items if kind == "array" else {})) for kind in kinds]
            )
    if type(schema.get("required")) is list and type(schema.get("properties")) is dict:
        names = [name for name in schema["required"] if type(name) is str and name in schema["properties"]]
        schema["required"] = list(dict.fromkeys(names))
    return _with_items(schema)


def _with_items(schema: Json) -> Json:
    if schema.get("type") == "array" and type(schema.get("items")) is not dict:
        places = schema.pop("prefixItems", None) or schema.get("items")
        if type(places) is list and places:
            schema["items"] = places[0] if all(place == places[0] for place in places) else {"anyOf": places}
        else:
            schema["items"] = {"type": "string"}
    return schema
