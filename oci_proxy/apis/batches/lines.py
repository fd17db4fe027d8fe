"""Reads the requests of a batch one by one, from JSON Lines as people save them or from Anthropic's one document."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import orjson

from oci_proxy.apis.fields import filled, invalid, optional, required
from oci_proxy.core import json_size, jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.settings import Limits

MAX_ID_LENGTH = 512
MAX_PATH_LENGTH = 8192  # of the keys that lead to a value
_PADDING = " \t\n\ufeff\x1a\0\xa0\u200b"
_NO_REQUEST = re.compile(r"[\[\],]*$|//|#|```")  # an array's brackets, a comment or a Markdown fence


@dataclass(slots=True)
class Line:
    """One request of a batch."""

    custom_id: str
    body: bytes


def json_lines(file: IO[bytes], limits: Limits) -> Iterator[tuple[int, Any]]:
    """Each value with the number of its line. One that cannot be read is given as a BadRequest."""
    for number, text in _texts(file, limits.request_bytes):
        try:
            value = _parse(text, limits)
        except BadRequest as error:
            value = error
        for entry in value if type(value) is list else [value]:
            yield number, entry


def _texts(file: IO[bytes], max_length: int) -> Iterator[tuple[int, str]]:
    """An object that is spread over lines, as `jq` prints it, counts as its first line."""
    from bs4.dammit import EncodingDetector

    file.seek(0)
    _, encoding = EncodingDetector.strip_byte_order_mark(file.read(4))
    file.seek(0)
    errors = "surrogateescape" if encoding in (None, "utf-8") else "replace"
    reader = io.TextIOWrapper(file, encoding or "utf-8", errors)
    number = 0
    try:
        while line := reader.readline(max_length + 1):
            number = first = number + 1
            if line.strip(_PADDING) == "{":
                closing = line.lstrip("\ufeff").partition("{")[0] + "}"
                with io.StringIO() as spread:
                    while spread.write(line) and spread.tell() <= max_length and not line.startswith(closing):
                        line, number = reader.readline(max_length + 1), number + 1
                    line = spread.getvalue()
            if len(line) > max_length:  # Where the next one starts is unknown.
                yield first, line
                return
            if not _NO_REQUEST.match(line := line.strip(_PADDING)):
                yield first, line.removesuffix(",")
    finally:
        if not file.closed:
            reader.detach()


def _parse(text: str, limits: Limits) -> Any:
    from bs4 import UnicodeDammit

    data = text.encode(errors="surrogateescape")
    if len(data) > limits.request_bytes:
        raise _too_large(f"{limits.request_bytes} bytes (limits.request_bytes)")
    if not data.isascii():
        data = (UnicodeDammit(data, ["utf-8", "windows-1252"]).unicode_markup or "").encode()
    if len(data) > limits.json_values and json_size.count_values(data, limits.json_values) > limits.json_values:
        raise _too_large(f"{limits.json_values} values (limits.json_values)")
    try:
        return jsonio.loads(data)
    except orjson.JSONDecodeError as error:
        problem = f"The line is not valid JSON: {error.msg} (column {error.colno})."
        raise BadRequest(problem, code="invalid_json_line") from None


def listed_requests(file: IO[bytes], limits: Limits) -> Iterator[tuple[int, Any]]:
    """Each entry of the document's `requests`, with its index. Raises BadRequest if it is not JSON."""
    import ijson

    values = size = 0

    def bounded() -> Iterator[tuple[str, str, Any]]:
        nonlocal values, size
        for event in ijson.parse(file, use_float=True):
            path, kind, value = event
            values += kind not in ("map_key", "end_map", "end_array")
            size += len(value) if type(value) is str else 0
            if values > limits.json_values:
                raise _too_large(f"{limits.json_values} values (limits.json_values)")
            if size > limits.request_bytes:
                raise _too_large(f"{limits.request_bytes} bytes (limits.request_bytes)")
            if len(path) > MAX_PATH_LENGTH:
                raise BadRequest("A request is nested too deeply.", code="request_too_complex")
            yield event

    file.seek(0)
    try:
        for entry in enumerate(ijson.items(bounded(), "requests.item")):
            yield entry
            values = size = 0
    except (ijson.JSONError, UnicodeError) as error:
        cause = ascii(str(error).splitlines()[0][:100])
        raise BadRequest(f"The request body is not valid JSON: {cause}.", code="invalid_json") from None


def endpoint_of(url: str) -> str:
    """Azure's files leave out `/v1`."""
    return "/v1/" + url.strip().strip("/").removeprefix("v1/")


def read_line(entry: Any, endpoint: str) -> Line:
    """Takes either vendor's shape, and raises BadRequest. The body is checked when it runs."""
    if isinstance(entry, BadRequest):
        raise entry
    if type(entry) is not dict:
        raise BadRequest("A request must be a JSON object.", code="invalid_json_line")
    custom_id = str(entry["custom_id"]) if type(entry.get("custom_id")) is int else filled(entry, "custom_id", str)
    if len(custom_id) > MAX_ID_LENGTH:
        raise invalid("custom_id", f"is longer than {MAX_ID_LENGTH} characters")
    if (optional(entry, "method", str) or "POST").strip().upper() != "POST":
        raise BadRequest("'method' must be POST.", "method", "invalid_method")
    if endpoint_of(optional(entry, "url", str) or endpoint) != endpoint:
        raise BadRequest(f"'url' must be the batch's endpoint, {endpoint}.", "url", "mismatched_endpoint")
    is_anthropic = "params" in entry or (endpoint == "/v1/messages" and "body" not in entry)
    body: Json = required(entry, "params" if is_anthropic else "body", dict)
    for name in ("stream", "stream_options", "background"):  # A result is always one whole reply.
        body.pop(name, None)
    try:
        return Line(custom_id, jsonio.compact(body))
    except orjson.JSONEncodeError:
        raise BadRequest("The request is nested too deeply.", code="request_too_complex") from None


def _too_large(limit: str) -> BadRequest:
    return BadRequest(f"A request may hold {limit}.", code="request_too_large")
