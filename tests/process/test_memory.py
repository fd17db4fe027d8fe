import asyncio
import gc
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from oci_proxy.emulator import Script
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.process import memory
from tests.support.processes import chat_request
from tests.support.proxy import LLAMA, until

PROMPT = "Some context. " * 3600  # 50 kB
CLIENTS = 16


@pytest.fixture
def no_collections():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "fault", [*(Script(end=end, after=3) for end in ("hang", "reset", "close")), Script(503), Script(400)]
)
async def test_a_request_that_broke_is_freed_at_once(start_proxy, oci, fault, no_collections):
    proxy = await start_proxy(limits={"silence_timeout": 0.3})
    oci.script(fault)
    reply = await proxy.chat(stream=True)
    assert b'"error"' in reply.body
    await proxy.get("/health")  # a connection holds on to its last request

    def is_freed():
        return not any(
            type(one) is RequestRecord and one.id == reply.headers["x-request-id"] for one in gc.get_objects()
        )

    await until(is_freed)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_memory_is_flat_over_20000_requests_with_ever_new_models(served, oci, transport, monkeypatch):
    answer = {"message": {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": "Hi"}]}}
    scripts = {
        b"good": Script(events=[answer, {"finishReason": "stop"}, "[DONE]"]),
        b"failing": Script(503),
        b"abandoned": Script(events=[answer], end="hang"),
    }
    # The script follows from the model's name, which the emulator has just recorded.
    monkeypatch.setattr(
        oci, "_next_script", lambda _: next(scripts[k] for k in scripts if k in oci.requests[-1].body[:400])
    )
    second = oci.upstream(name="second")  # with two, the pool keeps each model's failures
    upstreams = [oci.upstream(name="main"), second]
    settings = {"allow_unlisted_models": True, "retries": {"attempts": 0}}
    proxy = await served(transport=transport, upstreams=upstreams, **settings).start()

    async def client(numbers):
        for number in numbers:
            kind = list(scripts)[number % 3]
            reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
            writer.write(chat_request(PROMPT, model=f"{LLAMA}-{kind.decode()}-{number}", stream=True))
            assert (await reader.readline()).split()[1] == (b"503" if kind == b"failing" else b"200")
            if kind == b"good":
                await reader.readuntil(b"[DONE]")
            writer.close()

    async def memory_after(numbers):
        await asyncio.gather(*(client(numbers) for _ in range(CLIENTS)))
        return proxy.process.resource_usage().memory_mib

    warm = await memory_after(iter(range(10_000)))
    # Bounded caches and the allocator take that long to fill. Keeping 1 kB of each request would fail this.
    assert await memory_after(iter(range(10_000, 20_000))) < warm + 8


async def test_memory_is_given_back_only_once_a_busy_worker_is_quiet():
    gate, seconds, released = SimpleNamespace(count=0, entered=0), count(1), []
    happenings = {10: (1, 1), 30: (0, 1), 33: (0, 2)}

    async def tick(_):
        gate.now = next(seconds)
        gate.count, gate.entered = happenings.get(gate.now, (gate.count, gate.entered))
        if gate.now == 200:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        await memory.release_when_quiet(gate, tick, lambda: released.append(gate.now))
    assert released == [38, 93]
