"""Generates the settings' JSON Schema and the manual's tables from the fields and their docstrings."""

import ast
import inspect
import json
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from oci_proxy.settings.base import alternatives
from oci_proxy.settings.root import Settings

SCHEMA_FILE = Path("conf/config.schema.json")
MANUAL_FILE = Path("docs/configuration.md")
MARKER = "<!-- Generated from here on by `make docs`. -->\n"
TYPE_NAMES = {bool: "true or false", int: "integer", float: "number", Path: "path", datetime: "date or time"}
TEXT, NOTHING = {"type": "string"}, {"type": "null"}


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    found: dict[str, str] = {}
    for base in model.__bases__:
        if base.__module__.startswith("oci_proxy."):
            found |= descriptions(base)
    for field, after in pairwise(ast.parse(inspect.getsource(model)).body[0].body):  # type: ignore[attr-defined]
        match field, after:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def sections(model: type[BaseModel] = Settings, title: str = "") -> dict[str, type[BaseModel]]:
    """Every group of settings, by its path in the config file."""
    found = {title: model}
    for name, field in model.model_fields.items():
        kind = alternatives(field.annotation)[0]
        if get_origin(kind) in (list, dict):
            name, kind = name + ("[]" if get_origin(kind) is list else ".NAME"), get_args(kind)[-1]
        if _is_section(kind):
            found |= sections(kind, f"{title}.{name}".lstrip("."))
    return found


def schema() -> dict[str, Any]:
    root = Settings.model_json_schema()
    shapes = root.pop("$defs")
    for model in sections().values():
        shape = shapes.get(model.__name__, root)
        shape.pop("description", None)
        texts = descriptions(model)
        for name, declared in shape["properties"].items():
            default = {"default": declared.pop("default")} if "default" in declared else {}
            declared.pop("title", None)
            forms = [form for strict in declared.get("anyOf", [declared]) for form in _forms(strict)]
            shape["properties"][name] = {
                **({"description": texts[name]} if name in texts else {}),
                **default,
                **(forms[0] if len(forms) == 1 else {"anyOf": forms}),
            }

    # The loader takes keys and models in more forms than their types show.
    key, definition, models = ({"$ref": f"#/$defs/{name}"} for name in ("ApiKey", "ModelDefinition", "Models"))
    shapes["ApiKey"]["oneOf"] = [{"required": ["key"]}, {"required": ["key_hash"]}]
    root["properties"]["api_keys"]["anyOf"] = _forms(
        {"type": "array", "items": {"anyOf": [{"type": ["string", "integer"]}, key]}}
    )
    fields = {
        name: {"$ref": f"{definition['$ref']}/properties/{name}"} for name in shapes["ModelDefinition"]["properties"]
    }
    nameless = {"type": ["object", "null"], "properties": fields, "additionalProperties": False}
    by_name = {"type": "object", "properties": {"models": models}, "additionalProperties": nameless}
    shapes["Models"] = {"anyOf": [{"type": "array", "items": models}, definition, by_name, TEXT, NOTHING]}
    root["properties"]["models"] = {"description": descriptions(Settings)["models"], **models}
    root |= {"title": "oci-proxy configuration", "patternProperties": {"^x-": {}, r"^\$schema$": TEXT}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": shapes}


def _forms(strict: dict[str, Any]) -> list[dict[str, Any]]:
    if strict.get("type") == "array" and "items" in strict:
        return [strict, *([] if strict["items"] == TEXT else [strict["items"]]), TEXT, NOTHING]
    strict.pop("format", None)  # paths, passwords and dates are all plain text to an editor
    return [strict]


def tables() -> str:
    lines = []
    for title, model in sections().items():
        lines += ["", f"### `{title}`" if title else "### Top level", ""]
        lines += ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        texts = descriptions(model)
        for name, field in model.model_fields.items():
            kinds = " or ".join(map(_type_name, alternatives(field.annotation)))
            lines.append(f"| `{name}` | {kinds} | {_default(field)} | {texts.get(name, 'See below.')} |")
    return "\n".join(lines) + "\n"


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _type_name(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if get_origin(kind) is list:
        item = get_args(kind)[0]
        return f"list of {_type_name(item)}" if get_origin(item) is Literal else "list"
    return "mapping" if get_origin(kind) is dict or _is_section(kind) else TYPE_NAMES.get(kind, "text")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, "", [], {}):
        return ""
    return f"`{json.dumps(field.default)}`".replace('"', "")


def generated(checkout: Path) -> dict[Path, str]:
    """Each generated file, and what it should hold."""
    prose = (checkout / MANUAL_FILE).read_text(encoding="utf-8").partition(MARKER)[0]
    return {
        checkout / SCHEMA_FILE: json.dumps(schema(), indent=2) + "\n",
        checkout / MANUAL_FILE: prose + MARKER + tables(),
    }
