"""Large files, stored items and whole replies are read once, off the loop and within the limits."""

import asyncio
import base64
import threading

import pytest

from oci_proxy.emulator import Script
from oci_proxy.fitting import media
from oci_proxy.state.store import Transaction
from tests.support.chat import text_event, user, whole_reply
from tests.support.proxy import GEMINI, LLAMA, until

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
MIB = 2**20


@pytest.fixture
def fetched(monkeypatch):
    """The names of the rows of items that are read from the store."""
    names, fetch = [], Transaction.fetch

    def noting(tx, wanted):
        names.extend(name for name in wanted if name.startswith(("body/", "conversation-item/")))
        return fetch(tx, wanted)

    monkeypatch.setattr(Transaction, "fetch", noting)
    return names


def respond(proxy, **fields):
    return proxy.post("/v1/responses", {"model": LLAMA, "input": "Hello"} | fields)


def text_file(size):
    content = base64.b64encode(b"a line\n" * (size // 7)).decode()
    return [user([{"type": "file", "file": {"file_data": f"data:text/plain;base64,{content}"}}])]


async def test_a_large_text_file_is_decoded_once_off_the_loop_and_has_a_limit(start_proxy, oci, monkeypatch):
    proxy = await start_proxy(limits={"text_bytes": 600_000})
    threads, decode = [], base64.b64decode

    class Base64:
        def b64decode(text):
            threads.append(threading.current_thread())
            return decode(text)

    monkeypatch.setattr(media, "base64", Base64)
    oci.script(Script(body=whole_reply(), times=2))
    assert (await proxy.chat(messages=text_file(500_000))).status == 200
    assert oci.requests[-1].body.count(b"a line") == 500_000 // 7
    assert "limits.text_bytes" in (await proxy.chat(messages=text_file(700_000))).error["message"]
    assert (await proxy.chat(model=GEMINI, messages=text_file(700_000))).status == 200
    assert len(threads) == 1 and threads != [threading.current_thread()]


async def test_a_page_of_input_items_loads_only_its_own_and_waits_for_memory(start_proxy, fetched, oci):
    proxy = await start_proxy(limits={"memory_bytes": MIB})
    oci.script(Script(body=whole_reply()))
    items = [*(user(f"Item {number}") for number in range(40)), user("x" * 200_000)]
    path = f"/v1/responses/{(await respond(proxy, input=items)).json['id']}/input_items"
    page = (await proxy.get(f"{path}?limit=2&order=asc")).json
    assert [item["content"][0]["text"] for item in page["data"]] == ["Item 0", "Item 1"] and page["has_more"]
    assert len(fetched) == 2
    holder = proxy.gateway.memory.reservation("another")
    holder.correct(MIB)
    listing = asyncio.create_task(proxy.get(f"{path}?limit=1"))
    await until(lambda: proxy.gateway.memory.waiting)
    assert len(fetched) == 2
    holder.release()
    assert len((await listing).json["data"][0]["content"][0]["text"]) == 200_000


async def test_stored_items_are_read_no_further_than_the_limit(start_proxy, fetched, monkeypatch):
    monkeypatch.setattr("oci_proxy.state.bounded_reads.BATCH_BYTES", 1)
    proxy = await start_proxy(limits={"json_values": 500})
    items = [user(f"Item {number}") | {"id": f"i{number}", "notes": [0] * 300} for number in range(5)]
    conversation = (await proxy.post("/v1/conversations", {})).json["id"]
    path = f"/v1/conversations/{conversation}/items"
    for item in items:
        assert (await respond(proxy, input=[item])).status == (await proxy.post(path, {"items": [item]})).status == 200
    references = [{"id": item["id"]} for item in items]
    for asking in (respond(proxy, input=references), respond(proxy, conversation=conversation), proxy.get(path)):
        fetched.clear()
        assert "limits.json_values" in (await asking).error["message"]
        assert len(fetched) == 2
    assert (await proxy.get(f"{path}?limit=1")).json["first_id"] == "i4"


async def test_a_large_list_is_written_in_parts_and_is_the_same_list(proxy):
    items = [user("é" * size) | {"id": f"i{number}"} for number, size in enumerate([200_000, 3, 4, 150_000, 5])]
    path = f"/v1/conversations/{(await proxy.post('/v1/conversations', {})).json['id']}/items"
    added, listed = await proxy.post(path, {"items": items}), await proxy.get(f"{path}?order=asc")
    singles = [(await proxy.get(f"{path}/{item['id']}")).json for item in items]
    assert added.headers["transfer-encoding"] == listed.headers["transfer-encoding"] == "chunked"
    summary = {"object": "list", "first_id": "i0", "last_id": "i4", "has_more": False}
    assert added.json == listed.json == summary | {"data": singles}
    await until(lambda: proxy.gateway.memory.used == 0)


async def test_a_large_whole_reply_counts_until_it_is_read(proxy, oci):
    oci.script(Script(body=whole_reply(text_event("x" * 16 * MIB)["message"])))
    budget = proxy.gateway.memory
    async with proxy.http.post(
        f"{proxy.url}/v1/chat/completions", json={"model": LLAMA, "messages": [user("Hi")]}
    ) as reply:
        assert reply.headers["x-request-id"] and budget.used > 16 * MIB
        assert len((await reply.json())["choices"][0]["message"]["content"]) == 16 * MIB
    await until(lambda: budget.used == 0)
