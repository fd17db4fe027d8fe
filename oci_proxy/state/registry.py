"""Reads and changes the stored keys, teams and people, for the admin API and the command alike."""

import hashlib
import secrets
from difflib import get_close_matches
from typing import Any, TypeVar

import orjson
from pydantic import ValidationError

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.settings import ApiKey, Settings, Team
from oci_proxy.settings.errors import explain, nearest
from oci_proxy.settings.sections import new_key
from oci_proxy.state import audit, directory
from oci_proxy.state.audit import Action, Actor, Kind
from oci_proxy.state.directory import KEYS, PEOPLE, REVOKED, TEAMS, Person, RevokedKeys, StoredKey, StoredTeam, moment
from oci_proxy.state.store import Transaction

KEY_FIELDS = (*(name for name in ApiKey.model_fields if name not in ("key", "key_hash")), "disabled")
TEAM_FIELDS = tuple(Team.model_fields)
NUMBER_FIELDS = ("requests_per_minute", "tokens_per_minute", "max_concurrent", "budget.tokens", "budget.cost")
MAX_ROWS = 10_000  # of keys, of teams and of people
MAX_ENTRY_BYTES = 16_384
MAX_OVERLAP = 90 * 24 * 3600
MAX_OLD_HASHES = 5
MAX_REVOKED = 500

Stored = TypeVar("Stored", StoredKey, StoredTeam)


