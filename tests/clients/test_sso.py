"""Single sign-on, against a real provider package."""

import asyncio
import hashlib
import re
import time
from base64 import urlsafe_b64encode

import pytest
from joserfc.jwk import ECKey
from pydantic import ValidationError

from oci_proxy.gateway import key_service
from oci_proxy.server import oidc
from oci_proxy.server.routes import ROUTES
from oci_proxy.server.sign_on import SIGN_ON
from oci_proxy.settings import Settings
from tests.support.admin import ROOT_KEY, admin, make_key, status_of
from tests.support.proxy import GROK, LLAMA, until
from tests.support.sso import CLIENT, Browser, running_provider


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture(scope="module")
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture
def start(start_proxy, provider, monkeypatch):
    monkeypatch.setattr(oidc, "MIN_FETCH_GAP", 0)
    monkeypatch.setattr(key_service, "MIN_READ_GAP", 0)
    provider.is_down = False
    usual = {
        "issuer": provider.url,
        "client_id": CLIENT,
        "client_secret": "secret",
        "public_url": "https://llm.example.com",
        "teams": {"research": "red", "sales": "blue", "new": "missing"},
        "admin_groups": ["it"],
    }
    teams = [{"name": "red", "models": ["meta.*"]}, {"name": "blue"}]
    return lambda api_keys=(ROOT_KEY,), **sso: start_proxy(sso=usual | sso, teams=teams, api_keys=list(api_keys))


@pytest.fixture
async def proxy(start):
    return await start()


async def test_groups_give_a_team_and_admin(start, provider):
    proxy = await start(api_keys=[])
    token = provider.token(groups=["other", "sales", "research"])
    assert [(await proxy.chat(key=token, model=model)).status for model in (LLAMA, GROK)] == [200, 404]
    me = (await proxy.get("/me", key=token)).json
    assert (me["name"], me["team"]["name"], me["admin"]) == ("ann@example.com", "red", False)
    assert (await proxy.get("/admin/v1/keys", key=provider.token("bob", [{"name": "it"}]))).status == 200
    for groups in (["other"], None, "itinerant", ["new"]):
        assert (await proxy.chat(key=provider.token("eve", groups))).error["code"] == "no_team"
    assert await status_of(proxy, None) == 401


async def test_a_nested_claim_and_a_default_team(start, provider):
    proxy = await start(groups_claim="realm.roles", default_team="blue", audience=["api"])
    tokens = [provider.token("a", realm={"roles": ["research"]}, aud="api"), provider.token("b", aud=["x", "api"])]
    assert [(await proxy.get("/me", key=token)).json["team"]["name"] for token in tokens] == ["red", "blue"]


async def test_wrong_tokens_are_refused(start, provider):
    proxy, now = await start(), time.time()
    head, _, signature = provider.token().split(".")
    for words, token in [
        ("issuer", provider.token(iss="https://other.example")),
        ("issuer", provider.token(iss=provider.url[:-1])),
        ("Audience", provider.token(aud="another-app")),
        ("aud", provider.token(aud=None)),
        ("expired", provider.token(exp=now - 60)),
        ("exp", provider.token(exp=None)),
        ("not yet", provider.token(nbf=now + 600)),
        ("algorithm", provider.token(algorithm="none")),
        ("algorithm", provider.token(algorithm="RS512")),
        ("algorithm", provider.token(algorithm="HS256", key=provider.key.as_der(private=False).hex())),
        ("signature", provider.token(algorithm="ES256", key=ECKey.generate_key().private_key)),
        ("signature", f"{head}.{provider.token(groups=['it']).split('.')[1]}.{signature}"),
        ("not valid", "a.b.c"),
        ("not valid", ".."),
    ]:
        result = await proxy.get("/v1/models", key=token)
        assert result.status == 401 and words in result.error["message"], (words, result.body)
    assert await status_of(proxy, provider.token()) == 200


