import asyncio
import random

import orjson
import pytest

from oci_proxy.apis.responses import with_ids
from oci_proxy.settings import Settings
from tests.state.support import DAY, message, refusal, response, save_turn, stored_rows, sweep, sweep_for_a_day, until


def ids(items):
    return [item["id"] for item in items]


def chain(numbers):
    return [f"{side}_{number}" for number in numbers for side in ("in", "out")]


def space(location):
    return len(orjson.dumps(stored_rows(location)))


async def test_another_worker_reads_back_what_was_saved(start, location):
    one, other = await start(location), await start(location)
    first = response(1, instructions="Be brief", tools=[{"name": "f"}], metadata={"é": None})
    await one.responses.save("a", first, [message("in_1", "hi")], None)
    await save_turn(other, 2, previous=1)
    assert orjson.dumps(await other.responses.get("a", "resp_1")) == orjson.dumps(first)
    assert ids(await one.responses.history("a", "resp_2")) == chain([1, 2])
    assert ids(await one.responses.input_items("a", "resp_2")) == ["in_1", "out_1", "in_2"]
    found = await other.responses.items("a", ["out_1", "in_1", "nothing"])
    assert found == {"out_1": first["output"][0], "in_1": message("in_1", "hi")}


@pytest.mark.parametrize(("owner", "suffix"), [("b", "_1"), ("", "_1"), ("a", "_2"), ("a", "\0\ud800/%")])
async def test_a_foreign_id_is_an_unknown_one(state, owner, suffix):
    await save_turn(state, 1)
    for read in (state.responses.get, state.responses.history, state.responses.input_items):
        assert await read(owner, f"resp{suffix}") is None
    assert await state.responses.items(owner, [f"out{suffix}"]) == {}
    assert await state.responses.delete(owner, f"resp{suffix}") is False
    assert await state.responses.get("a", "resp_1") == response(1)


async def test_a_long_chain_is_whole_and_takes_linear_space(state, location):
    sizes = []
    for number in range(100):
        await save_turn(state, number, number - 1 if number else None)
        if number in (49, 99):
            sizes.append(space(location))
    assert sizes[1] < 2.1 * sizes[0]
    for last in (15, 16, 17, 33, 99):
        assert ids(await state.responses.history("a", f"resp_{last}")) == chain(range(last + 1))


async def test_a_history_sent_again_is_stored_once(state, location):
    texts = []
    for turn in range(30):
        texts.append(f"{turn} " + "words " * 1000)
        inputs = [message(f"in_{turn}_{place}", text) for place, text in enumerate(texts)]
        await state.responses.save("a", response(turn, tools=["tool " * 2000]), inputs, None)
    assert space(location) < 1.5 * sum(map(len, texts))
    assert await state.responses.input_items("a", "resp_29") == inputs
    assert await state.responses.items("a", ["in_29_0"]) == {"in_29_0": inputs[0]}


async def test_a_conversation_lasts_from_its_latest_turn(state, location, clock):
    await save_turn(state, 1)
    await save_turn(state, 9)
    clock.now += 6 * DAY
    await save_turn(state, 2, previous=1)
    clock.now += 6 * DAY
    assert await state.responses.get("a", "resp_9") is None
    assert ids(await state.responses.input_items("a", "resp_2")) == ["in_1", "out_1", "in_2"]
    assert await state.responses.get("a", "resp_1") == response(1)
    clock.now += DAY
    assert await state.responses.history("a", "resp_2") is None
    await sweep_for_a_day(state, clock)
    assert await state.responses.history("a", "resp_1") is None
    assert stored_rows(location) == {"size": 0}


async def test_continuing_or_referring_renews_and_reading_does_not(state, clock):
    for number in (1, 2, 3):
        await save_turn(state, number)
    clock.now += 6 * DAY
    await state.responses.history("a", "resp_1")
    await state.responses.items("a", ["out_2"])
    await state.responses.get("a", "resp_3")
    clock.now += 6 * DAY
    assert list(await state.responses.items("a", ["out_1", "out_2", "out_3"])) == ["out_1", "out_2"]


async def test_deleting_an_ancestor_leaves_later_turns_whole(state, location):
    await save_turn(state, 1)
    await save_turn(state, 2, previous=1)
    assert await state.responses.delete("a", "resp_1") is True
    assert await state.responses.delete("a", "resp_1") is False
    assert await state.responses.history("a", "resp_1") is None
    assert await state.responses.items("a", ["out_1"]) == {}
    assert ids(await state.responses.history("a", "resp_2")) == chain([1, 2])
    await state.responses.delete("a", "resp_2")
    assert stored_rows(location) == {"size": 0}


async def test_a_parent_that_went_in_mid_turn_gives_a_miss(state):
    await save_turn(state, 1)
    await state.responses.delete("a", "resp_1")
    await save_turn(state, 2, previous=1)
    await save_turn(state, 3, previous=2)
    assert await state.responses.get("a", "resp_2") == response(2)
    assert [await state.responses.history("a", f"resp_{number}") for number in (2, 3)] == [None, None]


