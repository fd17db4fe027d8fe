"""Reranking, in the shape that Cohere's and Jina's clients share."""

from typing import Any

from oci_proxy.apis.fields import filled, integer, invalid, optional, strings
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.tasks import RerankRequest

MAX_DOCUMENTS = 1000
MAX_RANK_FIELDS = 100


def decode(body: Json) -> RerankRequest:
    query, documents, fields = filled(body, "query", str), filled(body, "documents", list), strings(body, "rank_fields")
    if len(documents) > MAX_DOCUMENTS:
        raise invalid("documents", f"may hold at most {MAX_DOCUMENTS} items")
    if len(fields) > MAX_RANK_FIELDS:
        raise invalid("rank_fields", f"may hold at most {MAX_RANK_FIELDS} names")
    optional(body, "return_documents", bool)
    return RerankRequest(
        query,
        [_text_of(document, fields, f"documents[{at}]") for at, document in enumerate(documents)],
        integer(body, "top_n", 1),
        integer(body, "max_chunks_per_doc", 1, 2**31 - 1),
        integer(body, "max_tokens_per_doc", 1, 2**31 - 1),
    )


def _text_of(document: Any, fields: list[str], path: str) -> str:
    if type(document) is dict:
        if fields:
            return jsonio.dumps({name: document[name] for name in fields if name in document})
        document = document.get("text")
    if type(document) is not str:
        raise invalid(path, "must be a string, or an object with 'text'")
    return document


def reply_body(body: Json, request_id: str, ranks: list[tuple[int, float]]) -> Json:
    results: list[Json] = [{"index": index, "relevance_score": score} for index, score in ranks]
    if body.get("return_documents"):
        for result in results:
            document = body["documents"][result["index"]]
            result["document"] = document if type(document) is dict else {"text": document}
    return {"id": request_id, "object": "list", "model": body["model"], "results": results, "meta": {}}
