"""The console's sign-in: the authorization code flow with PKCE.

The state, the nonce and the verifier all derive from one secret in the browser's cookie. Any worker can therefore
finish a sign-in, and starting one stores nothing.
"""

import hashlib
import hmac
import secrets
from base64 import urlsafe_b64encode
from urllib.parse import quote

from aiohttp import web
from yarl import URL

from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.keys import KeyRefused
from oci_proxy.server.access import note_refusal
from oci_proxy.server.context import GATEWAY, RECORD
from oci_proxy.server.replies import NO_STORE, private_response
from oci_proxy.server.route import Route
from oci_proxy.server.sign_on import CONSOLE_HEADER, SIGN_ON
from oci_proxy.state import people
from oci_proxy.state.directory import HEAD

CALLBACK = "/auth/callback"
SIGN_IN_SECONDS = 600


async def config(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    return private_response({"sso": bool(gateway.settings.sso.public_url), "keys_required": gateway.keys.are_required})


async def login(request: web.Request) -> web.Response:
    sign_on, settings = request.app[SIGN_ON], request.app[GATEWAY].settings.sso
    sign_on.require_sign_in()
    if "here" not in request.query:  # The cookie must be set on the host that the provider returns to.
        return _redirect(f"{settings.public_url}/auth/login?here")
    try:
        endpoint = await sign_on.provider.endpoint("authorization_endpoint")
    except ProxyError as error:
        return _failed(request, error)
    secret = secrets.token_hex(32)
    query = {
        "response_type": "code",
        "client_id": settings.client_id or "",
        "redirect_uri": f"{settings.public_url}{CALLBACK}",
        "scope": " ".join(dict.fromkeys(["openid", *settings.scopes])),
        "state": _derived(secret, "state"),
        "nonce": _derived(secret, "nonce"),
        "code_challenge": _hashed(_derived(secret, "verifier")),
        "code_challenge_method": "S256",
    }
    response = _redirect(str(URL(endpoint).update_query(query)))
    _set_cookie(request, response, "sign-in", secret, SIGN_IN_SECONDS)
    return response


async def callback(request: web.Request) -> web.Response:
    request.app[SIGN_ON].require_sign_in()
    seconds = int(request.app[GATEWAY].settings.sso.session_hours * 3600)
    try:
        session = await _open_session(request, seconds)
    except ProxyError as error:
        return _failed(request, error)
    response = _redirect("/")
    _set_cookie(request, response, "sign-in", "", 0)
    _set_cookie(request, response, "session", session, seconds)
    return response


async def logout(request: web.Request) -> web.Response:
    if CONSOLE_HEADER not in request.headers:
        raise ProxyError(403, "Signing out needs the header X-OCI-Proxy-Console.", code="header_required")
    if session := request.app[SIGN_ON].session_in(request):
        await request.app[GATEWAY].state.executor("admin").write(lambda tx: people.close_session(tx, *session), HEAD)
    response = web.Response(status=204)
    _set_cookie(request, response, "session", "", 0)
    return response


async def _open_session(request: web.Request, seconds: int) -> str:
    gateway, sign_on, query = request.app[GATEWAY], request.app[SIGN_ON], request.query
    secret, state = request.cookies.get(sign_on.cookie_name("sign-in"), ""), query.get("state", "")
    if not (secret and (secret + state).isascii() and hmac.compare_digest(_derived(secret, "state"), state)):
        raise KeyRefused("This sign-in was not started in this browser, or it took too long. Try again.")
    if not query.get("code"):
        raise KeyRefused(f"The provider did not sign you in ({query.get('error', 'no code')[:60]}).")
    redirect_uri = f"{gateway.settings.sso.public_url}{CALLBACK}"
    verifier, nonce = _derived(secret, "verifier"), _derived(secret, "nonce")
    claims = await sign_on.provider.redeem(query["code"], verifier, redirect_uri, nonce)
    key, session = await sign_on.admit(claims, request.remote, is_sign_in=True), secrets.token_hex(32)
    await gateway.state.executor("admin").write(lambda tx: people.open_session(tx, key.id, session, seconds), HEAD)
    return f"{key.id}.{session}"


def _failed(request: web.Request, error: ProxyError) -> web.Response:
    """A browser is sent back to the console, which shows the cause."""
    note_refusal(request, request[RECORD], error)
    request[RECORD].error = error.copy()
    return _redirect(f"/#sign_in_error={quote(error.message, errors='replace')}")


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location} | NO_STORE)


def _set_cookie(request: web.Request, response: web.Response, purpose: str, value: str, seconds: int) -> None:
    sign_on = request.app[SIGN_ON]
    name = sign_on.cookie_name(purpose)
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="Lax", secure=sign_on.is_secure)


def _derived(secret: str, purpose: str) -> str:
    return _hashed(f"{purpose}:{secret}")


def _hashed(text: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


ROUTES = tuple(
    Route(method, path, handler, "console", "open", prefixed=False)
    for method, path, handler in (
        ("GET", "/auth/config", config),
        ("GET", "/auth/login", login),
        ("GET", CALLBACK, callback),
        ("POST", "/auth/logout", logout),
    )
)
