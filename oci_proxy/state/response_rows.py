"""The rows of stored responses. A turn is one response with the input that was new in it.

head/TURN        small and changeable: a `Head`
turn/TURN        the response without its bulky parts, and the ids and digests of its items
body/DIGEST      an item without its id, or a response's instructions or tools, stored once for its owner
uses/DIGEST      [turns that use that body, its size]
item/ITEM        [turn, digest], for item references
queue/TIME/TURN  the order in which turns expire or are evicted
size             the bytes that all of these take
probe            when a write was last tried after a failure; never read

A turn that others continue from is never removed before they are, so a chain is whole or absent.
"""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.state.row_shapes import Listing
from oci_proxy.state.store import Transaction

SHARED_FIELDS = ("instructions", "tools")  # long, and the same in every turn
ANCESTORS_KEPT = 16  # A head lists this many, so that a long chain is read in few steps.
LATEST_INPUTS = 4  # The last inputs are indexed even if they repeat earlier ones.
ROW_OVERHEAD = 100  # about what a row takes beside its value


@dataclass(slots=True)
class Head:
    """The part of a turn that changes: when it was last used, and its place in a chain."""

    used: float
    ancestors: list[str]  # the nearest ones, oldest first
    size: int
    children: int = 0
    queued: bool = True  # false once its own time is up, and only its children keep it
    deleted: bool = False


