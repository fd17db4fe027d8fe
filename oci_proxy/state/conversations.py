"""Conversations, each scoped to the key that made it. A foreign id looks exactly like an unknown one.

conversation/OWNER/ID               a `Head`
conversation-item/OWNER/ID/NUMBER   one item
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.core.times import DAY
from oci_proxy.settings import Settings
from oci_proxy.state import allowance
from oci_proxy.state.bounded_reads import get_within
from oci_proxy.state.executor import StoreExecutor
from oci_proxy.state.response_items import ROW_OVERHEAD
from oci_proxy.state.store import HEADER_SIZE, T, Transaction

RENEWAL_SLACK = 1 / 7  # Rows outlive the retention by this share of it, so that few turns must write them all again.


@dataclass(slots=True)
class Head:
    """A conversation without the content of its items."""

    created_at: int
    metadata: dict[str, str]
    until: float = 0  # when all its rows expire
    size: int = 0  # as charged to the owner's allowance
    added: int = 0  # how many items it has ever had, which numbers the next
    items: dict[str, list[int]] = field(default_factory=dict)  # each one's number and size, by id, oldest first
    users: list[str] = field(default_factory=list)  # the end users who have spoken in it, for `state erase`


class StoredConversation:
    """One key's conversation. Every method but `create` raises a 404 if there is none, and a 503 without a store."""

    def __init__(self, executor: StoreExecutor, settings: Settings, owner: str, conversation_id: str) -> None:
        self.id = conversation_id
        self._executor = executor
        self._settings = settings
        self._owner = owner
        self._name = allowance.owned("conversation", owner, conversation_id[:100])

    async def create(self, metadata: dict[str, str], items: list[Json]) -> Head:
        def work(tx: Transaction) -> Head:
            head = Head(int(tx.now), metadata)
            self._add(tx, head, items)
            self._save(tx, head)
            return head

        return await self._write(work)

    async def head(self) -> Head:
        return await self._executor.read(self._load)

    async def items(self, head: Head, ids: list[str]) -> list[Json]:
        def work(tx: Transaction) -> list[Json]:
            sizes = {self._item_name(number): size for number, size in map(head.items.__getitem__, ids)}
            rows = get_within(tx, sizes, self._settings.limits)
            return [rows[name] for name in sizes if name in rows]  # One may have been deleted since the head was read.

        return await self._executor.read(work)

    async def renew(self) -> Head:
        return (await self._change(lambda tx, head: None))[0]

    async def update(self, metadata: dict[str, str]) -> Head:
        return (await self._change(lambda tx, head: setattr(head, "metadata", metadata)))[0]

    async def add(self, items: list[Json], user: str = "") -> list[Json]:
        """Returns the items with their ids. One that has none, or whose id is taken, gets a new one."""

        def work(tx: Transaction, head: Head) -> list[Json]:
            if user and user not in head.users:
                head.users.append(user)
            return self._add(tx, head, items)

        return (await self._change(work))[1]

    async def remove(self, item_id: str) -> Head:
        def work(tx: Transaction, head: Head) -> None:
            if item_id not in head.items:
                raise item_not_found(item_id)
            tx.delete([self._item_name(head.items.pop(item_id)[0])])

        return (await self._change(work))[0]

    async def delete(self) -> None:
        def work(tx: Transaction) -> None:
            head = self._load(tx)
            tx.delete([self._name, *(self._item_name(number) for number, _ in head.items.values())])
            allowance.charge(tx, self._owner, -head.size, head.until)

        await self._write(work)

    async def _change(self, change: Callable[[Transaction, Head], T]) -> tuple[Head, T]:
        def work(tx: Transaction) -> tuple[Head, T]:
            head = self._load(tx)
            result = change(tx, head)
            self._save(tx, head)
            return head, result

        return await self._write(work)

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await self._executor.write(work, allowance.guard_of(self._owner))

    def _load(self, tx: Transaction) -> Head:
        if row := tx.get(self._name):
            return Head(**row)
        problem = f"Conversation {self.id[:80]!a} was not found: it has expired, was deleted or belongs to another key."
        raise ProxyError(404, problem, code="conversation_not_found")

    def _add(self, tx: Transaction, head: Head, items: list[Json]) -> list[Json]:
        self._extend_life(tx, head)
        added = []
        for item in items:
            item_id = item.get("id")
            if not item_id or type(item_id) is not str or len(item_id) > 100:
                item_id = None
            while item_id is None or item_id in head.items:
                head.added += 1
                item_id = f"item_{self.id.removeprefix('conv_')}_{head.added}"
            head.added += 1
            added.append(item | {"id": item_id})
            body = orjson.dumps(added[-1])
            head.items[item_id] = [head.added, len(body) + 2 * ROW_OVERHEAD]
            tx.put(self._item_name(head.added), body, expires=head.until)
        return added

    def _save(self, tx: Transaction, head: Head) -> None:
        self._extend_life(tx, head)
        size = 2 * ROW_OVERHEAD + len(orjson.dumps(head.metadata)) + sum(size for _, size in head.items.values())
        if size > head.size:
            if size > (limit := self._settings.limits.request_bytes):
                problem = f"A conversation may take {limit} bytes (limits.request_bytes). Delete some of its items."
                raise BadRequest(problem, "conversation", "conversation_too_large")
            allowance.require_room(tx, self._owner, size - head.size, self._settings.responses.max_bytes)
        allowance.charge(tx, self._owner, size - head.size, head.until)
        head.size = size
        tx.put(self._name, head, expires=head.until)

    def _extend_life(self, tx: Transaction, head: Head) -> None:
        retention = self._settings.responses.retention_days * DAY
        if head.until >= tx.now + retention:
            return
        allowance.charge(tx, self._owner, -head.size, head.until)
        head.until = tx.now + retention * (1 + RENEWAL_SLACK)
        allowance.charge(tx, self._owner, head.size, head.until)
        for name, row in tx.fetch([self._item_name(number) for number, _ in head.items.values()]).items():
            tx.put(name, row[HEADER_SIZE:], expires=head.until)

    def _item_name(self, number: int) -> str:
        return allowance.owned("conversation-item", self._owner, self.id, number)


def item_not_found(item_id: str) -> ProxyError:
    return ProxyError(404, f"The conversation has no item {item_id[:80]!a}.", code="item_not_found")
