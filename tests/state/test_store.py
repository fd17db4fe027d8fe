import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from oci_proxy.core.errors import ConfigError
from oci_proxy.state import StoreError, store
from oci_proxy.state.location import make_store, state_file
from tests.state.support import EVER, entry, key, refusal, response, save_turn, spend, stored_rows, until
from tests.support.processes import write_certificate
from tests.support.valkey import valkey_server


def mode(path):
    return path.stat().st_mode & 0o777


async def test_only_the_owner_can_read_the_files(start, tmp_path):
    path = tmp_path / "odd ?#% folder" / "state.db"
    state = await start(path)
    await save_turn(state, 1)
    assert mode(path.parent) == 0o700
    assert [mode(file) for file in path.parent.iterdir()] == [0o600] * 3
    await state.aclose()
    path.chmod(0o644)  # as after a restore
    await start(path)
    assert [mode(file) for file in path.parent.iterdir()] == [0o600] * 3


def test_the_default_place(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", "/xdg")
    monkeypatch.setenv("STATE_DIRECTORY", "/first:/second")
    assert state_file(None) == Path("/first/state.db")
    monkeypatch.delenv("STATE_DIRECTORY")
    assert state_file(None) == Path("/xdg/oci-proxy/state.db")
    monkeypatch.delenv("XDG_STATE_HOME")
    assert state_file(None) == tmp_path / ".local/state/oci-proxy/state.db"
    assert state_file("~/s.db") == tmp_path / "s.db"


async def test_an_upgrade_runs_once_and_the_older_version_then_keeps_out(start, location, monkeypatch):
    old = await start(location)
    await save_turn(old, 1)
    await old.aclose()
    with monkeypatch.context() as patch:
        patch.setattr(store, "MIGRATIONS", (*store.MIGRATIONS, lambda tx: tx.put("runs", (tx.get("runs") or 0) + 1)))
        for _ in range(2):
            new = await start(location)
            assert await new.responses.get("a", "resp_1") == response(1)
            await new.aclose()
        before = stored_rows(location)
    assert before["runs"] == 1
    old = await start(location)
    assert "from a newer oci-proxy" in old.problem
    await spend(old, key(max_concurrent=1), 5)
    await refusal(save_turn(old, 2), 503)
    await old.aclose()
    monkeypatch.setattr(store, "MIGRATIONS", store.MIGRATIONS * 2)
    assert stored_rows(location) == before


async def test_an_upgrade_that_fails_changes_nothing(start, location, monkeypatch):
    def faulty(tx):
        tx.delete(tx.names(""))
        raise KeyError

    await save_turn(state := await start(location), 1)
    await state.aclose()
    with monkeypatch.context() as patch:
        patch.setattr(store, "MIGRATIONS", (*store.MIGRATIONS, faulty))
        state = await start(location)
        assert state.problem
        await state.aclose()
    assert await (await start(location)).responses.get("a", "resp_1") == response(1)


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(statement)


def foreign(path):
    path.unlink()
    run_sql(path, "CREATE TABLE recipes (name)")


def scramble(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"\xff"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("my notes\n" * 100), "not a database"),
        (lambda path: os.truncate(path, 5000), "malformed"),
        (scramble, "malformed"),
        (foreign, "another program's"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "format 99"),
    ],
)
async def test_a_file_that_cannot_be_used_is_left_as_it_is_until_it_is_moved_away(start, tmp_path, spoil, words):
    await save_turn(state := await start(path := tmp_path / "state.db"), 1)
    await state.aclose()
    spoil(path)
    content = path.read_bytes()
    state = await start(path)
    await spend(state, key(requests_per_minute=1), 5)
    await refusal(state.admit(key(requests_per_minute=1), 0))
    for call in (state.responses.get("a", "resp_1"), save_turn(state, 2), state.usage(*EVER)):
        assert words in (await refusal(call, 503)).message
    assert words in state.problem
    assert path.rename(tmp_path / "spoilt.db").read_bytes() == content
    await until(path.exists)
    await save_turn(state, 2)
    await until(lambda: not state.problem)
    assert [row["input_tokens"] for row in await state.usage(*EVER)] == [5]


