"""Removes what one key, or one of a key's end users, has stored. The bill keeps its sums but not the users' names.

It works in many small transactions, so that a running proxy is never held up, and it can be run again after a failure.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson

from oci_proxy.state import allowance, directory, ledger, response_rows
from oci_proxy.state.batches import BATCH
from oci_proxy.state.limits import KEY_ACCOUNT
from oci_proxy.state.responses import GUARDS
from oci_proxy.state.store import Store, T, Transaction, transact

ERASED_USER = "(erased)"
PAGE_ROWS = 200
STORED_TEAM_ID = re.compile("team_[0-9a-f]{20}")
# The kinds of row of a conversation and of a background response. The first is the head, and the id is in each name.
CONVERSATION = ("conversation", "conversation-item")
BACKGROUND = ("background", "background-response", "background-events")


@dataclass(frozen=True, slots=True)
class Subject:
    """Whose data is erased: that of these owners, or only one end user's part of it."""

    owners: frozenset[str] | None  # None means every owner, and needs a `user`.
    user: str | None = None

    def covers(self, owner: str, *users: str | None) -> bool:
        return (self.owners is None or owner in self.owners) and (self.user is None or self.user in users)


class Eraser:
    """One run over a store. Afterwards, `counts` says how many of each kind of thing were removed."""

    def __init__(self, store: Store, subject: Subject) -> None:
        self.counts: Counter[str] = Counter()
        self._store = store
        self._subject = subject
        self._owners = set(subject.owners or ()) if subject.user is None else set()  # those found to be concerned
        self._teams: set[str] = set()

    def run(self) -> None:
        self._erase_responses()
        self._erase_owned("conversations", CONVERSATION, lambda head: head.get("users", ()))
        self._erase_owned("background responses", BACKGROUND, lambda head: [head.get("user")])
        self._rename_batches_users()
        named = self._ledger_rows()
        self._erase_caches()  # Before the ledger forgets who is concerned, in case this run fails and is repeated.
        self._rename_users(named)

    def _erase_responses(self) -> None:
        """A response that continues an erased one holds its history, so it goes too."""
        doomed, children = [], defaultdict(list)
        for page in pages(self._store, "turn/"):
            for name, turn, parent in self._read(partial(response_rows.lineage, page)):
                children[parent].append(name)
                if self._subject.covers(turn["owner"], turn.get("user"), turn["response"].get("safety_identifier")):
                    doomed.append(name)
                    self._owners.add(turn["owner"])
        while doomed:
            name = doomed.pop()
            doomed += children.pop(name, ())
            self.counts["responses"] += transact(self._store, partial(response_rows.erase, name), GUARDS)

    def _erase_owned(self, noun: str, kinds: tuple[str, ...], users_of: Callable[[Any], list[str]]) -> None:
        def remove(name: str, owner: str, tx: Transaction) -> None:
            place = name.partition("/")[2]
            if head := tx.get(name):
                allowance.charge(tx, owner, -head["size"], head["until"])
            for kind in kinds:
                tx.delete([f"{kind}/{place}", *tx.names(f"{kind}/{place}/")])

        for page in pages(self._store, f"{kinds[0]}/"):
            for name, head in self._read(partial(_even_if_expired, page)).items():
                owner = allowance.owner_in(name)
                if self._subject.covers(owner, *users_of(head)):
                    transact(self._store, partial(remove, name, owner), [allowance.guard_of(owner)])
                    self._owners.add(owner)
                    self.counts[noun] += 1

    def _rename_batches_users(self) -> None:
        """An end user's batch stays with its key. If it is still running, it goes on under the stand-in name."""

        def rename(name: str, tx: Transaction) -> None:
            if batch := tx.get(name):
                tx.put(name, batch | {"end_user": ERASED_USER})

        for page in pages(self._store, BATCH) if self._subject.user else ():
            for name, batch in self._read(partial(Transaction.get_many, names=page)).items():
                if self._subject.covers(batch["owner"], batch["end_user"]):
                    transact(self._store, partial(rename, name), [name])
                    self.counts["end users' names in batches"] += 1

    def _ledger_rows(self) -> dict[str, list[str]]:
        """By owner, the rows that name an end user who is to be forgotten."""
        named = defaultdict(list)
        for page in pages(self._store, ledger.FORMAT_1_HOURS):  # The other rows start the same way.
            for name in page:
                labels = ledger.labels_in(name)
                if self._subject.covers(labels.owner, labels.user):
                    self._owners.add(labels.owner)
                    self._teams.add(labels.team)
                    if labels.user not in ("", ERASED_USER, ledger.OTHER_USERS):
                        named[labels.owner].append(name)
        return named

    def _erase_caches(self) -> None:
        """An entry does not say who asked, so every cache that the subject may have written to is emptied."""
        stored = self._read(lambda tx: directory.read_all(tx, directory.TEAMS))
        teams = self._teams | {team.owner for team in stored if team.name in self._teams}
        if any(teams):
            # The ledger has only a deleted team's name, and its cache only its id. Nobody can use any such cache.
            owners = {allowance.owner_in(name) for page in pages(self._store, "team-cache/") for name in page}
            teams |= set(filter(STORED_TEAM_ID.fullmatch, owners)) - {team.owner for team in stored}
        scopes = [("cache", owner) for owner in self._owners] + [("team-cache", team) for team in teams if team]
        for kind, owner in scopes:
            for page in pages(self._store, f"{allowance.owned(kind, owner)}/"):
                transact(self._store, partial(Transaction.delete, names=page), [kind])
                self.counts["cache entries"] += len(page)

    def _rename_users(self, named: dict[str, list[str]]) -> None:
        def rename(names: list[str], tx: Transaction) -> None:
            for name, counts in tx.get_many(names).items():
                labels = ledger.labels_in(name)._replace(user=ERASED_USER)
                merged = name[: name.index("[")] + orjson.dumps(list(labels)).decode()
                tx.put(merged, ledger.add(tx.get(merged), counts))
                tx.delete([name])

        def unlist(owner: str, tx: Transaction) -> None:
            lists = [name for name in tx.names(ledger.END_USERS) if name.split("/", 2)[2] == owner]
            for name, users in tx.get_many(lists).items():
                tx.put(name, [user for user in users if not self._subject.covers(owner, user)])

        for owner, names in named.items():
            transact(self._store, partial(unlist, owner), [KEY_ACCOUNT + owner])
            for start in range(0, len(names), PAGE_ROWS):
                transact(self._store, partial(rename, names[start : start + PAGE_ROWS]), [KEY_ACCOUNT + owner])
            self.counts["end users' names in the ledger"] += len({ledger.labels_in(name).user for name in names})

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return transact(self._store, work)


def owners_of(store: Store, key: str, is_configured: bool) -> frozenset[str]:
    """The present key of this name or id; or, if there is none, every earlier key of that name."""
    stored = transact(store, lambda tx: directory.read_all(tx, directory.KEYS))
    present = [one.owner for one in stored if one.name == key]
    if is_configured:  # An edit to the config can give it the name of a stored key.
        present.append(key)
    if present:
        return frozenset(present)
    labels = (ledger.labels_in(name) for page in pages(store, ledger.MONTHS) for name in page)
    return frozenset([key, *(one.owner for one in labels if one.key == key)])


def pages(store: Store, prefix: str) -> Iterator[list[str]]:
    start = ""
    while page := transact(store, partial(Transaction.names, prefix=prefix, start=start, limit=PAGE_ROWS)):
        yield page
        start = page[-1].removeprefix(prefix) + "\x01"


def _even_if_expired(names: list[str], tx: Transaction) -> dict[str, Any]:
    tx.now = 0
    return tx.get_many(names)
