"""The audit log: who changed which key, team or limit. An entry is written in the transaction of its change."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from oci_proxy.core.conversation import Json
from oci_proxy.settings import Settings
from oci_proxy.state.directory import moment
from oci_proxy.state.store import Transaction

PREFIX, COUNT = "audit/", "audit-count"
CONFIG = "audit-config"  # what the log last knew of the config
MAX_ENTRIES = 50_000
MAX_PAGE = 1000
FILTERS = ("kind", "name", "actor")
MAX_SEARCHED = 5000  # entries that one filtered page looks at

Action = Literal["create", "update", "rotate", "delete", "unlock"]
Kind = Literal["key", "team", "person", "settings"]
Via = Literal["api", "command", "reload", "start", "sign-in"]
Config = dict[tuple[Kind, str], Json]  # the audited fields, by kind and name


@dataclass(frozen=True, slots=True)
class Actor:
    """Who makes a change, and how."""

    name: str
    via: Via
    address: str | None = None
    id: str | None = None  # the owner of their key, since a name can pass to another


def differences(before: Json, after: Json) -> Json:
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return {name: {"from": before.get(name), "to": after.get(name)} for name in names}


def describe(actor: Actor, action: Action, kind: Kind, name: str, changes: Json) -> Json:
    who = {"actor": actor.name, "actor_id": actor.id, "via": actor.via, "address": actor.address}
    return who | {"action": action, "kind": kind, "name": name, "changes": changes}


def append(tx: Transaction, entry: Json) -> None:
    """Needs the directory's guard."""
    number = (tx.get(COUNT) or 0) + 1
    tx.put(COUNT, number)
    tx.put(_row(number), {"id": number, "time": f"{moment(tx.now):%Y-%m-%dT%H:%M:%SZ}", **entry})
    if number > MAX_ENTRIES:
        tx.delete([_row(number - MAX_ENTRIES)])


def page(tx: Transaction, limit: int, before: int | None, only: dict[str, str]) -> Json:
    """Entries from the newest back. `next` is the `before` of the following page."""
    newest = tx.get(COUNT) or 0
    start, oldest = min(newest, before - 1) if before else newest, max(newest - MAX_ENTRIES + 1, 1)
    numbers = range(start, oldest - 1, -1)[: MAX_SEARCHED if only else limit]
    rows = tx.get_many([_row(number) for number in numbers]).values()
    found = sorted((row for row in rows if only.items() <= row.items()), key=lambda row: -row["id"])[:limit]
    last = found[-1]["id"] if len(found) == limit else min(numbers, default=oldest)
    return {"data": found, "next": last if last > oldest else None}


def config_entries(before: Config, after: Config, via: Via) -> list[Json]:
    actor = Actor("config", via)
    entries = []
    for kind, name in before | after:
        if changes := differences(before.get((kind, name), {}), after.get((kind, name), {})):
            action: Action = "update" if (kind, name) in before else "create"
            if (kind, name) not in after:
                action = "delete"
            if changes.pop("secret", None) and action == "update":
                action = "rotate"
            entries.append(describe(actor, action, kind, name, changes))
    return entries


def recorded_config(tx: Transaction) -> Config | None:
    row = tx.get(CONFIG)
    return None if row is None else {(kind, name): fields for kind, name, fields in row}


def append_config(tx: Transaction, config: Config, via: Via, previous: Config) -> list[Json]:
    """Records how the config differs from the last one recorded, so that of many workers only the first adds entries.

    `previous` stands in for that one in a store that has none.
    """
    recorded = recorded_config(tx)
    entries = config_entries(recorded or previous, config, via)
    if recorded != config:
        tx.put(CONFIG, [[*place, fields] for place, fields in config.items()])
    for entry in entries:
        append(tx, entry)
    return entries


def config_of(settings: Settings) -> Config:
    audited: Config = {}
    for team in settings.teams:
        audited["team", team.name] = team.model_dump(mode="json", exclude_defaults=True)
    for key in settings.api_keys:
        fields = key.model_dump(mode="json", exclude_defaults=True, exclude={"key", "key_hash"})
        # This is enough to notice a new secret, and too little to stand for it.
        audited["key", key.name] = fields | {"secret": hashlib.sha256(key.digest).hexdigest()[:8]}
    audited["settings", "limits"] = settings.limits.model_dump(mode="json")
    audited["settings", "sso"] = settings.sso.model_dump(mode="json", exclude={"client_secret"})
    audited["settings", "access"] = {"allow_unauthenticated": settings.allow_unauthenticated}
    return audited


def _row(number: int) -> str:
    return f"{PREFIX}{number:012d}"
