"""What the console's routes answer. The pages themselves are tested in a browser, in tests/clients."""

import time
from collections import Counter

import pytest

from oci_proxy.emulator import Script
from oci_proxy.server import console
from oci_proxy.server.context import PEERS
from oci_proxy.telemetry import traffic
from tests.support.proxy import GROK, LLAMA

KEYS = [{"name": "ops", "key": "sk-admin", "admin": True}, {"name": "ci", "key": "sk-ci"}]
CHAT = {"model": LLAMA, "messages": [{"role": "user", "content": "Héllo"}]}
SECRET = "a private matter"


async def data(proxy, name, key=None, **params):
    return (await proxy.get(f"/console/api/{name}", key=key, params=params)).json


async def test_only_static_files_are_open(start_proxy):
    proxy = await start_proxy(api_keys=KEYS)
    for path, kind in [("/", "text/html"), ("/console/app.js", "text/javascript"), ("/console/base.css", "text/css")]:
        result = await proxy.get(path)
        assert (result.status, result.headers["content-type"]) == (200, f"{kind}; charset=utf-8")
        assert result.headers["content-security-policy"].startswith("default-src 'none';")
    for route in console.ROUTES:
        if "/api/" in route.path:
            statuses = [(await proxy.request(route.method, route.path, key=key)).status for key in (None, "sk-ci")]
            assert statuses == [401, 403]
    for name in ("playground.py", "absent.js", "..%2Fconsole%2Fapp.js", f"{'a' * 999}.js"):
        assert (await proxy.get(f"/console/{name}", key="sk-admin")).status == 404


async def test_with_no_keys_data_is_for_local_callers_even_if_the_api_is_open(start_proxy):
    proxy = await start_proxy(allow_unauthenticated=True)
    assert (await proxy.get("/console/api/overview")).headers["cache-control"] == "no-store"
    assert (await proxy.get("/console/api/overview", headers={"Host": "proxy.example"})).status == 403


async def test_the_overview_sums_the_last_minutes_and_leaves_out_its_own_polling(proxy, oci):
    assert (await data(proxy, "overview"))["upstreams"][0]["health"] == "idle"
    await proxy.chat(stream=True)
    oci.script(Script(status=503))
    failed = await proxy.chat()

    seen = await data(proxy, "overview")
    tokens = oci.totals[LLAMA].input_tokens + oci.totals[LLAMA].output_tokens
    assert seen["total"].items() >= {"requests": 2, "errors": 1, "tokens": tokens}.items()
    assert sum(step["requests"] for step in seen["steps"]) == 2
    newest, oldest = seen["requests"]
    assert (newest["id"], newest["attempts"][0]["oci_status"]) == (failed.headers["x-request-id"], 503)
    assert seen["total"]["duration_p50"] == pytest.approx(oldest["duration"], rel=0.03)
    assert seen["upstreams"][0].items() >= {"health": "degraded", "fault": "server", "region": oci.region}.items()

    later = await traffic.gather_traffic(proxy.app[PEERS], time.time() + 305)
    assert (later["total"]["requests"], later["total"]["duration_p50"], len(later["requests"])) == (0, None, 2)


def test_percentiles_are_within_two_percent():
    bins = Counter(traffic._bin(milliseconds / 1000) for milliseconds in range(1, 2001))
    assert [traffic._percentile(bins, share) for share in (0.5, 0.95)] == pytest.approx([1, 1.9], rel=0.02)


async def test_errors_are_found_by_id_by_field_and_by_a_pasted_message(proxy, oci):
    oci.script(Script(status=429))
    throttled, wrong = await proxy.chat(model=GROK), await proxy.chat(messages=5)
    await proxy.chat()
    first, second = (result.headers["x-request-id"] for result in (throttled, wrong))
    for query, expected in [
        ("", [second, first]),
        (f" {first[:14].upper()} ", [first]),
        (wrong.error["message"], [second]),
        (throttled.headers["opc-request-id"], [first]),
        ("grok", [first]),
        ("nothing like it", []),
    ]:
        assert [error["id"] for error in (await data(proxy, "errors", q=query))["errors"]] == expected


async def test_only_the_latest_errors_are_kept(proxy):
    recent = traffic.Traffic(max_errors=2)
    proxy.gateway.observers.append(lambda caller, record: recent.observe(caller, record, proxy.gateway.settings))
    proxy.app[PEERS].answers["errors"] = recent.find_errors
    ids = [(await proxy.chat(messages=5)).headers["x-request-id"] for _ in range(3)]
    assert [error["id"] for error in (await data(proxy, "errors"))["errors"]] == [ids[2], ids[1]]


