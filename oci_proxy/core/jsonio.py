"""Reads and writes JSON. It accepts the flaws of real clients, and limits how deeply a document nests."""

import codecs
import re
from typing import Any

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest

# Escaped backslashes and valid pairs match too, so that neither is mistaken for a lone surrogate.
_SURROGATES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2}|\xed[\xa0-\xbf][\x80-\xbf])",
    re.IGNORECASE,
)


def loads(data: bytes | bytearray) -> Any:
    """Parse JSON. A lone surrogate, which is half an emoji, becomes U+FFFD."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg and not data.startswith(codecs.BOM_UTF8):
            raise
    whole = bytes(data).removeprefix(codecs.BOM_UTF8)
    return orjson.loads(_SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], whole))


def dumps(value: Any) -> str:
    return orjson.dumps(value).decode()


def parse_request(body: bytes | bytearray, max_depth: int) -> Json:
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
    if deeper_than(document, max_depth):
        raise BadRequest(too_deep, code="request_too_complex")
    return document


def deeper_than(document: Any, limit: int) -> bool:
    level = [document]
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def as_object(text: str) -> Json | None:
    """The JSON object in the text, or None if there is none or it is too deep to be nested in a request."""
    try:
        value = loads(text.encode())
    except orjson.JSONDecodeError:
        return None
    return value if type(value) is dict and not deeper_than(value, 200) else None