def digest(owner: str, content: str | bytes) -> str:
    """Every name has its owner mixed in, so that nobody can reach another's rows."""
    hasher = hashlib.sha256(f"{len(owner)}:{owner}".encode(errors="surrogatepass"))
    hasher.update(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
    return base64.urlsafe_b64encode(hasher.digest()[:15]).decode()


class NewTurn:
    """A response taken apart for storing, which is done before the store is locked."""

    def __init__(self, owner: str, response: Json, input_items: list[Json], previous_id: str | None) -> None:
        self.owner = owner
        self.name = digest(owner, response["id"])
        self.parent = digest(owner, previous_id) if previous_id else None
        self.bodies: dict[str, bytes] = {}
        self.inputs = self._list(input_items)
        self.outputs = self._list(response["output"])
        shared = {field: self._keep(response[field]) for field in SHARED_FIELDS if response.get(field)}
        shell = {**response, **dict.fromkeys(["output", *shared])}
        self.row = orjson.dumps(
            {"owner": owner, "response": shell, "shared": shared, "input": self.inputs, "output": self.outputs}
        )
        self.size = len(self.row) + sum(map(len, self.bodies.values()))

    def _list(self, items: list[Json]) -> Listing:
        return [(item.get("id"), self._keep({k: v for k, v in item.items() if k != "id"})) for item in items]

    def _keep(self, value: Any) -> str:
        body = orjson.dumps(value)
        name = digest(self.owner, body)
        self.bodies[name] = body
        return name


def save(tx: Transaction, new: NewTurn, now: float) -> None:
    heads = _heads(tx, [new.name, new.parent] if new.parent else [new.name])
    if new.name in heads:
        return
    # If the parent was removed meanwhile, the broken link stays, so the history is a miss instead of too short.
    head = Head(now, [new.parent] if new.parent else [], len(new.row) + 3 * ROW_OVERHEAD)
    if new.parent and (parent := heads.get(new.parent)):
        parent.children += 1
        tx.put(f"head/{new.parent}", parent)
        if len(parent.ancestors) < ANCESTORS_KEPT:
            head.ancestors = [*parent.ancestors, new.parent]
    uses, growth = _rows(tx, "uses", new.bodies), 0
    for name, body in new.bodies.items():
        count, size = uses.get(name, (0, len(body) + 2 * ROW_OVERHEAD))
        tx.put(f"uses/{name}", [count + 1, size])
        if not count:
            tx.put(f"body/{name}", body)
            growth += size
    # A history that is sent again gets new ids every turn. Those are indexed only if someone lists them.
    unseen = [(item_id, body) for item_id, body in new.inputs if body not in uses]
    head.size += _index(tx, new.owner, new.name, unseen + new.inputs[-LATEST_INPUTS:] + new.outputs)
    tx.put(f"turn/{new.name}", new.row)
    _enqueue(tx, new.name, head, now)
    _grow(tx, growth + head.size)


def load(tx: Transaction, name: str, cutoff: float) -> Json | None:
    turn = tx.get(f"turn/{name}") if _live(tx, [name], cutoff) else None
    if turn is None or (output := _items(tx, turn["output"])) is None:
        return None
    bodies = _rows(tx, "body", turn["shared"].values())
    if any(body not in bodies for body in turn["shared"].values()):
        return None
    return {**turn["response"], "output": output, **{field: bodies[body] for field, body in turn["shared"].items()}}


def conversation(tx: Transaction, name: str, cutoff: float, own_output: bool) -> tuple[list[Json], Listing] | None:
    """The items of the whole chain, and the last turn's inputs; None if any part is missing."""
    chain, head = [name], _live(tx, [name], cutoff).get(name)
    while head and head.ancestors:
        chain += reversed(head.ancestors)
        head = _heads(tx, chain[-1:]).get(chain[-1])
    if head is None or len(turns := _rows(tx, "turn", chain)) < len(chain):
        return None
    if not own_output:
        turns[name]["output"] = []
    items = _items(tx, [item for link in reversed(chain) for item in turns[link]["input"] + turns[link]["output"]])
    return None if items is None else (items, turns[name]["input"])


def find_items(tx: Transaction, owner: str, ids: list[str], cutoff: float) -> tuple[dict[str, Json], set[str]]:
    """The items that are known, and the turns that hold them."""
    by_name = {digest(owner, item_id): item_id for item_id in ids}
    places = _rows(tx, "item", by_name)
    live = _live(tx, {turn for turn, _ in places.values()}, cutoff)
    bodies = _rows(tx, "body", {body for turn, body in places.values() if turn in live})
    found = {
        by_name[name]: {"id": by_name[name], **bodies[body]}
        for name, (turn, body) in places.items()
        if turn in live and body in bodies
    }
    return found, set(live)


def index_inputs(tx: Transaction, owner: str, name: str, inputs: Listing) -> None:
    if (head := _heads(tx, [name]).get(name)) and (growth := _index(tx, owner, name, inputs)):
        head.size += growth
        tx.put(f"head/{name}", head)
        _grow(tx, growth)


def renew(tx: Transaction, names: Iterable[str], now: float) -> None:
    for name, head in _heads(tx, names).items():
        if not head.deleted and head.used < now:
            _enqueue(tx, name, head, now)


def delete(tx: Transaction, name: str, cutoff: float) -> bool:
    if not (head := _live(tx, [name], cutoff).get(name)):
        return False
    head.deleted = True
    _enqueue(tx, name, head, 0)
    return True


def next_to_go(tx: Transaction, cutoff: float, max_bytes: int, spared: str | None) -> str | None:
    """The first place in the queue, if its turn has expired or must make room."""
    places = [place for place in tx.names("queue/", limit=2) if place.split("/")[2] != spared]
    if places and (int(places[0].split("/")[1]) <= cutoff * 1000 or (tx.get("size") or 0) > max_bytes):
        return places[0]
    return None


def drop(tx: Transaction, place: str) -> None:
    """Takes a turn out of the queue, and removes it unless others continue from it."""
    tx.delete([place])
    name = place.split("/")[2]
    head = _heads(tx, [name]).get(name)
    if head and head.children:
        head.queued = False
        tx.put(f"head/{name}", head)
    elif head:
        _remove(tx, name, head)


def _remove(tx: Transaction, name: str, head: Head) -> None:
    freed = head.size
    if turn := tx.get(f"turn/{name}"):
        listing = turn["input"] + turn["output"]
        places = _rows(tx, "item", {digest(turn["owner"], item_id) for item_id, _ in listing if item_id})
        tx.delete(f"item/{item}" for item, (holder, _) in places.items() if holder == name)
        bodies = {*(body for _, body in listing), *turn["shared"].values()}
        for body, (count, size) in _rows(tx, "uses", bodies).items():
            if count > 1:
                tx.put(f"uses/{body}", [count - 1, size])
            else:
                tx.delete([f"uses/{body}", f"body/{body}"])
                freed += size
    tx.delete([f"head/{name}", f"turn/{name}"])
    _grow(tx, -freed)
    for parent_name, parent in _heads(tx, head.ancestors[-1:]).items():
        parent.children -= 1
        tx.put(f"head/{parent_name}", parent)
        if not parent.children and not parent.queued:
            _enqueue(tx, parent_name, parent, parent.used)


def _index(tx: Transaction, owner: str, turn: str, listing: Listing) -> int:
    """An id stays with the turn that first had it. Returns the bytes added."""
    places = {digest(owner, item_id): [turn, body] for item_id, body in listing if item_id}
    unknown = places.keys() - _rows(tx, "item", places).keys()
    for name in unknown:
        tx.put(f"item/{name}", places[name])
    return len(unknown) * ROW_OVERHEAD


def _enqueue(tx: Transaction, name: str, head: Head, used: float) -> None:
    old, new = (f"queue/{int(moment * 1000):015d}/{name}" for moment in (head.used, used))
    tx.delete([old])
    tx.put(new, 0)
    head.used, head.queued = used, True
    tx.put(f"head/{name}", head)


def _grow(tx: Transaction, size: int) -> None:
    tx.put("size", (tx.get("size") or 0) + size)


def _items(tx: Transaction, listing: Listing) -> list[Json] | None:
    wanted = {body for _, body in listing}
    bodies = _rows(tx, "body", wanted)
    if len(bodies) < len(wanted):
        return None
    return [{"id": item_id, **bodies[body]} if item_id else {**bodies[body]} for item_id, body in listing]


def _live(tx: Transaction, names: Iterable[str], cutoff: float) -> dict[str, Head]:
    heads = _heads(tx, names).items()
    return {name: head for name, head in heads if not head.deleted and (head.children or head.used > cutoff)}


def _heads(tx: Transaction, names: Iterable[str]) -> dict[str, Head]:
    return {name: Head(**row) for name, row in _rows(tx, "head", names).items()}


def _rows(tx: Transaction, kind: str, names: Iterable[str]) -> dict[str, Any]:
    rows = tx.get_many([f"{kind}/{name}" for name in names])
    return {name[len(kind) + 1 :]: row for name, row in rows.items()}
