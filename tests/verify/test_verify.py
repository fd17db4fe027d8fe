import asyncio
import json
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from oci_proxy.catalog.catalog import Catalog
from oci_proxy.cli import main, verify
from oci_proxy.emulator import Quota, Script, Switches
from oci_proxy.settings import Settings, load_settings
from oci_proxy.upstream.client import Upstream
from oci_proxy.verify.probe import Given
from oci_proxy.verify.probes import PROBES
from oci_proxy.verify.session import Session, Waits
from oci_proxy.verify.trial import matching, plan, run_all
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_OSS, GROK, LLAMA, LLAMA_VISION
from tests.support.workspace import workspace, write  # noqa: F401

GPT, QUICK_GROK, SPEECH = "openai.gpt-5.4", "xai.grok-4.20-non-reasoning", "xai.grok-tts"
QWEN = {"name": "imported-qwen", "endpoint_id": "ocid1.generativeaiendpoint.oc1.us-chicago-1.importedqwen"}
SWITCHES = [switch.name for switch in fields(Switches)]
EVERYTHING = Given(True, True, True, "https://example.com/a.png", "https://example.com/mcp", "vs_ord_emulator")
QUICK = Waits(throttles=(0, 0), failure=0)
# For each model, the switches that change what it does. Any other switch is tried on Gemini.
SHOWN_BY = {
    LLAMA: "repeat_calls whole_calls sglang_overflow results_in_order",
    GPT: "gpt_tools_need_no_effort strict_output_schemas",
    GROK: "grok_refuses_with_403 strict_names strict_search_options search_without_sources x_search_as_custom_call "
    "grok_output_omits_reasoning",
    QUICK_GROK: "grok_refuses_stop",
    COHERE_VISION: "cohere_stays_open cohere_v2_done calls_need_tool_support",
    "imported-qwen": "one_system_message",
    "cohere.embed-english-v3.0": "embed_truncates",
    "xai.grok-4.20-multi-agent": "multi_agent_on_plain_route",
    SPEECH: "speech_refuses_speed wav_without_lengths",
}


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(verify, "WAITS", QUICK)


def bearer(oci):
    """Signing is not the subject, and costs more than the rest of a call."""
    names = {"region": oci.region, "compartment_id": oci.compartment_id, "project_id": oci.project.id}
    return {"name": "main", "genai_key": "sk-emulator", "endpoint": oci.url, "control_endpoint": oci.url, **names}


async def findings(oci, model, probes, waits=QUICK, sleep=asyncio.sleep):
    settings = Settings(upstreams=[bearer(oci)], models=[QWEN if model == QWEN["name"] else {"name": model}])
    given = replace(EVERYTHING, refused_prompt="EMULATE_UNSAFE")
    trials = plan(Catalog(settings).models(), matching(probes), given)
    upstream = Upstream(settings.upstreams[0], "asyncio", settings.limits, 2)
    try:
        await upstream.sign_in()
        await run_all(trials, Session(upstream, waits, print, sleep), lambda *_: None, lambda _: None)
    finally:
        await upstream.aclose()
    return [finding for trial in trials for finding in trial.findings]


async def run(upstream, *arguments, answer=None, **settings):
    write("oci-proxy.yaml", yaml.safe_dump({"upstreams": [upstream], "transport": "asyncio"} | settings))
    arguments = ["verify", *arguments, *(["--yes"] if answer is None else [])]
    return await asyncio.to_thread(CliRunner().invoke, main, arguments, input=answer, catch_exceptions=False)


def only(*models):
    return [word for model in models for word in ("--model", model)]


def paid(oci):
    return [record for record in oci.requests if record.method == "POST" or "/responses/" in record.path]


def test_every_switch_has_a_probe_and_every_probe_its_own_name():
    assert {probe.switch for probe in PROBES} - {None} == set(SWITCHES)
    assert len({probe.name for probe in PROBES}) == len(PROBES)


@pytest.mark.parametrize("switch", SWITCHES)
async def test_each_switch_is_found_on_and_off(oci, switch):
    model = next((model for model, names in SHOWN_BY.items() if switch in names.split()), GEMINI)
    seen = []
    for is_on in (False, True):
        oci.switches = Switches(**{switch: is_on})
        waits = replace(QUICK, open_stream=0.1) if is_on and switch == "cohere_stays_open" else QUICK
        found = await findings(oci, model, [switch], waits)
        seen.append({one.probe.name: one.holds for one in found if one.probe.switch == switch})
    off, on = seen
    assert any(off[name] is False and on[name] is True for name in off), seen
    assert None not in [*off.values(), *on.values()]


