"""The rows of stored responses. A turn is one response with the input that was new in it.

head/TURN              small and changeable: a `Head`
turn/TURN              the response without its bulky parts, and a listing of its items; see response_items.py
item/ITEM              [turn, digest], for item references
queue/TIME/TURN        the order in which turns expire
owned/OWNER/TIME/TURN  the order in which one owner's turns make room; the owner is percent-encoded
size                   the bytes that all of these take
share/OWNER            one owner's part of them; turns with no owner in their head are in no share
probe                  when a write was last tried after a failure; never read

A turn that others continue from is never removed before they are, so a chain is whole or absent.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote

import orjson

from oci_proxy.core.conversation import Json
from oci_proxy.settings import Limits
from oci_proxy.state.bounded_reads import get_within
from oci_proxy.state.response_items import (
    ROW_OVERHEAD,
    Contents,
    body_sizes,
    digest,
    input_ids,
    input_listings,
    load_items,
    release,
    rows_of,
)
from oci_proxy.state.row_shapes import Listing
from oci_proxy.state.store import Transaction

SHARED_FIELDS = ("instructions", "tools")  # long, and the same in every turn
ANCESTORS_KEPT = 16  # A head lists this many, so that a long chain is read in few steps.
LATEST_INPUTS = 4  # The last inputs are indexed even if they repeat earlier ones.


@dataclass(slots=True)
class Head:
    """The part of a turn that changes: when it was last used, and its place in a chain."""

    used: float
    ancestors: list[str]  # the nearest ones, oldest first
    size: int
    children: int = 0
    queued: bool = True  # false once its own time is up, and only its children keep it
    deleted: bool = False
    owner: str | None = None  # as it is written in the names of rows


class NewTurn:
    """A response taken apart for storing, which is done before the store is locked."""

    def __init__(self, owner: str, response: Json, input_items: list[Json], previous_id: str | None, user: str) -> None:
        self.owner = owner
        self.name = digest(owner, response["id"])
        self.parent = digest(owner, previous_id) if previous_id else None
        self.contents = contents = Contents(owner)
        inputs = contents.add_inputs(input_items, loose=LATEST_INPUTS)
        self._outputs = contents.add_items(response["output"])
        shared = {field: contents.add(response[field]) for field in SHARED_FIELDS if response.get(field)}
        shell = {**response, **dict.fromkeys(["output", *shared])}
        row = {"owner": owner, "response": shell, "shared": shared, "input": inputs, "output": self._outputs}
        self.row = orjson.dumps(row | {"user": user} if user else row)
        self.size = len(self.row) + contents.size
        self._items, self._response_id = input_items, response["id"]
        latest = [name for _, name in inputs[-LATEST_INPUTS:]]
        self._latest = list(enumerate(latest, len(input_items) - len(latest)))

    def to_index(self, unseen: list[tuple[int, str]]) -> Listing:
        """A history that is sent again gets new ids every turn. Those are indexed only if someone lists them."""
        bodies = dict(unseen + self._latest)
        ids = input_ids(self._items, self._response_id, bodies)
        return [*((ids[place], body) for place, body in bodies.items()), *self._outputs]


def save(tx: Transaction, new: NewTurn, now: float) -> int:
    """Returns the size of all stored responses, or 0 if this one was already among them."""
    heads = _heads(tx, [new.name, new.parent] if new.parent else [new.name])
    if new.name in heads:
        return 0
    # If the parent was removed meanwhile, the broken link stays, so the history is a miss instead of too short.
    head = Head(now, [new.parent] if new.parent else [], len(new.row) + 4 * ROW_OVERHEAD)
    head.owner = quote(new.owner, safe="", errors="surrogatepass")
    if new.parent and (parent := heads.get(new.parent)):
        parent.children += 1
        tx.put(f"head/{new.parent}", parent)
        if len(parent.ancestors) < ANCESTORS_KEPT:
            head.ancestors = [*parent.ancestors, new.parent]
    growth, unseen = new.contents.save(tx)
    head.size += _index(tx, new.owner, new.name, new.to_index(unseen))
    tx.put(f"turn/{new.name}", new.row)
    _enqueue(tx, new.name, head, now)
    _grow(tx, head, growth + head.size)
    return int(tx.get("size"))


def load(tx: Transaction, name: str, cutoff: float) -> Json | None:
    turn = tx.get(f"turn/{name}") if _live(tx, [name], cutoff) else None
    if turn is None or (output := load_items(tx, turn["output"])) is None:
        return None
    bodies = rows_of(tx, "body", turn["shared"].values())
    if any(body not in bodies for body in turn["shared"].values()):
        return None
    return {**turn["response"], "output": output, **{field: bodies[body] for field, body in turn["shared"].items()}}


def conversation(tx: Transaction, name: str, cutoff: float, own_output: bool) -> tuple[Listing, Listing] | None:
    """The listing of the whole chain, and the last turn's inputs; None if any part is missing."""
    chain, head = [name], _live(tx, [name], cutoff).get(name)
    while head and head.ancestors:
        chain += reversed(head.ancestors)
        head = _heads(tx, chain[-1:]).get(chain[-1])
    if head is None or len(turns := rows_of(tx, "turn", chain)) < len(chain):
        return None
    if not own_output:
        turns[name]["output"] = []
    oldest_first = [turns[link] for link in reversed(chain)]
    if (inputs := input_listings(tx, oldest_first)) is None:
        return None
    listing = [entry for turn, own in zip(oldest_first, inputs, strict=True) for entry in own + turn["output"]]
    return listing, inputs[-1]


