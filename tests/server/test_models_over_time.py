"""Splits, deprecation dates, and the names of discovered endpoints."""

import asyncio
import json
from collections import Counter
from dataclasses import replace

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from oci_proxy.settings import load_settings
from tests.support.proxy import COHERE, GROK, LLAMA, until

EMBED = "cohere.embed-v4.0"
SPLIT = {"name": "chat", "split": {LLAMA: 3, GROK: 1, COHERE: 0}}


@pytest.fixture
def transport():
    return "asyncio"


def model_of(reply):
    return reply.headers["x-oci-proxy-model"]


async def test_a_split_shares_its_traffic_by_weight(start_proxy):
    proxy = await start_proxy(models=[SPLIT], api_keys=[{"key": "sk-a", "models": ["chat"]}])
    served = Counter([model_of(await proxy.chat(model="chat", key="sk-a")) for _ in range(100)])
    assert served.keys() == {LLAMA, GROK} and served[LLAMA] > served[GROK]
    (entry,) = (await proxy.get("/v1/models", key="sk-a")).json["data"]
    assert entry["metadata"].items() >= {"context": 128000, "vision": False, "split": SPLIT["split"]}.items()


async def test_a_models_share_falls_back_and_passes_on_when_it_is_withdrawn(start_proxy, oci):
    proxy = await start_proxy(models=[{"name": "chat", "split": {LLAMA: 10**9, GROK: 1}, "fallbacks": [COHERE]}])
    oci.script(Script(503))
    assert model_of(await proxy.chat(model="chat")) == COHERE
    await proxy.request("DELETE", f"/v1/models/{LLAMA}")
    assert model_of(await proxy.chat(model="chat")) == GROK
    await proxy.request("DELETE", f"/v1/models/{GROK}")
    assert (await proxy.chat(model="chat")).status == 404


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        ({"split": {LLAMA: 0}}, "above 0"),
        ({"split": {LLAMA: -1}}, "split"),
        ({"split": {LLAMA: 1}, "guardrails": {"harmful_content": "block"}}, "does not apply"),
        ({"split": {"chat": 1}}, "itself a split"),
        ({"split": {LLAMA: 1, EMBED: 1}}, "mixes"),
        ({"split": {EMBED: 1}}, "vectors"),
        ({"split": {"nowhere": 1}}, "not in the list"),
    ],
)
async def test_a_bad_split_stops_the_start(start_proxy, mistake, problem):
    with pytest.raises(ConfigError, match=problem):
        await start_proxy(models=[{"name": "chat", **mistake}, LLAMA, EMBED], allow_unlisted_models=False)


def test_a_split_and_a_date_as_people_write_them(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("models:\n  chat:\n    split:\n      a: '90'\n      b: 10.0\n    retires_at: 2031-02-03\n")
    (model,) = load_settings(config).models
    assert (model.split, model.retires_at.isoformat()) == ({"a": 90, "b": 10}, "2031-02-03T00:00:00+00:00")


@pytest.fixture
def retiring(oci):
    old = {"displayName": LLAMA, "version": "1", "capabilities": ["CHAT"], "timeDeprecated": "2026-01-02T00:00:00.000Z"}
    items = [
        old,
        old | {"timeOnDemandRetired": "2999-03-04T05:06:07Z"},
        {"displayName": GROK, "capabilities": ["CHAT"]},
    ]
    oci.script(Script(body={"items": items}, path="/models", times=None))
    return [{"name": "fast", "model_id": LLAMA}, {"name": "ours", "model_id": GROK, "retires_at": "2998-01-01"}]


async def test_dates_in_the_model_list(start_proxy, retiring):
    proxy = await start_proxy(discovery=True, models=retiring)
    fields = ("lifecycle", "deprecated_at", "retires_at", "shutdown_date")
    models = {one["id"]: [one[name] for name in fields] for one in (await proxy.get("/v1/models")).json["data"]}
    assert (
        models[LLAMA] == models["fast"] == ["deprecated", "2026-01-02T00:00:00Z", "2999-03-04T05:06:07Z", "2999-03-04"]
    )
    assert models[GROK] == ["active", None, None, None]
    assert models["ours"] == ["deprecated", None, "2998-01-01T00:00:00Z", "2998-01-01"]


@pytest.mark.parametrize("command", [["models"], ["check", "--live"]])
async def test_dates_in_the_commands(oci, retiring, tmp_path, command):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"upstreams": [oci.upstream()], "models": retiring, "transport": "asyncio"}))
    outcome = await asyncio.to_thread(CliRunner().invoke, main, [*command, "--config", str(config)])
    (line,) = [line for line in outcome.output.splitlines() if "fast" in line and "2999-03-04" in line]
    assert outcome.exit_code == 0 and "2026-01-02" in line
    assert any(LLAMA in line and "2999-03-04" in line for line in outcome.output.splitlines())


@pytest.fixture
async def regions(oci, start_oci):
    """Both have an endpoint called lora-llama."""
    other = await start_oci(region="eu-frankfurt-1")
    endpoint_id = "ocid1.generativeaiendpoint.oc1.eu-frankfurt-1.second"
    other.models["lora-llama"] = replace(other.models["lora-llama"], endpoint_id=endpoint_id)
    upstreams = [oci.upstream(name="first"), other.upstream(name="second")]
    return {"upstreams": upstreams, "discovery": True, "discovery_interval": 0.05}


async def where(proxy, name):
    reply = await proxy.chat(model=name)
    return reply.headers.get("x-oci-proxy-upstream") or reply.error["code"]


@pytest.mark.parametrize(("status", "path"), [(503, "/models"), (404, "/models"), (404, "/endpoints")])
async def test_an_endpoints_name_does_not_move_when_a_listing_fails(start_proxy, oci, regions, status, path):
    failure = Script(status, path=path, times=None)
    oci.script(failure)
    proxy = await start_proxy(**regions)
    assert [await where(proxy, name) for name in ("lora-llama", "lora-llama-second")] == ["models_not_listed", "second"]
    assert "lora-llama-second" in (await proxy.chat(model="lora-llama")).error["message"]

    oci.scripts.clear()
    await until(lambda: "lora-llama" in [model.name for model in proxy.gateway.config.catalog.models()])
    names = ("lora-llama", "lora-llama-allama", "lora-llama-second")
    assert [await where(proxy, name) for name in names] == ["first", "first", "second"]

    oci.script(failure)
    await proxy.gateway.reload(proxy.gateway.settings)
    assert [await where(proxy, name) for name in names] == ["first", "first", "second"]
