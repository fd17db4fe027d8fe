"""Tells how much work JSON text is to parse, without parsing it. No step looks at more than one slice."""

import re
from collections.abc import Iterator

from oci_proxy.core.jsonio import SLICE_BYTES

_ESCAPE_BYTES = len(rb"\u00e9")
_WIDE_ESCAPE = re.compile(rb"\\u0?[1-9a-fA-F]")
_FIRST_CHARACTER = re.compile(rb"(?: |\\[nrt])*+(.)")
MIN_BYTES_PER_ESCAPE = 16  # Base64 has fewer escapes than this, even where its slashes and line ends are escaped.


def count_values(data: bytes | bytearray, limit: int) -> int:
    """At least the number of values, with those of JSON inside strings, since a tool call's arguments are parsed too.

    Marks inside other strings are left out only if the count would pass `limit`.
    """
    values = sum(piece.count(mark) for piece in _slices(data) for mark in b",[{" if mark in piece)
    if values <= limit:
        return values
    values, in_string, is_undecided, counts = 0, False, False, True
    for piece in _masked_slices(data):
        for number, run in enumerate(piece.split(b'"')):
            if number:  # A quote has ended the run before this one.
                in_string, counts = not in_string, True
                is_undecided = in_string
            if is_undecided and (first := _FIRST_CHARACTER.match(run)):
                is_undecided, counts = False, first[1] in b"[{"
            if counts:
                values += sum(map(run.count, b",[{"))
        if values > limit:
            break
    return values


def text_bytes(data: bytes | bytearray) -> int:
    """The bytes of the strings that are slow to parse: those with many escapes, or any character outside ASCII."""
    total = length = escapes = 0
    is_wide = False
    for piece in _masked_slices(data):
        for number, run in enumerate(piece.split(b'"')):
            if number:  # A quote has ended the run before this one.
                total += _slow_bytes(length, escapes, is_wide)
                length, escapes, is_wide = 0, 0, False
            length += len(run)
            escapes += run.count(b"\\") if b"\\" in run else 0
            is_wide = is_wide or _is_wide(run)
    return total + _slow_bytes(length, escapes, is_wide)


def may_be_wide(data: bytes | bytearray) -> bool:
    """Whether any of its strings may take more than a byte per character."""
    return any(_is_wide(data[at : at + SLICE_BYTES + _ESCAPE_BYTES]) for at in range(0, len(data), SLICE_BYTES))


def _slow_bytes(length: int, escapes: int, is_wide: bool) -> int:
    return length if is_wide or escapes * MIN_BYTES_PER_ESCAPE > length else 0


def _is_wide(text: bytes | bytearray) -> bool:
    return not text.isascii() or (b"\\" in text and bool(_WIDE_ESCAPE.search(text)))


def _slices(data: bytes | bytearray) -> Iterator[bytes | bytearray]:
    return (data[start : start + SLICE_BYTES] for start in range(0, len(data), SLICE_BYTES))


def _masked_slices(data: bytes | bytearray) -> Iterator[bytes]:
    """Slices that split no escape, in which every quote is a string's edge and every backslash begins an escape."""
    rest = b""
    for part in _slices(data):
        piece, rest = rest + part, b""
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")
            if (last := piece.rfind(b"\\", -_ESCAPE_BYTES)) >= 0:
                piece, rest = piece[:last], piece[last:]
        yield piece
    yield rest
