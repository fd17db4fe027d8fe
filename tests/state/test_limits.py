import asyncio
import random

import pytest

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import Settings
from oci_proxy.state import Demand, State, Ticket
from oci_proxy.state.limits import LEASE, AccountUsage, admit
from tests.state.support import DAY, EVER, START, entry, key, refusal, spend, stored_rows, until


async def test_a_key_without_limits_needs_no_store(tmp_path):
    state = State(Settings(state=str(tmp_path / "state.db")))
    assert await state.admit(key(), 10) is None
    assert await state.admit(None, 10) is None
    assert not list(tmp_path.iterdir())


async def test_requests_per_minute_slide_and_refusals_are_free(state, clock):
    limited = key(requests_per_minute=2)
    assert (await spend(state, limited)).headers == {
        "x-ratelimit-limit-requests": "2",
        "x-ratelimit-remaining-requests": "1",
        "x-ratelimit-reset-requests": "1m0s",
    }
    clock.now += 20
    await spend(state, limited)
    for _ in range(3):
        error = await refusal(state.admit(limited, 0))
    assert error.code == "rate_limit_exceeded"
    assert "rate limit: 2 requests per minute (requests_per_minute)" in error.message
    assert (error.headers["Retry-After"], error.headers["x-ratelimit-remaining-requests"]) == ("40", "0")
    assert "x-should-retry" not in error.headers
    await spend(state, key("other", requests_per_minute=1))
    clock.now += 40
    await spend(state, limited)
    assert (await refusal(state.admit(limited, 0))).headers["Retry-After"] == "20"


async def test_token_estimates_are_corrected_both_ways(state, clock):
    limited = key(tokens_per_minute=100, requests_per_minute=50)
    ticket = await state.admit(limited, 80)
    error = await refusal(state.admit(limited, 30))
    assert "100 tokens per minute" in error.message and "too many tokens" not in error.message.lower()
    state.settle(entry(5, 5), ticket)
    ticket = await state.admit(limited, 30)
    assert ticket.headers["x-ratelimit-remaining-tokens"] == "60"
    assert ticket.headers["x-ratelimit-remaining-requests"] == "48"
    clock.now += 90  # a long stream's output counts from its end
    state.settle(entry(30, 100), ticket)
    assert (await refusal(state.admit(limited, 0))).headers["Retry-After"] == "60"


async def test_a_request_that_can_never_fit_is_not_retried(state):
    error = await refusal(state.admit(key(tokens_per_minute=100), 101))
    assert "about 101 tokens" in error.message and error.headers["x-should-retry"] == "false"
    assert await state.admit(key(tokens_per_minute=100), 100)


@pytest.mark.parametrize("limit", ["requests_per_minute", "max_concurrent"])
async def test_workers_share_one_limit(start, location, limit):
    workers = await asyncio.gather(*(start(location) for _ in range(4)))
    limited = key(**{limit: 25})

    async def client(worker):
        return [(await asyncio.gather(worker.admit(limited, 1), return_exceptions=True))[0] for _ in range(5)]

    outcomes = [each for some in await asyncio.gather(*map(client, workers * 3)) for each in some]
    assert sum(isinstance(each, Ticket) for each in outcomes) == 25
    assert sum(isinstance(each, ProxyError) and limit in each.message for each in outcomes) == 35
    assert [worker.problem for worker in workers] == [None] * 4


async def test_a_freed_slot_is_free_at_once_and_only_once(state):
    limited = key(max_concurrent=2)
    await state.admit(limited, 0)
    for _ in range(20):
        ticket = await spend(state, limited)
    state.settle(entry(), ticket)
    await state.admit(limited, 0)
    assert "2 concurrent requests" in (await refusal(state.admit(limited, 0))).message


async def test_a_slot_freed_just_after_the_next_request_came_to_another_worker(start, location, timings):
    timings.update(admission_retries=(0.01,) * 3000)
    timings.update(flush_interval=3600)
    one, other, limited = await start(location), await start(location), key(max_concurrent=1)
    ticket = await one.admit(limited, 0)
    waiting = asyncio.create_task(other.admit(limited, 0))
    await asyncio.sleep(0.05)
    assert not waiting.done()
    one.settle(entry(), ticket)
    assert await waiting


