"""The items of stored responses, each kept once for its owner however often it is sent.

body/DIGEST    an item without its id, or a response's instructions or tools
block/DIGEST   the ids and digests of a run of items; its digest begins with a star
uses/DIGEST    [turns and blocks that use that body or block, its size]

An agent sends its whole history every turn. The history is cut into blocks at fixed places, so the same blocks come
again, and a known block costs one hash and one row whatever it holds.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.state.row_shapes import Listing
from oci_proxy.state.store import Transaction

BLOCK_SIZES = (256, 64, 16)  # in items
BLOCK_MARK = "*"
ROW_OVERHEAD = 100  # about what a row takes beside its value


def digest(owner: str, content: str | bytes) -> str:
    """Every name has its owner mixed in, so that nobody can reach another's rows."""
    hasher = hashlib.sha256(f"{len(owner)}:{owner}".encode(errors="surrogatepass"))
    hasher.update(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
    return base64.urlsafe_b64encode(hasher.digest()[:15]).decode()


def rows_of(tx: Transaction, kind: str, names: Iterable[str]) -> dict[str, Any]:
    rows = tx.get_many([f"{kind}/{name}" for name in names])
    return {name[len(kind) + 1 :]: row for name, row in rows.items()}


class Contents:
    """What one turn stores. A block is taken apart only if the store turns out to lack it."""

    def __init__(self, owner: str) -> None:
        self.size = 0
        self._owner = owner
        self._used: set[str] = set()  # by the turn itself
        self._bodies: dict[str, bytes] = {}
        self._blocks: dict[str, tuple[int, list[Json]]] = {}  # where each first begins, and its items
        self._listings: dict[str, Listing] = {}
        self._loose: list[tuple[int, str]] = []  # the place and digest of each input that is in no block

    def add(self, value: Any) -> str:
        name = self._keep(value)
        if name not in self._used:
            self._used.add(name)
            self.size += len(self._bodies[name])
        return name

    def add_items(self, items: list[Json]) -> Listing:
        return [(_given_id(item), self.add(_without_id(item))) for item in items]

    def add_inputs(self, items: list[Json], loose: int) -> Listing:
        """At least the last `loose` items are in no block."""
        listing: Listing = []
        start = 0
        for size in BLOCK_SIZES:
            while start + size <= len(items) - loose:
                run = items[start : start + size]
                text = orjson.dumps(run)
                name = BLOCK_MARK + digest(self._owner, text)
                self._blocks.setdefault(name, (start, run))
                self._used.add(name)
                self.size += len(text)
                listing.append((None, name))
                start += size
        rest = self.add_items(items[start:])
        self._loose = [(place, name) for place, (_, name) in enumerate(rest, start)]
        return listing + rest

    def save(self, tx: Transaction) -> tuple[int, list[tuple[int, str]]]:
        """Returns the bytes added, and the place and digest of each input that the store had not seen."""
        uses = rows_of(tx, "uses", self._used)
        counts, inputs = Counter(self._used), list(self._loose)
        for block in self._blocks.keys() - uses.keys():
            members = [name for _, name in self._take_apart(block)]
            counts.update(set(members))
            inputs += enumerate(members, self._blocks[block][0])
        uses |= rows_of(tx, "uses", counts.keys() - self._used)
        growth = 0
        for name, more in counts.items():
            if name in uses:
                count, size = uses[name]
            else:
                count, size = 0, len(self._bodies[name]) + 2 * ROW_OVERHEAD
                tx.put(_row_name(name), self._bodies[name])
                growth += size
            tx.put(f"uses/{name}", [count + more, size])
        return growth, [(place, name) for place, name in inputs if name not in uses]

    def _take_apart(self, block: str) -> Listing:
        if block not in self._listings:  # A transaction may run twice.
            listing = [(_given_id(item), self._keep(_without_id(item))) for item in self._blocks[block][1]]
            self._listings[block], self._bodies[block] = listing, jsonio.compact(listing)
        return self._listings[block]

    def _keep(self, value: Any) -> str:
        body = jsonio.compact(value)
        name = digest(self._owner, body)
        self._bodies[name] = body
        return name


def release(tx: Transaction, names: Iterable[str]) -> int:
    """Gives up one use of each for every time that it is named, and returns the bytes freed."""
    counts, freed = Counter(names), 0
    members: list[str] = []
    for name, (count, size) in rows_of(tx, "uses", counts).items():
        if count > counts[name]:
            tx.put(f"uses/{name}", [count - counts[name], size])
            continue
        if name.startswith(BLOCK_MARK):
            members += {member for _, member in tx.get(_row_name(name)) or ()}
        tx.delete([f"uses/{name}", _row_name(name)])
        freed += size
    return freed + (release(tx, members) if members else 0)


def input_listings(tx: Transaction, turns: list[Json]) -> list[Listing] | None:
    """Each turn's inputs, one by one and with their ids; None if a block is missing."""
    wanted = {name for turn in turns for _, name in turn["input"] if name.startswith(BLOCK_MARK)}
    blocks = rows_of(tx, "block", wanted)
    if len(blocks) < len(wanted):
        return None
    listings: list[Listing] = []
    for turn in turns:
        entries = [entry for given, name in turn["input"] for entry in blocks.get(name, [(given, name)])]
        ids = _unique_ids([given for given, _ in entries], turn["response"]["id"])
        listings.append([(item_id, name) for item_id, (_, name) in zip(ids, entries, strict=True)])
    return listings


def input_ids(items: list[Json], response_id: str, places: Iterable[int]) -> dict[int, str]:
    """The ids that the inputs at these places have when they are read."""
    given = {place: _given_id(items[place]) for place in places}
    first_places = {}
    if any(given.values()):  # Only then must the whole history be searched for an earlier use of an id.
        first_places = {item["id"]: at for at, item in reversed(list(enumerate(items))) if type(item.get("id")) is str}
    return {
        place: item_id if item_id and first_places[item_id] == place else _made_id(response_id, place)
        for place, item_id in given.items()
    }


def body_sizes(tx: Transaction, names: Iterable[str]) -> dict[str, int]:
    return {name: size - 2 * ROW_OVERHEAD for name, (_, size) in rows_of(tx, "uses", names).items()}


def load_items(tx: Transaction, listing: Listing) -> list[Json] | None:
    wanted = {name for _, name in listing}
    bodies = rows_of(tx, "body", wanted)
    if len(bodies) < len(wanted):
        return None
    return [{"id": item_id, **bodies[name]} if item_id else {**bodies[name]} for item_id, name in listing]


def _unique_ids(given: list[str | None], response_id: str) -> list[str]:
    """An item with no id, or with one that an earlier item has, is named after its response and its place."""
    ids, taken = [], set()
    for place, item_id in enumerate(given):
        ids.append(item_id if item_id and item_id not in taken else _made_id(response_id, place))
        taken.add(item_id)
    return ids


def _made_id(response_id: str, place: int) -> str:
    return f"item_{response_id.removeprefix('resp_')}_{place}"


def _given_id(item: Json) -> str | None:
    item_id = item.get("id")
    return item_id if type(item_id) is str else None


def _without_id(item: Json) -> Json:
    return {field: value for field, value in item.items() if field != "id"}


def _row_name(name: str) -> str:
    return f"block/{name}" if name.startswith(BLOCK_MARK) else f"body/{name}"