class Registry:
    """One transaction's view. A change needs the guard `directory.HEAD`, and leaves its audit entry in `audited`."""

    def __init__(self, tx: Transaction, settings: Settings, actor: Actor) -> None:
        self.tx, self.settings, self.actor = tx, settings, actor
        self.audited: list[Json] = []

    def keys(self, team: str | None = None) -> list[Json]:
        keys = map(self.show_key, [*self.settings.api_keys, *directory.read_all(self.tx, KEYS)])
        found = sorted((key for key in keys if team in (None, key["team"])), key=lambda key: key["name"])
        if team is not None and not found:
            self.team(team)  # A mistyped name must not look like a team with no keys.
        return found

    def key(self, name: str) -> Json:
        return self.show_key(directory.read(self.tx, KEYS + name) or _configured(self.settings.api_keys, "key", name))

    def create_key(self, fields: Json, person: str | None = None) -> Json:
        secret = new_key()
        # A person's usage is found by the start of its owner, even after the key is deleted.
        facts = {"id": f"{person or 'key'}_{secrets.token_hex(10)}", "person": person, **_secret_fields(secret)}
        key = self._checked_key(_merged({}, fields, KEY_FIELDS) | facts | self._origin(), fields)
        self._require_free(KEYS, "key", key.name, self.settings.api_keys)
        self._save("create", "key", None, key)
        return self.show_key(key) | {"key": secret}

    def update_key(self, name: str, patch: Json) -> Json:
        old = self._stored_key(name)
        key = self._checked_key(_merged(old.model_dump(mode="json"), patch, KEY_FIELDS), patch)
        self._save("update", "key", old, key)
        return self.show_key(key)

    def rotate_key(self, name: str, overlap_seconds: Any) -> Json:
        if type(overlap_seconds) not in (int, float) or not 0 <= overlap_seconds <= MAX_OVERLAP:
            raise BadRequest(f"'overlap_seconds' must be a number from 0 to {MAX_OVERLAP}.", "overlap_seconds")
        old, secret = self._stored_key(name), new_key()
        # With no overlap the end is 0, which has passed on every replica's clock.
        end = self.tx.now + overlap_seconds if overlap_seconds else 0
        ends = [*((hashed, min(until, end)) for hashed, until in old.old_hashes.items()), (old.digest.hex(), end)]
        if any(until > self.tx.now for _, until in ends[:-MAX_OLD_HASHES]):
            problem = f"This key has {MAX_OLD_HASHES} earlier secrets that still work. Wait, or rotate with no overlap."
            raise ProxyError(409, problem, code="too_many_secrets")
        facts = {"old_hashes": dict(ends[-MAX_OLD_HASHES:]), "rotated_at": moment(self.tx.now)}
        key = old.model_copy(update=facts | _secret_fields(secret))
        directory.save(self.tx, KEYS + name, key)
        self._audit("rotate", "key", name, {"overlap_seconds": {"from": None, "to": overlap_seconds}})
        return self.show_key(key) | {"key": secret}

    def delete_key(self, name: str) -> Json:
        if not self.tx.fetch([KEYS + name]):
            raise _read_only(self.settings.api_keys, "key", name)
        if key := directory.read(self.tx, KEYS + name):  # A damaged one can be deleted too.
            names = (directory.read(self.tx, REVOKED) or RevokedKeys()).names
            names |= dict.fromkeys([*key.old_hashes, key.digest.hex()], name)
            directory.save(self.tx, REVOKED, RevokedKeys(names=dict(list(names.items())[-MAX_REVOKED:])))
        directory.save(self.tx, KEYS + name, None)
        self._audit("delete", "key", name, audit.differences(_audited(key), {}))
        return {"name": name, "deleted": True}

    def unlock(self) -> Json:
        if self.tx.names(KEYS, limit=1):
            raise ProxyError(409, "The store still has keys. Delete them first.", code="keys_remain")
        directory.announce(self.tx, REVOKED, is_locked=False)
        self._audit("unlock", "settings", "access", {})
        return {"unlocked": True}

    def teams(self) -> list[Json]:
        teams = [*self.settings.teams, *directory.read_all(self.tx, TEAMS)]
        return sorted(map(_show_team, teams), key=lambda team: team["name"])

    def team(self, name: str) -> Json:
        return _show_team(directory.read(self.tx, TEAMS + name) or _configured(self.settings.teams, "team", name))

    def create_team(self, fields: Json) -> Json:
        facts = {"id": f"team_{secrets.token_hex(10)}", **self._origin()}
        team = self._checked(StoredTeam, _merged({}, fields, TEAM_FIELDS) | facts, fields)
        self._require_free(TEAMS, "team", team.name, self.settings.teams)
        self._save("create", "team", None, team)
        return _show_team(team)

    def update_team(self, name: str, patch: Json) -> Json:
        if not (old := directory.read(self.tx, TEAMS + name)):
            raise _read_only(self.settings.teams, "team", name)
        team = self._checked(StoredTeam, _merged(old.model_dump(mode="json"), patch, TEAM_FIELDS), patch)
        self._save("update", "team", old, team)
        return _show_team(team)

    def delete_team(self, name: str) -> Json:
        if not self.tx.fetch([TEAMS + name]):
            raise _read_only(self.settings.teams, "team", name)
        team = directory.read(self.tx, TEAMS + name)
        if team and (members := [key.name for key in directory.read_all(self.tx, KEYS) if key.team_id == team.id]):
            problem = f"The team still has keys, such as {members[0]!r}. Delete them, or move them to another team."
            raise ProxyError(409, problem, code="team_has_keys")
        directory.save(self.tx, TEAMS + name, None)
        self._audit("delete", "team", name, audit.differences(_audited(team), {}))
        return {"name": name, "deleted": True}

    def record(self, action: Action, person: Person, old: Person | None) -> None:
        """Saves or deletes a person."""
        directory.save(self.tx, PEOPLE + person.id, None if action == "delete" else person)
        before = old.model_dump(exclude={"as_of"}) if old else {}
        after = {} if action == "delete" else person.model_dump(exclude={"as_of"})
        self._audit(action, "person", person.name, audit.differences(before, after))

    def show_key(self, key: ApiKey) -> Json:
        facts = ("hint", "person", "created_at", "created_by", "rotated_at")
        shown = {"disabled": False, **dict.fromkeys(facts)} | key.model_dump(mode="json", include={*KEY_FIELDS, *facts})
        shown = {"name": key.name, "id": key.owner, "source": "config", **shown, "overlap_ends": None}
        if isinstance(key, StoredKey):
            shown["source"] = "store"
            if (end := max(key.old_hashes.values(), default=0)) > self.tx.now:
                shown["overlap_ends"] = f"{moment(end):%Y-%m-%dT%H:%M:%SZ}"
            if key.person and (person := directory.read(self.tx, PEOPLE + key.person)):
                shown["team"] = self.settings.sso.team_for(person.groups)
        return shown

    def _stored_key(self, name: str) -> StoredKey:
        key: StoredKey | None = directory.read(self.tx, KEYS + name)
        if not key:
            raise _read_only(self.settings.api_keys, "key", name)
        return key

    def _checked_key(self, values: Json, given: Json) -> StoredKey:
        key = self._checked(StoredKey, values, given)
        if "expires" in given and key.has_expired:
            raise BadRequest(f"expires: {key.expires:%Y-%m-%d %H:%M %Z} has already passed.", "expires")
        if key.person and (key.team or key.admin):
            raise BadRequest("A person's own key is always in that person's team, and is never an admin's.")
        if not key.team:
            key.team = key.team_id = None
        elif "team" in given or "upstreams" in given:
            configured = next((team for team in self.settings.teams if team.name == key.team), None)
            if not (team := configured or directory.read(self.tx, TEAMS + key.team)):
                guesses = get_close_matches(key.team, [one["name"] for one in self.teams()], n=1)
                advice = f"Did you mean {guesses[0]!r}?" if guesses else "Create it first."
                raise BadRequest(f"team: there is no team {key.team[:100]!r}. {advice}", "team")
            if key.upstreams and team.upstreams and set(team.upstreams).isdisjoint(key.upstreams):
                problem = f"upstreams: has none that its team allows. Choose from {', '.join(team.upstreams)}."
                raise BadRequest(problem, "upstreams")
            key.team_id = team.owner if "team" in given else key.team_id
        return key

    def _checked(self, kind: type[Stored], values: Json, given: Json) -> Stored:
        """Only what is `given` is held against the settings, so that an outdated key can still be disabled."""
        name = values.get("name")
        if not isinstance(name, str) or not name.strip(". ") or set(name) & set("/{}"):
            raise BadRequest("name: is required, as text with no slash or brace, since it is used in URLs.", "name")
        budget: Any = given.get("budget")
        if not isinstance(budget, dict | None):
            raise BadRequest('budget: must be an object, such as {"period": "monthly", "tokens": 1000000}.', "budget")
        for field, value in [*given.items(), *((f"budget.{part}", one) for part, one in (budget or {}).items())]:
            if isinstance(value, bool) and field in NUMBER_FIELDS:  # It would be taken for 1 or 0.
                raise BadRequest(f"{field}: must be a number, or null for no limit.", field)
        try:
            entry = kind.model_validate(values)
        except ValidationError as error:
            raise BadRequest(str(explain(error, kind, values))) from None
        try:
            size = len(orjson.dumps(entry.model_dump(mode="json")))
        except (TypeError, ValueError):
            raise BadRequest("A number is too large, or a text is not valid Unicode.") from None
        if size > MAX_ENTRY_BYTES:
            raise BadRequest(f"A {entry.noun} may take at most {MAX_ENTRY_BYTES} bytes as JSON.")
        known = [upstream.name for upstream in self.settings.upstreams]
        if "upstreams" in given and (unknown := [one for one in entry.upstreams or () if one not in known]):
            problem = f"upstreams: {unknown[0]!r} is not an upstream. Choose from {', '.join(known)}."
            raise BadRequest(problem, "upstreams")
        if "budget" in given and entry.budget and entry.budget.cost and not self.settings.prices:
            raise BadRequest("budget.cost: a budget in money needs `prices` in the config.", "budget")
        return entry

    def _require_free(self, prefix: str, noun: str, name: str, configured: list[Any]) -> None:
        if self.tx.fetch([prefix + name]) or any(one.name == name for one in configured):
            raise ProxyError(409, f"There is already a {noun} named {name!r}.", code="name_taken", param="name")
        if len(self.tx.names(prefix)) >= MAX_ROWS:
            raise ProxyError(409, f"The store holds at most {MAX_ROWS} {noun}s.", code="too_many")

    def _origin(self) -> Json:
        return {"created_at": moment(self.tx.now), "created_by": self.actor.name}

    def _save(self, action: Action, kind: Kind, old: Stored | None, new: Stored) -> None:
        if new != old:
            directory.save(self.tx, (KEYS if kind == "key" else TEAMS) + new.name, new)
            self._audit(action, kind, new.name, audit.differences(_audited(old), _audited(new)))

    def _audit(self, action: Action, kind: Kind, name: str, changes: Json) -> None:
        self.audited.append(entry := audit.describe(self.actor, action, kind, name, changes))
        audit.append(self.tx, entry)


