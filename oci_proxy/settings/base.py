"""The base class of every settings section, which converts values from the forms that people write."""

import re
from datetime import date, datetime
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

from oci_proxy.settings.files import parse_document, refuse_reference, resolve_path, typed, unquote, with_place_of
from oci_proxy.settings.values import parse_moment, parse_number


class SettingError(ValueError):
    """Raised by a validator. `path` leads from its section to the key that is wrong."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Section(BaseModel):
    """A group of settings. Subclass it, give each field a docstring, and add one field to `Settings`."""

    # `make docs` reads the fields' docstrings, since having pydantic read them would slow every start.
    model_config = ConfigDict(
        extra="forbid", protected_namespaces=(), hide_input_in_errors=True, allow_inf_nan=False, defer_build=True
    )
    verbatim: ClassVar[tuple[str, ...]] = ()
    """Fields that get their value exactly as it was written."""

    @classmethod
    def from_text(cls, text: str) -> Any:
        """The section's fields, when the whole section was given as one string."""
        return parse_document(text)

    @model_validator(mode="before")
    @classmethod
    def _take_as_written(cls, data: Any) -> Any:
        if isinstance(data, str) or type(data) is int:
            data = cls.from_text(data if isinstance(data, str) else str(data))
        if not isinstance(data, dict):
            return data
        shaped = {}
        for key, value in data.items():
            field = cls.model_fields.get(key)
            if field and value is None and NoneType not in get_args(field.annotation):
                continue  # a key with nothing after it, such as a list whose entries are all commented out
            try:
                shaped[key] = coerce(field.annotation, value) if field and key not in cls.verbatim else value
            except ValueError as error:
                raise SettingError(str(error), key) from None
        return shaped


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, other than None."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]


def as_list(value: Any) -> list[Any]:
    """A list from JSON text, from text with commas, from numbered variables, or from one lone entry."""
    if isinstance(value, str):
        if not value.lstrip().startswith(("[", "{", "- ")):
            return [with_place_of(value, unquote(part)) for part in re.split(r"[,\n]", value) if part.strip()]
        value = parse_document(value)
    if isinstance(value, dict) and value and all(str(key).isdecimal() for key in value):
        return [value[key] for key in sorted(value, key=int)]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def coerce(annotation: Any, value: Any) -> Any:
    """Brings a value to the form that pydantic takes for its type, and leaves a wrong one for pydantic to refuse."""
    kinds = alternatives(annotation)
    if value is None or not kinds:
        return value
    if isinstance(value, str) and Any not in kinds:
        refuse_reference(value)
        choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        for choice in choices:
            if _fold(str(choice)) == _fold(value):
                return choice
    kind = kinds[0]
    if get_origin(kind) in (list, tuple):
        return [coerce(get_args(kind)[0], item) for item in as_list(value)]
    if get_origin(kind) is dict:
        value = parse_document(value) if isinstance(value, str) else value
        if isinstance(value, dict):
            return {str(key): coerce(get_args(kind)[1], item) for key, item in value.items()}
        return value
    return typed(value) if kind is Any else _coerce_scalar(kind, value)


def _coerce_scalar(kind: Any, value: Any) -> Any:
    if kind is datetime and isinstance(value, str | date):
        return parse_moment(str(value))
    if kind is Path and isinstance(value, str | Path):
        if "-----BEGIN" in str(value) or "\n" in str(value).strip():
            raise ValueError("takes a file's path, not its content")
        return resolve_path(value) if str(value).strip() else None
    if kind in (str, SecretStr) and type(value) in (int, float, date):
        return str(value)
    if not isinstance(value, str) or kind not in (str, SecretStr, bool, int, float):
        return value
    value = value.strip()
    if kind is bool:
        return {"enable": True, "enabled": True, "disable": False, "disabled": False}.get(value.lower(), value)
    if kind in (int, float):
        return parse_number(value, whole=kind is int)
    return value


def _fold(choice: str) -> str:
    return re.sub(r"[-_\s]", "", choice).lower()
