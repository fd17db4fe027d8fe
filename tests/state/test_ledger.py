import pytest

from oci_proxy.core.events import Usage
from oci_proxy.settings import Settings
from oci_proxy.state import Entry
from tests.state.support import DAY, EVER, START, entry, key, stored_rows, until


async def test_counts_by_hour_key_and_model_over_all_workers(start, location, clock):
    one, other = await start(location), await start(location)
    one.settle(Entry("ci", "m", Usage(10, 5, cached=4, reasoning=2)), None)
    other.settle(entry(1, 1, failed=True, estimated=True), None)
    clock.now += 3600
    one.settle(Entry("ci", "m", Usage(100, 0, estimated=True)), None)
    one.settle(entry(7, 0, "app", "big"), None)
    await other.aclose()
    app, ci = await one.usage(*EVER)
    assert (app["key"], app["model"], app["input_tokens"]) == ("app", "big", 7)
    assert ci == {
        "key": "ci",
        "model": "m",
        "requests": 3,
        "errors": 1,
        "input_tokens": 111,
        "output_tokens": 6,
        "cached_tokens": 4,
        "reasoning_tokens": 2,
        "estimated_requests": 2,
        "cost": None,
        "unpriced_calls": 3,
        "calls": 3,
        "characters": 0,
        "search_units": 0,
        "hosted_calls": 0,
        "cache_hits": 0,
    }
    hourly = [(row["hour"] - START, row["key"], row["requests"]) for row in await one.usage(*EVER, by_hour=True)]
    assert hourly == [(0, "ci", 2), (3600, "app", 1), (3600, "ci", 1)]
    assert [row["requests"] for row in await one.usage(START + 1800, START + 3600)] == [2]
    assert len(await one.usage(-float("inf"), float("inf"))) == 2


async def test_cost_follows_the_prices_of_its_time(start, location):
    prices = {"xai.*": {"input": 2, "output": 10, "cached": 0.5}, "*": {"input": 1}, "xai.mini": {"output": 3}}
    state = await start(location, prices=prices)
    for model in ("xai.grok", "xai.mini", "llama"):
        state.settle(Entry("ci", model, Usage(1_000_000, 100_000, cached=400_000)), None)
    state.reconfigure(Settings(prices={"llama": {"input": 5}}))
    state.settle(entry(1_000_000, model="llama"), None)
    costs = {row["model"]: row["cost"] for row in await state.usage(*EVER)}
    assert costs == {"xai.grok": 2.4, "xai.mini": 0.3, "llama": 6}


async def test_a_defined_model_costs_what_its_oci_model_does_unless_it_has_a_price(start, tmp_path):
    models = [
        {"name": "fast", "model_id": "xai.grok"},
        {"name": "small", "model_id": "xai.mini"},
        {"name": "resold", "model_id": "xai.mini"},
        {"name": "tuned", "model_id": "xai.grok", "endpoint_id": "ocid1.generativeaiendpoint.oc1..tuned"},
    ]
    prices = {"xai.*": {"input": 2}, "*": {"input": 1}, "xai.mini": {"input": 3}, "resold": {"input": 4}}
    state = await start(tmp_path / "state.db", models=models, prices=prices)
    for model in models:
        state.settle(entry(1_000_000, model=model["name"]), None)
    costs = {row["model"]: row["cost"] for row in await state.usage(*EVER)}
    assert costs == {"fast": 2, "small": 3, "resold": 4, "tuned": 1}


async def test_usage_reaches_the_store_unasked(state, location):
    state.settle(entry(3, 4), None)
    await until(lambda: any(name.startswith("usage/") for name in stored_rows(location)))


@pytest.mark.parametrize(
    ("model", "shown"),
    [("a/b\"'\0\n;", "a/b\"'\0\n;"), ("模型~", "模型~"), ("", ""), ("\ud800", "?"), ("x" * 9999, "x" * 256)],
    ids=["punctuation", "unicode", "empty", "surrogate", "long"],
)
async def test_odd_names_and_counts_do_not_block_the_ledger(state, model, shown):
    state.settle(entry(10**30, -5, "é/~", model), None)
    (row,) = await state.usage(*EVER)
    assert (row["key"], row["model"], row["input_tokens"], row["output_tokens"]) == ("é/~", shown, 2**32, 0)


async def test_a_broken_entry_still_frees_its_slot(state):
    state.settle(Entry("ci", "m", None), await state.admit(key(max_concurrent=1), 0))
    assert await state.admit(key(max_concurrent=1), 0)


async def test_workers_long_gone_are_forgotten(start, location, clock):
    for days in (0, 91):
        clock.now += days * DAY
        state = await start(location)
        state.settle(entry(), None)
        await state.aclose()
    assert sum(name.startswith("worker/") for name in stored_rows(location)) == 1
