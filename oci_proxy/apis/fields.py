"""Reads a request's fields, so that a wrong one is a 400 that names it. A null counts as absent."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest

T = TypeVar("T")
INT64 = 2**63 - 1
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "an integer", list: "an array", dict: "an object"}


def invalid(path: str, problem: str) -> BadRequest:
    return BadRequest(f"'{path}' {problem}.", path)


def unsupported(path: str, reason: str) -> BadRequest:
    return BadRequest(f"'{path}' is not supported: {reason}.", path, "unsupported_parameter")


def join(at: str, key: str) -> str:
    return f"{at}.{key}" if at else key


def optional(source: Json, key: str, kind: type[T], at: str = "") -> T | None:
    value = source.get(key)
    if value is None or type(value) is kind:
        return value
    raise invalid(join(at, key), f"must be {_TYPE_NAMES[kind]}")


def required(source: Json, key: str, kind: type[T], at: str = "") -> T:
    value = source.get(key)
    if type(value) is kind:
        return value
    raise invalid(join(at, key), "is required" if value is None else f"must be {_TYPE_NAMES[kind]}")


def filled(source: Json, key: str, kind: type[T], at: str = "") -> T:
    value = source.get(key)
    if value and type(value) is kind:
        return value
    required(source, key, kind, at)
    raise invalid(join(at, key), "must not be empty")


def number(source: Json, key: str, low: float, high: float, at: str = "") -> float | None:
    value: float | None = source.get(key)
    if value is None or (type(value) in (int, float) and low <= value <= high):
        return value
    raise invalid(join(at, key), f"must be a number from {low} to {high}")


def integer(source: Json, key: str, low: int, high: int = INT64, at: str = "") -> int | None:
    value = source.get(key)
    if value is None:
        return None
    if type(value) in (int, float) and low <= value <= high and value == int(value):
        return int(value)
    raise invalid(
        join(at, key), "must be an integer " + (f"from {low} to {high}" if high < INT64 else f"from {low} up")
    )


def integer_in_text(texts: Mapping[str, str], key: str, low: int, high: int) -> int | None:
    """For a query or a form, whose values are all text."""
    text = texts.get(key)
    if text is None:
        return None
    if text.isdecimal() and len(text) < 20 and low <= int(text) <= high:
        return int(text)
    raise invalid(key, f"must be an integer from {low} to {high}")


def one_of(source: Json, key: str, values: Collection[str], at: str = "") -> str | None:
    value = optional(source, key, str, at)
    if value is None:
        return None
    if value.lower() not in values:
        raise invalid(join(at, key), f"must be one of {', '.join(values)}")
    return value.lower()


def mapped(source: Json, key: str, table: Mapping[str, T], at: str = "") -> T:
    """The table's entry for a required string, which must match in case too."""
    value = required(source, key, str, at)
    if value not in table:
        raise invalid(join(at, key), f"must be one of {', '.join(table)}")
    return table[value]


def strings(source: Json, key: str, at: str = "") -> list[str]:
    """A string, or an array of them."""
    value = source.get(key)
    if value is None:
        return []
    if type(value) is str:
        return [value]
    if type(value) is list and all(type(item) is str for item in value):
        return value
    raise invalid(join(at, key), "must be a string or an array of strings")


def objects(items: list[Any] | None, path: str) -> Iterator[tuple[Json, str]]:
    """Each object of an array, with its path."""
    for index, item in enumerate(items or ()):
        if type(item) is not dict:
            raise invalid(f"{path}[{index}]", "must be an object")
        yield item, f"{path}[{index}]"