async def test_a_damaged_row_is_reported_and_kept(start, location):
    with closing(make_store(location, 30)) as raw:
        store.transact(raw, lambda tx: tx.put("account/ci", {"window": 7}), ["test"])
    state = await start(location)
    assert await state.admit(key(max_concurrent=1), 0)
    assert "damaged row" in state.problem
    assert stored_rows(location)["account/ci"] == {"window": 7}


@pytest.mark.parametrize(
    ("kind", "value"),
    [("head", b"{"), ("head", {"used": 1}), ("turn", []), ("turn", {"output": 3}), ("body", b"@x"), ("item", 5)],
)
async def test_damage_to_a_stored_response_names_the_kind_of_row(state, location, kind, value):
    await save_turn(state, 1)
    names = [name for name in stored_rows(location) if name.startswith(kind)]
    await state.executor("test").write(lambda tx: [tx.put(name, value) for name in names], "test")
    call = state.responses.items("a", ["out_1"]) if kind == "item" else state.responses.get("a", "resp_1")
    assert f"damaged row (of the kind '{kind}')" in (await refusal(call, 503)).message


@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError])
async def test_a_bug_in_a_transaction_is_not_blamed_on_sound_rows(state, location, bug):
    def faulty(tx):
        assert len(tx.get_many(tx.names(""))) > 10
        tx.delete(tx.names(""))
        raise bug

    executor = state.executor("test")
    await save_turn(state, 1)
    await spend(state, key(max_concurrent=2), 5)
    await state.admit(key(max_concurrent=2), 7)
    await executor.write(lambda tx: tx.put("note/1", {}, expires=tx.now + 1), "note/1")
    with pytest.raises(bug):
        await executor.write(faulty, "test")
    assert executor.health.problem is None
    assert await state.responses.get("a", "resp_1") == response(1)


async def test_a_bug_in_an_admission_is_logged_with_its_traceback(start, tmp_path, monkeypatch):
    state = await start(tmp_path / "state.db")
    monkeypatch.setattr("oci_proxy.state.limits.AccountUsage.dump", lambda usage: usage.misspelt)
    with capture_logs() as logs:
        assert await state.admit(key(max_concurrent=1), 0)
    assert state.problem == "using it raised AttributeError"
    assert isinstance(logs[0]["exc_info"], AttributeError)


async def test_a_write_without_a_guard_is_refused_by_both_stores(state, location):
    with pytest.raises(RuntimeError, match="needs a guard"):
        await state.executor("test").read(lambda tx: tx.put("n", 1))
    assert stored_rows(location) == {}


@pytest.mark.parametrize("prefix", ["", "key/", "é/"])
async def test_names_of_any_characters_are_listed_in_order(state, prefix):
    names = [prefix + name for name in ("", "\0", "a", "~", "~a", "\x7f", "é", "模型", "\uffff", "😀", "\U0010ffffz")]
    executor = state.executor("test")
    await executor.write(lambda tx: [tx.put(name, 0) for name in (*names, "key0", "é0")], "test")
    found = await executor.read(lambda tx: tx.names(prefix))
    assert found == (names if prefix else sorted([*names, "key0", "é0", "clock"]))
    assert await executor.read(lambda tx: tx.names(prefix, "模", "😀")) == names[7:9]


async def test_a_feature_gets_its_executor_on_first_use_and_its_failures_are_its_own(start, tmp_path):
    state = await start(path := tmp_path / "state.db")
    assert state.executor("cache") is state.executor("cache")
    run_sql(path, "INSERT INTO state VALUES ('cache/1', 'not JSON')")
    error = await refusal(state.executor("cache").read(lambda tx: tx.get("cache/1")), 503)
    assert isinstance(error, StoreError) and error.code == "state_unavailable" and state.problem is None
    await state.aclose()
    with pytest.raises(StoreError, match="not open"):
        state.executor("files")