@pytest.mark.parametrize("log_responses", [False, True])
async def test_ocis_words_are_kept_only_where_they_are_logged(start_proxy, oci, log_responses):
    proxy = await start_proxy(log_responses=log_responses)
    oci.script(Script(status=400, body={"code": "400", "message": f"Cannot take {SECRET}"}))
    await proxy.chat(SECRET)
    for name in ("overview", "errors"):
        assert (SECRET in str(await data(proxy, name))) == log_responses


@pytest.mark.parametrize(("period", "steps"), [("24h", 25), ("7d", 8), ("30d", 31)])
async def test_usage_adds_up_by_key_by_model_and_by_step(start_proxy, oci, monkeypatch, period, steps):
    monkeypatch.setattr(console.usage, "NAMES_SHOWN", 1)
    proxy = await start_proxy(api_keys=KEYS, prices={LLAMA: {"input": 1e6}})
    for key, model in [("sk-ci", LLAMA), ("sk-ci", LLAMA), ("sk-admin", GROK)]:
        await proxy.chat(key=key, model=model)

    seen = await data(proxy, "usage", "sk-admin", since=period)
    assert len(seen["times"]) == steps
    assert (seen["total"]["requests"], seen["total"]["cost"]) == (3, oci.totals[LLAMA].input_tokens)
    for groups, heaviest in [(seen["groups"], "ci"), (seen["models"], LLAMA)]:
        assert [(group["name"], group["total"]["requests"]) for group in groups] == [(heaviest, 2), (None, 1)]
        assert sum(step["requests"] for step in groups[0]["steps"][-2:]) == 2


async def test_an_unknown_period_is_named(proxy):
    assert (await data(proxy, "usage", period="year"))["error"]["param"] == "period"


async def test_a_key_that_is_no_admins_reads_only_its_own_usage(start_proxy):
    proxy = await start_proxy(api_keys=KEYS)
    for key in ("sk-ci", "sk-admin"):
        await proxy.chat(key=key)
    assert [group["name"] for group in (await proxy.get("/console/usage", key="sk-ci")).json["groups"]] == ["ci"]
    assert b"ops" not in (await proxy.get("/console/usage?format=csv", key="sk-ci")).body
    assert (await proxy.get("/console/usage")).status == 401


async def test_markdown_has_limits_of_size_and_depth(proxy):
    for text, status in [("*a " * 1000 + "b" + " c*" * 1000, 200), ("> " * 1000, 200), ("a" * 100_001, 400), (5, 400)]:
        assert (await proxy.post("/console/api/markdown", {"text": text})).status == status


async def test_failed_calls_do_not_push_out_errors(start_proxy, oci):
    proxy = await start_proxy(retries={"attempts": 1, "backoff": 0.001})
    recent = traffic.Traffic(max_errors=1)
    proxy.gateway.observers.append(lambda caller, record: recent.observe(caller, record, proxy.gateway.settings))
    await proxy.chat(messages=5)
    for _ in range(2):
        oci.script(Script(status=503))
        await proxy.chat()
    assert [entry["status"] for entry in recent.find_errors("")] == [400, 200]


async def test_the_playground_reveals_each_body_sent_and_counts_as_usage(start_proxy, oci):
    proxy = await start_proxy(retries={"attempts": 1, "backoff": 0.001})
    oci.script(Script(status=503))
    first, *chunks, done = (await proxy.post("/console/api/playground", CHAT | {"typical_p": 0.5})).data

    assert [body.encode() for body in first["oci"]["sent"]] == [record.body for record in oci.requests]
    assert (len(oci.requests), first["oci"]["upstream"], done) == (2, "main", "[DONE]")
    assert first["oci"]["adjusted"] == {"typical_p": "dropped"}
    assert not any("oci" in chunk for chunk in chunks)
    assert chunks[-1]["usage"]["completion_tokens"] == (await data(proxy, "usage"))["total"]["output_tokens"]


async def test_the_playground_reveals_a_request_that_oci_refused(proxy, oci):
    oci.script(Script(status=400, body={"code": "400", "message": "Not like that."}))
    revealed, failure = (await proxy.post("/console/api/playground", CHAT)).data
    assert revealed["oci"]["sent"] == [oci.requests[0].body.decode()]
    assert "Not like that." in failure["error"]["message"]
    assert (await proxy.post("/console/api/playground", CHAT | {"messages": 5})).status == 400
