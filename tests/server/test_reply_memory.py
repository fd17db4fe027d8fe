"""What is held of a reply counts against the memory bound, and a stream that needs no text keeps none."""

import asyncio

import pytest

from oci_proxy.emulator import Script
from oci_proxy.gateway.memory import MemoryBudget
from oci_proxy.settings import Limits
from tests.support.chat import STOP, first, framed, text_event, user
from tests.support.proxy import GEMINI, LLAMA, until

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
TEXT_BYTES = 400_000
LONG = framed([text_event("word " * 2000)] * 40 + [text_event("The end.")])
CHAT = {"model": LLAMA, "messages": [user("Hi")], "stream": True}


@pytest.mark.parametrize(
    ("path", "body", "is_held"),
    [
        ("chat/completions", CHAT, False),
        ("chat/completions", CHAT | {"model": GEMINI}, True),
        ("chat/completions", CHAT | {"temperature": 0}, True),
        ("messages", CHAT | {"max_tokens": 9}, True),
        ("responses", {"model": LLAMA, "input": "Hi", "stream": True}, True),
    ],
    ids=["plain", "may cite", "cacheable", "messages", "responses"],
)
async def test_a_stream_reserves_what_it_keeps(start_proxy, oci, path, body, is_held):
    proxy = await start_proxy(cache={"enabled": True})
    oci.script(Script(chunks=[LONG], end="hang"))
    async with proxy.http.post(f"{proxy.url}/v1/{path}", json=body) as reply:
        received = b""
        while b"The end." not in received:
            received += await reply.content.readany()
        used = proxy.gateway.memory.used
        assert TEXT_BYTES * 0.8 < used < TEXT_BYTES * 2.5 if is_held else used < 10_000
    await until(lambda: proxy.gateway.memory.used == 0)


async def test_a_whole_reply_is_reserved_as_it_arrives(proxy, oci):
    oci.script(Script(chunks=[LONG], end="hang"))
    asking = asyncio.create_task(proxy.chat())
    await until(lambda: proxy.gateway.memory.used > TEXT_BYTES * 0.8)
    asking.cancel()
    await until(lambda: proxy.gateway.memory.used == 0)


async def test_only_a_stream_that_is_kept_is_held_to_the_limit_on_a_reply(start_proxy, oci):
    proxy = await start_proxy(cache={"enabled": True}, limits={"reply_bytes": 100_000})
    oci.script(Script(chunks=[LONG, framed([STOP])], times=2))
    assert first(await proxy.chat(stream=True))["message"]["content"].endswith("The end.")
    assert b"limits.reply_bytes" in (await proxy.chat(stream=True, temperature=0)).body


@pytest.mark.parametrize(
    ("text", "asked"), [("Low water. Low tide.", {}), ("Marée bas. Low tide.", {"web_search_options": {}})]
)
async def test_sources_are_placed_for_a_model_that_is_not_known_to_cite(proxy, oci, text, asked):
    span = {"startIndex": len(text.encode()) - 9, "endIndex": len(text.encode())}
    grounding = {
        "groundingChunks": [{"web": {"uri": "https://example.com/tides"}}],
        "groundingSupports": [{"segment": span, "groundingChunkIndices": [0]}],
    }
    oci.script(Script(events=[text_event(text), STOP | {"groundingMetadata": grounding}]))
    [cited] = first(await proxy.chat(stream=True, **asked))["message"]["annotations"]
    assert (cited["url_citation"]["start_index"], cited["url_citation"]["end_index"]) == (11, 20)


async def test_the_loop_has_a_turn_between_two_offloaded_jobs(transport):
    budget, order = MemoryBudget(Limits()), []
    loop = asyncio.get_running_loop()

    def job():
        order.append("job")
        loop.call_soon_threadsafe(order.append, "loop")

    await asyncio.gather(*(budget.reservation("a").offload(job) for _ in range(20)))
    budget.thread.shutdown()
    assert order == ["job", "loop"] * 20
