"""Talks to the OpenID Connect provider, and checks its tokens with PyJWT. Only single sign-on imports this."""

import asyncio
import hashlib
import math
import re
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote_plus, urljoin

import aiohttp
import jwt
import orjson
import structlog

from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.keys import KeyRefused
from oci_proxy.settings.sso import SingleSignOn, secure_url
from oci_proxy.state.directory import Person

TIMEOUT = 5
MAX_REPLY_BYTES = 1 << 20
CLOCK_LEEWAY = 30
MIN_FETCH_GAP = 2  # However many forged tokens arrive, the provider is asked no more often.
KEYS_FRESH_FOR = 300
KEYS_USABLE_FOR = 24 * 3600  # while the provider cannot be reached
MAX_NAME = 64

log = structlog.get_logger()


class Provider:
    """One provider under one version of the settings."""

    def __init__(self, settings: SingleSignOn, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings = settings
        self.clock = clock
        usual = f"{(settings.issuer or '').rstrip('/')}/.well-known/openid-configuration"
        self._discovery_url = settings.discovery_url or usual
        self._metadata: Json = {}
        self._keys: list[Json] = []
        self._fetched = self._tried = -math.inf
        self._problem: str | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._tls: ssl.SSLContext | bool = True
        if settings.ca_file:
            self._tls = ssl.create_default_context(cafile=settings.ca_file)

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def endpoint(self, name: str) -> str:
        await self._require_keys()
        try:
            return self._address(self._metadata, name)
        except (ValueError, LookupError, TypeError):
            raise _unavailable(f"it names no secure {name}") from None

    async def verify(self, token: str, audience: Sequence[str]) -> Json:
        """The claims of a token that is signed by the provider, is meant for `audience` and is in date."""
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in self.settings.algorithms:
                raise KeyRefused("The token's algorithm is not accepted (sso.algorithms).")
            await self._require_keys()
            if (claims := self._decode(token, header, audience)) is None:
                # The provider may have a new key, and some give it the id of the old one.
                await self._fetch_soon()
                claims = self._decode(token, header, audience)
        except jwt.PyJWTError as error:
            raise KeyRefused(f"The token is not valid: {str(error)[:100].rstrip('.')}.") from None
        if claims is None:
            raise _unavailable(self._problem) if self._problem else KeyRefused("The token's signature is not valid.")
        return claims

    async def redeem(self, code: str, verifier: str, redirect_uri: str, nonce: str) -> Json:
        """The claims of whoever was given this authorization code."""
        settings, client = self.settings, self.settings.client_id or ""
        url, headers = await self.endpoint("token_endpoint"), {}
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        methods = self._metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
        if not settings.client_secret:
            form["client_id"] = client
        elif "client_secret_basic" in methods:
            secret = settings.client_secret.get_secret_value()
            headers["Authorization"] = aiohttp.encode_basic_auth(quote_plus(client), quote_plus(secret))
        else:
            form |= {"client_id": client, "client_secret": settings.client_secret.get_secret_value()}
        tokens = await self._call(url, headers, form | {"redirect_uri": redirect_uri})
        claims = await self.verify(str(tokens.get("id_token")), [client])
        if claims.get("nonce") != nonce or claims.get("azp", client) != client:
            raise KeyRefused("The token belongs to another sign-in.")
        if self.groups_in(claims) is None and self._metadata.get("userinfo_endpoint"):
            bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
            more = await self._call(await self.endpoint("userinfo_endpoint"), bearer)
            if more.get("sub") == claims["sub"]:
                return more | claims
        return claims

    def groups_in(self, claims: Json) -> set[str] | None:
        """None if the token does not say."""
        found: Any = claims
        path = self.settings.groups_claim
        for step in [path] if path in claims else path.split("."):
            found = found.get(step) if isinstance(found, dict) else None
        if found is None:
            return None
        groups = found if isinstance(found, list) else [found]
        return {str(group.get("name") if isinstance(group, dict) else group) for group in groups}

    def person_in(self, claims: Json) -> Person:
        """A person is their issuer and subject. A name, which they may be able to change, gives no rights."""
        settings = self.settings
        digest = hashlib.sha256(ascii((settings.issuer, claims["sub"])).encode()).hexdigest()
        written = str(claims.get(settings.name_claim) or claims["sub"]).strip()[:MAX_NAME]
        name = re.sub(r"[^\w@.+' |-]", "_", written) or digest[:8]
        groups = (self.groups_in(claims) or set()) & {*settings.teams, *settings.admin_groups}
        issued = float(claims.get("iat") or time.time())
        return Person(id=f"person_{digest[:32]}", name=name, groups=sorted(groups), as_of=issued)

    def _address(self, metadata: Json, name: str) -> str:
        """Oracle's documentation shows these as paths, with no host."""
        return secure_url(urljoin(self._discovery_url, metadata[name]))

    def _decode(self, token: str, header: Json, audience: Sequence[str]) -> Json | None:
        """None if no known key has signed it."""
        for key in self._keys:
            if header.get("kid", key.get("kid")) != key.get("kid") or key.get("alg", header["alg"]) != header["alg"]:
                continue
            try:
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, header["alg"]),
                    self.settings.algorithms,
                    options={"require": ["exp", "iss", "aud", "sub"]},
                    audience=audience,
                    issuer=[self.settings.issuer or ""],
                    leeway=CLOCK_LEEWAY,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                continue
        return None

    async def _require_keys(self) -> None:
        age = self.clock() - self._fetched
        if age > KEYS_FRESH_FOR:
            fetching = self._start_fetch()
            if age > 2 * KEYS_FRESH_FOR and (age > KEYS_USABLE_FOR or not self._problem):
                await asyncio.shield(fetching)
            if self.clock() - self._fetched > KEYS_USABLE_FOR:
                raise _unavailable(self._problem)

    async def _fetch_soon(self) -> None:
        if not self._problem:
            await asyncio.shield(self._start_fetch())
        else:
            self._start_fetch()

    def _start_fetch(self) -> asyncio.Task[None]:
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(self._tried + MIN_FETCH_GAP - self.clock(), 0))
        self._tried = self.clock()
        issuer, url = self.settings.issuer, self._discovery_url
        try:
            metadata = await self._call(url, {})
            if metadata.get("issuer") != issuer:
                raise _unavailable(f"it calls itself {str(metadata.get('issuer'))[:200]!r}, which is not sso.issuer")
            keys = (await self._call(self._address(metadata, "jwks_uri"), {}))["keys"]
            self._keys = [key for key in keys if key.get("use", "sig") == "sig"]
        except ProxyError as error:
            self._problem = (error.details or {})["cause"]
        except (ValueError, LookupError, TypeError, AttributeError):
            self._problem = "it publishes no signing keys at a secure address"
        else:
            self._metadata, self._fetched, self._problem = metadata, self.clock(), None
            return
        log.error("sso_unavailable", url=url, cause=self._problem)

    async def _call(self, url: str, headers: dict[str, str], form: dict[str, str] | None = None) -> Json:
        body = bytearray()
        try:
            async with (
                aiohttp.ClientSession(
                    timeout=aiohttp.ClientTimeout(TIMEOUT), trust_env=url.startswith("https")
                ) as http,
                http.request(
                    "POST" if form else "GET", url, headers=headers, data=form, ssl=self._tls, allow_redirects=False
                ) as reply,
            ):
                async for piece in reply.content.iter_any():
                    if len(body := body + piece) > MAX_REPLY_BYTES:
                        raise _unavailable(f"its reply is larger than {MAX_REPLY_BYTES} bytes")
            found = orjson.loads(body)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unavailable(f"it could not be reached ({type(error).__name__})") from None
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise _unavailable(f"it answered {reply.status}, with no JSON object")
        if reply.status != 200:
            raise _unavailable(f"it answered {reply.status} ({str(found.get('error', 'no cause'))[:60]})")
        return found


def _unavailable(cause: str | None) -> ProxyError:
    message = f"The sign-on provider cannot be used: {cause}."
    return ProxyError(503, message, code="sso_unavailable", headers={"Retry-After": "2"}, details={"cause": cause})
