"""Turns a provider's token, or a console's session, into a person's stand-in key."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.keys import KeyRefused, PersonKey
from oci_proxy.gateway.service import Gateway
from oci_proxy.state import people
from oci_proxy.state.audit import Actor
from oci_proxy.state.store import StoreError

if TYPE_CHECKING:
    from oci_proxy.server.oidc import Provider

# Another site's page can send this header only after a preflight, and those never allow cookies.
CONSOLE_HEADER = "x-oci-proxy-console"


class SignOn:
    """One worker's single sign-on, which follows the settings over a reload."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._provider: Provider | None = None

    @property
    def provider(self) -> "Provider":
        settings = self._gateway.settings.sso
        if not self._provider or (self._provider.settings is not settings and self._provider.settings != settings):
            from oci_proxy.server.oidc import Provider

            self._provider = Provider(settings)
        return self._provider

    def close(self) -> None:
        if self._provider:
            self._provider.close()

    @property
    def is_secure(self) -> bool:
        return (self._gateway.settings.sso.public_url or "").startswith("https:")

    def cookie_name(self, purpose: str) -> str:
        """With that prefix, a browser lets no other host of the domain set the cookie."""
        return f"{'__Host-' if self.is_secure else ''}oci-proxy-{purpose}"

    async def from_token(self, token: str, address: str | None) -> PersonKey:
        provider = self.provider
        claims = await provider.verify(token, provider.settings.audience or [provider.settings.client_id or ""])
        return await self.admit(claims, address, is_sign_in=False)

    async def admit(self, claims: Json, address: str | None, *, is_sign_in: bool) -> PersonKey:
        """Also records a change of groups, which the person's keys and sessions then follow."""
        keys, person = self._gateway.keys, self.provider.person_in(claims)
        known = keys.keyring.people.get(person.id)
        if not known:
            keys.keyring.key_for(person)  # Someone with no access is refused before anything is stored.
        elif not is_sign_in and self.provider.groups_in(claims) is None:
            return keys.keyring.key_for(person)  # A token that leaves groups out does not say that they have changed.
        elif person.as_of < known.as_of:
            person = known
        if is_sign_in or (people.is_news(person, known) and not keys.problem):
            actor = Actor(person.name, "sign-in", address, person.id)
            with suppress(*() if is_sign_in else (StoreError,)):
                await keys.change(lambda registry: people.note_person(registry, person), actor)
        return keys.keyring.key_for(person)

    def session_in(self, request: web.Request) -> tuple[str, str] | None:
        """The person's id and the session's secret."""
        if CONSOLE_HEADER not in request.headers:
            return None
        found = re.fullmatch(
            r"(person_[0-9a-f]{32})\.([0-9a-f]{64})", request.cookies.get(self.cookie_name("session"), "")
        )
        return (found[1], found[2]) if found else None

    async def from_session(self, person_id: str, secret: str) -> PersonKey:
        keys, store = self._gateway.keys, self._gateway.state.executor("admin")
        if person_id not in keys.keyring.people:
            await keys.refresh()
            keys.require_known()
        is_open = await store.read(lambda tx: people.has_session(tx, person_id, secret))
        if not (is_open and (person := keys.keyring.people.get(person_id))):
            raise KeyRefused("The session has ended. Sign in again.", code="session_ended")
        return keys.keyring.key_for(person)

    def require_sign_in(self) -> None:
        if not self._gateway.settings.sso.public_url:
            raise ProxyError(404, "Signing in is not set up (sso.public_url).", code="sso_off")


SIGN_ON = web.AppKey("sign_on", SignOn)