async def test_a_folder_that_cannot_be_made(start, tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in (await start(tmp_path / "file/folder/state.db")).problem


async def test_a_deleted_file_is_made_again(start, tmp_path):
    await save_turn(state := await start(path := tmp_path / "state.db"), 1)
    await state.usage(*EVER)
    path.unlink()
    await save_turn(state, 2)
    state.settle(entry(5), None)
    await state.aclose()
    state = await start(path)
    assert await state.responses.get("a", "resp_2") == response(2)
    assert len(await state.usage(*EVER)) == 1


async def test_a_file_that_is_moved_while_in_use_keeps_its_rows_and_shares_nothing_with_the_next(start, tmp_path):
    path, moved = tmp_path / "state.db", tmp_path / "moved.db"
    await save_turn(first := await start(path), 1)
    with open(f"{path}-shm", "rb") as old_index:
        path.rename(moved)
        await save_turn(second := await start(path), 2)
        assert not os.path.samestat(os.fstat(old_index.fileno()), os.stat(f"{path}-shm"))
    await save_turn(first, 3)
    assert await second.responses.get("a", "resp_3") == response(3)
    assert await (await start(moved)).responses.get("a", "resp_1") == response(1)


def test_a_transaction_that_lost_a_race_runs_again_on_fresh_rows_in_fewer_trips(server_url, monkeypatch):
    seen, trips = [], []

    def add(tx):
        seen.append(tx.get("n") or 0)
        if len(seen) == 1:
            rival.transact(lambda tx: tx.put("n", 10), ["n"])
        tx.put("n", seen[-1] + 1)

    with closing(make_store(server_url, 30)) as ours, closing(make_store(server_url, 30)) as rival:
        ours.transact(lambda tx: None, ())  # Connects.
        send = ours._send
        monkeypatch.setattr(ours, "_send", lambda *commands: trips.append(commands[-1][0]) or send(*commands))
        ours.transact(add, ["n"])
    assert (seen, stored_rows(server_url)) == ([0, 10], {"n": 11})
    assert trips == ["GET", "HMGET", "EXEC", "HMGET", "EXEC"]


async def test_tls_checks_who_signed_the_certificate_and_whom_it_names(start, tmp_path):
    pem = write_certificate(tmp_path / "localhost.pem")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    files = ("--tls-cert-file", pem, "--tls-key-file", pem)
    with valkey_server("--tls-port", str(port), *files, "--tls-auth-clients", "no", "--requirepass", "pw"):
        for host, query, problem in [
            ("localhost", f"ssl_ca_certs={pem}", None),
            ("localhost", "", "its certificate was refused (self-signed certificate)"),
            ("127.0.0.1", f"ssl_ca_certs={pem}", "its certificate was refused (IP address mismatch)"),
            ("127.0.0.1", f"ssl_ca_certs={pem}&ssl_check_hostname=false", None),
            ("127.0.0.1", "ssl_cert_reqs=none", None),
        ]:
            state = await start(f"rediss://:pw@{host}:{port}/0?{query}")
            assert state.problem == problem
            await state.aclose()
    with pytest.raises(ConfigError, match=r"ssl_ca_certs: .*absent.pem is missing"):
        make_store(f"rediss://localhost:{port}?ssl_ca_certs={tmp_path}/absent.pem", 1)


async def test_passwords_work_and_are_never_shown(start):
    with valkey_server("--requirepass", "p@ss") as url, capture_logs() as logs:
        right, wrong = [await start(url.replace("//", f"//:{password}@")) for password in ("p%40ss", "hunter2")]
        assert right.problem is None and "password" in wrong.problem
        assert logs[0]["place"] == url and "hunter2" not in str(logs)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://u:hunter2@127.0.0.1/db",
        "redis://:hunter2/x@127.0.0.1",
        "redis://:x@hunter2/x@127.0.0.1",
        "redis://:x@hunter2#x@127.0.0.1",
        "redis://127.0.0.1/staging",
    ],
)
def test_a_bad_url_is_a_config_error(url):
    with pytest.raises(ConfigError, match="state: ") as caught:
        make_store(url, 1)
    assert "hunter2" not in str(caught.value)


async def test_the_extra_is_named_when_it_is_missing(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "valkey", None)
    monkeypatch.delitem(sys.modules, "oci_proxy.state.valkey", raising=False)
    with pytest.raises(ConfigError, match=r"\.\[valkey\]"):
        await start("redis://127.0.0.1:1")


def test_importing_loads_no_client_library():
    code = "import sys, oci_proxy.state; print(*{'valkey', 'oci', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
