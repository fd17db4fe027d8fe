"""The catalogue: configured, discovered and built-in models."""

import asyncio
import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from tests.support.chat import TOOLS, calls, content, sent
from tests.support.proxy import COHERE, GPT_OSS, GROK, LLAMA, until

EMBED = "cohere.embed-v4.0"


@pytest.fixture
def start_listed(start_proxy):
    return lambda **settings: start_proxy(allow_unlisted_models=False, **settings)


async def listed(proxy, **options):
    return {model["id"]: model for model in (await proxy.get("/v1/models", **options)).json["data"]}


async def test_configured_models(start_listed):
    models = [{"name": EMBED}, {"name": "openai/oss", "model_id": GPT_OSS}, {"name": GROK, "enabled": False}]
    proxy = await start_listed(models=models)
    assert list(await listed(proxy)) == ["openai/oss", EMBED]
    for spelling in ("openai/oss", "openai%2Foss", "openai--oss"):
        assert (await proxy.get(f"/api/v1/models/{spelling}")).json["id"] == "openai/oss"
    model = await proxy.openai.models.retrieve("openai/oss")
    assert (model.owned_by, model.permission) == ("openai", [])
    facts = {"kind": "chat", "context": 128000, "tools": True, "vision": False, "reasoning": True}
    assert model.metadata.items() >= facts.items()
    assert (await proxy.chat(model=GROK)).status == 404
    reply = await proxy.chat(model="opnai/oss")
    assert (reply.status, reply.error["code"]) == (404, "model_not_found")
    assert "Did you mean 'openai/oss'" in reply.error["message"]


async def test_aliases_patterns_and_defaults(start_listed, oci):
    fast = {"name": "fast", "model_id": GROK, "aliases": ["gpt-4o-mini", "claude-*"], "defaults": {"temperature": 0.1}}
    proxy = await start_listed(
        models=[fast, {"name": LLAMA, "aliases": ["claude-haiku-*"], "profile": {"max_output": 50}}]
    )
    for name, serves in (("gpt-4o-mini", "fast"), ("claude-opus-9", "fast"), ("claude-haiku-9", LLAMA)):
        reply = await proxy.chat(model=name)
        assert (reply.json["model"], reply.headers["x-oci-proxy-model"]) == (name, serves)
    assert sent(oci)["maxTokens"] == 50
    for given, expected in ((None, 0.1), (1, 1)):
        await proxy.chat(model="fast", temperature=given)
        assert sent(oci)["temperature"] == expected


@pytest.mark.parametrize("mistake", [{"defaults": {"temperature": "hot"}}, {"fallbacks": ["nowhere"]}])
async def test_a_bad_definition_stops_the_start(start_listed, mistake):
    with pytest.raises(ConfigError, match="'fast'"):
        await start_listed(models=[{"name": "fast", **mistake}])


async def test_discovery_lists_only_what_answers(start_listed, oci):
    oci.page_size = 7
    oci.models["acme.new-1"] = replace(oci.models[LLAMA], name="acme.new-1")
    proxy = await start_listed(discovery=True)
    models = await listed(proxy)
    assert next(iter(models)) == LLAMA
    assert {"acme.new-1", "tuned-command", "lora-llama", "imported-qwen", EMBED} <= models.keys()
    assert not {"meta.llama-3.1-405b-instruct", "cohere.rerank-v3.5", "cohere.command-r-08-2024"} & models.keys()
    for name, model in models.items():
        if model["metadata"]["kind"] == "chat":
            assert content(await proxy.chat(model=name, max_tokens=32000)), name


async def test_a_fallback_that_discovery_does_not_find_is_logged(start_listed, logs):
    await start_listed(discovery=True, models=[{"name": LLAMA, "fallbacks": [GROK, "xai.gork"]}])
    (problem,) = [event["problem"] for event in logs if event["event"] == "fallback_missing"]
    assert "xai.gork" in problem


async def test_a_retired_models_undated_twin_is_dropped(start_listed, oci):
    old = {"displayName": "meta.llama-old", "version": "1", "capabilities": ["CHAT"], "lifecycleState": "ACTIVE"}
    later = old | {"displayName": "meta.llama-later", "timeOnDemandRetired": "2999-01-01T00:00:00Z"}
    items = [old, old | {"timeOnDemandRetired": "2025-01-01T00:00:00Z"}, later, later]
    oci.script(Script(body={"items": items}, path="/models"), Script(404, path="/endpoints"))
    assert list(await listed(await start_listed(discovery=True))) == ["meta.llama-later"]


