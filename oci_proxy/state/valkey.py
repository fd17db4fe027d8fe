"""The store on Valkey or Redis, which several machines share. Transactions are optimistic: WATCH, then MULTI."""

import os
import random
import re
import secrets
import ssl
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import valkey

from oci_proxy.core.errors import ConfigError
from oci_proxy.state.store import EXPIRING, Row, StoreError, T, Transaction, is_current

FORMAT = "oci-proxy:format"
ROWS = "oci-proxy:rows"  # a hash
NAMES = "oci-proxy:names"  # a sorted set, for their order
GUARD = "oci-proxy:guard:"
GUARD_SECONDS = 60  # A guard's key matters only when it changes, so it need not pile up.
DRAFT = "oci-proxy:draft:"  # the copy that an export reads, or that an import builds
DRAFT_SECONDS = 3600  # A draft that a killed command leaves behind goes by itself.
PAGE_ROWS = 200
# The server joins a page, since the library takes microseconds to read each item of a reply.
SCAN_ROWS = """
local names = redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])
local values = #names > 0 and redis.call('HMGET', KEYS[2], unpack(names)) or {}
return {table.concat(names, '\\n'), table.concat(values, '\\n')}
"""

Command = tuple[str | bytes | int, ...]


class ValkeyStore:
    """A `Store` on one primary server. Each guard is a key that transactions watch and change."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            if not re.fullmatch(r"/?\d*/?", parts.path) or parts.fragment:
                raise ValueError  # the library would use database 0, or take a piece of the password for the host
            options: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
            if parts.scheme in ("rediss", "valkeys"):
                options["ssl_check_hostname"] = "ssl_cert_reqs=none" not in parts.query  # off in the library
            pool = valkey.Valkey.from_url(url, **options).connection_pool
            self._connection: Any = pool.make_connection()
        except (ValueError, TypeError, valkey.ValkeyError):
            # The library's words can quote a piece of the password.
            raise ConfigError(
                "state: the URL must look like redis://user:password@host:6379/0, "
                "with the password percent-encoded and only options that valkey-py knows."
            ) from None
        for option in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
            if (file := pool.connection_kwargs.get(option)) and not os.access(file, os.R_OK):
                raise ConfigError(f"state: {option}: {file} is missing or cannot be read.")
        self.place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._timeout = timeout
        self._used = False
        # A retry reads the rows that the first try began with in the same trip as its WATCH. That halves the time
        # in which another worker can get in before the commit.
        self._first_names: Sequence[str] = ()
        self._read_ahead: list[Any] = []

    def transact(self, work: Callable[[Transaction], T], guards: Collection[str]) -> T:
        guard_keys = [GUARD + guard for guard in guards]
        deadline = time.monotonic() + self._timeout
        self._first_names = ()
        with self._explained():
            while True:
                version = self._begin(guard_keys)
                tx = Transaction(self, version)
                result = work(tx)
                if not guards or self._commit(tx, version, guard_keys):
                    return result
                if time.monotonic() > deadline:
                    raise StoreError("other replicas kept changing the same rows")
                time.sleep(random.uniform(0, 0.002))

    @contextmanager
    def snapshot(self) -> Iterator[tuple[int, Iterator[Row]]]:
        with self._drafting() as (copy, _):
            self._begin([])
            self._send(("UNWATCH",))
            version, *_ = self._atomically(("GET", FORMAT), ("COPY", ROWS, copy), ("EXPIRE", copy, DRAFT_SECONDS)) or []
            is_current(int(version or 0))  # Refuses a newer format.
            yield int(version or 0), self._all_rows(copy)

    def replace_all(self, version: int, rows: Iterator[Row], check: Callable[[Iterator[str]], None]) -> None:
        with self._drafting() as (new_rows, new_names):
            is_current(self._begin([]))  # Refuses a newer format.
            check(self._all_names())  # Before the work, so that a refusal is quick.
            self._send(("UNWATCH",))
            swap: list[Command] = []
            while page := dict(islice(rows, PAGE_ROWS)):
                keep = [("EXPIRE", key, DRAFT_SECONDS) for key in (new_rows, new_names)]
                self._atomically(*_writes(page, new_rows, new_names), *keep)
                swap = [("RENAME", new_rows, ROWS), ("RENAME", new_names, NAMES), ("PERSIST", ROWS), ("PERSIST", NAMES)]
            # Every transaction watches FORMAT, so one that read the old rows runs again on the new.
            while True:
                self._send(("WATCH", NAMES))
                check(self._all_names())
                if self._atomically(("UNLINK", ROWS, NAMES), *swap, ("SET", FORMAT, version)) is not None:
                    return

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (valkey.ValkeyError, OSError) as error:
            self.close()
            raise StoreError(_cause(error)) from error

    @contextmanager
    def _drafting(self) -> Iterator[tuple[str, str]]:
        """Two scratch keys, for rows and for their names."""
        draft = DRAFT + secrets.token_hex(8)
        try:
            yield f"{draft}:rows", f"{draft}:names"
        except valkey.ValkeyError as error:  # An OSError here is the backup file's, and is the caller's to explain.
            raise StoreError(_cause(error)) from error
        finally:
            self.close()
            with suppress(valkey.ValkeyError):
                self._send(("UNLINK", f"{draft}:rows", f"{draft}:names"))

    def _all_rows(self, key: str) -> Iterator[Row]:
        cursor = b"0"
        while True:
            (cursor, page), _ = self._send(("HSCAN", key, cursor, "COUNT", PAGE_ROWS), ("EXPIRE", key, DRAFT_SECONDS))
            yield from zip((name.decode() for name in page[::2]), page[1::2], strict=True)
            if cursor == b"0":
                return

    def _all_names(self) -> Iterator[str]:
        low = b""
        while names := self.scan(low, b"\xff", PAGE_ROWS):
            yield from names
            low = names[-1].encode() + b"\0"

    def close(self) -> None:
        self._used = False
        self._connection.disconnect()

    def fetch(self, names: Sequence[str]) -> dict[str, bytes]:
        ahead = self._read_ahead and names == self._first_names
        values = self._read_ahead.pop() if ahead else self._send(("HMGET", ROWS, *names))[0]
        self._first_names = self._first_names or names
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    def scan(self, low: bytes, high: bytes, limit: int) -> list[str]:
        (names,) = self._send(("ZRANGEBYLEX", NAMES, b"[" + low, b"(" + high, "LIMIT", 0, limit))
        return [name.decode() for name in names]

    def scan_rows(self, low: bytes, high: bytes, limit: int) -> tuple[bytes, bytes]:
        ((names, values),) = self._send(("EVAL", SCAN_ROWS, 2, NAMES, ROWS, b"[" + low, b"(" + high, limit))
        return names, values

    def _begin(self, guard_keys: list[str]) -> int:
        commands: list[Command] = [("UNWATCH",), ("WATCH", FORMAT, *guard_keys), ("GET", FORMAT)]
        if self._first_names:
            commands.append(("HMGET", ROWS, *self._first_names))
        if not self._used:
            self._refuse_cluster()
        try:
            replies = self._send(*commands)
        except valkey.ConnectionError:
            if not self._used:
                raise
            self.close()  # the server restarted, or dropped an idle connection
            replies = self._send(*commands)
        _, _, version, *self._read_ahead = replies
        self._used = True
        return int(version or 0)

    def _refuse_cluster(self) -> None:
        """A transaction spans several keys, which a cluster keeps on different nodes."""
        with suppress(valkey.ResponseError):  # A server too old to know HELLO.
            (facts,) = self._send(("HELLO",))
            if b"cluster" in (facts.values() if isinstance(facts, dict) else facts):
                raise StoreError("the server is in cluster mode, which is not supported; use one that is not sharded")

    def _commit(self, tx: Transaction, old_version: int, guard_keys: list[str]) -> bool:
        commands: list[Command] = [("SET", FORMAT, tx.version)] if tx.version != old_version else []
        if gone := [name for name, value in tx.changes.items() if value is None]:
            commands += [("HDEL", ROWS, *gone), ("ZREM", NAMES, *gone)]
        if kept := {name: value for name, value in tx.changes.items() if value is not None}:
            commands += _writes(kept, ROWS, NAMES)
        if commands:
            expiring = [GUARD + name for name, value in kept.items() if value[:1] == EXPIRING]
            commands += [("SET", key, 0, "EX", GUARD_SECONDS) for key in {*guard_keys, *expiring}]
        return self._atomically(*commands) is not None

    def _atomically(self, *commands: Command) -> list[Any] | None:
        """The replies, or None if a watched key had changed and nothing was done."""
        replies: list[Any] | None = self._send(("MULTI",), *commands, ("EXEC",))[-1]
        for reply in replies or ():
            if isinstance(reply, Exception):
                raise reply
        return replies

    def _send(self, *commands: Command) -> list[Any]:
        """One round trip. The bare connection never retries, which could apply a commit twice."""
        self._connection.send_packed_command(self._connection.pack_commands(commands))
        return [self._connection.read_response() for _ in commands]


def _writes(rows: dict[str, bytes], rows_key: str, names_key: str) -> list[Command]:
    return [
        ("HSET", rows_key, *(part for row in rows.items() for part in row)),
        ("ZADD", names_key, *(part for name in rows for part in ("0", name))),
    ]


def _cause(error: Exception) -> str:
    if isinstance(error, valkey.AuthenticationError):
        return "the server refused the user name or password"
    if isinstance(error, valkey.TimeoutError):
        return "the server did not answer in time"
    if isinstance(error, valkey.ResponseError | valkey.BusyLoadingError):
        return f"the server said: {str(error).rstrip('.')}"
    if isinstance(refusal := error.__context__, ssl.SSLCertVerificationError):
        return f"its certificate was refused ({refusal.verify_message.partition(',')[0]})"  # the host comes after
    reason = getattr(error.__context__, "strerror", None)
    return f"the connection failed ({reason})" if reason else "the connection was closed"
