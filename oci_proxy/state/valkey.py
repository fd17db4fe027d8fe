"""The store on Valkey or Redis, which several machines share. Transactions are optimistic: WATCH, then MULTI."""

import os
import random
import re
import ssl
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any
from urllib.parse import urlsplit

import valkey

from oci_proxy.core.errors import ConfigError
from oci_proxy.state.store import EXPIRING, StoreError, T, Transaction

FORMAT = "oci-proxy:format"
ROWS = "oci-proxy:rows"  # a hash
NAMES = "oci-proxy:names"  # a sorted set, for their order
GUARD = "oci-proxy:guard:"
GUARD_SECONDS = 60  # A guard's key matters only when it changes, so it need not pile up.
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
        try:
            while True:
                version = self._begin(guard_keys)
                tx = Transaction(self, version)
                result = work(tx)
                if not guards or self._commit(tx, version, guard_keys):
                    return result
                if time.monotonic() > deadline:
                    raise StoreError("other replicas kept changing the same rows")
                time.sleep(random.uniform(0, 0.002))
        except (valkey.ValkeyError, OSError) as error:
            self.close()
            raise StoreError(_cause(error)) from error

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

    def _commit(self, tx: Transaction, old_version: int, guard_keys: list[str]) -> bool:
        commands: list[Command] = [("SET", FORMAT, tx.version)] if tx.version != old_version else []
        if gone := [name for name, value in tx.changes.items() if value is None]:
            commands += [("HDEL", ROWS, *gone), ("ZREM", NAMES, *gone)]
        if kept := {name: value for name, value in tx.changes.items() if value is not None}:
            commands.append(("HSET", ROWS, *(part for row in kept.items() for part in row)))
            commands.append(("ZADD", NAMES, *(part for name in kept for part in ("0", name))))
        if commands:
            expiring = [GUARD + name for name, value in kept.items() if value[:1] == EXPIRING]
            commands += [("SET", key, 0, "EX", GUARD_SECONDS) for key in {*guard_keys, *expiring}]
        replies = self._send(("MULTI",), *commands, ("EXEC",))[-1]
        for reply in replies or ():
            if isinstance(reply, Exception):
                raise reply
        return replies is not None

    def _send(self, *commands: Command) -> list[Any]:
        """One round trip. The bare connection never retries, which could apply a commit twice."""
        self._connection.send_packed_command(self._connection.pack_commands(commands))
        return [self._connection.read_response() for _ in commands]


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
