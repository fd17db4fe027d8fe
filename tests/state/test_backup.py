"""`oci-proxy state export` and `import`, between real stores."""

import asyncio
import gzip
import io
import shutil
import socket
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.core.events import Usage
from oci_proxy.state import Entry, backup
from oci_proxy.state.location import make_store
from oci_proxy.state.store import StoreError, transact
from tests.support.valkey import client_for, valkey_server

ROWS = {f"note/{number}": b"%d" % number for number in range(450)}
ROWS |= {"note/倉庫\n": '"é"'.encode(), "note/damaged": b"\xff{", "note/expiring": b"@004000000000[1]"}


def state(*arguments, status=0):
    result = CliRunner().invoke(main, ["state", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def fill(location, rows):
    with closing(make_store(str(location), 30)) as store:
        transact(store, lambda tx: tx.changes.update(rows), ["note"])


def content(location):
    with closing(make_store(str(location), 30)) as store:
        return transact(store, lambda tx: tx.fetch(tx.names("")))


@pytest.fixture
def export(tmp_path):
    fill(tmp_path / "source.db", ROWS)
    state("export", tmp_path / "export.jsonl", "--state", tmp_path / "source.db")
    return tmp_path / "export.jsonl"


def test_every_row_survives_a_move_there_and_back(export, location, tmp_path):
    assert f"{len(ROWS)} rows" in state("import", export, "--state", location)
    assert content(location) == ROWS
    state("export", export, "--state", location)
    state("import", export, "--state", tmp_path / "back.db")
    assert (content(tmp_path / "back.db"), export.stat().st_mode & 0o777) == (ROWS, 0o600)


def test_a_restored_valkey_keeps_its_rows_for_good_and_no_draft(export, server_url):
    state("import", export, "--state", server_url)
    state("export", export, "--state", server_url)
    with client_for(server_url) as client:
        lifetimes = {key.decode().removeprefix("oci-proxy:"): client.ttl(key) for key in client.keys()}  # noqa: SIM118
    assert lifetimes == {"rows": -1, "names": -1, "format": -1}


def test_an_export_holds_one_moment_while_others_write(location):
    class Interrupted(io.StringIO):
        def write(self, text):
            if not self.tell():
                fill(location, dict.fromkeys(ROWS) | {"note/late": b"1"})
            return super().write(text)

    fill(location, ROWS)
    with closing(make_store(location, 30, read_only=True)) as store:
        assert backup.export_rows(store, file := Interrupted()) == len(ROWS)
    assert "note/late" not in file.getvalue() and content(location) == {"note/late": b"1"}


def test_data_is_replaced_only_when_asked(export, location):
    fill(location, {"note/own": b"1"})
    assert "--replace" in state("import", export, "--state", location, status=1)
    assert content(location) == {"note/own": b"1"}
    state("import", export, "--state", location, "--replace")
    assert content(location) == ROWS


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda lines: lines[:-1], "cut short after 453 rows"),
        (lambda lines: [*lines[:300], lines[300][:9]], "line 301"),
        (lambda lines: lines[:5] + lines[6:], "had 453 rows, but the file holds 452"),
        (lambda lines: lines * 2, "line 456: more follows"),
        (lambda lines: lines[1:], "not written by"),
        (lambda lines: [], "not written by"),
        (lambda lines: ['{"oci_proxy_state": 99}', *lines[1:]], "format 99"),
    ],
)
def test_a_damaged_file_is_named_and_changes_nothing(export, location, damage, said):
    fill(location, {"note/own": b"1"})
    export.write_text("\n".join(damage(export.read_text().splitlines())))
    assert said in state("import", export, "--state", location, "--replace", status=1)
    assert content(location) == {"note/own": b"1"}


def test_a_file_that_passed_through_windows_reads_alike(export, tmp_path):
    export.write_bytes(b"\xef\xbb\xbf" + export.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    state("import", export, "--state", tmp_path / "new.db")
    assert content(tmp_path / "new.db") == ROWS


def test_a_missing_store_gives_no_backup_and_keeps_the_last(export, location):
    before = export.read_bytes()
    said = state("export", export, "--state", location, status=1)
    assert "no state file" in said or "holds nothing" in said
    assert export.read_bytes() == before and not list(export.parent.glob(".export-*"))


def test_an_export_never_overwrites_another_kind_of_file(export, tmp_path):
    source = tmp_path / "source.db"
    assert "is not an export" in state("export", source, "--state", source, status=1)
    assert content(source) == ROWS


async def test_a_running_worker_counts_on_from_an_import_of_the_first_format(start, location, tmp_path):
    released = shutil.copy(Path(__file__).parents[1] / "release/format-1/state.db", tmp_path)
    state("export", tmp_path / "old.jsonl", "--state", released)
    expected = await (await start(released)).usage(0, time.time() * 2)
    worker = await start(location)
    await asyncio.to_thread(state, "import", tmp_path / "old.jsonl", "--state", location)
    worker.settle(Entry("newcomer", "m", Usage(3, 4)))
    *imported, added = await worker.usage(0, time.time() * 2)
    assert expected and (imported, added["key"]) == (expected, "newcomer")


def test_a_cluster_is_refused_by_name():
    # The cluster's bus needs a port of its own, and the usual one may be out of range.
    with socket.create_server(("127.0.0.1", 0)) as spare:
        bus = str(spare.getsockname()[1])
    cluster = valkey_server("--cluster-enabled", "yes", "--cluster-port", bus)
    with cluster as url, pytest.raises(StoreError, match="cluster mode"):
        content(url)


def test_an_export_goes_through_a_pipe(export, tmp_path):
    piped = CliRunner().invoke(main, ["state", "export", "-", "--state", str(tmp_path / "source.db")]).stdout_bytes
    command = ["state", "import", "-", "--state", str(tmp_path / "new.db")]
    export.write_bytes(gzip.compress(piped))
    assert "unpack it first" in state("import", export, "--state", tmp_path / "new.db", status=1)
    assert CliRunner().invoke(main, command, input=piped).exit_code == 0
    assert content(tmp_path / "new.db") == ROWS


@pytest.mark.parametrize(("typed", "status"), [("127.0.0.1:6379", 2), ("localhost:6379/0", 2), ("redis:/localhost", 1)])
def test_a_mistyped_url_does_not_become_a_file(export, tmp_path, monkeypatch, typed, status):
    monkeypatch.chdir(tmp_path)
    assert "redis://" in state("import", export, "--state", typed, status=status)
    assert not list(tmp_path.glob("*:*"))
