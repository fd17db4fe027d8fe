"""Reads and writes JSON. It accepts the flaws of real clients, and limits how deeply a document nests."""

import codecs
import gc
import re
import sys
from itertools import compress
from typing import Any

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest

SLICE_BYTES = 256 * 1024  # A pass over a large text goes in slices, since each holds the interpreter until it ends.
_MAX_NESTED_DEPTH = 200  # orjson writes at most 255 levels, and the request around the object needs some.
_MAX_PARSED_DEPTH = 1024  # orjson's own limit
_CONTAINERS = frozenset({dict, list})
_PAIR_BYTES = len(rb"\ud83d\ude00")
# A valid pair matches too, so that neither half is mistaken for a lone surrogate.
_SURROGATES = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
    rb"|\xed[\xa0-\xbf][\x80-\xbf]"
)
_REPLACEMENTS = {6: rb"\ufffd", 3: "\ufffd".encode()}  # by the length of a lone surrogate, escaped or not


def loads(data: bytes | bytearray) -> Any:
    """Parse JSON. A lone surrogate, which is half an emoji, becomes U+FFFD. A bytearray is repaired in place."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg and not data.startswith(codecs.BOM_UTF8):
            raise
    repaired = data if isinstance(data, bytearray) else bytearray(data)
    if repaired.startswith(codecs.BOM_UTF8):
        del repaired[: len(codecs.BOM_UTF8)]
    _replace_lone_surrogates(repaired)
    return orjson.loads(repaired)


def _replace_lone_surrogates(data: bytearray) -> None:
    start = 0
    while start < len(data):
        # Escaped backslashes are masked, so that every backslash that is left begins an escape.
        piece = data[start : start + SLICE_BYTES + _PAIR_BYTES].replace(b"\\\\", b"\0\1")
        end = SLICE_BYTES + piece.startswith(b"\1", SLICE_BYTES)
        for found in _SURROGATES.finditer(piece):
            first, last = found.span()
            if first >= SLICE_BYTES:
                break
            if replacement := _REPLACEMENTS.get(last - first):
                data[start + first : start + last] = replacement
            end = max(end, last)
        start += end


def dumps(value: Any) -> str:
    return orjson.dumps(value).decode()


def compact(value: Any) -> bytes:
    """JSON to keep. What orjson returns holds on to its whole buffer, which is 4 KB at the least."""
    return bytes(memoryview(orjson.dumps(value)))


def parse_request(body: bytes | bytearray, max_depth: int) -> tuple[Json, int]:
    """The request, and the number of values in it."""
    too_deep = f"The request body is nested more than {max_depth} levels deep (limits.json_depth)."
    try:
        document = loads(body)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise BadRequest(too_deep, code="request_too_complex") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise BadRequest(f"The request body is not valid JSON: {error.msg} ({place}).", code="invalid_json") from None
    if type(document) is not dict:
        raise BadRequest("The request body must be a JSON object.", code="invalid_json")
    values = _count_to_depth(document, max_depth)
    if values is None:
        raise BadRequest(too_deep, code="request_too_complex")
    return document, values


def count_values(document: Any) -> int:
    """The values in a parsed array or object, at every depth."""
    return _count_to_depth(document, _MAX_PARSED_DEPTH) or 0


def _count_to_depth(document: Any, limit: int) -> int | None:
    """The values in an array or object at every depth, or None if it nests deeper than the limit."""
    level, values = [document], 0
    for _ in range(limit):
        values += sum(map(len, level))
        # The collector lists what arrays and objects hold, so that no value costs a step of the interpreter.
        children = gc.get_referents(*level)
        level = list(compress(children, map(_CONTAINERS.__contains__, map(type, children))))
        if not level:
            return values
    return None


def measure(document: Any) -> tuple[int, int]:
    """The number of values in a parsed document, and the bytes of memory that its strings take."""
    values = text_bytes = 0
    pending = [document]
    while pending:
        value = pending.pop()
        values += 1
        if type(value) is str:
            text_bytes += sys.getsizeof(value)
        elif type(value) is dict:
            text_bytes += sum(map(len, value))
            pending += value.values()
        elif type(value) is list:
            pending += value
    return values, text_bytes


def as_object(text: str) -> Json | None:
    """The JSON object in the text, or None if there is none or it is too deep to be nested in a request."""
    try:
        value = loads(text.encode())
    except orjson.JSONDecodeError:
        return None
    return value if type(value) is dict and _count_to_depth(value, _MAX_NESTED_DEPTH) is not None else None
