"""What a drain and a kill do to socket turns and background responses."""

import asyncio
import signal

import aiohttp
import pytest

from oci_proxy.emulator import Script
from tests.server.test_background import ended
from tests.server.test_responses import create
from tests.server.test_sockets import connect, receive, send
from tests.support.agent_streams import oci_text, response_events
from tests.support.processes import Served, settings_for
from tests.support.proxy import LLAMA, until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("transport", ["asyncio"])]


@pytest.fixture
async def served(stack, oci, tmp_path):
    return await Served(stack, tmp_path, settings_for(oci)).start()


async def test_a_drain_lets_a_turn_and_a_background_response_finish(served, proxy, oci):
    releases = [asyncio.Event(), asyncio.Event()]
    oci.script(*(Script(hold=release) for release in releases))
    async with connect(served) as busy, connect(served) as idle:
        await send(busy)
        await until(lambda: len(oci.requests) == 1)
        queued = await create(served, background=True)
        await until(lambda: len(oci.requests) == 2)
        served.process.signal(signal.SIGTERM)
        assert (await idle.receive()).data == aiohttp.WSCloseCode.SERVICE_RESTART
        releases[0].set()
        assert (await receive(busy))["status"] == "completed"
        assert (await busy.receive()).data == aiohttp.WSCloseCode.SERVICE_RESTART
    await asyncio.sleep(0.3)  # A worker that waited only for connections would stop in this time.
    releases[1].set()
    await served.process.wait_for("stopped")
    assert (await ended(proxy, queued["id"]))["status"] == "completed"


async def test_after_kill_9_a_background_response_fails(served, proxy, oci, monkeypatch):
    oci.script(Script(events=[oci_text("There are")], end="hang"))
    async with served.openai as client:
        stream = await client.responses.create(model=LLAMA, input="Nuts?", background=True, stream=True)
        response_id = (await anext(stream)).response.id
        while (await anext(stream)).type != "response.output_text.delta":
            pass
        served.process.signal(signal.SIGKILL)
    monkeypatch.setattr("oci_proxy.state.background.LEASE", 0.5)  # The reader need not wait out the whole lease.
    last = response_events((await proxy.get(f"/v1/responses/{response_id}?stream=true")).body)[-1]
    assert (last["type"], "stopped" in last["response"]["error"]["message"]) == ("response.failed", True)
    assert await ended(proxy, response_id) == last["response"]
