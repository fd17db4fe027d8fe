import asyncio
import fcntl
import json
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from oci_proxy.settings import Settings
from oci_proxy.settings.sections import History
from oci_proxy.state import State
from oci_proxy.state.history import HistoryWriter


def read(folder):
    return [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines()]


async def test_it_is_off_until_a_folder_is_set(tmp_path):
    state, folder = State(Settings()), tmp_path / "history"
    assert not state.history.wanted
    state.history.write("ci", "m", {"n": 0})
    state.reconfigure(Settings(history={"folder": folder, "split_by": "model"}))
    assert state.history.wanted
    state.history.write("ci", "xai.grok-4", record := {"text": "é\nx"})
    record.clear()
    await state.aclose()
    assert read(folder) == [{"text": "é\nx"}]
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "xai.grok-4.jsonl")] == [0o700, 0o600]


async def test_any_name_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    names = [
        "../up",
        "a/b",
        "a_b",
        "A_b",
        "",
        ".",
        "..",
        ".lock",
        "-rf",
        "x" * 999,
        "模型",
        "a\0",
        "\ud800",
        "a+000001",
    ]
    writer = HistoryWriter(History(folder=tmp_path / "history"))
    for name in names:
        writer.write(name, "m", {})
    await writer.aclose()
    files = {path.name.lower() for path in (tmp_path / "history").glob("*.jsonl")}
    assert len(files) == len(names) and not any(name.startswith((".", "-")) for name in files)
    assert [path.name for path in tmp_path.iterdir()] == ["history"]


async def test_workers_rotate_without_losing_or_mixing_lines(tmp_path):
    writers = [HistoryWriter(History(folder=tmp_path, max_bytes=2000, keep=0)) for _ in range(3)]
    for number in range(300):
        writers[number % 3].write("ci", "m", {"n": number, "text": "x" * 80})
    await asyncio.gather(*(writer.aclose() for writer in writers))
    numbers = [record["n"] for record in read(tmp_path)]
    for first in range(3):
        assert [number for number in numbers if number % 3 == first] == list(range(first, 300, 3))
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= 2000


async def test_only_the_newest_files_are_kept(tmp_path):
    writer = HistoryWriter(History(folder=tmp_path, max_bytes=1, keep=2))
    for number in range(6):
        writer.write("ci", "m", {"n": number})
    await writer.aclose()
    assert read(tmp_path) == [{"n": 3}, {"n": 4}, {"n": 5}]


async def test_a_torn_line_does_not_spoil_the_next(tmp_path):
    (tmp_path / "ci.jsonl").write_text('{"n":')
    writer = HistoryWriter(History(folder=tmp_path))
    writer.write("ci", "m", {"n": 1})
    await writer.aclose()
    assert (tmp_path / "ci.jsonl").read_text() == '{"n":\n{"n":1}\n'


async def test_a_stalled_disk_drops_records_instead_of_growing(tmp_path):
    writer = HistoryWriter(History(folder=tmp_path), max_waiting_bytes=100_000)
    with open(tmp_path / ".lock", "w") as lock, capture_logs() as logs:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(100):
            writer.write("ci", "m", {"text": "x" * 50_000})
    await writer.aclose()
    assert len(read(tmp_path)) == 2
    assert [log["cause"] for log in logs] == ["records are being dropped: the disk is not keeping up"]


@pytest.mark.parametrize(("folder", "record"), [("file/history", {}), ("history", {"odd": object()})])
async def test_a_failure_is_logged_once_and_never_raised(tmp_path, folder, record):
    (tmp_path / "file").touch()
    writer = HistoryWriter(History(folder=tmp_path / folder))
    with capture_logs() as logs:
        for _ in range(5):
            writer.write("ci", "m", record)
        await writer.aclose()
    assert [log["part"] for log in logs] == ["history"]


def test_a_write_that_runs_out_of_room_leaves_no_half_line(tmp_path):
    code = """
import asyncio, resource, sys
from oci_proxy.settings.sections import History
from oci_proxy.state.history import HistoryWriter
writer = HistoryWriter(History(folder=sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for text in ("first", "x" * 200, "last"):
    writer.write("ci", "m", {"text": text})
asyncio.run(writer.aclose())
"""
    subprocess.run([sys.executable, "-B", "-c", code, tmp_path], check=True, capture_output=True)
    assert read(tmp_path) == [{"text": "first"}, {"text": "last"}]
