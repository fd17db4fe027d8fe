import asyncio

import aiohttp
import pytest

from oci_proxy.emulator import Script
from tests.emulator.bare import COMMAND, LLAMA, generic

STREAM = generic(isStream=True)


async def test_scripts_play_in_order_and_only_for_requests_that_parse(wire):
    twice = Script(429, headers={"Retry-After": "3"}, times=2)
    wire.oci.script(Script(503, path="/embedText"), twice, Script(502, b"<html>", content_type="text/html"))
    outcomes = [await wire.chat(request) for request in (generic(user="u"), *[generic()] * 4)]
    assert [outcome.status for outcome in outcomes] == [400, 429, 429, 502, 200]
    assert outcomes[1].headers["Retry-After"] == "3"
    assert (outcomes[3].headers["Content-Type"], outcomes[3].body) == ("text/html", b"<html>")
    assert [record.status for record in wire.oci.requests] == [400, 429, 429, 502, 200]
    assert wire.oci.totals[LLAMA].requests == 1


async def test_events_and_chunks_are_sent_as_given(wire):
    wire.oci.script(Script(events=[{"a": 1}, "[DONE]"]), Script(chunks=[b"da", b"ta"], times=None))
    bodies = [(await wire.chat(STREAM)).body for _ in range(3)]
    assert bodies == [b'data: {"a":1}\n\ndata: [DONE]\n\n', b"data", b"data"]


async def test_a_normal_answer_can_be_cut(wire):
    wire.oci.script(Script(after=2), Script(after=2, end="reset"), Script(after=1, end="reset"))
    assert len((await wire.chat(STREAM)).events) == 2
    for request in (STREAM, generic()):
        with pytest.raises(aiohttp.ClientError):
            await wire.chat(request)
    assert not any(record.abandoned for record in wire.oci.requests)


@pytest.mark.parametrize("script", [Script(hold=asyncio.Event()), Script(after=1, end="hang"), Script(interval=600)])
async def test_a_peer_that_leaves_is_noticed_in_silence(wire, script):
    wire.oci.script(script)
    call = asyncio.create_task(wire.chat(STREAM))
    while not wire.oci.requests:
        await asyncio.sleep(0.005)
    (record,) = wire.oci.requests
    assert not record.ended.is_set()
    call.cancel()
    await asyncio.wait_for(record.ended.wait(), 30)
    assert record.abandoned


async def test_cohere_can_stay_open(wire):
    wire.oci.switches.cohere_stays_open = True
    async with wire.open_chat({"apiFormat": "COHERE", "message": "Hi", "isStream": True}, COMMAND) as response:
        await response.content.readuntil(b"COMPLETE")
        assert not wire.oci.requests[0].ended.is_set()


@pytest.mark.parametrize("streamed", [True, False])
async def test_no_token_comes_before_its_time(wire, streamed):
    wire.oci.first_token_delay, wire.oci.token_interval, wire.oci.answer_tokens = 0.05, 0.002, 51
    clock = asyncio.get_running_loop().time
    start = clock()
    await wire.chat(generic(isStream=streamed))
    assert clock() - start >= 0.149
    assert wire.oci.totals[LLAMA].output_tokens == 51


async def test_it_restarts_on_its_port_and_drops_open_calls(wire):
    url = wire.oci.url
    wire.oci.script(Script(after=1, end="hang"))
    async with wire.open_chat(STREAM) as response:
        await wire.oci.stop()
        with pytest.raises(aiohttp.ClientError):
            await response.read()
    await wire.oci.start()
    assert (wire.oci.url, (await wire.chat(generic())).status) == (url, 200)
    assert [(record.connection, record.abandoned) for record in wire.oci.requests] == [(1, False), (2, False)]


async def test_the_record_is_bounded(wire):
    wire.oci.max_records = 3
    wire.oci.max_recorded_bytes = 3000
    for seed in range(5):
        await wire.chat(generic(seed=seed))
    assert [record.json["chatRequest"]["seed"] for record in wire.oci.requests] == [2, 3, 4]
    for _ in range(2):
        await wire.chat(generic("x" * 4000))
    assert len(wire.oci.requests) == 1


async def test_control_over_http(wire):
    async def call(method, name, **options):
        async with wire.session.request(method, f"{wire.oci.url}/_emulator/{name}", **options) as response:
            return response.status if response.status != 200 else await response.json()

    assert await call("POST", "script", json={"status": 503, "body": {"message": "Busy"}}) == 204
    assert (await wire.chat(generic())).json == {"message": "Busy"}
    assert (await wire.chat(generic())).status == 200
    assert await call("POST", "failure", json="throttled") == 204
    await wire.chat(generic())
    assert [record["status"] for record in await call("GET", "requests")] == [503, 200, 429]
    assert (await call("GET", "totals"))[LLAMA]["requests"] == 1
    for mistake in ({"end": "never"}, {"delay": "1"}, {"pause": 1}, [1]):
        assert await call("POST", "script", json=mistake) == 400
    assert await call("GET", "requests", headers={"Origin": "http://example.com"}) == 403
    assert (await call("POST", "reset"), await call("GET", "requests"), wire.oci.failure) == (204, [], None)


async def test_replies_state_the_time_on_the_emulators_clock(wire):
    wire.oci.clock = lambda: 86_400
    reply = await wire.chat(generic())
    assert reply.headers["Date"] == "Fri, 02 Jan 1970 00:00:00 GMT"
    assert reply.json["chatResponse"]["timeCreated"] == "1970-01-02T00:00:00.000Z"
