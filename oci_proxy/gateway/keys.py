"""Finds the API key that a secret belongs to."""

import hashlib
import hmac
from collections.abc import Sequence

from oci_proxy.core.errors import ProxyError
from oci_proxy.settings import ApiKey, Team


class Keyring:
    """The configured keys. Only hashes are looked up and compared, so timing tells nothing about a secret."""

    def __init__(self, keys: Sequence[ApiKey], teams: Sequence[Team] = ()) -> None:
        self.teams = {team.name: team for team in teams}
        self._keys = {key.digest[:8]: (key.digest, key) for key in keys}

    @property
    def keys(self) -> list[ApiKey]:
        return [key for _, key in self._keys.values()]

    def team_of(self, key: ApiKey | None) -> Team | None:
        return self.teams[key.team] if key and key.team else None

    def authenticate(self, secrets: Sequence[str]) -> ApiKey:
        """The key for the first of the offered secrets that is known. Raises a 401 if none can be used."""
        if not secrets:
            raise _unauthorized("No API key was given. Send it as 'Authorization: Bearer KEY'.")
        for secret in secrets:
            digest = hashlib.sha256(secret.strip().encode(errors="surrogateescape")).digest()
            known, key = self._keys.get(digest[:8], (b"", None))
            if key and hmac.compare_digest(known, digest):
                if key.has_expired:
                    raise _unauthorized(f"This API key expired on {key.expires:%Y-%m-%d}.")
                return key
        raise _unauthorized("The API key is not valid.")


def _unauthorized(message: str) -> ProxyError:
    return ProxyError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})
