"""A real OpenID Connect provider on loopback, and a browser that signs in through it."""

import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import aiohttp
import jwt
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

CLIENT = "oci-proxy"
CONSOLE = {"X-OCI-Proxy-Console": "1"}


class IdentityProvider:
    """oidc-provider-mock, at an address that stays when it restarts with a new signing key."""

    def __init__(self):
        self.server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.is_down, self.paths, self.token_forms = False, [], []
        self.restart()

    def restart(self):
        import oidc_provider_mock
        from flask import request
        from oidc_provider_mock._storage import storage

        self.app = oidc_provider_mock.app(require_nonce=True)

        @self.app.before_request
        def note():
            if request.path == "/oauth2/token":
                self.token_forms.append(request.form.to_dict())

        with self.app.test_request_context():
            self.app.preprocess_request()
            key = storage.jwk.as_dict(is_private=True)
        self.kid, self.key = key.get("kid"), RSAKey.import_key(key)

    def token(self, subject="ann", groups=("research",), *, algorithm="RS256", key=None, **claims):
        """Signed with the provider's own key, for the claims that it would never issue."""
        now = time.time()
        usual = {"iss": self.url, "aud": CLIENT, "sub": subject, "iat": now, "exp": now + 600, "groups": groups}
        claims = usual | {"email": f"{subject}@example.com"} | claims
        signer = None if algorithm == "none" else key or self.key.private_key
        headers = {"kid": self.kid} if self.kid else None
        return jwt.encode(
            {name: claims[name] for name in claims if claims[name] is not None}, signer, algorithm, headers
        )

    def _serve(self, environ, start_response):
        self.paths.append(environ["PATH_INFO"])
        if self.is_down:
            start_response("502 Bad Gateway", [])
            return [b""]
        return self.app(environ, start_response)


@contextmanager
def running_provider():
    provider = IdentityProvider()
    thread = threading.Thread(target=provider.server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield provider
    finally:
        provider.server.shutdown()
        thread.join()


class Browser:
    """Keeps the proxy's cookies. A test says which replica gets each step."""

    def __init__(self, provider):
        self.provider, self.cookies, self.asked = provider, {}, {}

    async def request(self, proxy, method, path, headers=CONSOLE, **options):
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}
        result = await proxy.request(method, path, headers=headers | cookie, allow_redirects=False, **options)
        for line in result.headers.getall("Set-Cookie", ()):
            name, _, value = line.partition(";")[0].partition("=")
            self.cookies[name] = value
        return result

    async def authorize(self, proxy, subject, groups):
        """Returns the path to which the provider sends the browser back."""
        url = (await self.request(proxy, "GET", "/auth/login?here", {})).headers["Location"]
        self.asked = {name: values[0] for name, values in parse_qs(urlsplit(url).query).items()}
        async with aiohttp.ClientSession() as http:
            await http.put(
                f"{self.provider.url}/users/{subject}", json={"email": f"{subject}@example.com", "groups": groups}
            )
            reply = await http.post(url, data={"sub": subject}, allow_redirects=False)
        assert reply.status == 302, (await reply.text())[-1500:]
        back = urlsplit(reply.headers["Location"])
        return f"{back.path}?{back.query}"

    async def finish(self, proxy, path):
        """Returns where the browser ends up."""
        return unquote((await self.request(proxy, "GET", path, {})).headers["Location"])

    async def sign_in(self, proxy, subject="ann", groups=("research",)):
        return await self.finish(proxy, await self.authorize(proxy, subject, groups))
