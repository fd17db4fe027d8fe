"""Keeps a worker's keyring in step with the config and the store."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.caller import ANONYMOUS, Caller
from oci_proxy.gateway.keys import KeyRefused, Keyring
from oci_proxy.settings import Settings
from oci_proxy.state import State, audit
from oci_proxy.state.audit import Actor
from oci_proxy.state.directory import HEAD, Directory, catch_up
from oci_proxy.state.location import is_absent
from oci_proxy.state.registry import Registry
from oci_proxy.state.store import StoreError

T = TypeVar("T")

POLL_INTERVAL = 1.0
MIN_READ_GAP = 0.05  # However many unknown keys arrive, the store is read no more often.
READ_DEADLINE = 3

log = structlog.get_logger()


class KeyService:
    """Who may call right now. While the store is down, the keys that were last read stay in force."""

    def __init__(self, settings: Settings, state: State) -> None:
        self._settings, self._state = settings, state
        self._directory = Directory()
        self._is_locked = False
        self._has_read = False
        self.problem: str | None = None  # why the latest read failed
        self._reading = asyncio.Lock()
        self._last_read = 0.0  # when it began
        self._polling: asyncio.Task[None] | None = None
        self._audited = audit.config_of(settings)  # the config that this worker last had on record
        self._unaudited: audit.Via | None = "start"  # how the present one came, until it is on record
        self._auditing = asyncio.Lock()
        self._rebuild()

    async def start(self) -> None:
        await self.refresh()
        if not self._has_read and is_absent(self._settings.state):  # A file that is not there holds no keys.
            self._has_read = True
            self._rebuild()
        await self._audit_config()
        self._polling = asyncio.create_task(self._poll())

    async def aclose(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        self._rebuild()

    def caller_for(self, owner: str) -> Caller:
        """For work that outlives a request. Raises `key_revoked`, or a StoreError if that cannot be known yet."""
        try:
            if key := self.keyring.key_of(owner):
                return Caller(key, team=self.keyring.team_of(key))
        except KeyRefused as refusal:
            raise KeyRefused(refusal.message, refusal.name, code="key_revoked") from None
        self.require_known()
        if owner == ANONYMOUS.owner and not self.are_required:
            return Caller()
        raise KeyRefused("The API key has been deleted.", code="key_revoked")

    def require_known(self) -> None:
        if not self._has_read:
            raise StoreError(f"{self.problem or 'it is not open'}, so the keys that it may hold are not known")

    async def refresh(self) -> None:
        """Returns once a read that began after this call has ended. Callers who wait together share one."""
        asked = time.monotonic()
        async with self._reading:
            if self._last_read > asked:
                return
            await asyncio.sleep(self._last_read + MIN_READ_GAP - time.monotonic())
            began = time.monotonic()
            await self._read()
            self._last_read = time.monotonic() if self.problem else began

    async def read(self, work: Callable[[Registry], T], actor: Actor) -> T:
        settings = self._settings
        return await self._state.executor("admin").read(lambda tx: work(Registry(tx, settings, actor)))

    async def change(self, work: Callable[[Registry], T], actor: Actor) -> T:
        """The change is in force on this worker when this returns."""
        settings = self._settings
        result, entries = await self._state.executor("admin").write(
            lambda tx: (work(registry := Registry(tx, settings, actor)), registry.audited), HEAD
        )
        _log(entries)
        async with self._reading:
            await self._read()
        return result

    async def audit_reload(self, old: Settings, new: Settings) -> None:
        async with self._auditing:
            self._unaudited = "reload"
        await self._audit_config()
        if self._unaudited and (entries := audit.config_entries(audit.config_of(old), audit.config_of(new), "reload")):
            log.error("audit_not_stored", entries=len(entries))
            _log(entries)

    async def _audit_config(self) -> None:
        """While the store is down this does nothing, and each poll tries again."""
        async with self._auditing:
            if not (via := self._unaudited) or self.problem:
                return
            config, previous = audit.config_of(self._settings), self._audited
            with suppress(StoreError):  # The executor has logged it.
                store = self._state.executor("keys", READ_DEADLINE)
                if await store.read(audit.recorded_config) != config:
                    _log(await store.write(lambda tx: audit.append_config(tx, config, via, previous), HEAD))
                self._audited, self._unaudited = config, None

    async def _read(self) -> None:
        known = self._directory
        try:
            fresh = await self._state.executor("keys", READ_DEADLINE).read(lambda tx: catch_up(tx, known))
        except StoreError as error:
            self.problem = error.cause
            return
        self.problem = None
        if fresh is not known:
            self._directory, self._has_read = fresh, True
            # A store that has lost its rows must not turn a proxy with keys into one that asks for none.
            self._is_locked = self._is_locked if fresh.is_locked is None else fresh.is_locked
            self._rebuild()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            try:
                await self.refresh()
                await self._audit_config()
            except Exception:
                log.exception("keys_not_read")

    def _rebuild(self) -> None:
        settings = self._settings
        self.keyring = Keyring(settings, self._directory)
        has_keys = bool(settings.api_keys or settings.sso.issuer) or self._directory.has_keys
        self.are_required = has_keys or self._is_locked or not self._has_read


def _log(entries: Sequence[Json]) -> None:
    for entry in entries:
        log.info("audit", **{name: value for name, value in entry.items() if value is not None})
