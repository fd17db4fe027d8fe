from contextlib import closing

import pytest

from oci_proxy.state import expiry
from oci_proxy.state.location import make_store
from oci_proxy.state.store import transact
from tests.state.support import (
    DAY,
    START,
    key,
    refusal,
    response,
    save_turn,
    spend,
    stored_rows,
    sweep,
    sweep_for_a_day,
)


async def put(state, name, value, expires):
    await state.executor("test").write(lambda tx: tx.put(name, value, expires), name)


async def get(state, name):
    return await state.executor("test").read(lambda tx: tx.get(name))


async def test_a_row_is_hidden_when_it_expires_and_removed_two_minutes_later(state, location, clock):
    await put(state, "cache/é/1", {"n": 1}, START + 30)
    clock.now += 29
    assert await get(state, "cache/é/1") == {"n": 1}
    clock.now += 1
    assert await get(state, "cache/é/1") is None
    assert "cache/é/1" in stored_rows(location)
    for _ in range(30):
        clock.now += 5
        await sweep(state)
    assert stored_rows(location) == {}


async def test_a_row_that_is_written_again_follows_its_latest_expiry(state, location, clock):
    for name, expires in [("later", START + 30 * DAY), ("never", None), ("far", float("inf")), ("past", -1)]:
        await put(state, name, 1, START + 10)
        await put(state, name, 2, expires)
    clock.now += DAY
    await sweep_for_a_day(state, clock)
    rows = {name: value for name, value in stored_rows(location).items() if not name.startswith("expiry/")}
    assert rows == {"later": 2, "never": 2, "far": 2}


async def test_more_rows_than_one_transaction_takes_are_all_removed(state, location, clock):
    names = [f"cache/{number}" for number in range(2 * expiry.MAX_REMOVALS + 1)]
    await state.executor("test").write(lambda tx: [tx.put(name, 0, tx.now + 1) for name in names], "test")
    clock.now += DAY
    await sweep_for_a_day(state, clock)
    assert stored_rows(location) == {}


def test_writing_an_expiring_row_stops_a_removal_that_has_read_it(server_url):
    seen = []

    def remove_if_old(tx):
        seen.append(tx.get("row"))
        if len(seen) == 1:
            transact(writer, lambda tx: tx.put("row", "new", tx.now + DAY), ["another guard"])
        if seen[-1] is None:
            tx.delete(["row"])

    with closing(make_store(server_url, 30)) as sweeper, closing(make_store(server_url, 30)) as writer:
        transact(sweeper, remove_if_old, ["row"])
    assert seen == [None, "new"] and stored_rows(server_url)["row"] == "new"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("period", ["daily", "monthly"])
async def test_a_clock_that_jumps_ten_days_ahead_and_back_destroys_nothing(start, location, clock, restart, period):
    state, limited = await start(location), key(budget={"period": period, "tokens": 100})
    await put(state, "file/1", "kept", START + 60)
    await save_turn(state, 1)
    await spend(state, limited, 100)
    await refusal(state.admit(limited, 0))
    clock.now += 10 * DAY
    if restart:
        await state.aclose()
        state = await start(location)
    for hour in range(23):
        await spend(state, limited, 1)
        await save_turn(state, 100 + hour)
        await sweep(state)
        clock.now += 3600
    assert await get(state, "file/1") is None and await state.responses.get("a", "resp_1") is None
    await state.usage(0, 1)
    clock.now = START + 1
    await sweep(state)
    assert await get(state, "file/1") == "kept"
    assert await state.responses.get("a", "resp_1") == response(1)
    assert (await refusal(state.admit(limited, 0))).code == "insufficient_quota"
    clock.now += DAY
    await sweep_for_a_day(state, clock)
    assert "file/1" not in stored_rows(location)


async def test_a_slot_taken_under_a_clock_that_was_ahead_does_not_outlast_its_worker(state, clock):
    row = {"window": [], "holds": {"killed": [START + 10 * DAY, 1, 0]}, "spent": {}}
    await put(state, "account/ci", row, None)
    assert await state.admit(key(max_concurrent=1), 0)


async def test_spending_is_kept_for_a_bounded_number_of_periods(state, location, clock):
    for _ in range(20):
        clock.now += DAY
        await spend(state, key(), 1)
    await state.usage(0, 1)
    spent = stored_rows(location)["account/ci"]["spent"]
    assert len(spent) == 8 and spent["2027-01"] == [19, 0]