async def test_a_model_goes_only_where_it_is(start_listed, oci, start_oci):
    other = await start_oci()
    del oci.models[GROK]
    upstreams = [oci.upstream(name="a"), other.upstream(name="b")]
    models = [{"name": "fast", "model_id": GROK}, {"name": COHERE, "upstreams": ["a"], "api_format": "cohere_v2"}]
    proxy = await start_listed(discovery=True, upstreams=upstreams, models=models)
    oci.requests.clear()
    for name, upstream in [(GROK, "b"), ("fast", "b"), (COHERE, "a")] * 2:
        assert (await proxy.chat(model=name)).headers["x-oci-proxy-upstream"] == upstream
    assert [record.json["chatRequest"]["apiFormat"] for record in oci.requests] == ["COHEREV2"] * 2


async def test_the_list_refreshes_and_outlives_a_failure(start_listed, oci, logs):
    proxy = await start_listed(discovery=True, discovery_interval=0.02)
    del oci.models[GROK]
    await until(lambda: GROK not in [model.name for model in proxy.gateway.config.catalog.models()])
    oci.failure = "listing_denied"
    await until(lambda: any(event["event"] == "discovery_failed" for event in logs))
    assert "lora-llama" in await listed(proxy)


@pytest.mark.parametrize("trouble", ["listing_denied", "slow_listing"])
async def test_it_serves_without_a_listing(start_listed, oci, trouble):
    oci.failure = trouble
    proxy = await start_listed(discovery=True, discovery_wait=0.1)
    assert {LLAMA, EMBED} <= (await listed(proxy)).keys()
    assert content(await proxy.chat())
    configured = await start_listed(discovery=True, discovery_wait=0.1, models=[{"name": GROK}])
    assert list(await listed(configured)) == [GROK]


async def test_an_imported_models_tags_become_calls(start_listed, oci):
    qwen = {"name": "qwen", "endpoint_id": oci.models["imported-qwen"].endpoint_id, "profile": {"tool_call_tags": True}}
    proxy = await start_listed(models=[qwen])
    assert [name for name, _ in calls(await proxy.chat("stock and clock", model="qwen", tools=TOOLS))] == [
        "stock",
        "clock",
    ]


async def test_withdrawing_lasts_until_a_reload(start_proxy, oci):
    proxy = await start_proxy(api_keys=["sk-user", {"key": "sk-admin", "admin": True}])
    assert (await proxy.request("DELETE", f"/v1/models/{LLAMA}", key="sk-user")).status == 403
    reply = await proxy.request("DELETE", f"/v1/models/{LLAMA}", key="sk-admin")
    assert reply.json == {"id": LLAMA, "object": "model", "deleted": True}
    assert LLAMA not in await listed(proxy, key="sk-user")
    assert ((await proxy.chat(key="sk-user")).status, oci.requests) == (404, [])
    await proxy.gateway.reload(proxy.gateway.config.settings)
    assert content(await proxy.chat(key="sk-user"))


async def test_the_models_command(oci, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"upstreams": [oci.upstream()], "models": [{"name": "[bold]fast", "model_id": GROK}]}))

    def run(*flags):
        return CliRunner().invoke(main, ["models", "--config", str(config), *flags], catch_exceptions=False)

    table = (await asyncio.to_thread(run)).stdout
    assert "[bold]fast" in table and "1,000,000" in table and "lora-llama" in table
    oci.failure = "listing_denied"
    outcome = await asyncio.to_thread(run, "--format", "json")
    assert [model["id"] for model in json.loads(outcome.stdout)] == ["[bold]fast"]
    assert "could not be listed" in outcome.stderr


async def test_an_imported_model_is_served_as_what_it_does(start_listed, oci):
    for name, like in (("e5", EMBED), ("bge", "cohere.rerank-v4.0-fast")):
        endpoint_id = f"ocid1.generativeaiendpoint.oc1..{name}"
        oci.models[name] = replace(oci.models[like], name=name, origin="imported", endpoint_id=endpoint_id)
    proxy = await start_listed(discovery=True)
    assert (await proxy.post("/v1/embeddings", {"model": "e5", "input": "nut"})).status == 200
    assert (await proxy.post("/v1/rerank", {"model": "bge", "query": "nut", "documents": ["nut"]})).status == 200

    made = {"flux": "TEXT_TO_IMAGE", "qwen-vl": "IMAGE_TEXT_TO_TEXT"}
    endpoints = [{"id": name, "modelId": name} for name in made]
    imported = [{"id": name, "capabilities": [capability]} for name, capability in made.items()]
    for path, items in (("/models", []), ("/endpoints", endpoints), ("/importedModels", imported)):
        oci.script(Script(body={"items": items}, path=path))
    assert list(await listed(await start_listed(discovery=True))) == ["qwen-vl"]
