"""The memory budget, and the measures of a body that it rests on."""

import asyncio
import json
import random

import pytest

from oci_proxy.core import json_size, jsonio
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway import memory
from oci_proxy.gateway.memory import MemoryBudget
from oci_proxy.settings import Limits

MIB = 2**20


@pytest.mark.parametrize("seed", range(20))
async def test_requests_that_grow_and_leave_never_deadlock_and_overdraw_by_one_at_most(seed):
    budget, chance, peak = MemoryBudget(Limits(memory_bytes=16 * MIB)), random.Random(seed), 0

    async def request():
        nonlocal peak
        held = budget.reservation(chance.choice("abc"))
        try:
            for _ in range(3):
                await held.add(chance.choice([1000, 200_000, MIB, 3 * MIB]))
                peak = max(peak, budget.used)
                await asyncio.sleep(0)
        finally:
            held.release()

    tasks = [asyncio.create_task(request()) for _ in range(60)]
    for task in chance.sample(tasks, 10):
        await asyncio.sleep(0)
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() or not task.exception() for task in tasks)
    assert 8 * MIB < peak <= (16 + 9) * MIB and (budget.used, budget.waiting) == (0, 0)


async def test_a_full_queue_refuses_only_the_keys_that_are_in_it(monkeypatch):
    monkeypatch.setattr(memory, "MAX_WAITING", 1)
    budget = MemoryBudget(Limits(memory_bytes=8 * MIB))
    holder = budget.reservation("bulk")
    await holder.resize(7 * MIB)
    waiting = [asyncio.create_task(budget.reservation(owner).resize(MIB)) for owner in ("bulk", "person")]
    await asyncio.sleep(0)
    with pytest.raises(ProxyError, match="2 more are waiting"):
        await budget.reservation("bulk").resize(MIB)
    holder.correct(6 * MIB)
    await waiting[1]
    assert not waiting[0].done()
    holder.release()
    await waiting[0]


@pytest.mark.parametrize("slice_bytes", [1, 2, 5, 7, 13, 1000])
def test_slices_may_end_anywhere(monkeypatch, slice_bytes):
    for module in (jsonio, json_size):
        monkeypatch.setattr(module, "SLICE_BYTES", slice_bytes)
    chance, pieces = random.Random(slice_bytes), ["\\", '"', "ud800", ",[{", "🙂", "\ud800x", "x\udc00"]
    for _ in range(200):
        texts = ["".join(chance.choices(pieces, k=6)) for _ in range(3)]
        data = json.dumps(texts).encode()
        repaired = [text.replace("\ud800", "\ufffd").replace("\udc00", "\ufffd") for text in texts]
        assert jsonio.loads(data) == repaired
        assert jsonio.loads(json.dumps(texts, ensure_ascii=False).encode(errors="surrogatepass")) == repaired
        assert json_size.count_values(data, 3) == 3

    nested = json.dumps(["a, b, c", "\n {[], []}"]).encode()
    assert json_size.count_values(nested, 6) == 6

    file = "QUJD/+" * 5 + "A" * 200
    assert json_size.text_bytes(json.dumps([file]).replace("/", "\\/").replace("+", "\\u002B").encode()) == 0
    for text in (f'🙂"{file}', f"{file}你", "a\n" * 100):
        assert json_size.text_bytes(json.dumps([file, text]).encode()) == len(json.dumps(text)) - 2
