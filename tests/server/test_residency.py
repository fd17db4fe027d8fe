"""A key or team that is pinned to some upstreams, or barred from external models."""

import re
from dataclasses import replace

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.server.routes import ROUTES
from oci_proxy.settings import load_settings
from oci_proxy.upstream.pool import Pool
from tests.support.proxy import COHERE, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA, until
from tests.support.routes import CALLS_NO_MODEL, REQUESTS, name_of, send

KEY = "sk-pinned"
MODELS = [
    {"name": "chat", "split": {"screened": 1, "abroad": 1}},
    {"name": "screened", "model_id": LLAMA, "fallbacks": ["abroad", COHERE], "guardrails": {"personal_data": "mask"}},
    {"name": "abroad", "model_id": LLAMA, "upstreams": ["us"], "guardrails": {"harmful_content": "block"}},
]
ZERO_LIMIT = {"code": "429", "message": "Access to model m is disabled because tenancy limit x is set to 0."}
FAULTS = {
    "none": None,
    "throttle": Script(429, headers={"Retry-After": "1"}),
    "zero limit": Script(429, ZERO_LIMIT),
    "5xx": Script(503),
    "missing": Script(404),
    "denied": Script(403),
    "reset": Script(after=0, end="reset"),
    "garbage": Script(body=b"{garbage"),
    "hang": Script(delay=3600),
    "outage": None,
}


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
async def abroad(start_oci):
    return await start_oci()


@pytest.fixture
def start_pinned(start_proxy, oci, abroad):
    """`us` comes first and `eu` is the standby, so any request that can leave will."""

    def start(key=None, team=None, **settings):
        project = {"project_id": oci.project.id}
        return start_proxy(
            upstreams=[abroad.upstream(name="us", **project), oci.upstream(name="eu", priority=1, **project)],
            teams=[{"name": "team", **(team or {})}],
            api_keys=[{"name": "pinned", "key": KEY, "admin": True, "team": "team", **(key or {})}, "sk-free"],
            **{"models": MODELS} | settings,
        )

    return start


def test_the_walk_has_a_request_for_every_route_that_may_call_oci():
    """A new route goes into REQUESTS, or else into CALLS_NO_MODEL if it never calls OCI."""
    suspects = [route for route in ROUTES if route.metered or (route.method == "POST" and route.access != "admin")]
    names = {name_of(route.method, route.path) for route in suspects}
    assert [name for name in names - REQUESTS.keys() if not re.fullmatch(CALLS_NO_MODEL, name)] == []


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_pinned_key_reaches_no_other_upstream_by_any_route(start_pinned, oci, abroad, fault):
    proxy = await start_pinned(
        team={"upstreams": ["eu"]},
        retries={"attempts": 1, "backoff": 0, "max_wait": 0, "eject_after": 1, "hedge_after": 0.001},
        limits={"quota_wait": 0, **({"silence_timeout": 0.01} if fault == "hang" else {})},
    )
    if FAULTS[fault]:
        oci.script(replace(FAULTS[fault], times=None, path=""))
    if fault == "outage":
        await oci.stop()
    walked = [(route.method, route.resource.canonical) for route in proxy.app.router.routes()]
    if fault != "none":  # The same handlers answer under each prefix, and for HEAD.
        walked = list({name_of(*route): route for route in walked if route[0] != "HEAD"}.values())
    for method, path in sorted(walked, key=lambda route: route[0] == "DELETE"):
        before = len(oci.requests)
        statuses = await send(proxy, method, path, KEY)
        await until(lambda: not proxy.gateway.open_requests)
        assert abroad.requests == [], (method, path)
        if fault == "none" and statuses:
            assert set(statuses) == {200} and len(oci.requests) > before, (method, path)
    assert oci.requests or fault == "outage"
    await proxy.chat(key="sk-free", model="abroad")
    await until(lambda: abroad.requests)  # It was within reach all along.


