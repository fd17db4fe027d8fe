"""A socket's large message counts against the memory bound while it arrives."""

import asyncio
import json

import aiohttp
import pytest

from oci_proxy.emulator import Script
from tests.server.test_sockets import connect, receive, send, turn
from tests.support.proxy import LLAMA, until

MIB = 2**20
pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
LARGE = json.dumps({"type": "response.create", "model": LLAMA, "input": "Hi", "store": False}).encode().ljust(2 * MIB)


def write(socket, length):
    """The first `length` bytes of a large message, with a mask of zeros."""
    socket._writer.transport.write(b"\x81\xff" + len(LARGE).to_bytes(8) + bytes(4) + LARGE[:length])


async def test_messages_wait_unread_and_all_are_served(start_proxy, stack):
    proxy = await start_proxy(limits={"memory_bytes": 10 * MIB})
    budget = proxy.gateway.memory
    slow, other = [await stack.enter_async_context(connect(proxy)) for _ in range(2)]
    write(slow, -1)
    await until(lambda: budget.used > 6 * MIB)
    write(other, -1)
    await until(lambda: budget.waiting == 1)
    for socket in (slow, other):
        socket._writer.transport.write(LARGE[-1:])
    assert [(await receive(socket))["status"] for socket in (slow, other)] == ["completed"] * 2
    assert (await turn(other))["status"] == "completed"
    await until(lambda: budget.used == 0)


async def test_a_message_behind_a_turn_waits_for_it_and_one_that_is_abandoned_holds_nothing(proxy, oci):
    budget, busy = proxy.gateway.memory, asyncio.Event()
    oci.script(Script(hold=busy))
    async with connect(proxy) as socket:
        await send(socket)
        await until(lambda: oci.requests)
        write(socket, -1)
        await asyncio.sleep(0.05)
        assert budget.used < MIB
        busy.set()
        assert (await receive(socket))["status"] == "completed"
        await until(lambda: budget.used > 6 * MIB)
        socket._writer.transport.abort()
        await until(lambda: budget.used == 0)


@pytest.mark.parametrize(("limit", "status"), [("memory_wait", 429), ("client_send_timeout", 408)])
async def test_a_message_that_cannot_arrive_is_refused_by_name(start_proxy, monkeypatch, limit, status):
    monkeypatch.setattr("oci_proxy.server.routes.sockets.CHECK_INTERVAL", 0.02)
    proxy = await start_proxy(limits={"memory_bytes": 10 * MIB})
    holder = proxy.gateway.memory.reservation("another")
    holder.correct(8 * MIB if limit == "memory_wait" else 0)
    async with connect(proxy) as socket:
        monkeypatch.setitem(vars(proxy.gateway.settings.limits), limit, 0.05)
        write(socket, -1)
        refusal = await socket.receive_json()
        assert refusal["status"] == status and f"limits.{limit}" in refusal["error"]["message"]
        assert (await socket.receive()).data == aiohttp.WSCloseCode.TRY_AGAIN_LATER
    holder.release()
    await until(lambda: proxy.gateway.memory.used == 0)