async def test_it_says_the_count_first_and_stops_when_told(oci):
    for arguments, answer in ((["--dry-run"], ""), ([], "n\n"), ([], "")):
        result = await run(oci.upstream(), *only(LLAMA), *arguments, answer=answer)
        assert re.search(r"at most \d+ paid calls", result.output)
        assert not paid(oci)
        assert not Path("oci-proxy-verify").exists()
    result = await run(oci.upstream(), *only(LLAMA), "--probe", "option_*", answer="y\n")
    most, made = map(int, re.search(r"(?s)at most (\d+) paid.*Made (\d+) calls", result.output).groups())
    assert len(paid(oci)) == made == most - 2 == 9  # Neither the format nor the limit's name needed a second call.
    assert re.search(r"agrees +option_seed +No\. +It refuses seed", result.output)
    again = await run(oci.upstream(), *only(LLAMA))
    assert (again.exit_code, len(paid(oci))) == (1, made)
    assert "an earlier run" in again.output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--probe", "nope"], "No probe matches 'nope'"),
        (["--model", "nope*"], "No model matches 'nope*'"),
        (["--upstream", "nope"], "No upstream is named 'nope'"),
        (["--probe", "hosted_*"], "`project_id`"),
    ],
)
async def test_a_mistake_is_named_before_any_paid_call(oci, arguments, words):
    result = await run(oci.upstream(), *arguments)
    assert result.exit_code
    assert words in result.output
    assert not paid(oci)


async def test_throttles_are_waited_out_and_never_taken_for_a_rule(oci):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    oci.script(Script(429), Script(429, headers={"Retry-After": "30"}), Script(503))
    found = await findings(oci, LLAMA, ["option_seed"], Waits(), sleep)
    assert waits == [5, 30, 2]
    assert {one.verdict for one in found} == {"agrees"}
    oci.set_quotas(Quota(2, "fixed", window=3600))
    found = await findings(oci, LLAMA, ["option_*"], Waits(), sleep)
    assert waits[3:] == [5, 20, 65, 65]
    assert [one.verdict for one in found if one.probe.name.startswith("option")] == ["agrees"] + ["unknown"] * 7


async def test_a_tenancy_that_serves_nothing_costs_one_call_a_model(oci):
    oci.failure = "zero_limit"
    result = await run(bearer(oci), *only(LLAMA, GROK))
    assert (result.exit_code, len(paid(oci))) == (1, 2)
    assert yaml.safe_load(Path("oci-proxy-verify/overrides.yaml").read_text()) == {"models": []}


async def test_the_overrides_load_and_make_the_proxy_work(oci, start_proxy):
    oci.switches = Switches.strict()
    # To the proxy these are models of no known family, so its profiles for them are wrong in many ways.
    for name, real in (("acme.one", GEMINI), ("acme.two", GPT), ("acme.three", COHERE_VISION)):
        oci.models[name] = replace(oci.models[real], name=name)
    own = [{"name": "one", "model_id": "acme.one", "aliases": ["uno"], "profile": {"context": 9000}}]
    port = {"type": "object", "properties": {"port": {"$ref": "#/$defs/p"}}, "$defs": {"p": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "tide", "parameters": port}}]
    calls = [{"id": name, "type": "function", "function": {"name": "tide", "arguments": "{}"}} for name in "ab"]
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": calls}]
    history += [{"role": "tool", "tool_call_id": name, "content": "Noon"} for name in "ab"]
    words = {"type": "json_schema", "json_schema": {"name": "w", "schema": {"type": "array", "items": {}}}}
    requests = [
        {"model": "uno", "messages": history, "tools": tools, "reasoning_effort": "low", "presence_penalty": 1},
        {"model": "acme.two", "response_format": words, "top_p": 0},
        {"model": "acme.three"},
        {"model": GPT, "tools": tools, "reasoning_effort": "high"},
        {"model": QWEN["name"], "tools": tools},
    ]

    async def outcomes(models):
        """Whether each request is answered as it should be, by the first call to OCI."""
        proxy, worked = await start_proxy(models=models, discovery=True), []
        for request in requests:
            before = len(paid(oci))
            reply = await proxy.chat(**request)
            worked.append(reply.status == 200 and len(paid(oci)) == before + 1 and b"<tool_call>" not in reply.body)
        return worked

    assert await outcomes(own) == [False] * 5
    result = await run(oci.upstream(), *only("one", "acme.t*", GPT, QWEN["name"]), models=own)
    assert result.exit_code == 0, result.output
    section = Path("oci-proxy-verify/overrides.yaml").read_text()
    write("oci-proxy.yaml", yaml.safe_dump({"upstreams": [oci.upstream()]}) + section)
    models = load_settings().models
    assert (models[0].aliases, models[0].profile.context) == (["uno"], 9000)
    assert await outcomes(models) == [True] * 5


