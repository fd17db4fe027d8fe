"""Who may call: keys, tokens and sessions, the rules for having none, and CORS."""

from aiohttp import web

from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.keys import KeyRefused
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.server.route import ADMIN_API, Access
from oci_proxy.server.sign_on import SIGN_ON
from oci_proxy.settings import ApiKey, Settings
from oci_proxy.settings.addresses import is_loopback

_KEY_HEADERS = ("x-api-key", "api-key")
_FORWARDING_HEADERS = ("forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip")


async def authenticate(
    request: web.Request, gateway: Gateway, access: Access, caller: Caller, record: RequestRecord
) -> None:
    """Gives the caller its key and team, where one is needed. Raises if the caller may not go on."""
    if access == "open":
        return
    keys = gateway.keys
    try:
        if not keys.are_required:
            if access == "admin" or not gateway.settings.allow_unauthenticated:
                _require_local(request, gateway.settings, caller)
            return
        secrets = _offered_secrets(request)
        key = keys.keyring.authenticate(secrets) or await _identify_otherwise(request, gateway, secrets)
        if access == "admin" and not key.admin:
            raise KeyRefused("This route needs a key with `admin: true`.", key.name, 403, "admin_required")
        caller.team, caller.key = keys.keyring.team_of(key), key
    except ProxyError as error:
        note_refusal(request, record, error)
        raise


def note_refusal(request: web.Request, record: RequestRecord, error: ProxyError) -> None:
    record.address = request.remote
    record.refused_key = error.name if isinstance(error, KeyRefused) else None


async def _identify_otherwise(request: web.Request, gateway: Gateway, secrets: list[str]) -> ApiKey:
    """For a secret that is not on the keyring: a provider's token, a session, or a key that is only a moment old."""
    keys, sign_on = gateway.keys, request.app[SIGN_ON]
    if gateway.settings.sso.issuer:
        if token := next((secret for secret in secrets if secret.count(".") == 2 and secret.isascii()), None):
            return await sign_on.from_token(token.strip(), request.remote)
        if not secrets and (session := sign_on.session_in(request)):
            return await sign_on.from_session(*session)
    if any(secret.startswith("sk-") for secret in secrets) and not keys.problem:
        await keys.refresh()
        if key := keys.keyring.authenticate(secrets):
            return key
    if secrets or not (gateway.settings.api_keys or gateway.settings.sso.issuer):
        keys.require_known()
    if secrets:
        raise KeyRefused("The API key is not valid.")
    raise KeyRefused("No API key was given. Send it as 'Authorization: Bearer KEY'.")


def _offered_secrets(request: web.Request) -> list[str]:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = [bearer if scheme.lower() == "bearer" else "", *map(request.headers.get, _KEY_HEADERS)]
    return [secret for secret in offered if secret]


def _require_local(request: web.Request, settings: Settings, caller: Caller) -> None:
    """Without keys, neither a web page nor a reverse proxy may lend a stranger the loopback address."""
    headers = request.headers
    origin = headers.get("origin")
    makes_keys = (caller.route or "").startswith(ADMIN_API)
    if not is_loopback(headers.get("host", "")):
        problem = "its Host is not a loopback address"
    elif (makes_keys or not settings.allow_unauthenticated) and not is_loopback(request.remote or "localhost"):
        problem = "it comes from another machine"
    elif origin and makes_keys and not is_loopback(origin):
        problem = "its Origin is not a loopback address"
    elif origin and not is_loopback(origin) and not allows_origin(settings, origin):
        problem = "its Origin is not in `cors_origins`"
    elif any(name in _FORWARDING_HEADERS or name.startswith("x-forwarded-") for name in map(str.lower, headers)):
        problem = "it was forwarded by another proxy"
    else:
        return
    message = f"No API keys are set, so only local requests are served, and {problem}. Set `api_keys`."
    raise ProxyError(403, message, code="local_requests_only")


def allows_origin(settings: Settings, origin: str) -> bool:
    return origin in settings.cors_origins or "*" in settings.cors_origins


def is_preflight(request: web.Request) -> bool:
    return request.method == "OPTIONS" and "access-control-request-method" in request.headers


def cors_headers(request: web.Request, settings: Settings) -> dict[str, str]:
    origin = request.headers.get("origin")
    if not origin or not origin.isascii() or not allows_origin(settings, origin):
        return {"Vary": "Origin"}
    headers = {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*", "Vary": "Origin"}
    if is_preflight(request):
        asked = request.headers.get("access-control-request-headers", "")
        headers["Access-Control-Allow-Methods"] = "GET, POST, PATCH, DELETE"
        headers["Access-Control-Allow-Headers"] = asked if asked and asked.isascii() else "authorization, content-type"
        headers["Access-Control-Max-Age"] = "3600"
    return headers
