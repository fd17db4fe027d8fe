"""One span a request and one an attempt, built once the request is settled so that tokens cost nothing."""

import asyncio
import logging
import threading
import traceback
from urllib.parse import urlsplit

from aiohttp import web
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
from oci_proxy.server.exchange import Attempt, Exchange
from oci_proxy.telemetry.content import content_attributes
from oci_proxy.telemetry.status import outcome, wall_time

PROVIDER = "oci.gen_ai"  # the conventions list no name for OCI; this follows their `gcp.gen_ai`
FLUSH_WAIT = 5
_TUNING = ("max_tokens", "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
_OPERATIONS = {"chat": "chat", "embedding": "embeddings", "rerank": "rerank"}


class Tracing:
    def __init__(self, endpoint: str | None) -> None:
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
        await asyncio.to_thread(flushing.join, FLUSH_WAIT)

    def observe(self, request: web.Request, exchange: Exchange) -> None:
        resource = request.match_info.route.resource
        route = resource and resource.canonical
        method = request.method if route else "_OTHER"
        operation, model = _operation(exchange), exchange.model.name if exchange.model else None
        span = self._tracer.start_span(
            f"{operation} {model}" if operation else f"{method} {route}" if route else "HTTP",
            self._propagator.extract(request.headers, Context()),
            SpanKind.SERVER,
            _known(_gen_ai(operation, model) | {"http.request.method": method, "http.route": route}),
            start_time=_nanoseconds(exchange, exchange.started),
        )
        if not span.is_recording():
            return
        span.set_attributes(_known(_request_attributes(exchange)))
        if exchange.settings.tracing.capture_content:
            span.set_attributes(content_attributes(exchange))
        for attempt in exchange.attempts:
            self._trace_attempt(set_span_in_context(span, Context()), exchange, attempt, operation)
        _end(span, exchange, exchange.error, exchange.crash, None)

    def _trace_attempt(self, parent: Context, exchange: Exchange, attempt: Attempt, operation: str | None) -> None:
        attributes = _gen_ai(operation, attempt.model) | {
            "oci_proxy.upstream": attempt.upstream,
            "oci_proxy.outcome": outcome(exchange, attempt),
            "oci_proxy.retry": attempt.repeat,
            "oci_proxy.oci_request_id": attempt.oci_request_id,
            "http.response.status_code": attempt.error and attempt.error.oci_status,
        }
        start = _nanoseconds(exchange, attempt.started)
        name = f"{operation or 'call'} {attempt.model}"
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, _known(attributes), start_time=start)
        _end(span, exchange, attempt.error, None, attempt.ended)


def _fill_in(record: logging.LogRecord) -> bool:
    """The log leaves out libraries' arguments, but the exporter's are the only word on why spans are lost."""
    if isinstance(record.args, tuple):  # an exception's text could quote the collector's secret header
        record.args = tuple(type(one).__name__ if isinstance(one, Exception) else one for one in record.args)
        record.msg, record.args = record.getMessage(), ()
    return True


def _operation(exchange: Exchange) -> str | None:
    if not (exchange.metered and exchange.model):
        return None
    return "text_completion" if exchange.api == "completions" else _OPERATIONS[exchange.model.profile.kind]


def _gen_ai(operation: str | None, model: str | None) -> Json:
    if not operation:
        return {}
    return {"gen_ai.operation.name": operation, "gen_ai.provider.name": PROVIDER, "gen_ai.request.model": model}


def _request_attributes(exchange: Exchange) -> Json:
    attributes: Json = {
        "http.response.status_code": exchange.status,
        "oci_proxy.request_id": exchange.id,
        "oci_proxy.api": exchange.api,
        "oci_proxy.key": exchange.key and exchange.key.name,
        "gen_ai.request.stream": exchange.streamed or None,
        "gen_ai.response.model": exchange.served_by and exchange.served_by.model,
    }
    if exchange.streamed and exchange.first_token:
        attributes["gen_ai.response.time_to_first_chunk"] = exchange.first_token - exchange.started
    if exchange.conversations:
        attributes |= {f"gen_ai.request.{name}": exchange.conversations[0].options.get(name) for name in _TUNING}
    if exchange.status == 200:
        attributes["gen_ai.response.finish_reasons"] = exchange.finish_reasons or None
    if usage := exchange.usage:  # on this span alone, so that a sum over spans counts each token once
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
            "oci_proxy.usage_estimated": usage.estimated or None,
        }
    return attributes


def _end(
    span: Span, exchange: Exchange, error: ProxyError | None, crash: BaseException | None, ended: float | None
) -> None:
    end = _nanoseconds(exchange, ended)
    if error:
        # Not `record_exception`, which writes out the message, and a message can quote the prompt.
        code, kind = error.code or str(error.status), type(crash or error)
        event = {"exception.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")}
        told = str(crash) if crash else error.message
        event["exception.message"] = told if exchange.settings.tracing.capture_content else code
        if crash:
            event["exception.stacktrace"] = "".join(traceback.format_tb(crash.__traceback__))
        span.add_event("exception", _known(event), end)
        span.set_attribute("error.type", code)
        span.set_status(StatusCode.ERROR, code)
    span.end(end)


def _nanoseconds(exchange: Exchange, moment: float | None) -> int:
    return round(wall_time(exchange, moment) * 1e9)


def _known(attributes: Json) -> Json:
    """Those with a value, and without the lone surrogates that protobuf refuses."""
    return {
        name: value.encode(errors="replace").decode() if type(value) is str else value
        for name, value in attributes.items()
        if value is not None
    }
