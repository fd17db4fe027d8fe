"""OCI's errors: unwrapped, scrubbed and classified."""

import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, UpstreamError

MAX_MESSAGE_LENGTH = 2000
# Reading a reply of an unexpected shape raises one of these.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
CONTEXT_OVERFLOW = "context_length_exceeded"
CONTENT_FILTER = "content_filter"
WRONG_FORMAT = "Chat request type does not match"
TOO_FEW_CHOICES = "upstream_too_few_choices"

_SENSITIVE = (
    (r"-----BEGIN [A-Z ]+-----[\s\S]*?(?:-----END [A-Z ]+-----|$)", "[key]"),
    (r"\b(?:signature|keyId)=\"[^\"]*\"", "[credential]"),
    (r"\bBearer\s+[\w.$~+/=-]{8,}|\bST\$[\w.-]+|\bsk-[\w-]{6,}|\beyJ[\w-]{8,}\.[\w.-]+", "[credential]"),
    (r"\b(?:[0-9a-f]{2}:){15}[0-9a-f]{2}\b", "[fingerprint]"),
    (r"\b[a-z][a-z0-9+]{1,10}://[^\s\"'<>]*[^\s\"'<>.,;)]", "[endpoint]"),
    (r"\bocid\d\.[\w.-]*\w", "[ocid]"),
    (r"\b(?:[\w-]{1,63}\.){1,8}(?:oracle\w*\.(?:com|eu|uk)|googleapis\.com|cluster\.local)(?::\d+)?", "[endpoint]"),
    (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b", "[address]"),
    (r"\bprojects/[\w-]+(?:/locations/[\w-]+)?", "[project]"),
    (r"\b(tenancy limit) [\w.-]+(?= is\b)", r"\1 [name]"),
    (
        r"\b(for tenan(?:t|cy)(?: id| name)?:?|tenan(?:t|cy)(?:[ _]?(?:id|name))? ?[:=]) ?['\"]?[\w.-]*\w['\"]?",
        r"\1 [tenancy]",
    ),
)
_OVERFLOW = (
    r"maximum context length|context_length_exceeded|maximum prompt length|input token count"
    r"|prompt is too long|exceeds? the (?:model's )?(?:maximum )?context"
    r"|longer than the (?:model's context|maximum model) length"
    r"|exceeds the (?:maximum allowed length|available context)"
    r"|input is too long|tokens \+ `?max_new_tokens`? must be|input tokens exceed"
)
_CONTENT_REFUSAL = (
    r"^Inappropriate content detected|content violates"
    r"|violat\w+ (?:of )?(?:\w+ ){0,2}(?:usage|content|safety) (?:polic|guid)"
    r"|content (?:management|moderation) (?:polic|system)|SAFETY_CHECK_TYPE|PROHIBITED_CONTENT"
    r"|(?:blocked|rejected|filtered|flagged) (?:\w+ ){1,5}(?:safety|content (?:filter|polic))"
)
_CONTENT_CODES = ("content_filter", "content_policy_violation", "moderation_blocked")
_VAGUE_OVERFLOW = r"too many tokens(?!: max tokens)"  # Cohere also uses these words to refuse an output limit.
_NOT_FOUND_HINT = " Check that the upstream's region has the model, and its compartment and IAM policy."
_FORMAT_HINT = " Set `api_format` (generic, cohere or cohere_v2) in the proxy's definition of this model."


def scrub(text: str) -> str:
    """Remove credentials, and anything that identifies the tenancy."""
    text = text[: 2 * MAX_MESSAGE_LENGTH]
    for pattern, replacement in _SENSITIVE:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text[:MAX_MESSAGE_LENGTH]


def read_error(status: int, body: bytes, headers: Mapping[str, str], now: float) -> UpstreamError:
    document = jsonio.as_object(body.decode(errors="replace"))
    if document is None:
        text = body.decode(errors="replace").strip()
        # An HTML error page or broken JSON holds nothing useful for the client.
        document = {} if text.startswith(("<", "{")) else {"message": text}
    error = _classify(status, document)
    error.oci_request_id = headers.get("opc-request-id")
    error.retry_after = _seconds(headers.get("retry-after"), now)
    return error


def raise_if_error(event: Json) -> None:
    """Raise the error in an event or a body that arrived with status 200, if there is one."""
    if event.get("error") or ("code" in event and type(event.get("message")) is str):
        inner = event["error"] if type(event.get("error")) is dict else {}
        code = str(event.get("code") or inner.get("code"))
        raise _classify(int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 502, event)


def generation_failed(reason: str, message: Any) -> UpstreamError:
    detail = f": {message}" if message else f" (finish reason {reason.upper()})."
    error = _classify(502, {"code": reason.upper(), "message": f"The model failed while answering{detail}"})
    if error.code not in (CONTEXT_OVERFLOW, CONTENT_FILTER):
        error.code = "model_failed"
    return error


def _classify(status: int, document: Json) -> UpstreamError:
    message, codes, param = _unwrap(document)
    limit = re.search(r"tenancy limit ([\w.-]{1,200}) is", message[:MAX_MESSAGE_LENGTH])
    message = scrub(message) or f"OCI answered {status} {responses.get(status, '')}".strip() + "."
    if status not in (401, 429) and _refuses_content(codes, message):
        error = UpstreamError(400, f"OCI's content filter said: {message}", Fault.REQUEST, code=CONTENT_FILTER)
    elif status in (401, 403):
        problem = f"OCI refused the proxy's credentials ({status}); your API key is not at fault. OCI said: {message}"
        error = UpstreamError(502, problem, Fault.CREDENTIALS, code="upstream_credentials")
    elif status == 429 and re.search(r"is disabled because|is set to 0\b", message):
        error = UpstreamError(429, message, Fault.DISABLED, code="insufficient_quota")
        error.headers["x-should-retry"] = "false"
        error.cause = f"The tenancy's limit {limit[1]} is set to 0." if limit else None  # Clients never see its name.
    elif status == 429:
        # The prefix names the cause, because some agents take any "too many tokens" for a full context.
        error = UpstreamError(
            429, f"OCI's rate limit was reached: {message}", Fault.THROTTLED, code="rate_limit_exceeded"
        )
    elif status == 404 or (status == 400 and re.search(r"\bis retired\b|^Hostname is null", message)):
        error = UpstreamError(
            status, message.rstrip(".") + "." + _NOT_FOUND_HINT, Fault.MISSING, code="model_not_found"
        )
    elif CONTEXT_OVERFLOW in codes or _says_overflow(status, message):
        error = UpstreamError(400, message, Fault.REQUEST, code=CONTEXT_OVERFLOW)
    elif 400 <= status < 500 and status not in (408, 409):
        if message.startswith(WRONG_FORMAT):
            message += _FORMAT_HINT
        code = next((code for code in reversed(codes) if re.fullmatch(r"[a-z_]{1,60}", code)), "upstream_refused")
        error = UpstreamError(status, message, Fault.REQUEST, code=code, param=param and scrub(param)[:100])
    else:
        error = UpstreamError(status if 400 <= status < 600 else 502, message, Fault.SERVER, code="upstream_error")
    error.oci_status = status
    error.oci_code = next((code for code in codes if re.fullmatch(r"\w{1,60}", code)), None)
    return error


def _refuses_content(codes: list[str], message: str) -> bool:
    """Vendors refuse content with several statuses, and none of them says anything about the upstream's health."""
    return any(code in _CONTENT_CODES for code in codes) or bool(re.search(_CONTENT_REFUSAL, message, re.IGNORECASE))


def _says_overflow(status: int, message: str) -> bool:
    """Whether the message says that the context overflowed.

    An error inside a 200 has no status of its own, so unambiguous phrases count with any status.
    """
    phrases = f"{_OVERFLOW}|{_VAGUE_OVERFLOW}" if status in (400, 413, 422) else _OVERFLOW
    return bool(re.search(phrases, message, re.IGNORECASE))


def _unwrap(document: Json) -> tuple[str, list[str], str | None]:
    """The innermost message, each code on the way to it, and the parameter if one is named."""
    codes, param = [], None
    inner: Any = document
    while type(inner) is dict:
        if type(inner.get("code")) in (str, int):
            codes.append(str(inner["code"]))
        if type(inner.get("param")) is str:
            param = inner["param"]
        inner = inner.get("error") if type(inner.get("error")) is dict else inner.get("message") or inner.get("error")
        if type(inner) is str:  # The message is often the vendor's own JSON, which Google wraps in an array.
            wrapped = jsonio.as_object(inner.strip().removeprefix("[").removesuffix("]"))
            inner = wrapped if wrapped and (wrapped.get("error") or wrapped.get("message")) else inner
    return inner if type(inner) is str else "", codes, param


def _seconds(retry_after: str | None, now: float) -> float | None:
    if not retry_after:
        return None
    try:
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
            return float(retry_after)
        moment = parsedate_to_datetime(retry_after)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now)
    except (ValueError, OverflowError):
        return None
