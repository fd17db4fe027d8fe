"""Responses over a WebSocket."""

import asyncio

import aiohttp
import pytest

from oci_proxy.emulator import Script
from oci_proxy.gateway.socket_turns import Chain, ChainCache
from oci_proxy.settings import Settings
from tests.server.test_responses import KEYS, STOCK, create, sent_texts, text_of
from tests.support.agent_streams import OVERFLOW, TERMINAL, check_events, oci_text
from tests.support.proxy import LLAMA, until
from tests.support.shared import OPEN_RESPONSES, SHARED, validate


@pytest.fixture
def transport():
    return "asyncio"


def connect(proxy, key=None, **options):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return proxy.http.ws_connect(f"{proxy.url}/v1/responses", headers=headers, **options)


async def send(socket, **fields):
    await socket.send_json({"type": "response.create", "model": LLAMA, "input": "Nuts?", "store": False} | fields)


async def receive(socket):
    """A turn's response, or the event that refused it."""
    events = [await socket.receive_json()]
    while events[-1]["type"] not in (*TERMINAL, "error"):
        events.append(await socket.receive_json())
    if events[-1]["type"] != "error":
        return check_events(events)[-1]["response"]
    (refusal,) = events
    if SHARED.exists():
        validate(refusal, "WebSocketErrorEvent", OPEN_RESPONSES)
        validate(refusal, "ResponseWsError")
    return refusal


async def turn(socket, **fields):
    await send(socket, **fields)
    return await receive(socket)


async def assert_forgotten(socket, response):
    refusal = await turn(socket, previous_response_id=response["id"])
    assert (refusal["status"], refusal["error"]["code"]) == (400, "previous_response_not_found")


async def test_the_sdk_continues_a_response_that_is_not_stored(proxy, oci):
    async with proxy.openai.responses.connect() as connection:
        previous = None
        for question in ("Nuts?", "Bolts?"):
            await connection.response.create(model=LLAMA, input=question, store=False, previous_response_id=previous)
            async for event in connection:
                if event.type == "response.completed":
                    break
            assert event.response.previous_response_id == previous
            previous = event.response.id
    assert sent_texts(oci)[::2] == ["Nuts?", "Bolts?"]
    assert (await proxy.get(f"/v1/responses/{previous}")).status == 404
    await until(lambda: proxy.gateway.memory.used == 0)


async def test_turns_run_in_order_and_only_the_latest_is_remembered(proxy):
    async with connect(proxy) as socket:
        await send(socket, input="First")
        await send(socket, input="Second")
        first, second = await receive(socket), await receive(socket)
        assert ("First" in text_of(first), "Second" in text_of(second)) == (True, True)
        await assert_forgotten(socket, first)
        async with connect(proxy) as other:
            await assert_forgotten(other, second)
            assert (await turn(other))["status"] == "completed"
        assert (await turn(socket, previous_response_id=second["id"]))["status"] == "completed"


async def test_a_failed_continuation_is_forgotten(proxy, oci):
    stray = [{"type": "function_call_output", "call_id": "call_unknown", "output": "9"}]
    async with connect(proxy) as socket:
        first = await turn(socket)
        refusal = await turn(socket, previous_response_id=first["id"], input=stray)
        assert (refusal["status"], refusal["error"]["param"]) == (400, "input")
        await assert_forgotten(socket, first)

        second = await turn(socket)
        oci.script(Script(400, OVERFLOW))
        assert (await turn(socket, previous_response_id=second["id"]))["error"]["code"] == "context_length_exceeded"
        await assert_forgotten(socket, second)


async def test_codex_warms_up_and_then_sends_only_what_is_new(proxy, oci):
    async with connect(proxy) as socket:
        empty = await turn(socket, generate=False, input=[])
        warm = await turn(socket, generate=False, input="Rules", previous_response_id=empty["id"])
        assert (warm["status"], warm["output"], len(oci.requests)) == ("completed", [], 0)
        asked = await turn(socket, previous_response_id=warm["id"], tools=[STOCK])
        result = {"type": "function_call_output", "call_id": asked["output"][0]["call_id"], "output": "9 left"}
        assert "9 left" in text_of(await turn(socket, previous_response_id=asked["id"], input=[result]))
        assert b"Rules" in oci.requests[-1].body


async def test_stored_and_unstored_turns_form_one_chain(proxy, oci):
    first = await create(proxy, input="One")
    async with connect(proxy) as socket:
        second = await turn(socket, input="Two", previous_response_id=first["id"])
        third = await turn(socket, input="Three", previous_response_id=second["id"], store=True)
    await create(proxy, input="Four", previous_response_id=third["id"])
    assert sent_texts(oci)[::2] == ["One", "Two", "Three", "Four"]


