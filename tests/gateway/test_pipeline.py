"""The pipeline, driven with no server: a body goes in, and the reply comes out of a sink."""

import asyncio
import json
import time

import pytest

from oci_proxy.core import sse
from oci_proxy.core.errors import ProxyError
from oci_proxy.emulator import Script
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.gateway.pipeline import serve
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Settings
from tests.support.proxy import LLAMA, until

CHAT = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}]}
OPERATIONS = {
    "chat": (CHAT, "choices"),
    "completions": ({"model": LLAMA, "prompt": "Hello"}, "choices"),
    "responses": ({"model": LLAMA, "input": "Hello"}, "output"),
    "messages": (CHAT | {"max_tokens": 50}, "content"),
    "embeddings": ({"model": "cohere.embed-v4.0", "input": "Hello"}, "data"),
    "rerank": ({"model": "cohere.rerank-v4.0-fast", "query": "a", "documents": ["a"]}, "results"),
    "moderations": ({"input": "Hello"}, "results"),
}


class ListSink:
    is_backed_up = False

    def __init__(self):
        self.body = self.error = None
        self.events = []

    async def reply(self, body):
        self.body = body

    async def refuse(self, error):
        self.error = error

    async def send(self, events):
        self.events += events

    end = send


@pytest.fixture
async def gateway(oci, tmp_path):
    settings = Settings(
        upstreams=[oci.upstream(name="first"), oci.upstream(name="second")],
        state=str(tmp_path / "state.db"),
        discovery=False,
        discovery_wait=60,
        allow_unlisted_models=True,
        retries={"attempts": 0},
        api_keys=[{"name": "ci", "key": "sk-1", "requests_per_minute": 1}],
    )
    gateway = Gateway(settings)
    await gateway.start()
    yield gateway
    await gateway.aclose()


async def run(gateway, api, body):
    caller, record, sink = Caller(gateway.settings.api_keys[0]), RequestRecord(api), ListSink()
    await serve(gateway, caller, await decode(gateway, caller, api, body, record), sink, record)
    return sink, record


@pytest.mark.parametrize("api", OPERATIONS)
async def test_every_operation_fails_over_and_is_limited_and_counted(gateway, oci, api):
    body, results = OPERATIONS[api]
    oci.script(Script(503))
    sink, record = await run(gateway, api, body)
    assert len(sink.body[results]) == 1
    assert [(attempt.error is None, attempt.is_retry) for attempt in record.attempts] == [(False, False), (True, True)]

    refused, record = await run(gateway, api, body)
    assert (refused.error.status, record.attempts) == (429, [])
    [row] = await gateway.state.usage(0, time.time() + 3600)
    assert (row["key"], row["requests"], row["errors"]) == ("ci", 2, 1)


async def test_a_stream_arrives_as_events_without_framing(gateway):
    sink, record = await run(gateway, "chat", CHAT | {"stream": True})
    *chunks, last = sink.events
    assert last == sse.DONE
    assert json.loads(chunks[-1][1])["choices"][0]["finish_reason"] == "stop"
    assert record.usage.output > 0


async def test_a_failure_after_content_ends_the_stream_and_is_not_replayed(gateway, oci):
    oci.script(Script(end="close", after=3))
    sink, record = await run(gateway, "chat", CHAT | {"stream": True})
    assert (sink.error, record.status, len(oci.requests)) == (None, 502, 1)
    assert record.id in json.loads(sink.events[-1][1])["error"]["message"]


async def test_a_cancelled_request_is_settled_once_and_frees_its_place(gateway, oci):
    settled = []
    gateway.observers.append(lambda caller, record: settled.append(record.status))
    oci.script(Script(end="hang", after=3))
    running = asyncio.create_task(run(gateway, "chat", CHAT | {"stream": True}))
    await until(lambda: oci.requests)
    running.cancel()
    await asyncio.wait([running])
    assert (settled, gateway.in_flight.count, gateway.open_requests) == ([CLIENT_LEFT], 0, set())
    await until(lambda: oci.requests[0].abandoned)


async def test_a_request_gives_its_memory_back_even_if_an_observer_fails(gateway):
    gateway.observers.append(lambda caller, record: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await run(gateway, "embeddings", OPERATIONS["embeddings"][0])
    assert gateway.memory.used == 0


async def test_an_abort_ends_running_requests_and_later_ones(gateway, oci):
    oci.script(Script(end="hang", after=0))
    running = asyncio.create_task(run(gateway, "chat", CHAT))
    await until(lambda: oci.requests)
    gateway.deadlines.abort_all(ProxyError(503, "Stopping.", code="shutting_down"))
    for sink, _ in (await running, await run(gateway, "chat", CHAT)):
        assert sink.error.code == "shutting_down"
