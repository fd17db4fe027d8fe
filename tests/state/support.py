import asyncio
from contextlib import closing
from datetime import UTC, datetime

import pytest

from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Usage
from oci_proxy.settings import ApiKey
from oci_proxy.state import Entry, Timings
from oci_proxy.state.location import make_store

START = datetime(2026, 12, 30, 12, tzinfo=UTC).timestamp()
DAY = 86400
EVER = (0, 2e9)
# A busy machine must not look like a store that is down, and the tests need not wait out real pauses.
PATIENT = Timings(
    admission_timeout=30,
    admission_deadline=60,
    timeout=30,
    deadline=60,
    report_deadline=60,
    flush_interval=0.02,
    retry_interval=0.02,
    admission_retries=(0.001,),
)


class Clock:
    now = START

    def __call__(self):
        return self.now


def key(name="ci", **limits):
    return ApiKey(name=name, key="sk-test", **limits)


def entry(sent=0, made=0, name="ci", model="m", estimated=False, **flags):
    return Entry(name, model, Usage(sent, made, estimated=estimated), **flags)


async def spend(state, api_key, sent=0, made=0, estimate=0):
    ticket = await state.admit(api_key, estimate)
    state.settle(entry(sent, made, api_key.name), ticket)
    return ticket


async def refusal(call, status=429):
    with pytest.raises(ProxyError) as caught:
        await call
    assert caught.value.status == status
    return caught.value


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def sweep(state):
    while await state.sweep():
        pass


async def sweep_for_a_day(state, clock):
    """Long enough for the store to trust the clock after any jump."""
    await sweep(state)
    clock.now += DAY
    await sweep(state)


def stored_rows(location):
    """Every row but the clock's, expired or not, read past the logic under test."""
    with closing(make_store(location, 30, read_only=True)) as store:
        return store.transact(lambda tx: tx.get_many([name for name in tx.names("") if name != "clock"]), ())


def message(item_id, text):
    return {"id": item_id, "type": "message", "content": text}


def response(number, text="answer", **fields):
    return {"id": f"resp_{number}", "output": [message(f"out_{number}", f"{text} {number}")], **fields}


async def save_turn(state, number, previous=None, owner="a", text="question"):
    inputs = [message(f"in_{number}", f"{text} {number}")]
    await state.responses.save(owner, response(number), inputs, None if previous is None else f"resp_{previous}")
