"""Parses a large body without passing its base64 files through the parser.

orjson copies its input and then each string, in one call that holds the interpreter: 135 ms for 64 MB. A string that
needs no unescaping can be checked in slices and copied once, which holds it for 50 ms and saves that much memory.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest

WINDOW = 64 * 1024  # Every string of twice this length is found.
_PLAIN = bytes(range(0x20, 0x80)).replace(b"\\", b"")


def parse_request(data: bytes | bytearray, max_depth: int) -> Json:
    """Gives what `jsonio.parse_request` does, which also has the last word on a body that is not as it seemed."""
    mark = secrets.token_hex(16)
    spans = {f"{mark}{start}": (start, end) for start, end in _plain_runs(data)}
    if spans:
        with suppress(BadRequest):
            body, _ = jsonio.parse_request(_without(data, spans), max_depth)
            if _put_back(body, data, spans):
                return body
    return jsonio.parse_request(data, max_depth)[0]


def _plain_runs(data: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """Long runs between two quotes. Most are strings, but one could also lie between two strings, or inside one."""
    at = 0
    while (end := data.find(b'"', at)) >= 0:
        if end - at >= WINDOW and (start := data.rfind(b'"', 0, at) + 1):
            pieces = (data[first : min(first + WINDOW, end)] for first in range(start, end, WINDOW))
            if not any(piece.translate(None, _PLAIN) for piece in pieces):
                yield start, end
        at = end + WINDOW


def _without(data: bytes | bytearray, spans: dict[str, tuple[int, int]]) -> bytearray:
    rest, at = bytearray(), 0
    with memoryview(data) as view:
        for stand_in, (start, end) in spans.items():
            rest += view[at:start]
            rest += stand_in.encode()
            at = end
        rest += view[at:]
    return rest


def _put_back(body: Json, data: bytes | bytearray, spans: dict[str, tuple[int, int]]) -> bool:
    """Returns whether every stand-in turned out to be a whole value."""
    length, found = max(map(len, spans)), 0
    pending: list[Any] = [body]
    with memoryview(data) as view:
        while pending:
            holder = pending.pop()
            for place, value in holder.items() if type(holder) is dict else enumerate(holder):
                if type(value) in (dict, list):
                    pending.append(value)
                elif type(value) is str and len(value) <= length and (span := spans.get(value)):
                    holder[place] = str(view[slice(*span)], "ascii")
                    found += 1
    return found == len(spans)
