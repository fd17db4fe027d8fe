import asyncio
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from structlog.testing import capture_logs

from oci_proxy.state.limits import LEASE
from oci_proxy.state.sqlite import SqliteStore
from oci_proxy.state.store import StoreError
from tests.state.support import EVER, entry, key, refusal, response, save_turn, spend, stored_rows, until
from tests.support.valkey import Relay, client_for


@pytest.fixture
def hasty(timings):
    timings.update(admission_timeout=0.1, timeout=0.1)


@contextmanager
def setting(thing, name, value, normal):
    setattr(thing, name, value)
    try:
        yield
    finally:
        setattr(thing, name, normal)


@pytest.fixture(params=["locked file", "full disk", "server down", "server silent", "server full"])
async def breakable(request, tmp_path, monkeypatch):
    """A store, a context in which it is broken, and the words that must be reported."""
    path = tmp_path / "state.db"

    @contextmanager
    def locked():
        with closing(sqlite3.connect(path, timeout=30)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def full_disk():
        def write(db, tx, version):
            if tx.changes:  # SQLite reports its page limit exactly as it does a full disk
                db.execute("PRAGMA max_page_count = 1")
                db.execute("INSERT INTO state VALUES ('filler', zeroblob(1000000))")

        with monkeypatch.context() as patch:
            patch.setattr("oci_proxy.state.sqlite._write", write)
            yield

    @contextmanager
    def full_server():
        with client_for(url) as client:
            client.config_set("maxmemory", 1)
            try:
                yield
            finally:
                client.config_set("maxmemory", 0)

    if request.param in ("locked file", "server silent"):
        request.getfixturevalue("hasty")
    if not request.param.startswith("server"):
        yield (path, locked, "locked") if request.param == "locked file" else (path, full_disk, "disk is full")
        return
    async with Relay(url := request.getfixturevalue("server_url")) as relay:
        yield {
            "server down": (relay.url, lambda: setting(relay, "mode", "down", "up"), "connection"),
            "server silent": (relay.url, lambda: setting(relay, "mode", "silent", "up"), "did not answer"),
            "server full": (url, full_server, "maxmemory"),
        }[request.param]


async def test_chat_goes_on_under_local_limits_and_usage_arrives_once(breakable, start):
    location, broken, words = breakable
    with capture_logs() as logs:
        state, limited = await start(location), key(requests_per_minute=4)
        await spend(state, limited, 1, 1)
        await until(lambda: not state.problem)
        await state.usage(*EVER)
        with broken():
            for _ in range(3):
                await spend(state, limited, 1, 1)
            await refusal(state.admit(limited, 0))
            await spend(state, key(), 1, 1)
            assert words in state.problem
            await asyncio.sleep(0.1)
        await until(lambda: not state.problem)
    assert [(row["requests"], row["input_tokens"]) for row in await state.usage(*EVER)] == [(5, 5)]
    assert [log["event"] for log in logs] == ["state_unavailable", "state_recovered"]
    await refusal((await start(location)).admit(limited, 0))


async def test_a_save_fails_clearly_and_harms_nothing(breakable, start):
    location, broken, words = breakable
    state = await start(location)
    await save_turn(state, 1)
    with broken():
        for error in await asyncio.gather(*(refusal(save_turn(state, number, 1), 503) for number in range(2, 50))):
            assert error.code == "state_unavailable" and words in error.message
            assert "127.0.0.1" not in error.message and str(location) not in error.message
    assert await state.responses.get("a", "resp_1") == response(1)
    assert await state.responses.get("a", "resp_2") is None


async def test_state_required_refuses_every_request(breakable, start):
    location, broken, words = breakable
    state, limited = await start(location, state_required=True), key(requests_per_minute=1, max_concurrent=1)
    await until(lambda: not state.problem)
    with broken():
        for api_key in (limited, key(), None):
            error = await refusal(state.admit(api_key, 0), 503)
            assert error.code == "state_unavailable" and words in error.message
    await until(lambda: not state.problem)
    assert await state.admit(limited, 0)


async def test_usage_counts_once_when_the_reply_to_its_commit_is_lost(server_url, start):
    async with Relay(server_url) as relay:
        state = await start(relay.url)
        relay.mode = "lose_commit"
        state.settle(entry(10, 0), None)
        await until(lambda: state.problem)
        assert stored_rows(server_url)["account/ci"]["spent"]["2026-12"] == [10, 0]
        state.settle(entry(1, 0), None)
        relay.mode = "up"
        assert [(row["requests"], row["input_tokens"]) for row in await state.usage(*EVER)] == [(2, 11)]
        assert stored_rows(server_url)["account/ci"]["spent"]["2026-12"] == [11, 0]
        await state.aclose()


async def test_a_hung_disk_holds_up_no_request_and_its_late_commit_counts_once(tmp_path, start, monkeypatch, timings):
    timings.update(admission_deadline=0.2)
    state, limited = await start(tmp_path / "state.db"), key(max_concurrent=1)
    await until(lambda: not state.problem)
    disk, transact = threading.Event(), SqliteStore.transact
    monkeypatch.setattr(SqliteStore, "transact", lambda *arguments: disk.wait(30) and transact(*arguments))
    state.settle(entry(5), None)
    await spend(state, limited, 5)
    assert "did not answer" in state.problem
    disk.set()
    await until(lambda: not state.problem)
    assert await state.admit(limited, 0)
    assert [row["input_tokens"] for row in await state.usage(*EVER)] == [10]


async def test_a_dropped_idle_connection_is_no_outage(server_url, start):
    state = await start(server_url)
    await save_turn(state, 1)
    with client_for(server_url) as client:
        assert client.client_kill_filter(_type="normal", skipme=True) >= 2
    assert await state.responses.get("a", "resp_1") == response(1)


@pytest.mark.parametrize("failure", [StoreError("gone"), MemoryError()])
async def test_usage_that_cannot_be_stored_by_the_end_is_logged(tmp_path, start, monkeypatch, failure):
    def fail(*_):
        raise failure

    state = await start(tmp_path / "state.db")
    monkeypatch.setattr(SqliteStore, "transact", fail)
    await spend(state, key(max_concurrent=1), 7)
    with capture_logs() as logs:
        await state.aclose()
    assert [(log["event"], log["key"], log["input_tokens"]) for log in logs] == [("usage_not_stored", "ci", 7)]


WORKER = """
import asyncio, sys
from oci_proxy.settings import Settings
from oci_proxy.state import State
from tests.state.support import PATIENT, Clock, entry, key, save_turn

async def main():
    state = State(Settings(state=sys.argv[1]), Clock(), PATIENT)
    await state.start()
    state.settle(entry(3, 4), None)
    await state.admit(key(max_concurrent=1), 0)
    for number in range(10**6):
        await save_turn(state, number, number - 1 if number else None)
        print(number, flush=True)

asyncio.run(main())
"""


async def test_a_killed_worker_loses_no_response_and_gives_up_its_slots(start, location, clock, pytestconfig):
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, location, stdout=asyncio.subprocess.PIPE, cwd=pytestconfig.rootpath
    )
    try:
        seen = await worker.stdout.readuntil(b"20\n")
    finally:
        worker.kill()
    last = int((seen + (await worker.communicate())[0]).split()[-1])
    state = await start(location)
    assert len(await state.responses.history("a", f"resp_{last}")) == 2 * (last + 1)
    assert [row["output_tokens"] for row in await state.usage(*EVER)] == [4]
    await refusal(state.admit(key(max_concurrent=1), 0))
    clock.now += LEASE
    assert await state.admit(key(max_concurrent=1), 0)
