"""The keys, teams and people that live in the store, and how a worker's copy of them catches up.

One head row names the latest changes. A worker that is up to date reads only that row.
"""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import structlog
from pydantic import BaseModel, ConfigDict

from oci_proxy.settings import ApiKey, Team
from oci_proxy.state.store import Transaction

HEAD = "directory"  # It is also the guard of every change.
KEYS, TEAMS, PEOPLE = "api-key/", "team/", "person/"
REVOKED = "revoked-keys/latest"
MAX_RECENT_CHANGES = 32


class StoredTeam(Team):
    """A team in the store."""

    id: str
    created_at: datetime
    created_by: str

    @property
    def owner(self) -> str:
        return self.id


class StoredKey(ApiKey):
    """A key in the store. Its id outlives a rotation, and is never given to another key."""

    id: str
    disabled: bool = False
    """True refuses it, and keeps its budget and data."""
    hint: str
    team_id: str | None = None  # its team's owner, so that a later team of that name does not get this key
    person: str | None = None  # the id of whoever made it for their own use; it is in their team
    old_hashes: dict[str, float] = {}  # earlier secrets, and the Unix time at which each stops working
    created_at: datetime
    created_by: str
    rotated_at: datetime | None = None

    @property
    def owner(self) -> str:
        return self.id


class Person(BaseModel):
    """Someone who has come in by single sign-on, as their newest token described them."""

    model_config = ConfigDict(defer_build=True)

    id: str
    name: str
    groups: list[str]  # only those that the settings name
    as_of: float


class RevokedKeys(BaseModel):
    """The latest deleted keys, so that a log can name one that is still being sent."""

    model_config = ConfigDict(defer_build=True)

    names: dict[str, str] = {}  # by hash, oldest first


Entry = StoredKey | StoredTeam | Person | RevokedKeys
_KINDS: dict[str, type[Entry]] = {KEYS: StoredKey, TEAMS: StoredTeam, PEOPLE: Person, "revoked-keys/": RevokedKeys}


@dataclass(frozen=True, slots=True)
class Directory:
    """A copy of the rows, by name. A damaged row is None."""

    entries: dict[str, Entry | None] = field(default_factory=dict)
    version: str | None = None
    # True from the first key on, and False after `keys unlock`. None says nothing, as in a store that was wiped.
    is_locked: bool | None = None

    @property
    def has_keys(self) -> bool:
        return any(name.startswith(KEYS) for name in self.entries)


def catch_up(tx: Transaction, known: Directory) -> Directory:
    """Returns `known` itself if nothing has changed."""
    head = tx.get(HEAD) or {"recent": [["", ""]], "size": 0, "is_locked": None}
    versions = [version for version, _ in head["recent"]]
    if known.version == versions[-1]:
        return known
    if known.version in versions:
        names = {name for _, name in head["recent"][versions.index(known.version) + 1 :]}
        entries = {name: entry for name, entry in known.entries.items() if name not in names}
    else:
        names, entries = set(_all_names(tx)), {}
    entries |= {name: _parse(name, row) for name, row in tx.fetch(names).items()}
    # While an import or a change is under way the rows may not match the head, and are then read again.
    return Directory(entries, versions[-1] if len(entries) == head["size"] else None, head["is_locked"])


def save(tx: Transaction, name: str, entry: Entry | None) -> None:
    """Writes or deletes a row, and tells the workers."""
    if entry:
        tx.put(name, entry.model_dump(mode="json", exclude_defaults=True))
    else:
        tx.delete([name])
    announce(tx, name, True if isinstance(entry, StoredKey) else None)


def announce(tx: Transaction, name: str, is_locked: bool | None = None) -> None:
    head = tx.get(HEAD) or {"recent": [], "is_locked": None}
    names = {*_all_names(tx), *(changed for changed in tx.changes if changed.startswith(tuple(_KINDS)))}
    head["size"] = sum(tx.changes.get(one, True) is not None for one in names)
    head["recent"] = [*head["recent"][1 - MAX_RECENT_CHANGES :], [secrets.token_hex(8), name]]
    tx.put(HEAD, head if is_locked is None else head | {"is_locked": is_locked})


def read_all(tx: Transaction, prefix: str) -> list[Any]:
    rows = tx.fetch(tx.names(prefix))
    return [entry for name in sorted(rows) if (entry := _parse(name, rows[name]))]


def read(tx: Transaction, name: str) -> Any:
    row = tx.fetch([name]).get(name)
    return _parse(name, row) if row else None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)


def _all_names(tx: Transaction) -> list[str]:
    return [name for prefix in _KINDS for name in tx.names(prefix)]


def _parse(name: str, row: bytes) -> Entry | None:
    try:
        return _KINDS[name.partition("/")[0] + "/"].model_validate_json(row)
    except ValueError:  # One damaged key must not shut out the others.
        structlog.get_logger().error("state_row_damaged", row=name, advice="delete it, and make it again")
        return None
