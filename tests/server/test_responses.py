import asyncio
import json
import sqlite3
import sys
from contextlib import suppress

import aiohttp
import openai
import pytest
from aiohttp.test_utils import unused_port

from oci_proxy.emulator import Script
from tests.support.agent_streams import (
    FRAGMENTED_CALLS,
    OVERFLOW,
    check_response,
    named_events,
    oci_text,
    response_events,
)
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA
from tests.support.shared import validate

STOCK = {"type": "function", "name": "stock", "parameters": {"properties": {"item": {"type": "string"}}}}
KEYS = ["sk-the-first-key", "sk-the-second-key"]


async def post(proxy, key=None, **fields):
    return await proxy.post("/v1/responses", {"model": LLAMA, "input": "Nuts?"} | fields, key=key)


def response_of(result):
    assert result.status == 200, result.body
    if result.headers["content-type"].startswith("text/event-stream"):
        return response_events(result.body)[-1]["response"]
    return check_response(result.json)


async def create(proxy, **fields):
    return response_of(await post(proxy, **fields))


def text_of(response):
    return response["output"][-1]["content"][0]["text"]


def sent_texts(oci):
    return [message["content"][0]["text"] for message in oci.requests[-1].json["chatRequest"]["messages"]]


@pytest.mark.parametrize("model", [LLAMA, GPT_OSS, GEMINI, COHERE])
@pytest.mark.parametrize("transport", ["thread"])
async def test_a_chained_tool_loop_with_structured_output(proxy, oci, model):
    shape = {"type": "json_schema", "name": "n", "schema": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    for stream in (False, True):
        request = {"model": model, "stream": stream, "tools": [STOCK], "text": {"format": shape}}
        first = await create(proxy, **request)
        (call,) = (item for item in first["output"] if item["type"] == "function_call")
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "9 in stock"}
        second = await create(proxy, **request, input=[result], previous_response_id=first["id"])
        assert isinstance(json.loads(text_of(second)), dict)
        assert second["usage"]["output_tokens"] > 0
        assert b"Nuts?" in oci.requests[-1].body
        assert b"9 in stock" in oci.requests[-1].body


async def test_codex_tools_are_skipped_wrapped_and_restored(proxy, oci):
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "apply_patch", "description": "Edit files"},
        {"type": "namespace", "name": "shop", "description": "Shop tools", "tools": [STOCK]},
    ]
    request = {
        "model": GROK,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tools": tools,
    }
    history = [{"role": "user", "content": [{"type": "input_text", "text": "Use apply_patch and shop__stock"}]}]
    result = await post(proxy, **request, input=history)
    patch, stock = response_of(result)["output"]
    assert result.headers["x-oci-proxy-adjusted"] == "tools.web_search=skipped"
    assert (patch["type"], patch["name"]) == ("custom_tool_call", "apply_patch")
    assert (stock["type"], stock["namespace"], stock["name"]) == ("function_call", "shop", "stock")

    results = [
        {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "OK"} for call in (patch, stock)
    ]
    assert text_of(await create(proxy, **request, input=[*history, patch, stock, *results])).endswith("OK; OK")
    calls = oci.requests[-1].json["chatRequest"]["messages"][2]["toolCalls"]  # The first says what it lacks.
    assert [call["name"] for call in calls] == ["apply_patch", "shop__stock"]
    assert json.loads(calls[0]["arguments"]) == {"input": patch["input"]}


async def test_the_event_sequence_is_complete(proxy, oci):
    usage = {"usage": {"promptTokens": 21, "completionTokens": 3, "totalTokens": 24}}
    oci.script(Script(events=[oci_text("Nine."), {"finishReason": "stop"}, usage, "[DONE]"]))
    events = response_events((await post(proxy, model=GROK, stream=True)).body)
    assert [event["type"].removeprefix("response.") for event in events] == [
        *["created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"],
        *["output_text.done", "content_part.done", "output_item.done", "completed"],
    ]
    assert (text_of(events[-1]["response"]), events[-1]["response"]["usage"]["total_tokens"]) == ("Nine.", 24)

    oci.script(Script(events=FRAGMENTED_CALLS))
    response = await create(proxy, model=GROK, stream=True, tools=[STOCK])
    calls = [(item["call_id"], item["arguments"]) for item in response["output"]]
    assert calls == [("call_a1", '{"item":"bolt"}'), ("call_b2", '{"item":"nut"}')]
    assert response["usage"]["total_tokens"] > 0  # estimated, since OCI gave none


