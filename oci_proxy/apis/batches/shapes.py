"""A batch and its results, in OpenAI's shape and in Anthropic's."""

import secrets

import orjson

from oci_proxy.apis import messages, openai
from oci_proxy.apis.fields import filled, integer, invalid, one_of, optional
from oci_proxy.apis.files import MAX_LIFETIME, MIN_LIFETIME
from oci_proxy.core.bulk import Batch
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.times import DAY, rfc3339

ENDPOINTS = ("chat/completions", "responses", "completions", "embeddings", "moderations", "messages")
WINDOW = DAY
MAX_BYTES = 256 * 1024 * 1024
MAX_LINES = 100_000
MAX_METADATA, MAX_METADATA_KEY, MAX_METADATA_VALUE = 16, 64, 512
_UNRUN = {
    "cancelled": "The batch was cancelled before this request ran.",
    "expired": "The batch expired before this request ran.",
}


def read_creation(body: Json) -> Json:
    """The fields of a `Batch` that OpenAI's request sets."""
    endpoint = filled(body, "endpoint", str)
    if (path := endpoint.removeprefix("/v1").removeprefix("/")) not in ENDPOINTS:
        raise invalid("endpoint", f"must be one of /v1/{', /v1/'.join(ENDPOINTS)}")
    one_of(body, "completion_window", ["24h"])
    metadata = optional(body, "metadata", dict)
    if metadata and (len(metadata) > MAX_METADATA or not all(map(_is_short_pair, metadata.items()))):
        sizes = f"keys of {MAX_METADATA_KEY} characters and values of {MAX_METADATA_VALUE}"
        raise invalid("metadata", f"may hold {MAX_METADATA} pairs of strings, with {sizes}")
    expiry = optional(body, "output_expires_after", dict) or {}
    one_of(expiry, "anchor", ["created_at"], "output_expires_after")
    return {
        "endpoint": f"/v1/{path}",
        "input_file_id": filled(body, "input_file_id", str),
        "metadata": metadata,
        "output_seconds": integer(expiry, "seconds", MIN_LIFETIME, MAX_LIFETIME, "output_expires_after"),
    }


def _is_short_pair(pair: tuple[str, object]) -> bool:
    key, value = pair
    return len(key) <= MAX_METADATA_KEY and type(value) is str and len(value) <= MAX_METADATA_VALUE


def batch_error(error: ProxyError, line: int | None = None) -> Json:
    return {"code": error.code, "message": error.message, "param": error.param, "line": line}


def openai_body(batch: Batch) -> Json:
    ending = dict.fromkeys(("completed_at", "failed_at", "expired_at", "cancelled_at"), None)
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": batch.endpoint,
        "errors": {"object": "list", "data": batch.errors} if batch.errors else None,
        "input_file_id": batch.input_file_id,
        "completion_window": "24h",
        "status": batch.status,
        "output_file_id": batch.output_file_id,
        "error_file_id": batch.error_file_id,
        "created_at": batch.created_at,
        "in_progress_at": batch.in_progress_at,
        "expires_at": batch.expires_at,
        "finalizing_at": batch.finalizing_at,
        "cancelling_at": batch.stopped_at if batch.stop == "cancelled" else None,
        **ending,
        **({f"{batch.status}_at": batch.ended_at} if batch.ended_at else {}),
        "request_counts": {
            "total": batch.total,
            "completed": batch.count("succeeded"),
            "failed": batch.count("errored") + batch.count("unrun"),
        },
        "usage": {
            "input_tokens": batch.count("input"),
            "input_tokens_details": {"cached_tokens": batch.count("cached")},
            "output_tokens": batch.count("output"),
            "output_tokens_details": {"reasoning_tokens": batch.count("reasoning")},
            "total_tokens": batch.count("input") + batch.count("output"),
        },
        "metadata": batch.metadata,
    }


def anthropic_body(batch: Batch, results_url: str) -> Json:
    counts = dict.fromkeys(("succeeded", "errored", "canceled", "expired"), 0)
    counts |= {"succeeded": batch.count("succeeded"), "errored": batch.count("errored")}
    counts[_unrun_type(batch)] += batch.count("unrun")
    is_cancelled = batch.stop == "cancelled"
    return {
        "id": batch.id,
        "type": "message_batch",
        "processing_status": "ended" if batch.ended_at else "canceling" if is_cancelled else "in_progress",
        "request_counts": {"processing": batch.total - sum(counts.values()), **counts},
        "created_at": rfc3339(batch.created_at),
        "expires_at": rfc3339(batch.expires_at),
        "cancel_initiated_at": rfc3339(batch.stopped_at) if is_cancelled else None,
        "ended_at": rfc3339(batch.ended_at),
        "archived_at": None,
        "results_url": results_url if batch.output_file_id else None,
    }


def _unrun_type(batch: Batch) -> str:
    return {"cancelled": "canceled", "expired": "expired"}.get(batch.stop or "", "errored")


def result_line(batch: Batch, custom_id: str, request_id: str, reply: Json | ProxyError) -> bytes:
    if batch.is_anthropic:
        if isinstance(reply, ProxyError):
            result = {"type": "errored", "error": messages.error_body(reply) | {"request_id": request_id}}
        else:
            result = {"type": "succeeded", "message": reply}
        return orjson.dumps({"custom_id": custom_id, "result": result})
    status, body = (reply.status, openai.error_body(reply)) if isinstance(reply, ProxyError) else (200, reply)
    return _openai_line(custom_id, {"status_code": status, "request_id": request_id, "body": body}, None)


def unrun_line(batch: Batch, custom_id: str) -> bytes:
    """The result of a request that its batch stopped before."""
    cause = batch.errors[0] if batch.errors else {"code": f"batch_{batch.stop}", "message": _UNRUN[batch.stop or ""]}
    if not batch.is_anthropic:
        return _openai_line(custom_id, None, {"code": cause["code"], "message": cause["message"]})
    result: Json = {"type": _unrun_type(batch)}
    if batch.errors:
        status = {"insufficient_quota": 402, "key_revoked": 401}.get(cause["code"], 500)
        result["error"] = messages.error_body(ProxyError(status, cause["message"]))
    return orjson.dumps({"custom_id": custom_id, "result": result})


def _openai_line(custom_id: str, response: Json | None, error: Json | None) -> bytes:
    line_id = f"batch_req_{secrets.token_hex(12)}"
    return orjson.dumps({"id": line_id, "custom_id": custom_id, "response": response, "error": error})


def progress_body(batch: Batch) -> Json:
    """For the operator. It holds nothing that a client wrote."""
    return {
        "id": batch.id,
        "key": batch.key_name,
        "api": "anthropic" if batch.is_anthropic else "openai",
        "endpoint": batch.endpoint,
        "status": batch.status,
        "total": batch.total,
        **{outcome: batch.count(outcome) for outcome in ("succeeded", "errored", "unrun")},
        "input_tokens": batch.count("input"),
        "output_tokens": batch.count("output"),
        "created_at": batch.created_at,
        "started_at": batch.in_progress_at,
        "ended_at": batch.ended_at,
        "expires_at": batch.expires_at,
        "error": batch.errors[0]["code"] if batch.errors else None,
    }
