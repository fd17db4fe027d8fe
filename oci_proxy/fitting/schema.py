"""Makes a JSON Schema plain: references are inlined, `allOf` is merged, and every union is an `anyOf`.

Only keywords are touched. Property names, enums, defaults and examples are data, whatever they are called.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.fitting.schema_keywords import (
    JSON_TYPES,
    KEYWORD_TYPES,
    LISTS,
    MAPS,
    NOTES,
    SINGLES,
    STANDARD,
    add_note,
    is_well_formed,
    sentence,
    type_names,
)

_NULLABLE: Json = {"nullable": True}  # Without this, a model has to invent a value for a required property.
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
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
            return simplifier.run(), spent + simplifier.size
        except SchemaTooLarge:
            spent += simplifier.size // 4
            if depth == 1 or not simplifier.recursive:
                raise
            depth = 1


def follow(root: Json, reference: str) -> Json | bool | None:
    """The schema that a JSON pointer such as `#/$defs/Name` names, if there is one."""
    target: Any = root
    origin, *steps = unquote(reference).split("/")
    try:
        for step in steps:
            target = target[int(step) if type(target) is list else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target if origin == "#" and type(target) in (dict, bool) else None


class _Simplifier:
    def __init__(self, root: Json, path: str, drops: Sequence[str], depth: int, max_bytes: int) -> None:
        self._root, self._path, self._depth, self._max_bytes = root, path, depth, max_bytes
        self._drops = {"$defs", "definitions", "$ref", *drops}
        self._drop_patterns = [drop for drop in drops if "*" in drop]
        self._containers: set[str] = set()  # Keys such as OpenAPI's `components`, which only hold definitions.
        self.size = 0
        self.recursive = False

    def run(self) -> Json:
        cleaned = self._clean(self._root, ("#",), 0)
        return {key: value for key, value in cleaned.items() if key in STANDARD or key not in self._containers}

    def _clean(self, node: Any, inlining: tuple[str, ...], nesting: int) -> Json:
        if nesting > MAX_NESTING:
            raise SchemaTooLarge(self._path, f"is nested more than {MAX_NESTING} schemas deep once inlined")
        self._spend(2)
        if type(node) is not dict:
            if node is True or node is None:
                return {}
            return add_note({}, "It must be left out." if node is False else sentence("type", node))
        cleaned: Json = {}
        for key, value in node.items():
            self._spend(len(key) + 4)
            if key in self._drops or (self._drop_patterns and any(fnmatchcase(key, p) for p in self._drop_patterns)):
                continue
            if key in MAPS and type(value) is dict:
                self._spend(sum(map(len, value)))
                cleaned[key] = {name: self._clean(child, inlining, nesting + 1) for name, child in value.items()}
            elif (key in LISTS or key == "items") and type(value) is list and value:
                cleaned[key] = [self._clean(child, inlining, nesting + 1) for child in value]
            elif key in SINGLES and type(value) is dict:
                cleaned[key] = self._clean(value, inlining, nesting + 1)
            elif value is not None or key == "const":
                self._spend(len(orjson.dumps(value)))
                if key == "type" and (names := type_names(value)):
                    cleaned[key] = names[0] if len(names) == 1 else names
                elif is_well_formed(key, value):
                    cleaned[key] = list(value) if key == "required" else value  # Merging extends this list.
                else:
                    add_note(cleaned, sentence(key, value))
        if type(reference := node.get("$ref")) is str:
            cleaned = _merge(self._inline(reference, inlining, nesting), cleaned)
        return _flatten(cleaned)

    def _inline(self, reference: str, inlining: tuple[str, ...], nesting: int) -> Json:
        self._spend(len(reference))
        target = follow(self._root, reference)
        if target is None:
            target = self._named.get(reference)
        elif "/" in reference:
            self._containers.add(reference.split("/")[1])
        if target is None:
            return add_note({}, f"Its type is {reference}, which is not defined here, so any value is taken.")
        self.recursive |= reference in inlining
        if inlining.count(reference) < self._depth:
            return self._clean(target, (*inlining, reference), nesting + 1)
        form = target if type(target) is dict else {}
        is_union = "type" not in form and ("anyOf" in form or "oneOf" in form)
        kinds = [] if is_union else type_names(form.get("type")) if "type" in form else ["object"]
        cut = {"type": kinds[0]} if kinds and len(kinds) == 1 else {}
        return _flatten(add_note(cut, "It repeats the form of a value that encloses it."))

    @cached_property
    def _named(self) -> dict[str, Json]:
        """The schemas that a reference may name by `$id` or `$anchor`."""
        return {
            prefix + node[key]: node
            for node in _objects(self._root)
            for key, prefix in (("$id", ""), ("$anchor", "#"))
            if type(node.get(key)) is str
        }

    def _spend(self, size: int) -> None:
        self.size += size
        if self.size > self._max_bytes:
            raise SchemaTooLarge(
                self._path, f"takes more than {self._max_bytes} bytes once inlined (limits.schema_bytes)"
            )


def _objects(root: Json) -> Iterator[Json]:
    pending: list[Any] = [root]
    while pending:
        node = pending.pop()
        if type(node) is dict:
            yield node
            pending += node.values()
        elif type(node) is list:
            pending += node


def _merge(base: Json, over: Json) -> Json:
    """Make `base` demand what `over` demands too. It changes in place, so the time depends on `over` alone."""
    for key, value in over.items():
        known: Any = base.setdefault(key, value)
        if known is value:
            continue
        if key == "properties":
            for name, child in value.items():
                known[name] = _merge(known[name], child) if name in known else child
        elif key in ("required", "allOf", NOTES):
            known += value
        elif known == value:
            continue
        elif key in ("description", "title", "default"):
            base[key] = value
            if key != "default":
                add_note(base, known if key == "description" else f"Its type's title is {known}.")
        elif key == "items" and type(known) is type(value) is dict:
            _merge(known, value)
        elif key in _LOWER_BOUNDS or key in _UPPER_BOUNDS:
            base[key] = max(known, value) if key in _LOWER_BOUNDS else min(known, value)
        elif key == "enum" and len(value) * 2 >= len(known) and (shared := _shared(known, value)):
            base[key] = shared
        elif key == "enum":
            base[key] = value  # The shorter list replaces the longer one unread, which keeps the time linear.
        elif key == "type" and (known, value) in (("number", "integer"), ("integer", "number")):
            base[key] = "integer"
        else:
            add_note(base, sentence(key, value))
    return base


def _shared(values: list[Any], others: list[Any]) -> list[Any]:
    allowed = set(map(orjson.dumps, others))
    return [value for value in values if orjson.dumps(value) in allowed]


def _flatten(schema: Json) -> Json:
    """Rewrite one schema whose children are already plain."""
    if "allOf" in schema:
        combined, *members = schema.pop("allOf")
        for member in [*members, schema]:
            _merge(combined, member)
        schema = combined
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
        if len({str(member.get("type")) for member in schema["anyOf"]}) < len(schema["anyOf"]):
            add_note(schema, "It must fit exactly one of its forms.")
    if "anyOf" in schema:
        union = [one for member in schema.pop("anyOf") for one in (member["anyOf"] if _is_bare(member) else [member])]
        members = [member for member in union if member.get("type") != "null"] or union[:1]
        if len(members) < len(union):
            members = [member | _NULLABLE for member in members]
        if len(members) == 1:
            schema = _merge(members[0], schema)
        else:
            schema["anyOf"] = members
    if "const" in schema:
        value = schema.pop("const")
        schema["enum"] = [value]
        schema.setdefault("type", JSON_TYPES[type(value)])
    if type(schema.get("type")) is list:
        _split_types(schema)
    if "required" in schema:
        schema["required"] = list(dict.fromkeys(schema["required"]))
    return _with_items(schema)


def _is_bare(schema: Json) -> bool:
    return len(schema) == 1 and "anyOf" in schema


def _split_types(schema: Json) -> None:
    nullable = _NULLABLE if "null" in schema["type"] else {}
    kinds = [kind for kind in schema.pop("type") if kind != "null"]
    if len(kinds) == 1:
        schema |= {"type": kinds[0]} | nullable
    elif "anyOf" in schema or "enum" in schema:
        add_note(schema, sentence("type", kinds + ["null"] * len(nullable)))
    else:
        forms = {kind: {"type": kind} | nullable for kind in kinds}
        for key in list(schema):
            for kind in forms.keys() & KEYWORD_TYPES.get(key, ()):
                forms[kind][key] = schema[key]
        for form in forms.values():
            for key in form.keys() - _NULLABLE.keys():
                schema.pop(key, None)
        schema["anyOf"] = list(map(_with_items, forms.values()))


def _with_items(schema: Json) -> Json:
    """Give an array one schema for all of its items."""
    items = schema.get("items")
    places = items if type(items) is list else schema.pop("prefixItems", None)
    if places:
        forms = [*places, items] if type(items) is dict else places
        if all(form == forms[0] for form in forms):
            schema["items"] = forms[0]
        else:
            schema["items"] = {"anyOf": forms}
            order = ", ".join(str(place.get("type", "any")) for place in places)
            add_note(schema, f"Its first items take the listed forms in order: {order}.")
        if items is False:
            schema.setdefault("maxItems", len(places))
    elif items is False:
        schema |= {"items": {}, "maxItems": 0}
    elif type(items) is not dict and (items or schema.get("type") == "array"):
        schema["items"] = {}
    return schema
