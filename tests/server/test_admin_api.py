"""Keys and teams in the store, managed over HTTP."""

import asyncio
import re
import time
from pathlib import Path

import jsonschema
import pytest

from oci_proxy.emulator import Script
from oci_proxy.gateway import key_service
from oci_proxy.gateway.keys import KeyRefused
from oci_proxy.server.routes import ROUTES
from oci_proxy.settings import Settings
from oci_proxy.state import audit
from oci_proxy.state.store import StoreError
from tests.state.conftest import location, running_server, server_url  # noqa: F401
from tests.support.admin import ROOT, ROOT_KEY, admin, make_key, status_of
from tests.support.proxy import GROK, LLAMA, until


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(key_service, "POLL_INTERVAL", 0.02)
    monkeypatch.setattr(key_service, "MIN_READ_GAP", 0.005)


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(api_keys=[ROOT_KEY], teams=[{"name": "ops"}])


async def reload(proxy, **changes):
    old = proxy.gateway.settings
    await proxy.gateway.reload(Settings(**{name: getattr(old, name) for name in old.model_fields_set} | changes))


async def test_a_keys_life_reaches_another_replica(start_proxy, location):  # noqa: F811
    one, other = [await start_proxy(api_keys=[ROOT_KEY], state=location) for _ in range(2)]
    assert (await admin(one, "POST", "teams", {"name": "red", "models": ["meta.*"]})).status == 201
    secret = await make_key(one, "ann", team="red")
    assert (await other.chat(key=secret)).status == 200
    assert (await other.chat(key=secret, model=GROK)).status == 404

    await admin(one, "PATCH", "keys/ann", {"disabled": True})
    assert await status_of(one, secret) == 401
    await until(lambda: any(getattr(key, "disabled", False) for key in other.gateway.keys.keyring.keys))
    assert await status_of(other, secret) == 401
    await admin(other, "PATCH", "keys/ann", {"disabled": None})
    assert await status_of(other, secret) == 200

    assert (await admin(one, "DELETE", "teams/red")).error["code"] == "team_has_keys"
    await admin(one, "DELETE", "keys/ann")
    await until(lambda: len(other.gateway.keys.keyring.keys) == 1)
    assert await status_of(other, secret) == 401
    assert (await admin(other, "DELETE", "teams/red")).json == {"name": "red", "deleted": True}


async def test_a_replica_that_missed_many_changes_reads_them_all(start_proxy, monkeypatch):
    monkeypatch.setattr(key_service, "POLL_INTERVAL", 3600)
    one, other = [await start_proxy(api_keys=[ROOT_KEY]) for _ in range(2)]
    doomed = await make_key(other, "doomed")
    await admin(one, "DELETE", "keys/doomed")
    secrets = await asyncio.gather(*(make_key(one, f"k{number}") for number in range(40)))
    assert [await status_of(other, secret) for secret in (secrets[0], secrets[-1], doomed)] == [200, 200, 401]


async def test_a_known_key_costs_no_look_up_and_unknown_ones_share_theirs(start_proxy, monkeypatch):
    monkeypatch.setattr(key_service, "POLL_INTERVAL", 3600)
    monkeypatch.setattr(key_service, "MIN_READ_GAP", 0.2)
    proxy = await start_proxy(api_keys=[ROOT_KEY])
    secret, reads, catch_up = await make_key(proxy, "ann"), [], key_service.catch_up
    monkeypatch.setattr(key_service, "catch_up", lambda *given: reads.append(1) or catch_up(*given))
    assert (await status_of(proxy, secret), reads) == (200, [])
    assert set(await asyncio.gather(*(status_of(proxy, f"sk-{number}") for number in range(40)))) == {401}
    assert 1 <= len(reads) < 20


async def test_a_secret_is_shown_once_and_never_stored_or_logged(proxy, tmp_path, logs):
    secrets = [await make_key(proxy, "ann"), (await admin(proxy, "POST", "keys/ann/rotate")).json["key"]]
    shown = [(await admin(proxy, "GET", path)).body for path in ("keys", "keys/ann", "audit")]
    everything = b"".join([*shown, repr(logs).encode(), *map(Path.read_bytes, tmp_path.glob("state.db*"))])
    assert not any(secret.encode() in everything for secret in (*secrets, ROOT))
    assert not re.search(rb"[0-9a-f]{64}", b"".join(shown))


