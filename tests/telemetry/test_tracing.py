"""Spans as a collector receives them."""

import json
import socket
import sys
import threading
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from oci_proxy.gateway.operations.generation import Generate
from tests.support.proxy import GROK, LLAMA, LLAMA_VISION, until

otlp = pytest.importorskip("opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason="needs the otel extra")

SERVER, CLIENT, ERROR = 2, 3, 2
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SECRET = "a private matter"


def plain(value):
    kind = value.WhichOneof("value")
    return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def attributes(owner):
    return {pair.key: plain(pair.value) for pair in owner.attributes}


class Collector:
    def __init__(self):
        self.url, self.received, self.spans, self.resource = "", b"", [], {}

    async def receive(self, request):
        self.received += (body := await request.read())
        for batch in otlp.ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resource = attributes(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")

    async def next_request(self):
        """The next request's span, then those of its attempts."""
        await until(lambda: any(span.kind == SERVER for span in self.spans))
        *attempts, request = self.spans
        self.spans = []
        return request, *attempts


@pytest.fixture
async def collector(stack, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    collector, app = Collector(), web.Application()
    app.router.add_post("/v1/traces", collector.receive)
    collector.url = str((await stack.enter_async_context(Server(app))).make_url(""))
    return collector


@pytest.fixture
def start_traced(collector, start_proxy):
    def start(capture_content=False, **settings):
        tracing = {"enabled": True, "endpoint": collector.url, "capture_content": capture_content}
        return start_proxy(tracing=tracing, **settings)

    return start


async def test_a_request_and_its_attempts_join_the_callers_trace(start_traced, collector, oci):
    from opentelemetry import trace

    proxy = await start_traced(models=[{"name": "fast", "model_id": GROK, "fallbacks": [LLAMA]}])
    oci.script(Script(status=503))
    before = time.time_ns()
    result = await proxy.chat(model="fast", headers={"traceparent": f"00-{TRACE}-{CALLER}-01"})
    request, failed, served = spans = await collector.next_request()

    assert [(span.name, span.kind, span.status.code) for span in spans] == [
        ("chat fast", SERVER, 0),
        ("chat fast", CLIENT, ERROR),
        (f"chat {LLAMA}", CLIENT, 0),
    ]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert request.parent_span_id.hex() == CALLER
    assert failed.parent_span_id == served.parent_span_id == request.span_id
    times = [moment for span in (failed, served) for moment in (span.start_time_unix_nano, span.end_time_unix_nano)]
    times = [before, request.start_time_unix_nano, *times, request.end_time_unix_nano, time.time_ns()]
    assert times == sorted(times)
    assert attributes(request) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "oci.gen_ai",
        "gen_ai.request.model": "fast",
        "gen_ai.response.model": LLAMA,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": result.json["usage"]["prompt_tokens"],
        "gen_ai.usage.output_tokens": result.json["usage"]["completion_tokens"],
        "http.request.method": "POST",
        "http.route": "/v1/chat/completions",
        "http.response.status_code": 200,
        "oci_proxy.api": "chat",
        "oci_proxy.request_id": result.headers["x-request-id"],
    }
    assert attributes(failed).items() >= {"error.type": "upstream_error", "http.response.status_code": 503}.items()
    assert [event.name for event in failed.events] == ["exception"]
    assert attributes(served)["oci_proxy.oci_request_id"] == result.headers["opc-request-id"]
    assert collector.resource["service.name"] == "oci-proxy"
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


async def test_names_are_those_of_the_conventions(start_traced, collector):
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

    proxy = await start_traced(capture_content=True)
    names, operations = set(), []
    for path, body in [
        ("chat/completions", {"model": GROK, "stream": True, "messages": [{"role": "user", "content": SECRET}]}),
        ("messages", {"model": LLAMA, "max_tokens": 9, "messages": [{"role": "user", "content": SECRET}]}),
        ("responses", {"model": LLAMA, "input": SECRET}),
        ("completions", {"model": LLAMA, "prompt": SECRET}),
        ("embeddings", {"model": "cohere.embed-v4.0", "input": [SECRET]}),
    ]:
        assert (await proxy.post(f"/v1/{path}", body)).status == 200
        seen = attributes((await collector.next_request())[0])
        assert json.loads(seen["gen_ai.input.messages"]) == [
            {"role": "user", "parts": [{"type": "text", "content": SECRET}]}
        ]
        names |= {name for name in seen if name.startswith("gen_ai.")}
        operations.append(seen["gen_ai.operation.name"])
    assert operations == ["chat", "chat", "chat", "text_completion", "embeddings"]
    assert set(operations) <= {known.value for known in conventions.GenAiOperationNameValues}
    assert {"gen_ai.response.time_to_first_chunk", "gen_ai.usage.reasoning.output_tokens"} < names
    assert names <= {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}


@pytest.mark.parametrize("capture", [False, True])
async def test_content_and_error_text_leave_only_if_asked_for(start_traced, collector, oci, monkeypatch, capture):
    proxy = await start_traced(capture_content=capture, log_responses=True)

    async def traced():
        collector.received = b""
        await proxy.chat(SECRET)
        span, *_ = await collector.next_request()
        assert (SECRET.encode() in collector.received) == capture
        return span

    await traced()
    oci.script(Script(status=400, body={"code": "400", "message": f"Cannot take {SECRET}"}))
    refused = await traced()
    assert (SECRET in attributes(refused.events[0])["exception.message"]) == capture

    async def crash(*_):
        raise KeyError(SECRET)

    monkeypatch.setattr(Generate, "perform", crash)
    crashed = await traced()
    event = attributes(crashed.events[0])
    assert (crashed.status.code, event["exception.type"]) == (ERROR, "KeyError")
    assert "in crash" in event["exception.stacktrace"]


async def test_captured_messages_keep_their_parts_and_a_bounded_size(start_traced, collector):
    proxy = await start_traced(capture_content=True)
    call = {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    messages = [
        {"role": "system", "content": "Dropped."},
        {"role": "user", "content": "long " * 20_000},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Seen."},
        {"role": "user", "content": [image]},
    ]
    tools = [{"type": "function", "function": {"name": "look"}}]
    await proxy.chat(model=LLAMA_VISION, messages=messages, tools=tools, stream=True)
    seen = attributes((await collector.next_request())[0])

    long, *rest = json.loads(seen["gen_ai.input.messages"])
    assert len(seen["gen_ai.input.messages"]) < 33_000 and long["parts"][0]["content"].endswith("…")
    assert [message["parts"] for message in rest] == [
        [{"type": "tool_call", "id": "call_1", "name": "look", "arguments": "{}"}],
        [{"type": "tool_call_response", "id": "call_1", "response": "Seen."}],
        [{"type": "uri", "modality": "image", "uri": "data:image/png;base64"}],
    ]
    (reply,) = json.loads(seen["gen_ai.output.messages"])
    assert (reply["finish_reason"], reply["parts"][0]["name"]) == ("tool_call", "look")


async def test_polling_and_unsampled_calls_make_no_span_and_a_bad_parent_is_ignored(start_traced, collector):
    proxy = await start_traced()
    await proxy.get("/health")
    await proxy.chat(headers={"traceparent": f"00-{TRACE}-{CALLER}-00"})
    await proxy.get("/v1/models/x", headers={"traceparent": "nonsense"})
    (span,) = await collector.next_request()
    assert (span.name, span.parent_span_id) == ("GET /v1/models/{id}", b"")


async def test_variables_configure_the_exporter_and_a_stop_flushes_it(collector, start_proxy, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "gateway")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    proxy = await start_proxy(tracing={"enabled": True})
    await proxy.chat()
    await proxy.app.cleanup()
    assert (len(collector.spans), collector.resource["service.name"]) == (2, "gateway")


async def test_a_silent_collector_holds_up_neither_requests_nor_the_stop(start_proxy, monkeypatch):
    from oci_proxy.telemetry.tracing import Tracing  # It needs the extra.

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = await start_proxy()
        tracing = Tracing(f"http://127.0.0.1:{silent.getsockname()[1]}", flush_wait=0.05)
        proxy.gateway.observers.append(lambda caller, record: tracing.observe(caller, record, proxy.gateway.settings))
        assert (await proxy.chat()).status == 200
        await proxy.app.cleanup()
        await tracing.aclose()
        assert "trace-flush" in [thread.name for thread in threading.enumerate()]


async def test_the_log_says_why_spans_were_lost(collector, start_proxy, caplog):
    proxy = await start_proxy(tracing={"enabled": True, "endpoint": f"{collector.url}/wrong"})
    await proxy.chat()
    await until(lambda: any("404" in str(record.msg) for record in caplog.records))  # the log shows only `msg`


async def test_a_missing_extra_names_the_fix(start_traced, monkeypatch):
    monkeypatch.delitem(sys.modules, "oci_proxy.telemetry.tracing", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[otel\]'"):
        await start_traced()