def find_items(
    tx: Transaction, owner: str, ids: list[str], cutoff: float, limits: Limits
) -> tuple[dict[str, Json], set[str]]:
    """The items that are known, and the turns that hold them."""
    by_name = {digest(owner, item_id): item_id for item_id in ids}
    places = rows_of(tx, "item", by_name)
    live = _live(tx, {turn for turn, _ in places.values()}, cutoff)
    sizes = body_sizes(tx, {body for turn, body in places.values() if turn in live})
    bodies = get_within(tx, {f"body/{body}": size for body, size in sizes.items()}, limits)
    found = {
        by_name[name]: {"id": by_name[name], **bodies[f"body/{body}"]}
        for name, (turn, body) in places.items()
        if turn in live and f"body/{body}" in bodies
    }
    return found, set(live)


def index_inputs(tx: Transaction, owner: str, name: str, inputs: Listing) -> None:
    if (head := _heads(tx, [name]).get(name)) and (growth := _index(tx, owner, name, inputs)):
        head.size += growth
        tx.put(f"head/{name}", head)
        _grow(tx, head, growth)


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
    """The place of a turn that has expired or must make room. Room is made by the owner that has most."""
    oldest = _first_place(tx, "queue/", spared)
    if oldest is None or int(oldest.split("/")[1]) <= cutoff * 1000:
        return oldest
    if (size := tx.get("size") or 0) <= max_bytes:
        return None
    shares = tx.get_many(tx.names("share/"))
    if size - sum(shares.values()) >= max(shares.values(), default=0):
        return oldest  # Most of the store is in no share.
    largest = max(shares, key=shares.__getitem__).removeprefix("share/")
    return _first_place(tx, f"owned/{largest}/", spared)


def _first_place(tx: Transaction, queue: str, spared: str | None) -> str | None:
    return next((place for place in tx.names(queue, limit=2) if place.rpartition("/")[2] != spared), None)


def drop(tx: Transaction, place: str) -> None:
    """Takes a turn out of the queues, and removes it unless others continue from it."""
    tx.delete([place])
    name = place.rpartition("/")[2]
    head = _heads(tx, [name]).get(name)
    if head is None:
        return
    tx.delete(_places(name, head))
    if head.children:
        head.queued = False
        tx.put(f"head/{name}", head)
    else:
        _remove(tx, name, head)


def lineage(rows: list[str], tx: Transaction) -> list[tuple[str, Json, str | None]]:
    """For each of these `turn/` rows: the turn's name, its row, and the turn that it continues."""
    turns = rows_of(tx, "turn", [row.removeprefix("turn/") for row in rows])
    heads = _heads(tx, turns)
    return [(name, turns[name], head.ancestors[-1] if head.ancestors else None) for name, head in heads.items()]


def erase(name: str, tx: Transaction) -> bool:
    """Removes a turn at once. Those that continue from it then miss, until they are erased too."""
    if head := _heads(tx, [name]).get(name):
        tx.delete(_places(name, head))
        _remove(tx, name, head)
    return head is not None


def _remove(tx: Transaction, name: str, head: Head) -> None:
    freed = head.size
    if turn := tx.get(f"turn/{name}"):
        [inputs] = input_listings(tx, [turn]) or [[]]
        listing = inputs + turn["output"]
        places = rows_of(tx, "item", {digest(turn["owner"], item_id) for item_id, _ in listing if item_id})
        tx.delete(f"item/{item}" for item, (holder, _) in places.items() if holder == name)
        freed += release(tx, {*(body for _, body in turn["input"] + turn["output"]), *turn["shared"].values()})
    tx.delete([f"head/{name}", f"turn/{name}"])
    _grow(tx, head, -freed)
    for parent_name, parent in _heads(tx, head.ancestors[-1:]).items():
        parent.children -= 1
        tx.put(f"head/{parent_name}", parent)
        if not parent.children and not parent.queued:
            _enqueue(tx, parent_name, parent, parent.used)


def _index(tx: Transaction, owner: str, turn: str, listing: Listing) -> int:
    """An id stays with the turn that first had it. Returns the bytes added."""
    places = {digest(owner, item_id): [turn, body] for item_id, body in listing if item_id}
    unknown = places.keys() - rows_of(tx, "item", places).keys()
    for name in unknown:
        tx.put(f"item/{name}", places[name])
    return len(unknown) * ROW_OVERHEAD


def _enqueue(tx: Transaction, name: str, head: Head, used: float) -> None:
    tx.delete(_places(name, head))
    head.used, head.queued = used, True
    for place in _places(name, head):
        tx.put(place, 0)
    tx.put(f"head/{name}", head)


def _places(name: str, head: Head) -> list[str]:
    queues = ["queue"] if head.owner is None else ["queue", f"owned/{head.owner}"]
    return [f"{queue}/{int(head.used * 1000):015d}/{name}" for queue in queues]


def _grow(tx: Transaction, head: Head, size: int) -> None:
    tx.put("size", (tx.get("size") or 0) + size)
    if head.owner is None:
        return
    row = f"share/{head.owner}"
    # A turn can free a body that came in with a turn that was in no share.
    if (share := (tx.get(row) or 0) + size) > 0:
        tx.put(row, share)
    else:
        tx.delete([row])


def _live(tx: Transaction, names: Iterable[str], cutoff: float) -> dict[str, Head]:
    heads = _heads(tx, names).items()
    return {name: head for name, head in heads if not head.deleted and (head.children or head.used > cutoff)}


def _heads(tx: Transaction, names: Iterable[str]) -> dict[str, Head]:
    return {name: Head(**row) for name, row in rows_of(tx, "head", names).items()}