async def test_rotation_keeps_budget_and_data_and_a_namesake_inherits_nothing(proxy):
    await admin(proxy, "POST", "teams", {"name": "red", "budget": {"tokens": 100_000}})
    old = await make_key(proxy, "ann", team="red")
    stored = (await proxy.post("/v1/responses", {"model": LLAMA, "input": "Hello"}, key=old)).json["id"]
    await admin(proxy, "PATCH", "keys/ann", {"budget": {"tokens": 2}})
    rotated = (await admin(proxy, "POST", "keys/ann/rotate", {"overlap_seconds": 600})).json
    assert rotated["overlap_ends"] and rotated["key"] != old
    for secret in (old, rotated["key"]):
        assert (await proxy.get(f"/v1/responses/{stored}", key=secret)).status == 200
        assert (await proxy.chat(key=secret)).error["code"] == "insufficient_quota"

    await admin(proxy, "DELETE", "keys/ann")
    await admin(proxy, "DELETE", "teams/red")
    await admin(proxy, "POST", "teams", {"name": "red", "budget": {"tokens": 100_000}})
    namesake = await make_key(proxy, "ann", team="red")
    assert (await proxy.get(f"/v1/responses/{stored}", key=namesake)).status == 404
    assert (await proxy.get("/me/usage", key=namesake)).json["data"] == []
    left = int((await proxy.chat(key=namesake)).headers["x-ratelimit-remaining-tokens"])
    await admin(proxy, "POST", "teams", {"name": "blue", "budget": {"tokens": 100_000}})
    fresh = await proxy.chat(key=await make_key(proxy, "bob", team="blue"))
    assert left == int(fresh.headers["x-ratelimit-remaining-tokens"])
    assert [await status_of(proxy, secret) for secret in (old, rotated["key"])] == [401, 401]


async def test_an_overlap_ends(proxy, monkeypatch):
    first = await make_key(proxy, "ann")
    second = (await admin(proxy, "POST", "keys/ann/rotate", {"overlap_seconds": 600})).json["key"]
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 601)
        assert [await status_of(proxy, secret) for secret in (first, second)] == [401, 200]
    third = (await admin(proxy, "POST", "keys/ann/rotate")).json["key"]
    assert [await status_of(proxy, secret) for secret in (first, second, third)] == [401, 401, 200]
    statuses = [(await admin(proxy, "POST", "keys/ann/rotate", {"overlap_seconds": 60})).status for _ in range(6)]
    assert statuses == [200] * 5 + [409] and await status_of(proxy, third) == 200


async def test_a_patch_merges(proxy):
    await make_key(proxy, "ann é+x", budget={"period": "daily", "tokens": 5}, max_concurrent=2, team="ops")
    key = (await admin(proxy, "PATCH", "keys/ann é+x", {"budget": {"tokens": 9}, "team": None})).json
    assert (key["budget"], key["max_concurrent"], key["team"]) == (
        {"period": "daily", "tokens": 9, "cost": None},
        2,
        None,
    )


