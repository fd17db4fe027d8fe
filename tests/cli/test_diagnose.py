import asyncio
import json
import re
import socket

import pytest
from click.testing import CliRunner

from oci_proxy.cli import diagnose, main
from oci_proxy.emulator import Failure, Script
from tests.support.proxy import COHERE, GEMINI, GPT_5, GROK, LLAMA
from tests.support.workspace import workspace, write  # noqa: F401

POLICY = "allow group <your group> to {} generative-ai-family in compartment id ocid1.compartment.oc1..emulator"
PLAYED = {
    Failure.UNKNOWN_KEY: ("✓✓✓✓✗---", "API keys"),
    Failure.CLOCK_SKEW: ("✓✓✓✗----", "behind OCI's"),
    Failure.WRONG_COMPARTMENT: ("✓✓✓✓✓✗--", "Check `compartment_id`"),
    Failure.MISSING_POLICY: ("✓✓✓✓✓✓✓✗", POLICY.format("use")),
    Failure.LISTING_DENIED: ("✓✓✓✓✓✓✗✓", POLICY.format("inspect")),
    Failure.SLOW_LISTING: ("✓✓✓✓✓✓✗✓", "discovery: false"),
    Failure.ZERO_LIMIT: ("✓✓✓✓✓✓✓✗", "Limits, Quotas and Usage"),
    Failure.THROTTLED: ("✓✓✓✓✓✓✓✗", "Try again in a minute"),
}


async def live(upstreams, *arguments, **settings):
    """The steps' marks, in order, and all that was printed."""
    write("oci-proxy.yaml", json.dumps({"upstreams": upstreams} | settings))
    result = await asyncio.to_thread(CliRunner().invoke, main, ["check", "--live", *arguments], catch_exceptions=False)
    marks = "".join(re.findall(r"(?m)^  ([✓✗!-]) ", result.stdout))
    assert result.exit_code == ("✗" in marks), result.output
    return marks, result.output


async def test_a_working_upstream_costs_one_request(start_oci, transport):
    oci = await start_oci(tls=True)
    marks, _ = await live(oci.upstream(), transport=transport)
    assert marks == "✓" * 8
    assert [total.requests for total in oci.totals.values()] == [1]


@pytest.mark.parametrize("failure", Failure)
async def test_each_failure_that_the_emulator_plays(oci, failure, monkeypatch):
    oci.failure = failure
    if failure is Failure.SLOW_LISTING:  # only the listing is hurried, so a busy machine cannot fail another step
        listing = diagnose.list_models
        monkeypatch.setattr(diagnose, "list_models", lambda *given: diagnose._within(0.05, listing(*given)))
    marks, output = await live(oci.upstream())
    assert marks == PLAYED[failure][0]
    assert PLAYED[failure][1] in output


async def test_every_upstream_is_reported(oci, start_oci):
    stopped, untrusted = await start_oci(), await start_oci(tls=True)
    await stopped.stop()
    marks, output = await live(
        [
            {"name": "no-file", "endpoint": oci.url},
            stopped.upstream(name="down"),
            untrusted.upstream(name="untrusted", ca_file=None),
            oci.upstream(name="wrong-key", fingerprint=":".join(["00"] * 16)),
            oci.upstream(name="good"),
        ]
    )
    assert re.findall(".{8}", marks) == ["✗-------", "✓✓✗-----", "✓✓✗-----", "✓!✓✓✗---", "✓" * 8]
    for fix in ("oci setup config", "HTTPS_PROXY", "ca_file", oci.identity.fingerprint, "4 of 5 upstreams"):
        assert fix in output


@pytest.mark.parametrize(("key", "expected"), [("sk-emulator", "✓-✓✓✓✓-✓"), ("sk-hunter2", "✓-✓✓✗---")])
async def test_a_bearer_key(oci, key, expected):
    marks, output = await live({"genai_key": key, "endpoint": oci.url, "compartment_id": "ocid1.tenancy.oc1..a"})
    assert marks == expected
    assert key not in output
    assert ("in tenancy where all {request.principal.type='generativeaiapikey'}" in output) == ("✗" in marks)


async def test_a_principal_that_cannot_sign_in(oci):
    marks, output = await live({"auth": "resource_principal", "endpoint": oci.url})
    assert marks == "✓---✗---"
    assert "OCI_RESOURCE_PRINCIPAL_" in output


@pytest.mark.parametrize("model", [COHERE, GEMINI, GPT_5, GROK, "cohere.embed-v4.0", "cohere.rerank-v4.0-fast"])
async def test_any_kind_of_model_can_be_named(oci, model):
    marks, _ = await live(oci.upstream(), "--model", model, discovery=False, models=[{"name": model}])
    assert (marks, list(oci.totals)) == ("✓✓✓✓✓✓-✓", [model])


async def test_a_model_that_is_not_served(oci):
    settings = {"discovery": False, "models": ["meta.gone-1", LLAMA]}
    assert (await live(oci.upstream(), **settings))[0].endswith("✓")
    marks, output = await live(oci.upstream(), "--model", "meta.gone-1", **settings)
    assert marks == "✓✓✓✓✓--✗"
    assert "not served in us-chicago-1" in output
    assert "Did you mean 'meta.gone-1'" in (await live(oci.upstream(), "--model", "meta.gone", **settings))[1]


async def test_an_answer_that_is_not_a_chat_reply_is_no_tick(oci):
    oci.script(Script(body={"hello": 1}, path="/actions/chat"))
    marks, output = await live(oci.upstream())
    assert marks == "✓✓✓✓✓✓✓✗"
    assert "unknown shape" in output


async def test_names_are_judged_by_what_oci_lists_even_after_a_fault(oci):
    oci.failure = Failure.THROTTLED
    _, output = await live(oci.upstream(), prices={"tuned-command": {}, "tuned-comand": {}})
    assert re.findall("Warning: .*", output) == [
        "Warning: There is a price for `tuned-comand`, which matches no model. Did you mean `tuned-command`?"
    ]


async def test_a_limit_of_zero_is_named_and_the_next_model_is_tried(oci):
    refusal = "Access to model x is disabled because tenancy limit grok-tokens-per-minute-count is set to 0."
    oci.script(Script(429, {"code": "429", "message": refusal}, path="/actions/chat"))
    marks, output = await live(oci.upstream(), models=[GROK, LLAMA])
    assert marks == "✓" * 7 + "!"
    assert "grok-tokens-per-minute-count" in output and f"{LLAMA} answered" in output


async def test_a_model_that_no_region_lists_gets_a_warning(oci):
    _, output = await live(oci.upstream(), models=[LLAMA, {"name": "fast", "model_id": "xai.grok-4.33"}])
    (warning,) = re.findall("Warning: .*no upstream.*", output)
    assert "`fast`" in warning and f"Did you mean `{GROK}`?" in warning


@pytest.mark.parametrize("state", ["redis://127.0.0.1:{port}", "oci-proxy.yaml/state.db", "oci-proxy.yaml"])
async def test_a_store_that_cannot_be_used_fails_the_check(oci, state):
    with socket.socket() as closed:  # It is bound but never listens, so a connection is refused.
        closed.bind(("127.0.0.1", 0))
        state = state.format(port=closed.getsockname()[1])
        write("oci-proxy.yaml", json.dumps({"upstreams": oci.upstream(), "state": state}))
        result = await asyncio.to_thread(CliRunner().invoke, main, ["check", "--live"])
    assert result.exit_code == 1 and "state: " in result.output
