"""Prices, and adding up the ledger."""

import random
from collections import Counter
from contextlib import closing
from itertools import combinations

import pytest

from oci_proxy.core.billing import Charge
from oci_proxy.core.events import Usage
from oci_proxy.settings import Settings
from oci_proxy.state import Entry, Query, meter, reports
from oci_proxy.state.location import make_store
from oci_proxy.state.prices import PriceTable
from oci_proxy.state.store import transact
from tests.state.support import DAY, EVER, START, entry

TIERED = {"input": 2, "cached": 1, "output": 6, "priority_factor": 2, "long_context": {"input": 4, "output": 12}}


@pytest.mark.parametrize(
    ("price", "charge", "cost", "is_priced"),
    [
        (TIERED, Charge(Usage(200_000, 1000, 100_000)), 0.306, True),
        (TIERED, Charge(Usage(250_000, 1000, 100_000)), 1.012, True),
        (TIERED, Charge(Usage(250_000, 1000), priority=True), 2.024, True),
        ({"characters": 0.18}, Charge(Usage(9, 9), characters=10_000), 0.0018, True),
        ({"characters": 4.2}, Charge(Usage(speech_characters=1000)), 0.0042, True),
        ({"search_unit": 0.002}, Charge(characters=99, search_units=3), 0.006, True),
        ({"request": 0.02, "input": 1}, Charge(Usage(1000)), 0.021, True),
        ({"hosted_calls": {"web_search": 0.005}}, Charge(Usage(1, hosted_calls=("web_search",) * 2)), 0.01, True),
        ({"input": 0}, Charge(Usage(1000)), 0, True),
        ({"input": 1}, Charge(Usage(1000, hosted_calls=("x_search",))), 0.001, False),
        ({"input": 1}, Charge(characters=99, search_units=3), 0, False),
        ({"input": 1}, Charge(Usage(speech_characters=1000)), 0, False),
    ],
)
def test_the_cost_of_a_call(price, charge, cost, is_priced):
    assert PriceTable(Settings(prices={"m": price}).prices).cost("m", charge) == (pytest.approx(cost), is_priced)


async def test_a_tier_goes_by_each_call_and_a_cache_hit_is_free(start, tmp_path):
    state = await start(tmp_path / "state.db", prices={"m": TIERED})
    state.settle(Entry("ci", "m", Usage(300_000), charges=[Charge(Usage(150_000))] * 2))
    state.settle(entry(1000, cache_hit=True))
    (row,) = await state.usage(*EVER)
    assert row.items() >= {"requests": 2, "calls": 2, "cache_hits": 1, "input_tokens": 300_000, "cost": 0.6}.items()


async def test_any_grouping_equals_a_plain_count(state, clock, monkeypatch):
    for name, small in (("PAGE_ROWS", 7), ("MAX_UNSUMMED_ROWS", 20), ("MAX_REMEMBERED_LABELS", 5)):
        monkeypatch.setattr(reports, name, small)
    chance, facts = random.Random(3), []
    for _ in range(150):
        clock.now += chance.randrange(3000)
        fact = {name: chance.choice(["a", "b\n]", "é"]) for name in ("team", "key", "user", "model", "upstream")}
        state.settle(Entry(usage=Usage(tokens := chance.randrange(999)), **fact))
        day = ["2026-12-30", "2026-12-31", "2027-01-01", "2027-01-02"][int(clock.now // DAY - START // DAY)]
        facts.append((fact | {"day": day, "hour": clock.now // 3600 * 3600}, tokens))
    for groups in [(), reports.GROUPS, *combinations(reports.GROUPS, 2)]:
        expected = Counter()
        for fact, tokens in facts:
            if fact["team"] != "a" and START + 7200 <= fact["hour"] < START + 2 * DAY:
                expected[tuple(fact[name] for name in groups)] += tokens
        rows = await state.report(Query(START + 7300, START + 2 * DAY, groups, {"team": ["b*", "é"]}))
        assert [(tuple(row[name] for name in groups), row["input_tokens"]) for row in rows] == sorted(expected.items())


async def test_any_period_counts_each_of_its_hours_once(start, tmp_path, clock):
    state, chance = await start(tmp_path / "state.db"), random.Random(5)
    edges = [START + days * DAY + hours * 3600 for days in (0, 1, 2, 32, 33, 60, 61) for hours in (-13, -12, 0, 11, 12)]
    for moment in edges:
        clock.now = moment
        state.settle(entry(1))
    for _ in range(150):
        low, high = sorted(chance.choice(edges) + chance.choice([0, 1]) for _ in range(2))
        rows = await state.report(Query(low, high, ()))
        assert reports.total(rows)["requests"] == sum(low - 3600 < moment < high for moment in edges)


async def test_rows_of_format_1_add_up_with_new_ones_and_their_zero_is_unpriced(start, location):
    def write_old(tx):
        for model, cost in (("m", 0.5), ("free", 0.0), ("old", 0.25)):
            tx.put(f'usage/{int(START):012d}/["ci","{model}"]', [3, 1, 10, 5, 0, 0, 0, cost])

    with closing(make_store(location, 30)) as store:
        transact(store, write_old, ["test"])
    state = await start(location, prices={"m": {"input": 1e6}})
    state.settle(entry(2, team="data"))
    free, both, old = await state.usage(*EVER)
    assert (free["cost"], free["unpriced_calls"]) == (None, 2)
    assert (both["requests"], both["input_tokens"], both["cost"]) == (4, 12, 2.5)
    assert old["cost"] == 0.25 and "characters" not in old
    assert reports.total([free, both, old]).items() >= {"cost": 2.75, "unpriced_calls": 2}.items()
    by_team = await state.report(Query(*EVER, ["team"]))
    assert [(row["team"], row["requests"]) for row in by_team] == [("", 9), ("data", 1)]


async def test_end_users_are_bounded_for_each_key_and_month_over_all_workers(start, location, clock):
    workers = [await start(location, end_users={"max_per_key": 2}) for _ in range(2)]
    for at, name in enumerate(["ann", "bob", "cy", "dee", "ann"]):
        workers[at % 2].settle(entry(1, user=name))
        await workers[at % 2].usage(*EVER)
    workers[0].settle(entry(1, name="app", user="cy"))
    clock.now += 2 * DAY
    workers[0].settle(entry(1, user="eve"))
    rows = await workers[0].report(Query(*EVER, ["key", "user"]))
    counted = [(row["key"], row["user"], row["requests"]) for row in rows]
    assert counted == [("app", "cy", 1), ("ci", "(other)", 2), ("ci", "ann", 2), ("ci", "bob", 1), ("ci", "eve", 1)]


async def test_end_users_are_bounded_while_they_wait_for_the_store(start, tmp_path, monkeypatch):
    monkeypatch.setattr(meter, "MAX_WAITING_LINES", 3)
    state = await start(tmp_path / "state.db")
    for number in range(10):
        state.settle(entry(1, user=f"u{number}"))
    assert [row["requests"] for row in await state.report(Query(*EVER, ["user"]))] == [7, 1, 1, 1]
