"""Who may call: keys, the rules for having none, and CORS."""

from aiohttp import web

from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.server.route import Access
from oci_proxy.settings import ApiKey, Settings
from oci_proxy.settings.addresses import is_loopback

_KEY_HEADERS = ("x-api-key", "api-key")
_FORWARDING_HEADERS = ("forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip")


def authenticate(request: web.Request, config: ConfigSnapshot, access: Access) -> ApiKey | None:
    """The caller's key, or None where none is needed. Raises if the caller may not go on."""
    if access == "open":
        return None
    if not config.settings.api_keys:
        if access == "admin" or not config.settings.allow_unauthenticated:
            _require_local(request, config.settings)
        return None
    key = config.keyring.authenticate(_offered_secrets(request))
    if access == "admin" and not key.admin:
        raise ProxyError(403, "This route needs a key with `admin: true`.", code="admin_required")
    return key


def _offered_secrets(request: web.Request) -> list[str]:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = [bearer if scheme.lower() == "bearer" else "", *map(request.headers.get, _KEY_HEADERS)]
    return [secret for secret in offered if secret]


def _require_local(request: web.Request, settings: Settings) -> None:
    """Without keys, neither a web page nor a reverse proxy may lend a stranger the loopback address."""
    headers = request.headers
    origin = headers.get("origin")
    if not is_loopback(headers.get("host", "")):
        problem = "its Host is not a loopback address"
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
        headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
        headers["Access-Control-Allow-Headers"] = asked if asked and asked.isascii() else "authorization, content-type"
        headers["Access-Control-Max-Age"] = "3600"
    return headers
