"""JSON Schema's keywords: what each holds, and how to say it in words to a model that does not take it."""

from typing import Any

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json

MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
SINGLES = (
    *("items", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties"),
    *("propertyNames", "contains", "not", "if", "then", "else"),
)
IDENTIFIERS = ("$schema", "$id", "$anchor", "$comment")  # These say nothing about the value.
NOTES = "\0notes"  # While a schema is rewritten, this key holds the sentences to add to its description.
JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TYPE_SPELLINGS = {name: name for name in JSON_TYPES.values()} | {
    python_type.__name__.lower(): name for python_type, name in JSON_TYPES.items()
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TEXTS = ("title", "description", "format", "pattern", "contentEncoding", "contentMediaType", "$ref", *IDENTIFIERS)
_SHAPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(MAPS, (dict,)),
    **dict.fromkeys(SINGLES, (dict, bool)),
    **dict.fromkeys((*LISTS, "enum", "required", "examples"), (list,)),
    **dict.fromkeys(_BOUNDS, (int, float)),
    **dict.fromkeys((*_COUNTS, "minContains", "maxContains"), (int,)),
    **dict.fromkeys(_TEXTS, (str,)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(("dependentRequired", "discriminator"), (dict,)),
}
STANDARD = frozenset((*_SHAPES, "type", "const", "default"))
# The types that each keyword applies to.
KEYWORD_TYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("properties", "required", "additionalProperties", "patternProperties"), ("object",)),
    **dict.fromkeys(("propertyNames", "minProperties", "maxProperties"), ("object",)),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"), ("array",)),
    **dict.fromkeys(("minLength", "maxLength", "pattern"), ("string",)),
    **dict.fromkeys(_BOUNDS, ("number", "integer")),
}
_SENTENCES = {
    "type": "Its type is {}.",
    "title": "Its title is {}.",
    "enum": "It must be one of {}.",
    "format": "Its format is {}.",
    "pattern": "It must match the regular expression {} .",
    "default": "Its default is {}.",
    "examples": "Examples are {}.",
    "minimum": "It must be at least {}.",
    "maximum": "It must be at most {}.",
    "exclusiveMinimum": "It must be greater than {}.",
    "exclusiveMaximum": "It must be less than {}.",
    "multipleOf": "It must be a multiple of {}.",
    "minLength": "Its length must be at least {}.",
    "maxLength": "Its length must be at most {}.",
    "anyOf": "It must fit one of the schemas {}.",
    "oneOf": "It must fit exactly one of the schemas {}.",
    "not": "It must not fit the schema {}.",
    "additionalProperties": "Any other property must fit the schema {}.",
    "propertyNames": "The names of its properties must fit the schema {}.",
}
_FLAGS = {
    ("additionalProperties", False): "It has no other properties.",
    ("additionalProperties", True): "It may have other properties.",
    ("uniqueItems", True): "Its items must all differ.",
    ("deprecated", True): "It is deprecated.",
}


def type_names(written: Any) -> list[str] | None:
    """The types that a `type` keyword names, also in capitals or by Python's names. None if one is unknown."""
    spellings = written if type(written) is list else [written]
    names = [_TYPE_SPELLINGS.get("null" if name is None else str(name).lower(), "") for name in spellings]
    return list(dict.fromkeys(names)) if names and all(names) else None


def is_well_formed(key: str, value: Any) -> bool:
    """Whether the value is of the kind that the keyword takes. Unknown keywords take anything."""
    if key == "type":
        return type_names(value) is not None
    if key not in _SHAPES:
        return key != NOTES
    if type(value) not in _SHAPES[key]:
        return False
    if key == "required":
        return all(type(name) is str for name in value)
    return bool(value) or not (key == "enum" or key in LISTS)


def sentence(key: str, value: Any) -> str:
    if type(value) is bool and (key, value) in _FLAGS:
        return _FLAGS[key, value]
    shown = value if type(value) is str and key != "default" else as_json(value)
    return _SENTENCES[key].format(shown) if key in _SENTENCES else f"Its schema also says {key}: {shown}."


def as_json(value: Any) -> str:
    """JSON for a model to read, in which the notes have an ordinary name."""
    return jsonio.dumps(value).replace('"\\u0000notes":', '"notes":')


def add_note(schema: Json, note: str) -> Json:
    schema.setdefault(NOTES, []).append(note)
    return schema
