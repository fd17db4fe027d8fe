"""The store as one SQLite file, which the workers of a machine share."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from oci_proxy.state.store import Row, StoreError, T, Transaction, is_current

APPLICATION_ID = int.from_bytes(b"OCIP")
MAX_NAMES_PER_QUERY = 500
BUSY_TIMEOUT = 0.003


class SqliteStore:
    """A `Store` on one table. Writers take the file's lock, so all guards act as one."""

    def __init__(self, path: Path, timeout: float, read_only: bool = False) -> None:
        self.place = str(path)
        self._path = path
        self._timeout = timeout
        self._read_only = read_only
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def transact(self, work: Callable[[Transaction], T], guards: Collection[str]) -> T:
        # SQLite's own wait for a lock backs off to 100 ms, which lets busy workers starve one that has waited long,
        # and it does not wait at all when workers start together on a new file. So it waits briefly, and this repeats.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return _transact(self._connect(), work, writing=bool(guards))
            except (sqlite3.Error, OSError) as error:
                locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not locked or time.monotonic() > deadline:
                    self.close()
                    raise StoreError(getattr(error, "strerror", None) or str(error)) from error
                time.sleep(0.001)

    @contextmanager
    def snapshot(self) -> Iterator[tuple[int, Iterator[Row]]]:
        with self._whole("BEGIN") as (db, version):
            query = "SELECT name, CAST(value AS BLOB) FROM state ORDER BY name"
            yield version, db.execute(query) if version else iter(())

    def replace_all(self, version: int, rows: Iterator[Row], check: Callable[[Iterator[str]], None]) -> None:
        with self._whole("BEGIN IMMEDIATE") as (db, _):
            _set_version(db, version)
            check(name for (name,) in db.execute("SELECT name FROM state"))
            db.execute("DELETE FROM state")
            db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", rows)

    @contextmanager
    def _whole(self, begin: str) -> Iterator[tuple[sqlite3.Connection, int]]:
        """One long transaction. It is never repeated, so it waits for the lock in SQLite's own way."""
        self.transact(lambda tx: None, ())  # Connects.
        assert self._connection
        try:
            with self._connection as db:
                db.execute(f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}")
                db.execute(begin)
                yield db, db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection:
            # SQLite would go on writing to a file that was deleted or replaced, where nobody would find it.
            with suppress(FileNotFoundError):
                if os.stat(self.place).st_ino == self._inode:
                    return self._connection
            with suppress(sqlite3.Error):  # a file that was moved has left its latest commits behind, in the log
                self._connection.execute("PRAGMA wal_checkpoint").fetchall()
            self.close()
        if not self._read_only and not self._path.exists():
            _create(self._path.resolve())
        self._inode = self._path.stat().st_ino
        db = sqlite3.connect(f"{self._path.as_uri()}?mode=rw", timeout=BUSY_TIMEOUT, isolation_level=None, uri=True)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError("the file is another program's database")
        is_current(version)  # refuses a newer format before anything is changed
        if self._read_only:
            db.execute("PRAGMA query_only = ON")
            return
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError, PermissionError):
                os.chmod(self.place + suffix, 0o600)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")  # a commit outlives the process without waiting for the disk
        db.execute("PRAGMA journal_size_limit = 16777216")


def _create(path: Path) -> None:
    """An empty, private file. It must not inherit the log of an earlier one, which workers may still have open."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can lock a folder
            fcntl.flock(folder, fcntl.LOCK_EX)
        if not path.exists():  # opening and closing an existing file would drop this process's locks on it
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            path.touch(0o600, exist_ok=False)
    finally:
        os.close(folder)


class _Reader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def fetch(self, names: Sequence[str]) -> dict[str, bytes]:
        rows: dict[str, bytes] = {}
        for start in range(0, len(names), MAX_NAMES_PER_QUERY):
            some = names[start : start + MAX_NAMES_PER_QUERY]
            marks = ",".join("?" * len(some))
            rows.update(self._db.execute(f"SELECT name, CAST(value AS BLOB) FROM state WHERE name IN ({marks})", some))
        return rows

    def scan(self, low: bytes, high: bytes, limit: int) -> list[str]:
        query = "SELECT name FROM state WHERE name >= CAST(? AS TEXT) AND name < CAST(? AS TEXT) ORDER BY name LIMIT ?"
        return [name for (name,) in self._db.execute(query, (low, high, limit))]

    def scan_rows(self, low: bytes, high: bytes, limit: int) -> tuple[bytes, bytes]:
        query = """
            SELECT CAST(group_concat(name, char(10)) AS BLOB), CAST(group_concat(value, char(10)) AS BLOB)
            FROM (SELECT * FROM state WHERE name >= CAST(? AS TEXT) AND name < CAST(? AS TEXT) ORDER BY name LIMIT ?)
        """
        names, values = self._db.execute(query, (low, high, limit)).fetchone()
        return names or b"", values or b""


def _transact(db: sqlite3.Connection, work: Callable[[Transaction], T], writing: bool) -> T:
    db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
    with db:  # commits, or rolls back
        (version,) = db.execute("PRAGMA user_version").fetchone()
        tx = Transaction(_Reader(db), version)
        result = work(tx)
        _write(db, tx, version)
    return result


def _set_version(db: sqlite3.Connection, version: int) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value BLOB NOT NULL)")
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {version:d}")


def _write(db: sqlite3.Connection, tx: Transaction, old_version: int) -> None:
    if tx.version != old_version:
        _set_version(db, tx.version)
    if gone := [(name,) for name, value in tx.changes.items() if value is None]:
        db.executemany("DELETE FROM state WHERE name = ?", gone)
    if kept := [row for row in tx.changes.items() if row[1] is not None]:
        db.executemany("INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", kept)