async def test_the_oldest_conversations_make_room(start, location, clock):
    state = await start(location, responses={"max_bytes": 50_000})
    for number, previous in [(1, None), (2, None), (3, None), (4, 1), (5, None)]:
        clock.now += 1
        await save_turn(state, number, previous, text="x" * 10_000)
    assert [bool(await state.responses.get("a", f"resp_{n}")) for n in range(1, 6)] == [True, False, True, True, True]
    assert space(location) < 50_000
    error = await refusal(save_turn(state, 6, text="x" * 50_000), 400)
    assert "responses.max_bytes" in error.message and state.problem is None
    assert ids(await state.responses.history("a", "resp_4")) == chain([1, 4])


async def test_a_shorter_retention_takes_effect_with_no_request(start, location, clock, timings):
    timings.update(sweep_interval=0.01)
    state = await start(location)
    for number in range(3):
        await save_turn(state, number)
    clock.now += 2 * DAY
    await sweep_for_a_day(state, clock)
    assert stored_rows(location)["size"]
    state.reconfigure(Settings(responses={"retention_days": 1}))
    await until(lambda: stored_rows(location) == {"size": 0})


@pytest.mark.parametrize("seed", range(2))
async def test_history_is_whole_or_absent_whatever_workers_do(start, location, clock, seed):
    workers = [await start(location, responses={"max_bytes": 40_000}) for _ in range(3)]
    chance, paths, whole = random.Random(seed), {}, []

    async def act(state, numbers):
        for number in numbers:
            clock.now += chance.choice([1, 1, 1, DAY])
            previous = chance.choice([None, *list(paths)[-5:]])
            await save_turn(state, number, previous)
            paths[number] = [*paths.get(previous, []), number]
            other = chance.choice(list(paths)[-20:])
            if chance.random() < 0.3:
                await state.responses.delete("a", f"resp_{other}")
            elif found := await state.responses.history("a", f"resp_{other}"):
                whole.append(ids(found) == chain(paths[other]))

    await asyncio.gather(*(act(state, range(first, 90, 3)) for first, state in enumerate(workers)))
    assert len(whole) > 10 and all(whole)
    clock.now += 8 * DAY
    await sweep_for_a_day(workers[0], clock)
    assert stored_rows(location) == {"size": 0}


def resent(count):
    """A history with no ids, with ids, with one id twice, and with one item many times."""
    items = [{"role": "user", "content": f"item {place}" if place % 7 else "again"} for place in range(count)]
    return [{"id": f"own_{min(place, 300)}"} | item if place % 3 == 0 else item for place, item in enumerate(items)]


async def test_a_resent_history_comes_back_whole_and_leaves_nothing(state, location):
    counts = (3, 20, 21, 90, 259, 260, 345)
    for count in counts:
        await state.responses.save("a", response(count), resent(count), None)
    await save_turn(state, 1, previous=345)
    assert await state.responses.items("a", ["own_99"]) == {"own_99": resent(100)[99]}
    assert await state.responses.items("a", ["item_345_342"]) == {
        "item_345_342": {"id": "item_345_342", "role": "user", "content": "item 342"}
    }
    for count in counts:
        assert await state.responses.input_items("a", f"resp_{count}") == with_ids(resent(count), f"resp_{count}")
        await state.responses.delete("a", f"resp_{count}")
    assert (await state.responses.history("a", "resp_1"))[:345] == with_ids(resent(345), "resp_345")
    await state.responses.delete("a", "resp_1")
    assert stored_rows(location) == {"size": 0}


async def test_a_turn_writes_only_what_is_new_in_it(state, location):
    await state.responses.save("a", response(1), resent(1000), None)
    before = stored_rows(location)
    await state.responses.save("a", response(2), resent(1002), None)
    written = {name: row for name, row in stored_rows(location).items() if before.get(name) != row}
    assert len(written) < 50 and len(orjson.dumps(written)) < 4000


async def test_the_key_that_stores_most_makes_the_room(start, location, clock):
    state = await start(location, responses={"max_bytes": 50_000})
    await save_turn(state, 0, owner="a/b", text="x" * 15_000)
    for number, size in enumerate([10_000] * 8 + [45_000], 1):
        clock.now += 1
        await save_turn(state, number, text="x" * size)
        assert await state.responses.get("a", f"resp_{number}")
    await sweep(state)
    assert await state.responses.get("a/b", "resp_0") == response(0)
    assert await state.responses.get("a", "resp_1") is None and space(location) < 50_000


async def test_turns_in_no_share_make_room_oldest_first(start, location, clock):
    state = await start(location, responses={"max_bytes": 50_000})
    for number in range(4):
        clock.now += 1
        await save_turn(state, number, text="x" * 10_000)
    rows = stored_rows(location)

    def as_format_1_wrote_them(tx):
        tx.delete(name for name in rows if name.startswith(("share/", "owned/")))
        for name in tx.names("head/"):
            tx.put(name, {field: value for field, value in rows[name].items() if field != "owner"})

    await state.executor("test").write(as_format_1_wrote_them, "test")
    await save_turn(state, 4, owner="b", text="x" * 10_000)
    assert [bool(await state.responses.get("a", f"resp_{n}")) for n in range(4)] == [False, True, True, True]
    assert await state.responses.get("b", "resp_4")


async def test_one_keys_saves_do_not_queue_ahead_of_anothers(state):
    order = []

    async def save(number, owner):
        await save_turn(state, number, owner=owner)
        order.append(owner)

    await asyncio.gather(*(save(number, "bulk") for number in range(20)), save(20, "person"))
    assert order.index("person") == 1
