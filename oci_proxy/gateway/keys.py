"""Finds the key that a secret or an owner belongs to, and its team."""

import hashlib
import math
import time
from collections.abc import Sequence
from typing import assert_never

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import ApiKey, Settings, Team
from oci_proxy.state.directory import Directory, Person, RevokedKeys, StoredKey, StoredTeam


class KeyRefused(ProxyError):
    """A credential was refused. `name` is its key's or person's, if that is known, and is only for the log."""

    def __init__(self, message: str, name: str | None = None, status: int = 401, code: str = "invalid_api_key") -> None:
        super().__init__(status, message, code=code, headers={"WWW-Authenticate": "Bearer"} if status == 401 else {})
        self.name = name


class PersonKey(ApiKey):
    """Stands in for a key while a person calls with a token or a session."""

    id: str

    @property
    def owner(self) -> str:
        return self.id


class Keyring:
    """The keys of the config and the store. Only hashes are looked up, so timing tells nothing about a secret."""

    def __init__(self, settings: Settings, directory: Directory) -> None:
        self._sso = settings.sso
        self._by_digest: dict[bytes, tuple[ApiKey, float]] = {}  # with the time at which that secret stops working
        self._by_owner: dict[str, ApiKey] = {}
        self._revoked: dict[str, str] = {}
        self.people: dict[str, Person] = {}
        self.teams: dict[str, Team] = {}  # by owner
        for entry in directory.entries.values():
            match entry:
                case StoredKey():
                    self._add(entry)
                    self._by_digest |= {bytes.fromhex(old): (entry, end) for old, end in entry.old_hashes.items()}
                case StoredTeam():
                    self.teams[entry.owner] = entry
                case Person():
                    self.people[entry.id] = entry
                case RevokedKeys():
                    self._revoked = entry.names
                case None:
                    pass
                case _:
                    assert_never(entry)
        for key in settings.api_keys:
            self._add(key)
        self.teams |= {team.owner: team for team in settings.teams}
        self._teams_by_name = {team.name: team for team in self.teams.values()}

    @property
    def keys(self) -> list[ApiKey]:
        return list(self._by_owner.values())

    def authenticate(self, secrets: Sequence[str]) -> ApiKey | None:
        """The key for the first of the offered secrets that is known. Raises if that one cannot be used."""
        for secret in secrets:
            digest = hashlib.sha256(secret.strip().encode(errors="surrogateescape")).digest()
            if found := self._by_digest.get(digest):
                key, end = found
                if end <= time.time():
                    raise KeyRefused("This API key has been replaced by a new one.", key.name)
                return _usable(key, "invalid_api_key")
            if name := self._revoked.get(digest.hex()):
                raise KeyRefused("This API key has been deleted.", name)
        return None

    def key_of(self, owner: str) -> ApiKey | None:
        """Raises if there is one, and it cannot be used."""
        if key := self._by_owner.get(owner):
            return _usable(key, "key_revoked")
        return self.key_for(self.people[owner]) if owner in self.people else None

    def key_for(self, person: Person) -> PersonKey:
        """Raises if the person's groups give no access."""
        team, admin = self._sso.team_for(person.groups), self._sso.is_admin(person.groups)
        if not (self._sso.issuer and (team or admin)):
            problem = f"{person.name} is in no group that may use this proxy (sso.teams)."
            raise KeyRefused(problem, person.name, 403, "no_team")
        return PersonKey.model_construct(id=person.id, name=person.name, team=team, admin=admin)

    def team_of(self, key: ApiKey) -> Team | None:
        """Raises if its team is gone, since the key would otherwise be free of that team's rules."""
        if type(key) is StoredKey:
            if key.person:
                if key.person not in self.people:
                    raise KeyRefused("The person who made this key has been deleted.", key.name)
                return self.team_of(self.key_for(self.people[key.person]))
            team = self.teams.get(key.team_id or "")
        else:
            team = self._teams_by_name.get(key.team or "")
        if key.team and not team:
            raise KeyRefused(f"The team {key.team!r} does not exist any more.", key.name, 403, "no_team")
        return team

    def _add(self, key: ApiKey) -> None:
        self._by_digest[key.digest] = key, math.inf
        self._by_owner[key.owner] = key


def _usable(key: ApiKey, code: str) -> ApiKey:
    if key.has_expired:
        raise KeyRefused(f"This API key expired on {key.expires:%Y-%m-%d}.", key.name, code=code)
    if type(key) is StoredKey and key.disabled:
        raise KeyRefused("This API key is disabled.", key.name, code=code)
    return key
