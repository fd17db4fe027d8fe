"""Gathers model definitions from inline entries, files and folders into one flat list."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.base import as_list
from oci_proxy.settings.errors import explain
from oci_proxy.settings.files import Place, parse_document, place_of, read_document, resolve_path, with_place_of
from oci_proxy.settings.models import ModelDefinition

SUFFIXES = (".yaml", ".yml", ".json")
Found = Iterator[tuple[ModelDefinition, Place | str]]


def gather(entries: Any, upstreams: list[str] | None) -> list[ModelDefinition]:
    """`upstreams` holds the names that a definition may use, or None if they are not known."""
    definitions = []
    taken: dict[str, Place | str] = {}
    for definition, place in _walk(entries, ()):
        for name in dict.fromkeys([definition.name, *definition.aliases]):
            if name in taken:
                raise ConfigError(f"{place}: the model name `{name}` is already used at {taken[name]}. Rename one.")
            taken[name] = place
        for name in definition.upstreams:
            if upstreams is not None and name not in upstreams:
                raise ConfigError(
                    f"{place}: the model `{definition.name}` names the upstream `{name}`, which does not exist. "
                    f"The upstreams are {', '.join(upstreams)}."
                )
        definitions.append(definition)
    return definitions


def _walk(entry: Any, open_files: tuple[Path, ...]) -> Found:
    if isinstance(entry, str) and re.search(r"^\s*[\[{]|:\s|^\s*- ", entry) and not _exists(entry):
        parsed = parse_document(entry)
        yield from _named(parsed, open_files) if isinstance(parsed, str) else _walk(parsed, open_files)
    elif isinstance(entry, str | Path):
        for name in [entry] if isinstance(entry, Path) or _exists(entry) else as_list(entry):
            yield from _named(name, open_files)
    elif isinstance(entry, dict) and entry.keys() - {"$schema"} == {"models"}:
        yield from _walk(entry["models"], open_files)
    elif isinstance(entry, list | tuple) or (isinstance(entry, dict) and entry and as_list(entry) != [entry]):
        for item in as_list(entry):
            yield from _walk(item, open_files)
    elif isinstance(entry, dict) and not _is_definition(entry):
        for name, body in entry.items():
            yield from _define({with_place_of(name, "name"): name} | (body or {}))
    elif entry is not None:
        yield from _define(entry)


def _is_definition(mapping: dict[str, Any]) -> bool:
    """Tells one definition from a mapping of names to definitions."""
    return any(value is not None and not isinstance(value, dict) for value in mapping.values())


def _exists(name: str) -> bool:
    return bool(name.strip()) and os.path.exists(resolve_path(name))


def _named(name: str | Path, open_files: tuple[Path, ...]) -> Found:
    path = resolve_path(name)
    if os.path.isdir(path):
        for file in _files_in(path):
            yield from _named(file, open_files)
    elif os.path.exists(path):
        if path.resolve() in open_files:
            raise ConfigError(f"{path}: includes itself. Remove the entry that names it or its folder.")
        yield from _walk(read_document(path), (*open_files, path.resolve()))
    elif isinstance(name, str) and re.fullmatch(r"[a-z]+\.[\w.]+-[\w.-]+", name) and not name.endswith(SUFFIXES):
        yield from _define({with_place_of(name, "name"): name})
    else:
        raise ConfigError(
            f"{place_of(name) or 'models'}: there is no file or folder {path}. "
            "Correct the path or, for a model, write `name:` before it."
        )


def _files_in(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise ConfigError(f"{folder}: cannot be read: {error.strerror}.") from None
    for entry in entries:
        # Hidden entries are editors' leftovers, and the second copy of every file in a Kubernetes volume.
        if not entry.name.startswith(".") and (entry.suffix.lower() in SUFFIXES or entry.is_dir()):
            if entry.is_dir() and folder.resolve().is_relative_to(entry.resolve()):
                continue  # a link back up the tree
            yield entry


def _define(data: Any) -> Found:
    try:
        definition = ModelDefinition.model_validate(data)
    except ValidationError as error:
        explained = explain(error, ModelDefinition, data)
        raise (explained if place_of(data) else ConfigError(f"models: {explained}")) from None
    yield definition, place_of(data) or "models"