async def test_bad_input_is_named_and_changes_nothing(proxy):
    await make_key(proxy, "ann")
    for method, path, body, status, words in [
        ("POST", "keys", {}, 400, "name"),
        ("POST", "keys", {"name": "a/b"}, 400, "slash"),
        ("POST", "keys", {"name": ".."}, 400, "name"),
        ("POST", "keys", {"name": "a\nb"}, 400, "one line"),
        ("POST", "keys", {"name": " ann "}, 409, "already"),
        ("POST", "keys", {"name": "root"}, 409, "already"),
        ("POST", "keys", {"name": "x", "key": "sk-mine"}, 400, "cannot be set"),
        ("POST", "keys", {"name": "x", "id": "root"}, 400, "cannot be set"),
        ("POST", "keys", {"name": "x", "model": ["a"]}, 400, "'models'"),
        ("POST", "keys", {"name": "x", "team": "none"}, 400, "no team"),
        ("POST", "keys", {"name": "x", "upstreams": ["mars"]}, 400, "not an upstream"),
        ("POST", "keys", {"name": "x", "budget": {"cost": 5}}, 400, "prices"),
        ("POST", "keys", {"name": "x", "expires": "2020-01-01"}, 400, "passed"),
        ("POST", "keys", {"name": "x", "max_concurrent": 0}, 400, "max_concurrent"),
        ("POST", "keys", {"name": "x", "max_concurrent": "9" * 30}, 400, "too large"),
        ("POST", "keys", {"name": "x", "models": ["m" * 20_000]}, 400, "bytes"),
        ("POST", "teams", {"name": "ops"}, 409, "already"),
        ("POST", "teams", {"name": "x", "admin": True}, 400, "cannot be set"),
        ("PATCH", "keys/ann", {"name": "bob"}, 400, "cannot be changed"),
        ("PATCH", "keys/root", {"admin": False}, 409, "in the config"),
        ("DELETE", "teams/ops", None, 409, "in the config"),
        ("GET", "keys/nobody", None, 404, "no key"),
        ("POST", "keys/ann/rotate", {"overlap_seconds": -1}, 400, "overlap_seconds"),
        ("POST", "keys/ann/rotate", {"overlap": 60}, 400, "overlap_seconds"),
        ("GET", "audit?limit=x", None, 400, "limit"),
        ("GET", "audit?kind=keys", None, 400, "kind"),
        ("POST", "keys/ann/rotate?overlap_seconds=60", None, 400, "JSON body"),
        ("GET", "keys?tema=ops", None, 400, "It takes team"),
        ("GET", "keys?team=opps", None, 404, "no team"),
        ("GET", "key", None, 404, "/admin/v1/openapi.json"),
        ("POST", "keys", {"name": "x", "team": "Ops"}, 400, "Did you mean 'ops'"),
        ("POST", "keys", {"name": "x", "requests_per_minute": True}, 400, "must be a number"),
        ("POST", "teams", {"name": "x", "budget": {"tokens": True}}, 400, "budget.tokens: must be a number"),
        ("PATCH", "keys/ann", {"budget": 500}, 400, "must be an object"),
    ]:
        result = await admin(proxy, method, path, body)
        assert result.status == status and words in result.error["message"], (path, body, result.body)
    assert len((await admin(proxy, "GET", "audit")).json["data"]) == 1


async def test_a_key_whose_team_is_gone_is_refused_even_if_the_name_returns(proxy):
    secret = await make_key(proxy, "ann", team="ops")
    await reload(proxy, teams=[])
    await admin(proxy, "POST", "teams", {"name": "ops"})
    assert (await proxy.chat(key=secret)).error["code"] == "no_team"
    await admin(proxy, "PATCH", "keys/ann", {"team": "ops"})
    assert await status_of(proxy, secret) == 200


async def test_an_owner_gives_its_current_caller(proxy):
    keys = proxy.gateway.keys
    owner = (await admin(proxy, "POST", "keys", {"name": "ann"})).json["id"]
    await admin(proxy, "PATCH", "keys/ann", {"team": "ops"})
    await admin(proxy, "POST", "keys/ann/rotate")
    assert (keys.caller_for(owner).team.name, keys.caller_for("root").key.admin) == ("ops", True)
    await admin(proxy, "DELETE", "keys/ann")
    await make_key(proxy, "ann")
    for gone in (owner, "anonymous"):
        with pytest.raises(KeyRefused) as refusal:
            keys.caller_for(gone)
        assert refusal.value.code == "key_revoked"


async def test_a_revoked_key_loses_its_background_response_and_its_socket(proxy, oci):
    secret, body = await make_key(proxy, "ann"), {"model": LLAMA, "input": "Hello"}
    oci.script(Script(end="hang", after=3))
    await proxy.post("/v1/responses", body | {"background": True}, key=secret)
    async with proxy.http.ws_connect(f"{proxy.url}/v1/responses", headers={"x-api-key": secret}) as socket:
        assert proxy.gateway.unattended
        await admin(proxy, "DELETE", "keys/ann")
        await socket.send_json(body | {"type": "response.create"})
        assert (await socket.receive_json())["status"] == 401
    await until(lambda: not proxy.gateway.unattended)