@pytest.fixture
def transport():
    return "asyncio"


async def test_captures_replay_to_the_same_report(oci, start_oci):
    oci.switches = replace(Switches.strict(), no_done=True, single_newline=True, wav_without_lengths=True)
    arguments = [*only(GEMINI, GROK, COHERE, SPEECH, QWEN["name"]), "--vector-store", "vs_ord_emulator"]
    models = [QWEN, *({"name": name} for name in (GEMINI, GROK, COHERE, SPEECH))]
    first = await run(bearer(oci), *arguments, models=models)
    most, made = map(int, re.search(r"(?s)at most (\d+) paid.*Made (\d+) calls", first.output).groups())
    assert made <= most
    assert "speech_heard_mp3" in first.output
    other = await start_oci()
    other.compartment_id = "ocid1.compartment.oc1..another"
    other.replay.load(Path("oci-proxy-verify/captures.jsonl").read_text())
    second = await run(bearer(other), *arguments, "--output", "again", models=models)
    verdicts = [sorted(re.findall(r"(?m)^  \w+ .*", result.output)) for result in (first, second)]
    assert verdicts[0] == verdicts[1]
    assert Path("again/overrides.yaml").read_text() == Path("oci-proxy-verify/overrides.yaml").read_text()
    assert not other.totals


async def test_captures_name_no_tenancy(oci):
    oci.project.vector_stores["vs_ord_payroll"] = {"salaries.md": "Ada earns plenty."}
    upstream = oci.upstream(project_id=oci.project.id)
    inner = {"error": {"message": f'Denied for tenant "acmecorp" in {upstream["tenancy"]} with sk-abcdef123456'}}
    oci.script(
        Script(400, {"code": "400", "message": json.dumps(inner), "tenantName": "acmecorp"}, path="/speech"),
        Script(events=[{"type": "error", "message": "tenancy: acmecorp, of Big Bank"}], path="/v1/responses"),
    )
    options = ["--vector-store", "vs_ord_payroll", "--mcp-server", "https://example.com/t0ken", "--redact", "big bank"]
    probes = ["--probe", "hosted_*", "--probe", "answers"]
    await run(upstream, *only(GPT_OSS, QWEN["name"], SPEECH), *probes, *options)
    text = Path("oci-proxy-verify/captures.jsonl").read_text()
    assert all(step in text for step in ("file_search_call", "mcp_approval_response", "Denied for tenant"))
    private = "acmecorp|big bank|sk-abc|payroll|salaries|Ada earns|t0ken|imported-?qwen|signature|keyId|127.0.0.1"
    assert not re.findall(f"(?i){private}|{upstream['fingerprint']}", text)
    assert not re.findall(r"ocid1\.\w+\.(?!oc1\.\.scrubbed)", text)


async def test_overrides_keep_the_other_built_in_models(oci):
    await run(bearer(oci), *only(QUICK_GROK), "--probe", "option_stop")
    models = yaml.safe_load(Path("oci-proxy-verify/overrides.yaml").read_text())["models"]
    catalog = Catalog(Settings(upstreams=[bearer(oci)], models=models))
    assert "stop" not in catalog.find(QUICK_GROK).profile.refused
    assert catalog.find(LLAMA_VISION)


def test_a_file_that_holds_no_captures_is_refused_by_its_line():
    write("captures.jsonl", '\ufeff\r\n{"request": 1}\r\n')
    result = CliRunner().invoke(main, ["emulate", "--port", "0", "--replay", "captures.jsonl"])
    assert result.exit_code == 1
    assert "line 2 is not a capture" in result.output