async def test_each_lane_has_its_own_latest_response(proxy, oci):
    async def in_lane(lane, **fields):
        await send(socket, stream_id=lane, **fields)
        while (event := await socket.receive_json())["type"] != "response.completed":
            assert (event["stream_id"], event["type"] == "error") == (lane, False)
        return event["response"]

    async with connect(proxy) as socket:
        first = await in_lane("a", input="One")
        await in_lane("b", input="Other")
        await in_lane("a", input="Two", previous_response_id=first["id"])
        assert sent_texts(oci)[::2] == ["One", "Two"]
        assert (await turn(socket, stream_id='"'))["error"]["param"] == "stream_id"


async def test_a_bad_turn_leaves_the_socket_open(proxy, oci):
    async with connect(proxy) as socket:
        await socket.send_str("{")
        assert (await receive(socket))["error"]["code"] == "invalid_json"
        assert (await turn(socket, type="session.update"))["error"]["param"] == "type"
        assert (await turn(socket, background=True))["error"]["param"] == "background"
        oci.script(Script(events=[oci_text("There are")], interval=0.02, end="reset"))
        assert (await turn(socket))["status"] == "failed"
        assert (await turn(socket))["status"] == "completed"


async def test_each_turn_is_authorised_limited_and_counted(start_proxy, oci):
    proxy = await start_proxy(api_keys=[{"name": "a", "key": KEYS[0], "requests_per_minute": 2}])
    settled = []
    proxy.gateway.observers.append(lambda caller, record: settled.append((caller.key_name, record.status)))
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await connect(proxy, KEYS[1])
    async with connect(proxy, KEYS[0]) as socket:
        answers = [await turn(socket), await turn(socket)]
        refusal = await turn(socket)
        assert (refusal["status"], "Retry-After" in refusal["headers"]) == (429, True)
        (row,) = [row for row in await proxy.gateway.state.usage(0, 2e9) if row["model"] == LLAMA]
        assert row["output_tokens"] == sum(answer["usage"]["output_tokens"] for answer in answers)

        async def give_key(name, secret):
            keys = Settings(api_keys=[{"name": name, "key": secret}]).api_keys
            await proxy.gateway.reload(proxy.gateway.settings.model_copy(update={"api_keys": keys}))

        await give_key("b", KEYS[0])
        await assert_forgotten(socket, answers[1])
        await give_key("a", KEYS[1])
        assert (await turn(socket))["status"] == 401
        assert (await socket.receive()).data == aiohttp.WSCloseCode.POLICY_VIOLATION
    assert [status for name, status in settled if name == "a"] == [101, 200, 200, 429]
    assert len(oci.requests) == 2


async def test_closing_the_socket_ends_its_turn(proxy, oci):
    oci.script(Script(events=[oci_text("There are")], end="hang"))
    async with connect(proxy, autoping=False) as socket:
        await send(socket)
        while (await socket.receive_json())["type"] != "response.output_text.delta":
            pass
        await socket.ping()
        assert (await socket.receive()).type == aiohttp.WSMsgType.PONG
    await oci.requests[-1].ended.wait()
    await until(lambda: not proxy.gateway.open_requests)
    assert oci.requests[-1].abandoned


async def test_a_socket_has_limits(start_proxy, oci, monkeypatch):
    proxy = await start_proxy(limits={"request_bytes": 2000}, allow_unauthenticated=True)
    assert (await proxy.get("/v1/responses")).status == 426
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await connect(proxy, origin="https://elsewhere.example")
    async with connect(proxy) as socket:
        await send(socket, input="x" * 2000)
        assert (await socket.receive()).data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG

    monkeypatch.setattr("oci_proxy.server.routes.sockets.LIFETIME", 1)
    oci.script(Script(hold=(release := asyncio.Event())))
    async with connect(proxy) as socket:
        await send(socket)
        await asyncio.sleep(1)
        release.set()
        assert (await receive(socket))["status"] == "completed"
        assert (await receive(socket))["error"]["code"] == "websocket_connection_limit_reached"


def test_the_oldest_chain_makes_room():
    cache = ChainCache()
    for place, size in enumerate([4, 4, 4, 11]):
        cache.put(place, Chain("a", "resp_1", None, bytes(size)), 10)
    assert ([place for place in range(4) if cache.get(place)], cache.size) == ([1, 2], 8)
