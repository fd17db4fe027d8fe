"""What the console shows of one request, and how a search finds it."""

import re
from collections.abc import Callable

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, ProxyError, UpstreamError
from oci_proxy.gateway.record import CLIENT_LEFT, Attempt, RequestRecord
from oci_proxy.telemetry.status import outcome
from oci_proxy.upstream.problems import ADVICE, problem_of

MAX_ATTEMPTS = 10
MAX_TEXT = 600
MAX_WORDS = 40
MIN_ID_PART = 6  # A shorter word is found in many ids by chance.
_REASONS = {
    Fault.REQUEST: "OCI refused the request.",
    Fault.PROXY: "The proxy's machine ran out of open files or threads.",
}
_UNANSWERED = "It had not answered when the call was given up."
_SEARCHED = ("key", "address", "model", "api", "status", "code", "message", "cause", "reason", "fix", "oci_code")
_SEARCHED_IN_CALLS = ("upstream", "model", "outcome", "oci_status", "oci_code", "reason", "fix", "cause")


def describe(record: RequestRecord, key: str | None, ended: float, *, quotes_oci: bool = False) -> Json:
    usage, attempts = record.usage, record.attempts
    if len(attempts) > MAX_ATTEMPTS:  # Of a large fan-out, the calls that failed matter most.
        attempts = sorted(attempts, key=lambda one: not one.error)[:MAX_ATTEMPTS]
        attempts.sort(key=lambda one: one.started)
    entry = {
        "id": record.id,
        "time": ended,
        "api": record.api,
        "key": key or record.refused_key,
        "refused_key": record.refused_key,
        "address": record.address,
        "model": record.model_name,
        "status": record.status,
        "duration": record.duration,
        "first_token": record.first_token - record.started if record.streamed and record.first_token else None,
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "priority": record.priority,
        "quota_wait": record.quota_wait,
        "cache": record.cache,
        "calls": len(record.attempts),
        "attempts": [_describe_call(record, attempt) for attempt in attempts],
    }
    return entry | _describe_error(record, record.error, quotes_oci) if record.error else entry


def has_failed_call(record: RequestRecord) -> bool:
    return any(attempt.error or _is_unanswered(record, attempt) for attempt in record.attempts)


def _is_unanswered(record: RequestRecord, attempt: Attempt) -> bool:
    """A hang leaves no error behind if the client, a deadline or a hedge ends the call first."""
    given_up = attempt.is_outrun or record.status in (CLIENT_LEFT, 504)
    return given_up and not (attempt.error or attempt.first_content or attempt is record.served_by)


def _describe_call(record: RequestRecord, attempt: Attempt) -> Json:
    call = {
        "upstream": attempt.upstream,
        "model": attempt.model,
        "start": attempt.started - record.started,
        "end": attempt.ended - record.started if attempt.ended else record.duration,
        "outcome": outcome(record, attempt),
        "oci_status": attempt.error and attempt.error.oci_status,
        "oci_request_id": shorten(attempt.oci_request_id),
    }
    if attempt.error:
        return call | _explain(attempt.error)
    return call | {"outcome": "unanswered", "reason": _UNANSWERED} if _is_unanswered(record, attempt) else call


def _describe_error(record: RequestRecord, error: ProxyError, quotes_oci: bool) -> Json:
    message = shorten(error.message.removesuffix(f" Request id: {record.id}"))
    described = {"code": error.code, "message": message, "cause": shorten(error.cause)}
    if isinstance(error, UpstreamError):
        described |= {"fault": error.fault.value, **_explain(error)}
        if not quotes_oci:  # OCI's words can quote the prompt.
            described["message"] = None
    return described


def _explain(error: UpstreamError) -> Json:
    problem = problem_of(error)
    reason, fix = ADVICE[problem] if problem else (_REASONS.get(error.fault), None)
    return {"reason": reason, "fix": fix, "oci_code": shorten(error.oci_code), "cause": shorten(error.cause)}


def matcher(query: str) -> Callable[[Json], bool]:
    """A query that holds request ids, as a pasted traceback does, finds those. Otherwise each word must be found."""
    query = query.lower()
    if ids := set(re.findall(r"req_[0-9a-f]{24}", query)):
        return lambda entry: entry["id"] in ids
    words = [word for word in dict.fromkeys(word.strip("\"'`.,:;()[]{}") for word in query.split()) if word][:MAX_WORDS]
    # A number is found only whole, so that 429 finds a status and not "14290 tokens".
    patterns = [re.compile(rf"(?<!\w){word}(?!\d)" if word.isdecimal() else re.escape(word)) for word in words]

    def matches(entry: Json) -> bool:
        calls = entry["attempts"]
        shown = [*map(entry.get, _SEARCHED), *(call.get(name) for call in calls for name in _SEARCHED_IN_CALLS)]
        text = "\n".join(str(value) for value in shown if value).lower()
        ids = " ".join([entry["id"], *(f"opc-request-id {call['oci_request_id'] or ''}" for call in calls)]).lower()
        return all(
            pattern.search(text) or ((len(word) >= MIN_ID_PART or word.startswith("req_")) and word in ids)
            for word, pattern in zip(words, patterns, strict=True)
        )

    return matches if words else lambda _: True


def shorten(text: str | None, limit: int = MAX_TEXT) -> str | None:
    """Short, and without the lone surrogates that JSON cannot carry."""
    return text and text[:limit].encode(errors="replace").decode()