async def test_the_first_key_closes_an_open_proxy_and_losing_the_last_does_not_open_it(start_proxy, tmp_path):
    proxy = await start_proxy(cors_origins=["*"])
    foreign = await proxy.post("/admin/v1/keys", {"name": "x"}, headers={"Origin": "https://a.example"})
    assert (foreign.status, await status_of(proxy, None)) == (403, 200)
    secret = (await proxy.post("/admin/v1/keys", {"name": "ann", "admin": True})).json["key"]
    assert await status_of(proxy, None) == 401
    await proxy.request("DELETE", "/admin/v1/keys/ann", key=secret)
    assert [await status_of(one, secret) for one in (proxy, await start_proxy())] == [401, 401]
    await proxy.gateway.state.executor("admin").write(lambda tx: tx.delete(tx.names("")), "any")
    await proxy.gateway.keys.refresh()
    assert await status_of(proxy, None) == 401


async def test_a_store_that_is_down_never_opens_the_door(start_proxy, tmp_path):
    running = await start_proxy()
    secret = (await running.post("/admin/v1/keys", {"name": "ann", "admin": True})).json["key"]
    aside = tmp_path / "aside"
    aside.mkdir()
    for path in list(tmp_path.glob("state.db*")):
        (aside / path.name).write_bytes(path.read_bytes())
    (tmp_path / "junk").write_bytes(b"not a database" * 100)
    (tmp_path / "link.db").symlink_to(tmp_path / "junk")

    starting = await start_proxy(state=str(tmp_path / "link.db"), allow_unauthenticated=True)
    assert [await status_of(starting, key) for key in (None, "sk-wrong", secret)] == [503] * 3
    with pytest.raises(StoreError):
        starting.gateway.keys.caller_for("anonymous")
    (tmp_path / "next").symlink_to(aside / "state.db")
    (tmp_path / "next").replace(tmp_path / "link.db")
    await until(lambda: not starting.gateway.keys.problem)
    assert [await status_of(starting, key) for key in (None, "sk-wrong", secret)] == [401, 401, 200]

    (tmp_path / "next").symlink_to(tmp_path / "junk")
    (tmp_path / "next").replace(tmp_path / "link.db")
    await until(lambda: starting.gateway.keys.problem)
    assert [await status_of(starting, key) for key in (None, "sk-wrong", secret)] == [401, 401, 200]
    assert (await starting.request("DELETE", "/admin/v1/keys/ann", key=secret)).status == 503


async def test_a_damaged_key_shuts_out_only_itself(proxy, start_proxy):
    ann, bob = await make_key(proxy, "ann"), await make_key(proxy, "bob")
    await proxy.gateway.state.executor("admin").write(lambda tx: tx.put("api-key/ann", [1]), "any")
    other = await start_proxy()
    assert [await status_of(other, key) for key in (ann, bob, None)] == [401, 200, 401]
    assert (await admin(proxy, "DELETE", "keys/ann")).status == 200


async def test_no_one_but_an_admin_reaches_an_admin_route(proxy):
    secret = await make_key(proxy, "ann")
    declared = {route.handler: route.access for route in ROUTES}
    walked = 0
    for route in proxy.app.router.routes():
        path = re.sub(r"\{.*?\}", "ann", route.resource.canonical)
        if path.startswith(("/admin", "/metrics", "/console/api")):
            assert declared[route.handler] == "admin", path
        if declared[route.handler] == "admin":
            walked += 1
            results = [await proxy.request(route.method, path, key=key, json={}) for key in (None, "x", secret)]
            assert [result.status for result in results] == [401, 401, 403], path
    assert walked > 25


async def test_the_audit_log_says_who_changed_what(proxy, start_proxy, monkeypatch):
    other = await start_proxy(api_keys=[ROOT_KEY], teams=[{"name": "ops"}])
    await make_key(proxy, "ann", max_concurrent=1)
    await admin(proxy, "PATCH", "keys/ann", {"max_concurrent": 2})
    for replica in (proxy, other):
        await reload(replica, teams=[{"name": "ops", "max_concurrent": 3}], api_keys=[ROOT_KEY, "sk-more"])
    entries = (await admin(proxy, "GET", "audit")).json["data"]
    assert [(one["actor"], one["via"], one["action"], one["kind"]) for one in entries] == [
        ("config", "reload", "create", "key"),
        ("config", "reload", "update", "team"),
        ("root", "api", "update", "key"),
        ("root", "api", "create", "key"),
    ]
    assert entries[1]["changes"] == {"max_concurrent": {"from": None, "to": 3}}
    assert (entries[2]["changes"], entries[2]["address"]) == ({"max_concurrent": {"from": 1, "to": 2}}, "127.0.0.1")
    assert "secret" not in entries[0]["changes"]

    first = (await admin(proxy, "GET", "audit?name=ann&limit=1")).json
    second = (await admin(proxy, "GET", f"audit?name=ann&limit=1&before={first['next']}")).json
    assert (first["data"] + second["data"], second["next"]) == (entries[2:], None)
    monkeypatch.setattr(audit, "MAX_ENTRIES", 4)
    await admin(proxy, "DELETE", "keys/ann")
    assert len(await proxy.gateway.state.executor("admin").read(lambda tx: tx.names(audit.PREFIX))) == 4


