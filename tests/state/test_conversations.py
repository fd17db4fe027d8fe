"""The rows of conversations and background responses, on each store."""

import pytest

from oci_proxy.core.errors import ProxyError
from oci_proxy.core.times import DAY
from oci_proxy.settings import Settings
from oci_proxy.state.background import BackgroundResponse
from oci_proxy.state.conversations import StoredConversation

ITEM = {"role": "user", "content": "x" * 3000, "id": "a"}


def conversation(state, name="conv_1", owner="ci", **settings):
    return StoredConversation(state.executor("conversations"), Settings(**settings), owner, name)


async def test_use_keeps_a_conversation_whole_and_disuse_ends_it(state, clock):
    kept = conversation(state)
    await kept.create({}, [ITEM, ITEM])
    for _ in range(3):
        clock.now += 6.9 * DAY
        head = await kept.renew()
    assert [item["content"] for item in await kept.items(head, list(head.items))] == [ITEM["content"]] * 2
    clock.now += 8.1 * DAY
    with pytest.raises(ProxyError, match="has expired"):
        await kept.head()


async def test_a_key_has_an_allowance_that_deleting_and_expiry_give_back(state, clock):
    first, second, third = (conversation(state, f"conv_{n}", responses={"max_bytes": 5000}) for n in range(3))
    await first.create({}, [ITEM])
    with pytest.raises(ProxyError, match=r"responses\.max_bytes"):
        await second.create({}, [ITEM])
    await conversation(state, owner="other", responses={"max_bytes": 5000}).create({}, [ITEM])
    await first.remove("a")
    await second.create({}, [ITEM])
    await second.delete()
    await third.create({}, [ITEM])
    clock.now += 9 * DAY
    await first.create({}, [ITEM])
    with pytest.raises(ProxyError, match=r"limits\.request_bytes"):
        await conversation(state, "conv_0", limits={"request_bytes": 5000}).add([ITEM])


async def test_a_repeated_write_adds_no_event_and_the_first_ending_stands(state):
    running = BackgroundResponse(state.executor("background"), "ci", "resp_bg1")
    events = [(b"a", b"0"), (b"b", b"1")]
    await running.begin({"status": "in_progress"}, True, 10_000, DAY)
    assert await running.append(events[:1], 0)
    assert await running.append(events, 0)
    await running.cancel()
    assert not await running.append([(b"c", b"2")], 2, {"status": "completed"})
    batches = await running.events(0, await running.progress())
    assert [name for batch in batches for name, _ in batch] == [b"a", b"b", b"response.incomplete"]
    assert await running.response() == {"status": "cancelled"}
