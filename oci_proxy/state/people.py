"""People who come in by single sign-on: what is known of them, their sessions and their own keys."""

import hashlib
import re
from datetime import timedelta

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.settings.values import parse_moment
from oci_proxy.state import directory
from oci_proxy.state.directory import KEYS, PEOPLE, Person, StoredKey, moment
from oci_proxy.state.registry import MAX_ROWS, Registry, not_found, require_known
from oci_proxy.state.store import Transaction

OWN_KEY_FIELDS = ("name", "models", "expires", "requests_per_minute", "tokens_per_minute", "max_concurrent", "budget")
SESSIONS = "sessions/"
MAX_SESSIONS = 20  # for one person


def list_people(registry: Registry) -> list[Json]:
    sso = registry.settings.sso
    return [
        person.model_dump(exclude={"as_of"})
        | {"team": sso.team_for(person.groups), "admin": sso.is_admin(person.groups)}
        for person in sorted(directory.read_all(registry.tx, PEOPLE), key=lambda person: person.name)
    ]


def is_news(person: Person, known: Person | None) -> bool:
    """An older token must not undo what a newer one said."""
    return not known or (person.as_of >= known.as_of and (person.name, person.groups) != (known.name, known.groups))


def note_person(registry: Registry, person: Person) -> None:
    known = directory.read(registry.tx, PEOPLE + person.id)
    if not known and len(registry.tx.names(PEOPLE)) >= MAX_ROWS:
        raise ProxyError(409, f"The store holds at most {MAX_ROWS} people. An admin can delete some.", code="too_many")
    if is_news(person, known):
        registry.record("update" if known else "create", person, known)


def delete_person(registry: Registry, person_id: str) -> Json:
    if not (person := directory.read(registry.tx, PEOPLE + person_id)):
        raise not_found("person", person_id)
    for key in _keys_of(registry, person_id):
        registry.delete_key(key.name)
    registry.tx.delete([SESSIONS + person_id])
    registry.record("delete", person, person)
    return {"name": person.name, "deleted": True}


def own_keys(registry: Registry, person_id: str) -> list[Json]:
    return [registry.show_key(key) for key in _keys_of(registry, person_id)]


def create_own_key(registry: Registry, person_id: str, fields: Json) -> Json:
    require_known(fields, OWN_KEY_FIELDS)
    sso, label = registry.settings.sso, fields.get("name")
    if not (person := directory.read(registry.tx, PEOPLE + person_id)):
        raise not_found("person", person_id)
    if not isinstance(label, str) or not re.fullmatch(r"\w[\w .-]{0,31}", label.strip()):
        raise BadRequest("name: must be 1 to 32 letters, digits, spaces, dots or dashes.", "name")
    if len(_keys_of(registry, person_id)) >= sso.max_keys:
        raise ProxyError(409, f"A person may have at most {sso.max_keys} keys (sso.max_keys).", code="too_many")
    latest = moment(registry.tx.now) + timedelta(days=sso.key_days)
    try:
        expires = parse_moment(str(fields["expires"])) if fields.get("expires") else latest
    except ValueError as error:
        raise BadRequest(f"expires: {error}.", "expires") from None
    if expires > latest:
        raise BadRequest(f"expires: must be within {sso.key_days} days (sso.key_days).", "expires")
    return registry.create_key(fields | {"name": f"{person.name}:{label.strip()}", "expires": expires}, person_id)


def require_own(registry: Registry, person_id: str, name: str) -> str:
    """Another's key looks the same as none."""
    key = directory.read(registry.tx, KEYS + name)
    if not key or key.person != person_id:
        raise not_found("key", name)
    return name


def open_session(tx: Transaction, person_id: str, secret: str, seconds: float) -> None:
    sessions = (tx.get(SESSIONS + person_id) or {}) | {_hashed(secret): tx.now + seconds}
    tx.put(SESSIONS + person_id, dict(list(sessions.items())[-MAX_SESSIONS:]), expires=max(sessions.values()))


def has_session(tx: Transaction, person_id: str, secret: str) -> bool:
    return bool((tx.get(SESSIONS + person_id) or {}).get(_hashed(secret), 0) > tx.now)


def close_session(tx: Transaction, person_id: str, secret: str) -> None:
    sessions = tx.get(SESSIONS + person_id) or {}
    if end := sessions.pop(_hashed(secret), None):
        tx.put(SESSIONS + person_id, sessions, expires=max(sessions.values(), default=end))


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _keys_of(registry: Registry, person_id: str) -> list[StoredKey]:
    # Only the rows that mention the person are parsed.
    rows = registry.tx.fetch(registry.tx.names(KEYS))
    keys = (directory.read(registry.tx, name) for name in sorted(rows) if person_id.encode() in rows[name])
    return [key for key in keys if key and key.person == person_id]