async def test_a_token_limit_makes_it_incomplete(proxy):
    for stream in (False, True):
        response = await create(proxy, max_output_tokens=3, stream=stream)
        assert (response["status"], response["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})


async def test_overflow_is_a_400_but_in_a_stream_where_codex_looks(proxy, oci):
    oci.script(Script(400, OVERFLOW, times=None))
    for result in (await post(proxy), await proxy.chat(), await proxy.chat(stream=True)):
        assert (result.status, result.error["code"]) == (400, "context_length_exceeded")
    error = (await create(proxy, stream=True))["error"]
    assert error["code"] == "context_length_exceeded"
    assert "prompt is too long" in error["message"]
    assert "maximum context length is 1000 tokens" in error["message"]


async def test_any_other_quick_failure_keeps_its_status(proxy, oci):
    oci.script(Script(400, {"code": "400", "message": "Bad value"}))
    assert (await post(proxy, stream=True)).status == 400


@pytest.mark.parametrize("ending", [[], [{"code": "500", "message": "Backend went away"}]])
async def test_a_failure_in_mid_stream_is_an_error_and_is_not_stored(proxy, oci, ending):
    oci.script(
        Script(events=[oci_text("There are"), *ending], interval=0.02, end="hang" if ending else "reset", times=2)
    )
    response = await create(proxy, stream=True)
    assert (response["status"], text_of(response)) == ("failed", "There are")
    assert (await proxy.get(f"/v1/responses/{response['id']}")).status == 404
    with pytest.raises(openai.APIError, match="Request id"):
        async for _ in await proxy.openai.responses.create(model=LLAMA, input="Nuts?", stream=True):
            pass


async def test_silence_is_filled_with_real_events(start_proxy, oci):
    proxy, release = await start_proxy(keepalive_interval=0.02), asyncio.Event()
    oci.script(Script(hold=release))
    async with proxy.http.post(
        f"{proxy.url}/v1/responses", json={"model": LLAMA, "input": "Hi", "stream": True}
    ) as reply:
        stream = b"".join([await reply.content.readline() for _ in range(4 * 3)])
        assert [event["type"] for event in named_events(stream)[1:]] == ["response.in_progress"] * 3
        release.set()
        assert response_events(stream + await reply.read())[-1]["type"] == "response.completed"


async def test_a_stored_response_is_read_listed_continued_and_deleted(proxy, oci):
    first = await create(proxy, instructions="Only once.", stream=True, oci={"topK": 3})
    assert oci.requests[-1].json["chatRequest"]["topK"] == 3
    assert (await proxy.get(f"/v1/responses/{first['id']}")).json == first
    second = await create(proxy, input="Bolts?", previous_response_id=first["id"])
    assert sent_texts(oci) == ["Nuts?", text_of(first), "Bolts?"]

    listed = [item async for item in proxy.openai.responses.input_items.list(second["id"], limit=2)]
    assert [item.content[0].text for item in listed] == ["Bolts?", text_of(first), "Nuts?"]
    await create(proxy, input=[*({"type": "item_reference", "id": item.id} for item in reversed(listed))])
    assert sent_texts(oci) == ["Nuts?", text_of(first), "Bolts?"]

    deleted = await proxy.request("DELETE", f"/v1/responses/{first['id']}")
    assert deleted.json == {"id": first["id"], "object": "response.deleted", "deleted": True}
    assert (await proxy.get(f"/v1/responses/{first['id']}")).status == 404
    await create(proxy, input="More?", previous_response_id=second["id"])
    assert sent_texts(oci) == ["Nuts?", text_of(first), "Bolts?", text_of(second), "More?"]


async def test_listed_items_and_counts_fit_the_spec(proxy):
    call = {"type": "function_call", "call_id": "a", "name": "stock", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": "9"}
    items = [{"role": "user", "content": "Nuts?"}, {"role": "assistant", "content": "Looking."}, call, result]
    response = await create(proxy, input=items)
    page = (await proxy.get(f"/v1/responses/{response['id']}/input_items")).json
    assert len(page["data"]) == 4
    validate(page, "ResponseItemList")
    validate(
        (await proxy.post("/v1/responses/input_tokens", {"model": LLAMA, "input": "Hi"})).json, "TokenCountsResource"
    )


async def assert_unknown(proxy, response, key=None):
    path = f"/v1/responses/{response['id']}"
    for method, address in (("GET", path), ("DELETE", path), ("GET", f"{path}/input_items")):
        result = await proxy.request(method, address, key=key)
        assert (result.status, result.error["code"]) == (404, "response_not_found")
    result = await post(proxy, key, input=[{"type": "item_reference", "id": response["output"][0]["id"]}])
    assert (result.status, result.error["code"]) == (400, "item_not_found")
    assert "store: false" in result.error["message"]
    result = await post(proxy, key, previous_response_id=response["id"], stream=True)
    assert (result.status, result.error["code"]) == (400, "previous_response_not_found")
    return result.error["message"]


async def test_another_keys_response_is_unknown(start_proxy):
    proxy = await start_proxy(api_keys=KEYS)
    response = await create(proxy, key=KEYS[0])
    await assert_unknown(proxy, response, KEYS[1])
    assert (await proxy.get(f"/v1/responses/{response['id']}", key=KEYS[0])).json == response


async def test_responses_follow_a_keys_name_when_its_secret_changes(start_proxy):
    before = await start_proxy(api_keys=[{"name": "ci", "key": KEYS[0]}])
    response = await create(before, key=KEYS[0])
    after = await start_proxy(api_keys=[{"name": "ci", "key": KEYS[1]}, {"name": "other", "key": KEYS[0]}])
    await assert_unknown(after, response, KEYS[0])
    assert (await after.get(f"/v1/responses/{response['id']}", key=KEYS[1])).json == response


async def test_the_client_or_the_operator_can_turn_storing_off(proxy, start_proxy):
    await assert_unknown(proxy, await create(proxy, store=False))
    forgetful = await start_proxy(responses={"store": False})
    response = await create(forgetful)
    assert response["store"] is False
    assert "responses.store" in await assert_unknown(forgetful, response)


async def test_a_response_that_cannot_be_stored_is_never_seen_complete(start_proxy):
    proxy = await start_proxy(responses={"max_bytes": 100})
    result = await post(proxy)
    assert (result.status, result.error["code"]) == (400, "response_too_large")
    assert "responses.max_bytes" in (await create(proxy, stream=True))["error"]["message"]


async def test_no_more_answers_are_paid_for_once_storing_has_failed(proxy, oci, monkeypatch):
    def full_disk(db, tx, version):
        if tx.changes:
            raise sqlite3.OperationalError("database or disk is full")

    first = await create(proxy)
    with monkeypatch.context() as patch:
        patch.setattr("oci_proxy.state.sqlite._write", full_disk)
        for fields in ({}, {"stream": True}, {"previous_response_id": first["id"]}):
            result = await post(proxy, **fields)
            assert (result.status, result.error["code"]) == (503, "state_unavailable")
            assert "disk is full. Send `store: false`" in result.error["message"]
        assert len(oci.requests) == 2
        assert (await create(proxy, store=False, previous_response_id=first["id"]))["status"] == "completed"
    stored = await create(proxy)
    assert (await proxy.get(f"/v1/responses/{stored['id']}")).json == stored


async def test_input_tokens_are_a_stated_estimate_that_counts_the_chain(proxy, oci):
    first = await create(proxy, input="word " * 200)
    request = {"model": LLAMA, "input": "Hi", "previous_response_id": first["id"]}
    result = await proxy.post("/v1/responses/input_tokens", request)
    assert len(oci.requests) == 1
    assert result.headers["x-oci-proxy-adjusted"] == "input_tokens=estimated"
    real = (await create(proxy, **request))["usage"]["input_tokens"]
    assert real <= result.json["input_tokens"] < 2 * real


@pytest.mark.parametrize("transport", ["thread"])
async def test_a_response_seen_complete_survives_kill_9(oci, start_proxy, tmp_path, stack):
    settings = {"upstreams": [oci.upstream()], "state": str(tmp_path / "state.db"), "models": [{"name": LLAMA}]}
    (tmp_path / "config.json").write_text(json.dumps(settings | {"discovery": False}))
    port = unused_port()
    command = [sys.executable, "-m", "oci_proxy", "serve", "--config", "config.json", "--port", str(port)]
    server = await asyncio.create_subprocess_exec(*command, cwd=tmp_path)
    http = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
    try:
        while True:
            assert server.returncode is None
            with suppress(aiohttp.ClientConnectorError):
                reply = await http.post("/v1/responses", json={"model": LLAMA, "input": "Nuts?", "stream": True})
                break
            await asyncio.sleep(0.05)
        stream = b""
        while b"event: response.completed" not in stream or not stream.endswith(b"\n\n"):
            assert not reply.content.at_eof()
            stream += await reply.content.readany()
    finally:
        server.kill()
        await server.wait()
    seen = response_events(stream)[-1]["response"]
    proxy = await start_proxy()
    assert (await proxy.get(f"/v1/responses/{seen['id']}")).json == seen
    await create(proxy, input="Bolts?", previous_response_id=seen["id"])
    assert sent_texts(oci) == ["Nuts?", text_of(seen), "Bolts?"]
