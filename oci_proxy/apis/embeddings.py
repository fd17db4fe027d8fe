"""OpenAI's Embeddings API, with the input types and images that Cohere's models add."""

import base64
import struct
from typing import Any

import orjson

from oci_proxy.apis.fields import integer, invalid, one_of
from oci_proxy.core.conversation import Json, Media
from oci_proxy.core.tasks import EmbeddingRequest
from oci_proxy.settings.sections import Embeddings

MAX_INPUTS = 2048
_INPUT_TYPES = {
    **{name: name for name in ("search_document", "search_query", "classification", "clustering")},
    **dict.fromkeys(("document", "passage", "image"), "search_document"),
    "query": "search_query",
}


def token_ids(body: Json) -> list[list[int]] | None:
    """The input, if it was sent as token ids."""
    given = body.get("input")
    if type(given) is not list or not given or type(given[0]) not in (int, list):
        return None
    rows = [given] if type(given[0]) is int else given
    if len(rows) > MAX_INPUTS or not all(type(row) is list and set(map(type, row)) == {int} for row in rows):
        raise invalid("input", f"must be text, or up to {MAX_INPUTS} arrays of token ids")
    return rows


def decode(body: Json, defaults: Embeddings) -> EmbeddingRequest:
    given = body.get("input")
    items = given if type(given) is list else [given]
    if not 1 <= len(items) <= MAX_INPUTS:
        raise invalid("input", f"must hold from 1 to {MAX_INPUTS} items")
    inputs = [_read_input(item, f"input[{at}]" if items is given else "input") for at, item in enumerate(items)]
    if type(body.get("truncate")) is bool:
        truncate: str | None = "end" if body["truncate"] else "none"
    else:
        truncate = one_of(body, "truncate", ("none", "start", "end"))
    input_type = _INPUT_TYPES[one_of(body, "input_type", _INPUT_TYPES) or defaults.input_type]
    return EmbeddingRequest(inputs, input_type, truncate or defaults.truncate, integer(body, "dimensions", 1, 2**20))


def _read_input(item: Any, path: str) -> str | Media:
    if type(item) is dict:
        link = item.get("image") or item.get("image_url")
        if link is None:
            item = item.get("text")
        else:
            item = link.get("url") if type(link) is dict else link
            if type(item) is not str or not item.startswith("data:image/"):
                raise invalid(path, "must give its image as a data: URI")
    if type(item) is not str or not item:
        raise invalid(path, "must be text that is not empty, or an image as a data: URI")
    return Media("image", item) if item.startswith("data:image/") and ";base64," in item[:60] else item


def wants_base64(body: Json) -> bool:
    return one_of(body, "encoding_format", ("float", "base64")) == "base64"


def as_base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def reply_body(model: str, vectors: list[Any], tokens: int) -> Json:
    return {"object": "list", "data": _entries(vectors, 0), **_summary(model, tokens)}


def reply_part(vectors: list[Any], first_index: int) -> bytes:
    """A run of the reply's text. The parts in order, and then `reply_end`, are the same JSON as `reply_body`."""
    opening = b"," if first_index else b'{"object":"list","data":['
    return opening + b",".join(map(orjson.dumps, _entries(vectors, first_index)))


def reply_end(model: str, tokens: int) -> bytes:
    return b"]," + orjson.dumps(_summary(model, tokens)).removeprefix(b"{")


def _entries(vectors: list[Any], first_index: int) -> list[Json]:
    return [{"object": "embedding", "index": at, "embedding": one} for at, one in enumerate(vectors, first_index)]


def _summary(model: str, tokens: int) -> Json:
    return {"model": model, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
