"""Writes requests and replies as rotating JSON Lines, in a thread. Workers take turns through a lock file."""

import asyncio
import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.settings.sections import MIB, History
from oci_proxy.state.executor import Health

MAX_WAITING_BYTES = 64 * MIB
RECORD_OVERHEAD = 2048  # the memory that a waiting record takes beside its line
CLOSE_TIMEOUT = 10


class HistoryWriter:
    """Queues records for the history files, without ever holding up a request."""

    def __init__(self, settings: History, max_waiting_bytes: int = MAX_WAITING_BYTES) -> None:
        self.settings = settings
        self.health = Health("history")
        self._max_waiting_bytes = max_waiting_bytes
        self._thread = ThreadPoolExecutor(1, "state-history")
        # Each counter is changed by one thread only, so they need no lock.
        self._bytes_taken = 0
        self._bytes_done = 0

    @property
    def wanted(self) -> bool:
        return self.settings.folder is not None

    def write(self, key: str, model: str, record: Json) -> None:
        """Never waits or raises. A record that cannot be written is dropped, and that is logged."""
        settings = self.settings
        if settings.folder is None:
            return
        try:
            if self._bytes_taken - self._bytes_done > self._max_waiting_bytes:
                raise RuntimeError("the disk is not keeping up")
            line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
            self._thread.submit(self._store, settings.folder, key if settings.split_by == "key" else model, line)
            self._bytes_taken += len(line) + RECORD_OVERHEAD
        except (TypeError, RuntimeError) as error:
            self.health.failed(f"records are being dropped: {error}", str(settings.folder))

    async def aclose(self) -> None:
        if self._bytes_taken > self._bytes_done:
            with suppress(TimeoutError, RuntimeError):
                await asyncio.wait_for(asyncio.wrap_future(self._thread.submit(lambda: None)), CLOSE_TIMEOUT)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _store(self, folder: Path, name: str, line: bytes) -> None:
        try:
            folder = folder.expanduser()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with _locked(folder):
                path = folder / f"{file_stem(name)}.jsonl"
                if path.exists() and 0 < path.stat().st_size > self.settings.max_bytes - len(line):
                    _rotate(path, self.settings.keep)
                _append(path, line)
            self.health.worked()
        except (OSError, RuntimeError) as error:
            self.health.failed(f"records are being dropped: {error}", str(folder))
        finally:
            self._bytes_done += len(line) + RECORD_OVERHEAD


def erase_records(folder: Path, is_doomed: Callable[[Json], bool]) -> int:
    """Rewrites each file without the chosen records, and returns their number. A line that was cut short goes too."""
    count = 0
    for path in sorted(folder.glob("*.jsonl")):
        draft = path.with_suffix(".draft")
        with _locked(folder), suppress(FileNotFoundError):  # It may have been rotated away.
            with path.open("rb") as lines, open(draft, "wb", opener=_private) as kept:
                for line in lines:
                    with suppress(orjson.JSONDecodeError):
                        if is_doomed(orjson.loads(line)):
                            count += 1
                        else:
                            kept.write(line)
            draft.replace(path)
    return count


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with open(folder / ".lock", "ab", opener=_private) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def file_stem(name: str) -> str:
    """A name that had to be changed gets a hash, so that no two share a file, even where case is ignored."""
    safe = re.sub(r"^[.-]|[^a-z0-9._-]", "_", name.lower())[:100]
    if name and safe == name:
        return name
    return f"{safe}@{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:12]}"


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _append(path: Path, line: bytes) -> None:
    with open(path, "a+b", buffering=0, opener=_private) as file:
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # a worker was killed in mid-line
            line = b"\n" + line
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def _rotate(path: Path, keep: int) -> None:
    """NAME.jsonl becomes NAME+000001.jsonl and so on, so that the files sort from oldest to newest."""
    numbered = ((old.stem.rpartition("+")[2], old) for old in path.parent.glob(f"{path.stem}+*.jsonl"))
    rotated = sorted((int(number), old) for number, old in numbered if number.isdecimal())
    following = rotated[-1][0] + 1 if rotated else 1
    rotated.append((following, path.rename(path.with_stem(f"{path.stem}+{following:06d}"))))
    for _, old in rotated[:-keep] if keep else ():
        old.unlink()
