"""Rewrites a JSON Schema into the keywords that a model is known to take, and says the rest in words."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.fitting.declared_types import Restoration
from oci_proxy.fitting.schema import SchemaTooLarge, follow, simplify
from oci_proxy.fitting.schema_keywords import (
    IDENTIFIERS,
    JSON_TYPES,
    KEYWORD_TYPES,
    LISTS,
    MAPS,
    NOTES,
    SINGLES,
    STANDARD,
    is_well_formed,
    sentence,
    type_names,
)
from oci_proxy.fitting.schema_unions import as_one_object

_SCALARS: tuple[Json, ...] = ({"type": "string", "nullable": True}, {"type": "number"}, {"type": "boolean"})
_OPEN_ITEMS: Json = {"anyOf": [*_SCALARS, {"type": "object"}]}
_ANY_VALUE = [*_OPEN_ITEMS["anyOf"], {"type": "array", "items": _OPEN_ITEMS}]
_ANY_VALUE_BYTES = 250
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "enum", "const", "not", "nullable", "$ref")


class Dialect(NamedTuple):
    """The part of JSON Schema that a model takes."""

    plain: bool = False  # It takes no references and no type lists.
    keywords: tuple[str, ...] | None = None  # None means all the standard ones.
    drops: tuple[str, ...] = ()
    typed: bool = False  # Every schema has one type or is a bare `anyOf`, and enums hold only text.
    flat: bool = False  # A tool has a list of parameters, each of one type.
    depth: int = 3


@dataclass(frozen=True, slots=True)
class Rewritten:
    """A schema in a model's dialect. Requests share it, so nothing may change it."""

    schema: Json
    words: str  # What a tool's description must add about its arguments as a whole.
    restoration: Restoration | None
    weakened: bool  # Something is only said in words, or is written in another type.
    work: int  # Roughly, the bytes that it takes.


class _NeedsInlining(Exception):
    """A reference has a target that a model would not find."""


def rewrite(schema: Json, path: str, dialect: Dialect, max_bytes: int, *, is_tool: bool) -> Rewritten:
    if not (dialect.plain or dialect.flat):
        top = _behind_reference(schema) if is_tool else schema
        if not (is_tool and any(key in top for key in ("anyOf", "oneOf", "allOf", "$ref"))):
            try:
                return _Restrictor(top, path, dialect, max_bytes, 0).run(is_tool)
            except _NeedsInlining:
                pass
    plain, work = simplify(schema, path, drops=IDENTIFIERS, depth=dialect.depth, max_bytes=max_bytes)
    if is_tool and "anyOf" in plain:
        plain = as_one_object(plain)
    return _Restrictor(plain, path, dialect, max_bytes, work).run(is_tool)


def _behind_reference(schema: Json) -> Json:
    """Pydantic writes a recursive model as a bare reference, and a tool needs the object itself at the top."""
    if type(schema.get("$ref")) is str and schema.keys() <= {"$ref", "$defs", "definitions", "type", *IDENTIFIERS}:
        target = follow(schema, schema["$ref"])
        if type(target) is dict and not target.keys() & {"$defs", "definitions"}:
            return {key: value for key, value in schema.items() if key != "$ref"} | target
    return schema