async def test_a_living_worker_keeps_its_slots_until_it_stops(start, location, clock):
    one, other, limited = await start(location), await start(location), key(max_concurrent=1)
    await one.admit(limited, 0)
    clock.now += 3 * LEASE
    await until(lambda: any(hold[0] > clock.now for hold in stored_rows(location)["account/ci"]["holds"].values()))
    await refusal(other.admit(limited, 0))
    await one.aclose()
    assert await other.admit(limited, 0)


async def test_a_cancelled_admission_consumes_nothing(state):
    limited, chance = key(max_concurrent=40, requests_per_minute=1000, tokens_per_minute=1000), random.Random(1)
    kept = 0
    for _ in range(150):
        task = asyncio.create_task(state.admit(limited, 10))
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(chance.choice([0, 0, 0, 0.0002]))
        task.cancel()
        (outcome,) = await asyncio.gather(task, return_exceptions=True)
        if isinstance(outcome, Ticket):
            kept += 1
            state.settle(entry(), outcome)
    await state.usage(*EVER)
    ticket = await state.admit(limited.model_copy(update={"max_concurrent": 1}), 0)
    assert kept < 150
    assert ticket.headers["x-ratelimit-remaining-requests"] == str(999 - kept)
    assert ticket.headers["x-ratelimit-remaining-tokens"] == "1000"


@pytest.mark.parametrize(("period", "wait", "date"), [("daily", 0.5, "2026-12-31"), ("monthly", 1.5, "2027-01-01")])
async def test_a_budget_outlives_a_restart_and_ends_with_its_period(start, location, clock, period, wait, date):
    state, limited = await start(location), key(budget={"period": period, "tokens": 100})
    await spend(state, key(), 30, 30)  # before the key had a budget
    await spend(state, limited, 20, 20)
    await refusal(state.admit(limited, 0))
    await state.aclose()
    state = await start(location)
    error = await refusal(state.admit(limited, 0))
    assert error.code == "insufficient_quota"
    assert f"{period} budget of 100 tokens" in error.message and date in error.message
    assert (error.headers["x-should-retry"], error.headers["Retry-After"]) == ("false", str(int(wait * DAY)))
    clock.now += wait * DAY - 1
    await refusal(state.admit(limited, 0))
    clock.now += 1
    assert await state.admit(limited, 0)


async def test_other_workers_hear_at_once_that_a_budget_is_spent(start, location, timings):
    timings.update(flush_interval=3600)
    await spend(await start(location), key(budget={"tokens": 100}), 100)
    await until(lambda: stored_rows(location)["account/ci"]["spent"])


async def test_a_budget_in_money(start, location):
    state, limited = await start(location, prices={"*": {"input": 100}}), key(budget={"cost": 0.8})
    for _ in range(8):  # eight times 0.1 is a little under 0.8 in floats
        ticket = await spend(state, limited, 1000)
    assert ticket.headers["x-ratelimit-remaining-cost"] == "0.1"
    assert "budget of 0.8 in cost" in (await refusal(state.admit(limited, 0))).message
    assert "budget of 0.00003 in cost" in (await refusal(state.admit(key(budget={"cost": 3e-5}), 0))).message


async def test_a_burst_cannot_run_far_past_a_budget(state):
    limited = key(budget={"tokens": 100})
    tickets = [await state.admit(limited, 60) for _ in range(2)]
    assert (await refusal(state.admit(limited, 60))).code == "rate_limit_exceeded"
    for ticket in tickets:
        state.settle(entry(failed=True), ticket)
    assert await state.admit(limited, 60)


@pytest.mark.parametrize("seed", range(5))
def test_no_minute_holds_more_than_the_limit_and_retry_after_is_enough(seed):
    chance, limited = random.Random(seed), key(requests_per_minute=10, tokens_per_minute=300)
    row, now, admitted = None, START, []
    for _ in range(400):
        now += chance.expovariate(0.5)
        tokens, account = chance.randrange(60), AccountUsage.load(row, now)
        outcome = admit({"ci": limited}, {"ci": account}, Demand(tokens), "worker", now)
        row = account.dump()
        if isinstance(outcome, Ticket):
            admitted.append((now, tokens))
            recent = [size for moment, size in admitted if moment > now - 60]
            assert len(recent) <= 10 and sum(recent) <= 300
        else:
            later = now + int(outcome.error().headers["Retry-After"])
            account = AccountUsage.load(row, later)
            assert isinstance(admit({"ci": limited}, {"ci": account}, Demand(tokens), "worker", later), Ticket)
    assert 100 < len(admitted) < 400
