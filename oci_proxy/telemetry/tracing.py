"""One span per request and one per attempt, built once the request is settled so that tokens cost nothing."""

import asyncio
import logging
import threading
import traceback
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from oci_proxy import __version__
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import Attempt, RequestRecord
from oci_proxy.settings import Settings
from oci_proxy.telemetry.content import content_attributes
from oci_proxy.telemetry.status import outcome

PROVIDER = "oci.gen_ai"  # the conventions list no name for OCI; this follows their `gcp.gen_ai`
FLUSH_WAIT = 5
_TUNING = ("max_tokens", "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
_OPERATIONS = {"chat": "chat", "embedding": "embeddings", "rerank": "rerank", "speech": "generate_content"}


class Tracing:
    """Exports settled requests as spans over OTLP."""

    def __init__(self, endpoint: str | None, flush_wait: float = FLUSH_WAIT) -> None:
        self._flush_wait = flush_wait
        if endpoint and urlsplit(endpoint).path in ("", "/"):
            endpoint = urlsplit(endpoint)._replace(path="/v1/traces").geturl()
        resource = Resource.create({"service.version": __version__})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "oci-proxy"}))
        logging.getLogger(OTLPSpanExporter.__module__).addFilter(_fill_in)
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("oci_proxy", __version__)
        self._propagator = TraceContextTextMapPropagator()

    async def aclose(self) -> None:
        # The exporter retries for longer than a stop should wait, so it is left behind if the collector is away.
        flushing = threading.Thread(target=self._provider.shutdown, name="trace-flush", daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, self._flush_wait)

    def observe(self, caller: Caller, record: RequestRecord, settings: Settings) -> None:
        route = caller.route
        method = caller.method if route else "_OTHER"
        operation, model = _operation(record), record.model.name if record.model else None
        span = self._tracer.start_span(
            f"{operation} {model}" if operation else f"{method} {route}" if route else "HTTP",
            self._propagator.extract(caller.headers, Context()),
            SpanKind.SERVER,
            _known(_gen_ai(operation, model) | {"http.request.method": method, "http.route": route}),
            start_time=_nanoseconds(record, record.started),
        )
        if not span.is_recording():
            return
        span.set_attributes(_known(_request_attributes(caller, record)))
        if settings.tracing.capture_content:
            span.set_attributes(content_attributes(record))
        for attempt in record.attempts:
            self._trace_attempt(set_span_in_context(span, Context()), record, attempt, operation, settings)
        _end(span, record, record.error, record.crash, None, settings)

    def _trace_attempt(
        self, parent: Context, record: RequestRecord, attempt: Attempt, operation: str | None, settings: Settings
    ) -> None:
        attributes = _gen_ai(operation, attempt.model) | {
            "oci_proxy.upstream": attempt.upstream,
            "oci_proxy.outcome": outcome(record, attempt),
            "oci_proxy.retry": attempt.is_retry,
            "oci_proxy.oci_request_id": attempt.oci_request_id,
            "http.response.status_code": attempt.error and attempt.error.oci_status,
        }
        start = _nanoseconds(record, attempt.started)
        name = f"{operation or 'call'} {attempt.model}"
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, _known(attributes), start_time=start)
        _end(span, record, attempt.error, None, attempt.ended, settings)


def _fill_in(record: logging.LogRecord) -> bool:
    """The log leaves out libraries' arguments, but the exporter's are the only word on why spans are lost."""
    if isinstance(record.args, tuple):  # an exception's text could quote the collector's secret header
        record.args = tuple(type(one).__name__ if isinstance(one, Exception) else one for one in record.args)
        record.msg, record.args = record.getMessage(), ()
    return True


def _operation(record: RequestRecord) -> str | None:
    if not (record.metered and record.model):
        return None
    return "text_completion" if record.api == "completions" else _OPERATIONS[record.model.profile.kind]


def _gen_ai(operation: str | None, model: str | None) -> Json:
    if not operation:
        return {}
    return {"gen_ai.operation.name": operation, "gen_ai.provider.name": PROVIDER, "gen_ai.request.model": model}


def _request_attributes(caller: Caller, record: RequestRecord) -> Json:
    attributes: Json = {
        "http.response.status_code": record.status,
        "oci_proxy.request_id": record.id,
        "oci_proxy.api": record.api,
        "oci_proxy.key": caller.key and caller.key.name,
        "gen_ai.request.stream": record.streamed or None,
        "gen_ai.response.model": record.served_by and record.served_by.model,
    }
    if record.streamed and record.first_token:
        attributes["gen_ai.response.time_to_first_chunk"] = record.first_token - record.started
    if record.conversations:
        attributes |= {f"gen_ai.request.{name}": record.conversations[0].options.get(name) for name in _TUNING}
    if record.status == 200:
        attributes["gen_ai.response.finish_reasons"] = record.finish_reasons or None
    if usage := record.usage:  # on this span alone, so that a sum over spans counts each token once
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
            "oci_proxy.usage_estimated": usage.estimated or None,
        }
    return attributes


def _end(
    span: Span,
    record: RequestRecord,
    error: ProxyError | None,
    crash: BaseException | None,
    ended: float | None,
    settings: Settings,
) -> None:
    end = _nanoseconds(record, ended)
    if error:
        # Not `record_exception`, which writes out the message, and a message can quote the prompt.
        code, kind = error.code or str(error.status), type(crash or error)
        event = {"exception.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")}
        told = str(crash) if crash else error.message
        event["exception.message"] = told if settings.tracing.capture_content else code
        if crash:
            event["exception.stacktrace"] = "".join(traceback.format_tb(crash.__traceback__))
        span.add_event("exception", _known(event), end)
        span.set_attribute("error.type", code)
        span.set_status(StatusCode.ERROR, code)
    span.end(end)


def _nanoseconds(record: RequestRecord, moment: float | None) -> int:
    """A monotonic time of the request as Unix time. None stands for the request's end."""
    elapsed = record.duration if moment is None else moment - record.started
    return round((record.created + elapsed) * 1e9)


def _known(attributes: Json) -> Json:
    """Those with a value, and without the lone surrogates that protobuf refuses."""
    return {
        name: value.encode(errors="replace").decode() if type(value) is str else value
        for name, value in attributes.items()
        if value is not None
    }