class _Restrictor:
    def __init__(self, root: Json, path: str, dialect: Dialect, max_bytes: int, work: int) -> None:
        self._root, self._path, self._dialect, self._max_bytes, self._work = root, path, dialect, max_bytes, work
        self._is_inlined = work > 0
        usual = STANDARD | {"nullable"} if dialect.plain else STANDARD
        listed = usual if dialect.keywords is None else dialect.keywords
        self._allowed = {key for key in listed if not any(fnmatchcase(key, drop) for drop in dialect.drops)}
        if dialect.flat:
            self._allowed.discard("title")
        self._weakened = False

    def run(self, is_tool: bool) -> Rewritten:
        root, words = self._root, []
        if is_tool:
            taken = ("type", "properties", "required") if self._dialect.flat else root
            rest = {key: value for key, value in root.items() if key in _NOT_AT_THE_TOP or key not in taken}
            root = {key: value for key, value in root.items() if key not in rest and key != NOTES}
            rest.pop(NOTES, None)
            words = [*self._notes(self._root), rest.pop("description", ""), *(sentence(*one) for one in rest.items())]
            if root.get("type", "object") != "object":
                words.append(sentence("type", root["type"]))
            root["type"] = "object"
            if type(root.get("properties")) is not dict:
                root["properties"] = {}
        schema, restoration = self._node(root, "", in_union=False)
        if is_tool and self._dialect.flat:
            restoration = self._flatten_parameters(schema["properties"])
        said = " ".join(filter(None, words))
        weakened = self._weakened or bool(said or restoration)
        return Rewritten(schema, said and f"About its arguments: {said}", restoration, weakened, self._work)

    def _notes(self, node: Json) -> list[str]:
        return list(node.get(NOTES, ())) if self._is_inlined else []

    def _node(self, node: Any, name: str, *, in_union: bool) -> tuple[Any, Restoration | None]:
        """The schema to send, and how to restore values that were written for it."""
        if type(node) is bool:
            return node, None
        if type(node) is not dict:
            return self._node({"type": node}, name, in_union=in_union)
        notes, restoration = self._notes(node), Restoration()
        if self._dialect.typed:
            node = self._typed(node, restoration, in_union)
            notes = self._notes(node)
        if (self._dialect.plain or self._dialect.flat) and "required" in node and node.get("type") == "object":
            known = node.get("properties", {})
            node = node | {"properties": known | {other: {} for other in node["required"] if other not in known}}

        kept: Json = {}
        for key, value in node.items():
            if key == NOTES or (key == "nullable" and key not in self._allowed):
                continue
            if key == "items" and type(value) is list:
                raise _NeedsInlining  # This is how older drafts write a tuple.
            if key not in self._allowed or not is_well_formed(key, value):
                if not _says_nothing(key, value, name):
                    notes.append(sentence(key, value))
            elif key == "properties":
                kept[key] = {}
                for inner, child in value.items():
                    kept[key][inner], found = self._node(child, inner, in_union=in_union)
                    if found:
                        restoration.properties[inner] = found
            elif key == "items":
                kept[key], restoration.items = self._node(value, "", in_union=in_union)
            else:
                kept[key] = self._keyword(key, value)
        if kept.get("type") == "array" and "items" not in kept:
            kept["items"] = {}
        if node.get("nullable") is True and "nullable" not in self._allowed:
            _allow_null(kept)
        if notes:
            self._weakened = True
            kept["description"] = " ".join(filter(None, [kept.get("description"), *notes]))
        return kept, restoration or None

    def _keyword(self, key: str, value: Any) -> Any:
        if key == "type":
            names = type_names(value) or ()
            return names[0] if len(names) == 1 else names
        if key in MAPS:
            return {name: self._node(child, name, in_union=True)[0] for name, child in value.items()}
        if key in LISTS:
            return [self._node(child, "", in_union=True)[0] for child in value]
        if key in SINGLES:
            return self._node(value, "", in_union=True)[0]
        if key == "$ref":
            holder = value.split("/")[1] if "/" in value else "$defs"
            if holder not in STANDARD or holder in _NOT_AT_THE_TOP or follow(self._root, value) is None:
                raise _NeedsInlining
        return value

    def _typed(self, node: Json, restoration: Restoration, in_union: bool) -> Json:
        """A copy of a plain schema that has one type, or is an `anyOf` and nothing else."""
        node = node | {NOTES: self._notes(node)}
        implied = next((KEYWORD_TYPES[key][0] for key in node if key in KEYWORD_TYPES), None)
        if "anyOf" in node:
            kind = node.get("type") or implied
            if kind == "object":
                node = as_one_object(node)
            elif kind or "enum" in node:
                node[NOTES].append(sentence("anyOf", node.pop("anyOf")))
            else:
                return _bare_union(node)
        if "enum" in node:
            self._text_enum(node, restoration, in_union)
        elif node.get("type") == "null":
            node["enum"] = [None]
            self._text_enum(node, restoration, in_union)
        elif "type" not in node and implied:
            node["type"] = implied
        elif "type" not in node:
            self._work += _ANY_VALUE_BYTES
            if self._work > self._max_bytes:
                problem = f"takes more than {self._max_bytes} bytes once typed (limits.schema_bytes)"
                raise SchemaTooLarge(self._path, problem)
            node["anyOf"] = _ANY_VALUE
        if "type" not in node:
            return _bare_union(node)
        for key in [key for key in node if key in KEYWORD_TYPES and node["type"] not in KEYWORD_TYPES[key]]:
            node[NOTES].append(sentence(key, node.pop(key)))  # Google refuses a keyword of another type.
        if node["type"] == "array":
            node.setdefault("items", {})
        return node

    def _text_enum(self, node: Json, restoration: Restoration, in_union: bool) -> None:
        listed = node.pop("enum")
        values = [value for value in listed if value is not None]
        if len(values) < len(listed):
            node["nullable"] = True
        labels = [value if type(value) is str else jsonio.dumps(value) for value in values or [None]]
        kinds = dict.fromkeys(JSON_TYPES[type(value)] for value in values)
        # In a union, a label could not be told from another form's own text.
        can_label = not in_union and len(set(labels)) == len(labels) and list(kinds) != ["boolean"]
        if all(labels) and (list(kinds) == ["string"] or can_label):
            node |= {"type": "string", "enum": list(dict.fromkeys(labels))}
            pairs = zip(labels, values or [None], strict=True)
            restoration.labels = frozenset(label for label, value in pairs if type(value) is not str)
            if restoration.labels and "default" in node:
                node[NOTES].append(sentence("default", node.pop("default")))
            return
        node[NOTES].append(sentence("enum", listed))
        node.pop("type", None)
        if len(kinds) > 1:
            node["anyOf"] = [{"type": kind} for kind in kinds]
        else:
            node["type"] = next(iter(kinds), "string")

    def _flatten_parameters(self, parameters: Json) -> Restoration | None:
        """Give each parameter one type. One that may have several is text, from which its value is read back."""
        restoration = Restoration()
        for name, schema in parameters.items():
            kinds = _possible_types(schema)
            self._weakened |= not schema.keys() <= {"type", "description"}
            single = kinds - {"null"} - ({"integer"} if "number" in kinds else set())
            if len(single) == 1:
                parameters[name] = {"nullable": True} if "null" in kinds else {}
                parameters[name] |= schema | {"type": single.pop()}
                continue
            restoration.properties[name] = Restoration(types=frozenset(kinds))
            rest = {key: value for key, value in schema.items() if key != "description"}
            said = [schema.get("description"), "Write any value other than a string as JSON text."]
            said.append(f"JSON Schema: {jsonio.dumps(rest)}" if rest else "")
            parameters[name] = {"type": "string", "description": " ".join(filter(None, said))}
        return restoration or None


