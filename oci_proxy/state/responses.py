"""Stored responses, each scoped to the key that made it. A foreign id looks exactly like an unknown one."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.times import DAY
from oci_proxy.settings.sections import Limits, StoredResponses
from oci_proxy.state import response_rows as rows
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.expiry import trusted_time
from oci_proxy.state.response_items import body_sizes, digest, load_items
from oci_proxy.state.row_shapes import Listing
from oci_proxy.state.store import Store, StoreError, T, Transaction, transact

GUARDS = ["responses"]
MAX_DROPS = 100  # each in a transaction of its own, so that the store is never locked for long
ADVICE = " Send `store: false` to be answered without storing."


class ResponseStore:
    """Saves and finds responses. Every method raises a 503 if the store cannot be used."""

    def __init__(self, executor: StoreExecutor, settings: StoredResponses) -> None:
        self.settings = settings
        self._executor = executor
        self._has_failed = False  # The executor's health does not show this, since a full disk can still be read.
        self._last_failure: StoreError | None = None
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def check_writable(self) -> None:
        """After a failure, raises until the store accepts a write again, so that no answer is paid for and lost."""
        if self._has_failed:
            await self._run(lambda store: self._write(store, lambda tx: tx.put("probe", tx.now)), ADVICE)
            self._has_failed = False

    async def save(
        self, owner: str, response: Json, input_items: list[Json], previous_id: str | None, user: str = ""
    ) -> None:
        """Durable on return. An id that is already stored is left as it is.

        `input_items` are only this turn's, as they were sent. Those without a unique id get one when they are read.
        """

        def job(store: Store) -> None:
            new = rows.NewTurn(owner, response, input_items, previous_id, user)
            if new.size > self.settings.max_bytes:
                problem = f"This response needs more than {self.settings.max_bytes} bytes (responses.max_bytes)."
                raise BadRequest(problem + ADVICE, "store", "response_too_large")
            # What has only expired is left to the sweep.
            if self._write(store, lambda tx: rows.save(tx, new, tx.now)) > self.settings.max_bytes:
                with suppress(StoreError):
                    self._trim(store, spared=new.name)

        await self._run_in_turn(owner, job, ADVICE)

    async def get(self, owner: str, response_id: str) -> Json | None:
        name = digest(owner, response_id)

        def job(store: Store) -> Json | None:
            return self._read(store, lambda tx: rows.load(tx, name, self._cutoff(tx.now)))

        return await self._run_in_turn(owner, job)

    async def history(self, owner: str, response_id: str) -> list[Json] | None:
        """Every item of the chain through this response, oldest first, or None. Renews the conversation."""
        name = digest(owner, response_id)

        def read(tx: Transaction) -> list[Json] | None:
            found = rows.conversation(tx, name, self._cutoff(tx.now), own_output=True)
            return load_items(tx, found[0]) if found else None

        def job(store: Store) -> list[Json] | None:
            if (items := self._read(store, read)) is not None:
                self._try_write(store, lambda tx: rows.renew(tx, [name], tx.now))
            return items

        return await self._run_in_turn(owner, job)

    async def input_items(
        self,
        owner: str,
        response_id: str,
        choose: Callable[[list[Json]], list[Json]] = list,
        reserve: Callable[[int], Awaitable[None]] | None = None,
    ) -> list[Json] | None:
        """The history without this response's own output, or a page of it.

        `choose` gets a stand-in with an `id` for each item, in the store's thread. Only those that it returns are
        loaded, and only once `reserve` has been awaited with their bytes.
        """
        name = digest(owner, response_id)

        def find(store: Store) -> tuple[Listing, int] | None:
            found = self._read(store, lambda tx: rows.conversation(tx, name, self._cutoff(tx.now), own_output=False))
            if not found:
                return None
            self._try_write(store, lambda tx: rows.index_inputs(tx, owner, name, found[1]))
            chosen = choose([{"id": item_id, "body": body} for item_id, body in found[0]])
            sizes = self._read(store, lambda tx: body_sizes(tx, {one["body"] for one in chosen}))
            return [(one["id"], one["body"]) for one in chosen], sum(sizes.get(one["body"], 0) for one in chosen)

        if not (page := await self._run_in_turn(owner, find)):
            return None
        listing, size = page
        if reserve:
            await reserve(size)
        return await self._run_in_turn(owner, lambda store: self._read(store, lambda tx: load_items(tx, listing)))

    async def items(self, owner: str, ids: list[str], limits: Limits | None = None) -> dict[str, Json]:
        """Those of the items that are known, or a 400 if they pass the limits. Renews the responses that hold them."""

        def read(tx: Transaction) -> tuple[dict[str, Json], set[str]]:
            return rows.find_items(tx, owner, ids, self._cutoff(tx.now), limits or Limits())

        def job(store: Store) -> dict[str, Json]:
            found, holders = self._read(store, read)
            if holders:
                self._try_write(store, lambda tx: rows.renew(tx, holders, tx.now))
            return found

        return await self._run_in_turn(owner, job) if ids else {}

    async def delete(self, owner: str, response_id: str) -> bool:
        """Responses that continue from this one keep their whole history."""
        name = digest(owner, response_id)

        def job(store: Store) -> bool:
            deleted = self._write(store, lambda tx: rows.delete(tx, name, self._cutoff(tx.now)))
            with suppress(StoreError):
                self._trim(store)
            return deleted

        return await self._run_in_turn(owner, job)

    async def sweep(self) -> bool:
        """Removes some of what has expired or must make room, and returns whether more may be left."""
        return await self._run(self._trim)

    async def _run_in_turn(self, owner: str, job: Callable[[Store], T], advice: str = "") -> T:
        """An owner has one job with the executor at a time, so another's job waits for at most one of them."""
        turn, earlier_failure = self._turns.setdefault(owner, asyncio.Lock()), self._last_failure
        async with turn:
            # Jobs queued behind a failure do not each wait for a timeout.
            if (failure := self._last_failure) and failure is not earlier_failure:
                failure = failure.copy()
                failure.message += advice
                raise failure
            return await self._run(job, advice)

    async def _run(self, job: Callable[[Store], T], advice: str = "") -> T:
        try:
            return await self._executor.run(job)
        except StoreError as error:
            self._has_failed, self._last_failure = True, error.copy()
            error.message += advice
            raise

    def _read(self, store: Store, work: Callable[[Transaction], T]) -> T:
        return transact(store, work, (), self._executor.clock)

    def _write(self, store: Store, work: Callable[[Transaction], T]) -> T:
        return transact(store, work, GUARDS, self._executor.clock)

    def _try_write(self, store: Store, work: Callable[[Transaction], None]) -> None:
        """For a write that follows a read, since what was read is still good on a full disk."""
        with suppress(StoreError):
            self._write(store, work)

    def _trim(self, store: Store, spared: str | None = None) -> bool:
        """Returns whether more may be left to remove."""

        def find(tx: Transaction) -> str | None:
            return rows.next_to_go(tx, self._cutoff(trusted_time(tx)), self.settings.max_bytes, spared)

        def drop(tx: Transaction) -> bool:
            if place := find(tx):
                rows.drop(tx, place)
            return bool(place)

        if not self._read(store, find):
            return False
        return all(self._write(store, drop) for _ in range(MAX_DROPS))

    def _cutoff(self, now: float) -> float:
        """A conversation that was last used before this moment has expired."""
        return max(now - self.settings.retention_days * DAY, 0)
