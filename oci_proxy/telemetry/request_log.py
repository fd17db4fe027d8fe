"""The one log line that each request gets."""

import traceback

import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import UpstreamError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.settings import Settings

log = structlog.get_logger()

POLLED = ("health", "metrics", "console")  # logged only when they fail, or at the debug level


def log_request(caller: Caller, record: RequestRecord, settings: Settings) -> None:
    attempt = record.reported_attempt
    first_token, usage = record.first_token, record.usage
    fields: Json = {
        "id": record.id,
        "api": record.api,
        "key": caller.key.name if caller.key else None,
        "client": caller.headers.get("x-title", "").encode(errors="replace").decode()[:80] or None,
        "model": record.model_name,
        "upstream": attempt and attempt.upstream,
        "status": record.status,
        "stream": record.streamed or None,
        "input_tokens": usage and usage.input,
        "output_tokens": usage and usage.output,
        "estimated": (usage and usage.estimated) or None,
        "ttft_ms": first_token and round((first_token - record.started) * 1000, 1),
        "duration_ms": round(record.duration * 1000, 1),
        "oci_request_id": attempt and attempt.oci_request_id,
        "cache": record.cache,
        "adjusted": record.adjusted or None,
        "trace": record.trace,
    }
    if record.model and record.model.name != record.model_name:
        fields["requested_model"] = record.model.name
    if len(record.attempts) > 1:
        fields["hedges"] = sum(one.is_hedge for one in record.attempts) or None
    if record.quota_wait:
        fields["quota_wait_ms"] = round(record.quota_wait * 1000, 1)
    if record.priority != "normal":
        fields["priority"] = record.priority
    verbose = settings.log_responses
    if failures := [(one, one.error) for one in record.attempts if one.error][:10]:
        fields["failed_attempts"] = [
            {"upstream": one.upstream, "model": one.model, **_oci_fields(error, verbose)} for one, error in failures
        ]
    if record.error:
        fields["error"] = record.error.code
        if record.address:
            forwarded = caller.headers.get("x-forwarded-for", "").encode(errors="replace").decode()[-200:]
            fields |= {"address": record.address, "forwarded_for": forwarded or None, "refused_key": record.refused_key}
        if isinstance(record.error, UpstreamError):
            fields |= _oci_fields(record.error, verbose)
    if crash := record.crash:
        # An exception's text can quote the request, so it is logged only where replies are.
        fields["exception"] = repr(crash) if verbose or settings.expose_internal_errors else type(crash).__name__
        fields["traceback"] = "".join(traceback.format_tb(crash.__traceback__))
    if verbose and record.answer:
        fields["reply"] = [choice["message"] for choice in record.reply_choices()]

    quiet = record.status < 400 and record.api in POLLED and not record.error
    write = log.debug if quiet else log.error if record.status >= 500 and record.error else log.info
    write("request", **{name: value for name, value in fields.items() if value is not None})


def _oci_fields(error: UpstreamError, verbose: bool) -> Json:
    fields = {
        "fault": error.fault.value,
        "oci_status": error.oci_status,
        "oci_code": error.oci_code,
        "oci_request_id": error.oci_request_id,
        "cause": error.cause,
        "oci_message": error.message if verbose else None,
    }
    return {name: value for name, value in fields.items() if value is not None}