def _says_nothing(key: str, value: Any, name: str) -> bool:
    if key == "title":  # Pydantic gives every property its own name as a title.
        return str(value).lower().replace(" ", "_") == name.lower()
    return key in IDENTIFIERS or (value is None and key != "const")


def _bare_union(node: Json) -> Json:
    """Move whatever stands beside `anyOf` into its first form. A copy in every form would multiply the size."""
    first, *others = node["anyOf"]
    beside = {key: value for key, value in node.items() if key not in ("anyOf", "description", "nullable", NOTES)}
    first = dict(first)
    if described := " ".join(filter(None, [node.get("description"), first.get("description")])):
        first["description"] = described
    if node.get("nullable") is True:
        first["nullable"] = True
    first[NOTES] = [*first.get(NOTES, ()), *node[NOTES], *(sentence(*one) for one in beside.items())]
    return {"anyOf": [first, *others]}


def _allow_null(schema: Json) -> None:
    """Write OpenAPI's `nullable` as JSON Schema does."""
    if "type" in schema:
        schema["type"] = list(dict.fromkeys([*(type_names(schema["type"]) or ()), "null"]))
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"].append({"type": "null"})


def _possible_types(schema: Json) -> set[str]:
    if "enum" in schema:
        return {JSON_TYPES[type(value)] for value in schema["enum"]}
    if "type" in schema:
        return set(type_names(schema["type"]) or ())
    if "anyOf" in schema:
        return {kind for form in schema["anyOf"] for kind in _possible_types(form)}
    implied = next((KEYWORD_TYPES[key] for key in schema if key in KEYWORD_TYPES), None)
    return set(implied or JSON_TYPES.values())