async def test_the_dispatcher_holds_the_rules_even_if_routing_forgets_them(start_pinned, abroad, monkeypatch):
    proxy = await start_pinned({"upstreams": ["eu"]})
    monkeypatch.setattr(Pool, "serving", lambda self, names: self.members)
    assert (await proxy.chat(key=KEY)).error["code"] == "residency_restricted"
    monkeypatch.undo()
    proxy = await start_pinned({"external_models": False})
    monkeypatch.setattr(ConfigSnapshot, "route", lambda self, *_: [self.catalog.find(GROK)])
    assert (await proxy.chat(key=KEY)).error["code"] == "residency_restricted"
    assert abroad.requests == []


async def test_a_model_that_is_served_only_elsewhere_is_hidden_and_refused(start_pinned):
    proxy = await start_pinned({"upstreams": ["eu", "us"]}, {"upstreams": ["eu"]})
    assert [model["id"] for model in (await proxy.get("/v1/models", key=KEY)).json["data"]] == ["chat", "screened"]
    reply = await proxy.chat(model="abroad", key=KEY)
    assert reply.status == 403 and "pinned to eu" in reply.error["message"]
    assert (await proxy.chat(model=f"ocid1.generativeairoutingprofile.oc1..any/{LLAMA}", key=KEY)).status == 403


@pytest.mark.parametrize("holder", ["key", "team"])
async def test_external_models_are_barred(start_pinned, oci, abroad, holder):
    tuned = {"name": "tuned", "endpoint_id": abroad.models["imported-qwen"].endpoint_id}
    vouched = {"name": "vouched", "model_id": GPT_5, "profile": {"external": False}}
    models = [{"name": LLAMA, "fallbacks": [GROK, GPT_OSS]}, {"name": "fast", "model_id": GROK}, tuned, vouched]
    proxy = await start_pinned(**{holder: {"external_models": False}}, models=models)
    for name in (GROK, GEMINI, GPT_5, "fast", "acme.unknown", "ocid1.generativeaimodel.oc1..grok"):
        reply = await proxy.chat(model=name, key=KEY)
        assert reply.status == 403 and "external_models" in reply.error["message"], name
    assert abroad.requests == []
    listed = [model["id"] for model in (await proxy.get("/v1/models", key=KEY)).json["data"]]
    assert listed == [LLAMA, "tuned", "vouched"]
    assert {(await proxy.chat(model=name, key=KEY)).status for name in listed} == {200}
    assert (await proxy.post("/v1/moderations", {"input": "Hi"}, key=KEY)).status == 200
    del oci.models[LLAMA], abroad.models[LLAMA]
    assert (await proxy.chat(key=KEY)).headers["x-oci-proxy-model"] == GPT_OSS


@pytest.mark.parametrize(
    ("models", "status"), [([LLAMA], 403), (["oci-guardrails"], 200), (["omni-moderation-*"], 200), (["*"], 200)]
)
async def test_a_keys_models_cover_moderations(start_pinned, models, status):
    proxy = await start_pinned({"models": models})
    assert (await proxy.post("/v1/moderations", {"input": "Hi"}, key=KEY)).status == status


async def test_a_models_own_screening_needs_no_entry_in_the_keys_models(start_pinned):
    proxy = await start_pinned({"models": ["screened"]})
    assert (await proxy.chat(model="screened", key=KEY)).status == 200


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("upstreams: [eu, ue]", "`ue` is not an upstream"),
        ("upstreams: []", "is empty"),
        ("upstreams: us, team: t", "none that its team allows"),
    ],
)
def test_a_pin_that_cannot_be_kept_is_refused(tmp_path, written, problem):
    config = tmp_path / "config.yaml"
    config.write_text(
        f"upstreams: [{{name: eu}}, {{name: us}}]\nteams: [{{name: t, upstreams: eu}}]\n"
        f"api_keys: [{{key: sk-a, {written}}}]\n"
    )
    with pytest.raises(ConfigError, match=problem):
        load_settings(config)