def _merged(old: Json, patch: Json, allowed: tuple[str, ...]) -> Json:
    """A JSON merge patch, in which null restores a field's default. Only a budget has fields of its own."""
    require_known(patch, allowed)
    if old and patch.get("name", old["name"]) != old["name"]:
        raise BadRequest("name: cannot be changed.", "name")
    merged = old | patch
    if isinstance(patch.get("budget"), dict):
        merged["budget"] = (old.get("budget") or {}) | patch["budget"]
    return merged


def require_known(fields: Json, allowed: tuple[str, ...]) -> None:
    for name in fields:
        if name not in allowed:
            guess = nearest(name[:100], allowed)
            advice = f"Did you mean {guess!r}?" if guess else f"The fields are {', '.join(allowed)}."
            raise BadRequest(f"The field {name[:40]!r} cannot be set here. {advice}")


def _secret_fields(secret: str) -> Json:
    return {"key_hash": f"sha256:{hashlib.sha256(secret.encode()).hexdigest()}", "hint": f"sk-...{secret[-4:]}"}


def _audited(entry: StoredKey | StoredTeam | None) -> Json:
    fields = {*KEY_FIELDS, *TEAM_FIELDS, "id"}
    return entry.model_dump(mode="json", include=fields, exclude_defaults=True) if entry else {}


def _show_team(team: Team) -> Json:
    source = "store" if isinstance(team, StoredTeam) else "config"
    facts = {"name": team.name, "id": team.owner, "source": source, "created_at": None, "created_by": None}
    return facts | team.model_dump(mode="json")


def _configured(entries: list[Any], noun: str, name: str) -> Any:
    if not (entry := next((one for one in entries if one.name == name), None)):
        raise not_found(noun, name)
    return entry


def _read_only(entries: list[Any], noun: str, name: str) -> ProxyError:
    _configured(entries, noun, name)
    return ProxyError(409, f"The {noun} {name!r} is in the config. Change it there, and reload.", code="read_only")


def not_found(noun: str, name: str) -> ProxyError:
    return ProxyError(404, f"There is no {noun} {name[:100]!r}.", code=f"{noun}_not_found")