async def test_edits_that_a_restart_applies_are_audited_once(start_proxy, location):  # noqa: F811
    await start_proxy(state=location, api_keys=[ROOT_KEY, {"name": "ci", "key": "sk-one"}], teams=[{"name": "ops"}])
    edited = {"api_keys": [ROOT_KEY, {"name": "ci", "key": "sk-two"}], "limits": {"request_timeout": 77}}
    proxy, _ = await asyncio.gather(*(start_proxy(state=location, **edited) for _ in range(2)))
    entries = (await admin(proxy, "GET", "audit")).json["data"]
    assert [(one["via"], one["action"], one["name"], list(one["changes"])) for one in entries] == [
        ("start", "update", "limits", ["request_timeout"]),
        ("start", "rotate", "ci", []),
        ("start", "delete", "ops", ["name"]),
    ]


async def test_a_reload_while_the_store_refuses_writes_is_audited_when_it_is_back(proxy, monkeypatch, logs):
    def refuse(*_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(audit, "append_config", refuse)
        await reload(proxy, teams=[])
    assert [line["event"] for line in logs if "audit" in line["event"]] == ["audit_not_stored", "audit"]
    await until(lambda: [line["event"] for line in logs].count("audit") == 2)
    (entry,) = (await admin(proxy, "GET", "audit")).json["data"]
    assert (entry["via"], entry["action"], entry["name"]) == ("reload", "delete", "ops")


async def test_a_refused_key_is_logged_with_its_address_and_name(proxy, logs):
    replaced, deleted = await make_key(proxy, "ann"), await make_key(proxy, "bob")
    await admin(proxy, "POST", "keys/ann/rotate")
    await admin(proxy, "DELETE", "keys/bob")
    for secret in (replaced, deleted, "sk-unknown"):
        assert b"ann" not in (await proxy.chat(key=secret)).body
    expected = [("127.0.0.1", "ann"), ("127.0.0.1", "bob"), ("127.0.0.1", None)]
    assert [(log["address"], log.get("refused_key")) for log in logs if log.get("status") == 401] == expected
    errors = (await proxy.get("/console/api/errors", key=ROOT)).json["errors"]
    assert [(one["address"], one["refused_key"]) for one in reversed(errors)] == expected


async def test_every_reply_matches_the_openapi_document(proxy):
    from openapi_spec_validator import validate

    document = (await admin(proxy, "GET", "openapi.json")).json
    validate(document)

    def check(value, holder):
        jsonschema.validate(value, holder["content"]["application/json"]["schema"] | document)

    calls = [
        ("POST", "teams", {"name": "x", "budget": {"tokens": 5}}),
        ("POST", "keys", {"name": "x", "expires": "2130-01-01T00:00:00Z"}),
        *(("PATCH", f"{kind}/{{name}}", {"models": None, "budget": {"tokens": 6}}) for kind in ("keys", "teams")),
        ("POST", "keys/{name}/rotate", {"overlap_seconds": 5}),
        *(("GET", path, None) for path in ("keys", "keys/{name}", "teams", "teams/{name}", "people", "audit")),
        *(("DELETE", f"{kind}/{{name}}", None) for kind in ("keys", "teams")),
    ]
    for method, path, body in calls:
        operation = document["paths"][f"/admin/v1/{path}"][method.lower()]
        result = await admin(proxy, method, path.format(name="x"), body)
        check(result.json, operation["responses"][str(result.status)])
        if body:
            check(body, operation["requestBody"])
