"""A team's limits beside its keys', and what follows an owner instead of a name."""

import asyncio
from dataclasses import replace

import pytest

from oci_proxy.settings import ApiKey, Team
from oci_proxy.state import Demand, Query, Ticket
from tests.state.support import EVER, entry, key, refusal


@pytest.mark.parametrize("limit", ["requests_per_minute", "tokens_per_minute", "max_concurrent"])
async def test_a_request_passes_both_or_consumes_neither(state, limit):
    team, ann, bob = Team(name="ann", **{limit: 3}), key("ann", **{limit: 1}), key("bob", **{limit: 3})
    await state.admit(ann, 1, team)
    for _ in range(3):
        assert "The key 'ann'" in (await refusal(state.admit(ann, 1, team))).message
    for _ in range(2):
        await state.admit(bob, 1, team)
    for _ in range(3):
        assert "The team 'ann'" in (await refusal(state.admit(bob, 1, team))).message
    assert await state.admit(bob, 1)


async def test_workers_share_a_teams_limit_among_its_keys(start, location):
    workers, team = [await start(location) for _ in range(3)], Team(name="data", requests_per_minute=20)
    asks = [workers[n % 3].admit(key(f"key-{n % 7}", max_concurrent=50), 0, team) for n in range(60)]
    assert sum(isinstance(one, Ticket) for one in await asyncio.gather(*asks, return_exceptions=True)) == 20


async def test_both_hold_while_the_store_is_down(start, tmp_path):
    (tmp_path / "state.db").write_text("not a database" * 100)
    state, team = await start(tmp_path / "state.db"), Team(name="data", requests_per_minute=1)
    ann = key("ann", requests_per_minute=1)
    await state.admit(key("bob"), 0, team)
    await refusal(state.admit(ann, 0, team))
    assert state.problem and await state.admit(ann, 0)


async def test_money_is_held_until_its_request_ends(start, location):
    state, team = await start(location, prices={"*": {"input": 1e6}}), Team(name="data", budget={"cost": 10})
    ticket = await state.admit(key(), Demand(cost=12), team)
    assert (await refusal(state.admit(key(), 0, team))).code == "rate_limit_exceeded"
    state.settle(entry(3, team="data"), ticket)
    error = await refusal(state.admit(key(), Demand(cost=14, other_cost=7), team))
    assert error.code == "insufficient_quota" and "more than the 7 that the team 'data' has left" in error.message
    assert await state.admit(key(), Demand(cost=12, other_cost=6), team)


async def test_a_budget_follows_the_owner_and_not_the_name(state):
    def owned(kind, owner, **fields):
        class Owned(kind):
            @property
            def owner(self):
                return owner

        return Owned(budget={"tokens": 10}, **fields)

    state.settle(replace(entry(10), owner="first", team="data", team_owner="first"))
    await refusal(state.admit(owned(ApiKey, "first", name="renamed", key="sk-2"), 0))
    await refusal(state.admit(key(), 0, owned(Team, "first", name="renamed")))
    assert await state.admit(owned(ApiKey, "second", name="ci", key="sk-3"), 0, owned(Team, "second", name="data"))
    assert await state.report(Query(*EVER, only={"owner": ["second"]})) == []
    assert [row["key"] for row in await state.report(Query(*EVER, only={"owner": ["first"]}))] == ["ci"]