async def test_signing_keys_are_fetched_once_and_again_when_they_rotate(proxy, provider):
    old = provider.token()
    provider.paths.clear()
    assert set(await asyncio.gather(*(status_of(proxy, old) for _ in range(10)))) == {200}
    assert provider.paths.count("/jwks") == 1
    provider.restart()
    assert [await status_of(proxy, token) for token in (provider.token(), old)] == [200, 401]


async def test_a_provider_that_is_down_lets_in_only_what_its_known_keys_signed(start, provider):
    warm, cold, token = await start(), await start(), provider.token()
    assert await status_of(warm, token) == 200
    provider.is_down = True
    assert (await cold.get("/v1/models", key=token)).error["code"] == "sso_unavailable"
    for age, status in ((3600, 200), (oidc.KEYS_USABLE_FOR + 1, 503)):
        warm.app[SIGN_ON].provider.clock = lambda age=age: time.monotonic() + age
        assert await status_of(warm, token) == status
    provider.is_down = False
    assert await status_of(cold, token) == 200


async def test_a_sign_in_can_start_and_end_on_different_replicas(start, provider):
    one, other, browser = await start(), await start(), Browser(provider)
    assert await browser.finish(one, "/auth/login") == "https://llm.example.com/auth/login?here"
    done = await browser.request(other, "GET", await browser.authorize(one, "ann", ["it"]), {})
    cookie = next(line for line in done.headers.getall("Set-Cookie") if line.startswith("__Host-oci-proxy-session"))
    assert done.headers["Location"] == "/" and all(word in cookie for word in ("HttpOnly", "Secure", "SameSite=Lax"))
    challenge = urlsafe_b64encode(hashlib.sha256(provider.token_forms[-1]["code_verifier"].encode()).digest())
    assert browser.asked["code_challenge"] == challenge.decode().rstrip("=")

    assert (await browser.request(one, "POST", "/admin/v1/teams", json={"name": "x"})).status == 201
    assert (await admin(one, "GET", "audit")).json["data"][0]["actor"] == "ann@example.com"
    kept = dict(browser.cookies)
    assert (await browser.request(other, "POST", "/auth/logout")).status == 204
    browser.cookies = kept
    assert (await browser.request(one, "GET", "/me")).error["code"] == "session_ended"


async def test_another_site_can_neither_use_nor_plant_a_session(proxy, provider):
    ann, eve = Browser(provider), Browser(provider)
    planted = await eve.authorize(proxy, "eve", ["research"])
    assert "not started in this browser" in await ann.finish(proxy, planted)
    own = await ann.authorize(proxy, "ann", ["it"])
    assert "not started in this browser" in await ann.finish(proxy, planted)
    swapped = re.sub(r"state=[^&]+", f"state={ann.asked['state']}", planted)
    assert "another sign-in" in await ann.finish(proxy, swapped)
    assert await ann.finish(proxy, own) == "/"
    assert (await ann.request(proxy, "POST", "/admin/v1/keys", {}, json={"name": "x"})).status == 401
    assert (await ann.request(proxy, "POST", "/auth/logout", {})).status == 403
    assert "in no group" in await eve.sign_in(proxy, "eve", [])


async def test_a_session_ends(start, provider):
    proxy, browser = await start(), Browser(provider)
    await browser.sign_in(proxy)
    assert (await browser.request(proxy, "GET", "/me")).status == 200
    proxy.gateway.state.executor("admin").clock = lambda: time.time() + 8 * 3600 + 1
    assert (await browser.request(proxy, "GET", "/me")).status == 401


