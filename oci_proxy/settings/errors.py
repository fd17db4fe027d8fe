"""Turns pydantic's errors into messages that give the place, the key and the fix, and never a value."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.base import SettingError, alternatives
from oci_proxy.settings.files import Place, place_of

MAX_SHOWN = 10
KeyPath = Sequence[str | int]
PROBLEMS = {
    "missing": "is required. Add it",
    "model_type": "must be a mapping, with `key: value` on each line",
    "dict_type": "must be a mapping, with `key: value` on each line",
    "string_type": "must be text. Put it in quotes",
    "path_type": "must be a path",
    "too_short": "has too few entries",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number, in digits with no unit",
    "float_parsing": "must be a number such as 2.5, with no unit",
}


def explain(error: ValidationError, model: type[BaseModel], data: Any) -> ConfigError:
    # A value that fits no member of a union fails once for each, and the first failure is the most useful.
    details = [item for item in error.errors() if not any(str(step).startswith("literal[") for step in item["loc"])]
    lines = [_describe(item, model, data) for item in details[:MAX_SHOWN]]
    if len(details) > MAX_SHOWN:
        lines.append(f"There are {len(details) - MAX_SHOWN} more.")
    return ConfigError("\n".join(lines))


def nearest(name: str, known: Iterable[str]) -> str | None:
    name, known = name.lower().replace("-", "_"), list(known)
    close = get_close_matches(name, known, n=1, cutoff=0.7) or [key for key in known if name in key.split("_")]
    return next(iter(close or get_close_matches(name, known, n=1)), None)


def _describe(details: ErrorDetails, model: type[BaseModel], data: Any) -> str:
    # Beside keys and indexes, pydantic's path names the union member that it tried.
    path = [step for step in details["loc"] if not str(step).startswith("function-")]
    cause = details.get("ctx", {}).get("error")
    path += cause.path if isinstance(cause, SettingError) else ()
    place = _locate(data, path)
    if details["type"] == "extra_forbidden":
        problem = _unknown_key(str(path.pop()), model, path)
    else:
        problem = str(cause or PROBLEMS.get(details["type"]) or details["msg"].replace("Input should", "must")) + "."
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    return ": ".join(str(part) for part in (place, key, problem) if part)


def _unknown_key(key: str, model: type[BaseModel], path: KeyPath) -> str:
    known = _keys_at(model, path)
    if key.replace(".", "").isdecimal():
        return "a comma ends a value inside `{ }`. Write the number with no comma, as in 1000 or 0.75."
    # `key:secret`, with no space, is read as one key.
    name, *rest = re.split(r"[:=\s]", key, maxsplit=1)
    if rest and name in known:
        return f"write `{name}: value`, with a colon and a space."
    homes = [f"`{section}`" for section in known if name in _keys_at(model, [*path, section])]
    if guess := get_close_matches(name, known, n=1, cutoff=0.85):
        return f"unknown key `{name}`. Did you mean `{guess[0]}`?"
    if homes:
        return f"unknown key `{name}`. It belongs under {' or '.join(homes)}."
    if other := nearest(name, known):
        return f"unknown key `{name}`. Did you mean `{other}`?"
    shown = "" if "api_keys" in path else f" `{name}`"  # there it may be a client's key, written as a mapping's
    return f"unknown key{shown}. The keys here are {', '.join(known)}."


def _keys_at(model: Any, path: KeyPath) -> list[str]:
    for step in path:
        if get_origin(model) in (list, dict):
            model = get_args(model)[-1]
        elif step in getattr(model, "model_fields", ()):
            model = alternatives(model.model_fields[step].annotation)[0]
    if get_origin(model) is list:
        model = get_args(model)[0]
    return list(getattr(model, "model_fields", ()))


def _locate(data: Any, path: KeyPath) -> Place | None:
    """Where the deepest part of `path` that exists was written."""
    place = None if path and isinstance(data, dict) and path[0] in data else place_of(data)
    for step in path:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            place = place_of(data) or place
        elif isinstance(data, dict) and str(step) in data:
            key = next(key for key in data if key == str(step))
            data = data[key]
            place = place_of(key) or place_of(data) or place
    return place