async def test_people_manage_their_own_keys_and_see_only_their_own_use(start, provider):
    proxy = await start(max_keys=1)
    ann, namesake = provider.token(), provider.token("bob", email="ann@example.com")
    for wrong in ({"admin": True}, {"team": "blue"}, {"priority": "high"}, {"expires": "2130-01-01"}, {"name": "a/b"}):
        assert (await proxy.post("/me/keys", {"name": "laptop"} | wrong, key=ann)).status == 400
    key = (await proxy.post("/me/keys", {"name": "laptop", "models": ["*"]}, key=ann)).json
    assert (key["name"], key["team"]) == ("ann@example.com:laptop", "red") and key["expires"]
    assert (await proxy.post("/me/keys", {"name": "more"}, key=ann)).error["code"] == "too_many"
    assert (await proxy.post("/me/keys", {"name": "child"}, key=key["key"])).status == 403
    assert [(await proxy.chat(key=key["key"], model=model)).status for model in (LLAMA, GROK)] == [200, 404]
    await proxy.chat(key=ann)
    await proxy.chat(key=await make_key(proxy, "service"))

    path = f"/me/keys/{key['name']}"
    assert (await proxy.get("/me/keys", key=namesake)).json["data"] == []
    assert (await proxy.get("/me/usage", key=namesake)).json["data"] == []
    for method, target in (("DELETE", path), ("POST", f"{path}/rotate"), ("DELETE", "/me/keys/service")):
        assert (await proxy.request(method, target, key=namesake)).status == 404
    fresh = (await proxy.request("POST", f"{path}/rotate", key=ann)).json["key"]
    assert [await status_of(proxy, secret) for secret in (key["key"], fresh)] == [401, 200]
    assert (await proxy.request("DELETE", path, key=ann)).status == 200
    rows = (await proxy.get("/me/usage?group_by=key", key=ann)).json["data"]
    assert {row["key"]: row["requests"] for row in rows} == {"ann@example.com": 1, key["name"]: 2}


async def test_keys_and_sessions_follow_their_persons_groups(start, provider):
    proxy, other, browser = await start(), await start(), Browser(provider)
    await browser.sign_in(proxy)
    secret = (await browser.request(proxy, "POST", "/me/keys", json={"name": "laptop"})).json["key"]
    older, newer = provider.token(), provider.token(groups=["sales"], iat=time.time() + 5)
    assert [(await proxy.get("/me", key=key)).json["team"]["name"] for key in (newer, older, secret)] == ["blue"] * 3
    assert await status_of(proxy, provider.token(groups=[], iat=time.time() + 10)) == 403
    await until(lambda: [person.groups for person in other.gateway.keys.keyring.people.values()] == [[]])
    assert (await status_of(other, secret), (await browser.request(other, "GET", "/me")).status) == (403, 403)

    (person,) = (await admin(proxy, "GET", "people")).json["data"]
    await admin(proxy, "DELETE", f"people/{person['id']}")
    assert (await status_of(proxy, secret), (await browser.request(proxy, "GET", "/me")).status) == (401, 401)


async def test_no_person_but_an_admin_reaches_an_admin_route(proxy, provider):
    browser, token = Browser(provider), provider.token()
    await browser.sign_in(proxy)
    secret = (await proxy.post("/me/keys", {"name": "own"}, key=provider.token("bob", ["it"]))).json["key"]
    guarded = {route.handler for route in ROUTES if route.access == "admin"}
    routes = [route for route in proxy.app.router.routes() if route.handler in guarded]
    assert len(routes) > 25
    for route in routes:
        path = re.sub(r"\{.*?\}", "x", route.resource.canonical)
        results = [await proxy.request(route.method, path, key=key) for key in (token, secret)]
        assert {result.status for result in (*results, await browser.request(proxy, route.method, path))} == {403}


async def test_sign_in_is_absent_unless_it_is_set_up(start_proxy):
    proxy = await start_proxy()
    assert (await proxy.get("/auth/config")).json == {"sso": False, "keys_required": False}
    assert (await proxy.get("/auth/login")).error["code"] == "sso_off"


@pytest.mark.parametrize(
    ("sso", "words"),
    [
        ({"issuer": "http://idp.example"}, "https"),
        ({"issuer": None}, "is required"),
        ({"client_id": None}, "other services"),
        ({"admin_groups": []}, "nobody"),
        ({"algorithms": ["HS256"]}, "RS256"),
    ],
)
def test_unsafe_settings_are_refused(sso, words):
    with pytest.raises(ValidationError, match=words):
        Settings(sso={"issuer": "https://idp.example", "client_id": "a", "admin_groups": ["it"]} | sso)
