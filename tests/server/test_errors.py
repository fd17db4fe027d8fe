"""Errors keep their status and meaning, and neither they nor the log give anything away."""

import json

import pytest

from oci_proxy.emulator import Script
from tests.support.chat import STOP, text_event, user
from tests.support.proxy import LLAMA

GOOGLE = json.dumps([{"error": {"code": 400, "message": "Bad part", "status": "INVALID_ARGUMENT"}}])
DISABLED = "Access to model m is disabled because tenancy limit secret-limit is set to 0."


@pytest.mark.parametrize("stream", [False, True])
async def test_oci_errors(proxy, oci, stream):
    cases = [
        (429, {"code": "429", "message": "Slow down"}, 429, "rate limit was reached: Slow down"),
        (429, {"code": "429", "message": DISABLED}, 429, "tenancy limit [name] is set to 0"),
        (400, {"error": {"message": "Bad value", "param": "topP", "code": "unsupported_value"}}, 400, "Bad value"),
        (400, {"code": "400", "message": json.dumps({"code": "Invalid", "error": "Bad schema"})}, 400, "Bad schema"),
        (400, {"code": "400", "message": GOOGLE}, 400, "Bad part"),
        (400, {"code": "400", "message": None}, 400, "400 Bad Request"),
        (404, {"code": "NotAuthorizedOrNotFound", "message": "No access"}, 404, "compartment and IAM policy"),
        (403, {"code": "NotAllowed", "message": "No"}, 502, "refused the proxy's credentials"),
        (502, b"<html>nginx</html>", 502, "502 Bad Gateway"),
        (503, b"", 503, "503 Service Unavailable"),
        (307, b"", 502, "307"),
    ]
    for given, body, status, words in cases:
        oci.script(Script(given, body))
        reply = await proxy.chat(stream=stream)
        assert reply.status == status
        assert words in reply.error["message"] and "{" not in reply.error["message"]
        assert reply.error["message"].endswith(reply.headers["x-request-id"])
        assert reply.headers["opc-request-id"]


async def test_refused_credentials_are_not_the_clients_fault(proxy, oci):
    oci.keys.clear()
    reply = await proxy.chat()
    assert (reply.status, reply.error["code"], len(oci.requests)) == (502, "upstream_credentials", 2)


async def test_messages_are_scrubbed(proxy, oci):
    secrets = [
        "ocid1.compartment.oc1..aaaasecret",
        "https://inference.generativeai.us-chicago-1.oci.oraclecloud.com/20231130/actions/chat",
        "secret.private.oci.oraclecloud.com:443",
        "10.0.3.7:8000",
        "projects/secret/locations/us-central1",
        "Bearer secret-token-1",
        "ST$secret.jwt",
        'keyId="secret/user/print"',
        "throttled for tenant: secret",
    ]
    oci.script(Script(400, {"code": "400", "message": "Refused " + " and ".join(secrets) + " today"}))
    message = (await proxy.chat()).error["message"]
    assert message.startswith("Refused [ocid] and [endpoint]") and " today" in message
    assert not any(word in message for word in ("secret", "oraclecloud", "10.0.3.7", "us-central1"))


@pytest.mark.parametrize("wording", ["This model's maximum context length is 1000 tokens.", "too many tokens: 1400"])
async def test_context_overflow_speaks_every_clients_words(proxy, oci, wording):
    oci.script(Script(400, {"code": "400", "message": wording}))
    reply = await proxy.chat()
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    length = 1000 if "1000" in wording else 128000
    assert f"prompt is too long. This model's maximum context length is {length} tokens" in reply.error["message"]


@pytest.mark.parametrize(
    "event",
    [{"error": {"code": "context_length_exceeded"}}, {"finishReason": "ERROR", "errorMessage": "Prompt is too long"}],
)
async def test_context_overflow_inside_a_200(proxy, oci, event):
    oci.script(Script(events=[event]))
    reply = await proxy.chat(stream=True)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("exposed", [False, True])
async def test_an_unexpected_failure_says_only_that(start_proxy, monkeypatch, logs, exposed):
    proxy = await start_proxy(expose_internal_errors=exposed)
    monkeypatch.setattr("oci_proxy.gateway.operations.answering.fit", lambda *_: {}["MARK"])
    reply = await proxy.chat()
    assert (reply.status, "MARK" in reply.error["message"]) == (500, exposed)
    assert logs[-1]["exception"].startswith("KeyError") and "answering.py" in logs[-1]["traceback"]


async def test_unknown_routes_and_methods(proxy):
    missing, wrong = await proxy.get("/chat"), await proxy.get("/v1/chat/completions")
    assert (missing.status, wrong.status, wrong.headers["allow"]) == (404, 405, "POST")
    assert "/v1" in missing.error["message"]


async def test_one_log_event_a_request(start_proxy, logs):
    proxy = await start_proxy(api_keys=[{"name": "ci", "key": "sk-1"}])
    reply = await proxy.chat('before +TRACE_abc"\n' + "x" * 40, key="sk-1", stream=True)
    (event,) = [event for event in logs if event["event"] == "request"]
    expected = {"id": reply.headers["x-request-id"], "key": "ci", "model": LLAMA, "upstream": "main", "status": 200}
    assert event.items() >= expected.items()
    assert event["input_tokens"] > 0 and event["output_tokens"] > 0 and 0 < event["ttft_ms"] <= event["duration_ms"]
    assert event["trace"] == '+TRACE_abc"\n' + "x" * 25
    assert "before" not in str(event)


async def test_no_key_or_prompt_leaks(start_proxy, oci, logs):
    upstream = oci.upstream(pass_phrase="MARK-phrase")
    proxy = await start_proxy(api_keys=["MARK-key"], upstreams=[upstream], allow_unlisted_models=False)
    replies = [
        await proxy.chat("MARK", key="MARK-wrong"),
        await proxy.chat("MARK", key="MARK-key", model="nothing"),
        await proxy.chat(key="MARK-key", messages=[user({"MARK": 1})]),
        await proxy.post("/v1/chat/completions", b'{"MARK', key="MARK-key"),
    ]
    oci.script(Script(400, {"code": "InvalidParameter", "message": "Cannot take MARK"}))
    await proxy.chat("MARK", key="MARK-key")
    assert (logs[-1]["oci_status"], logs[-1]["oci_code"]) == (400, "InvalidParameter") and logs[-1]["oci_request_id"]
    await proxy.chat("MARK", key="MARK-key")
    await oci.stop()
    replies.append(await proxy.chat("MARK", key="MARK-key"))
    assert [reply.status for reply in replies] == [401, 404, 400, 400, 502]
    assert "MARK" not in str(logs) + str([reply.body for reply in replies])
    assert str(oci.port) not in replies[-1].error["message"].partition("Request id")[0]


async def test_log_responses_opts_in(start_proxy, oci, logs):
    proxy = await start_proxy(log_responses=True)
    oci.script(Script(events=[text_event("Nine"), text_event(" nuts"), STOP]), Script(400, {"message": "Quoted"}))
    await proxy.chat("MARK", stream=True)
    assert logs[-1]["reply"][0]["content"] == "Nine nuts"
    await proxy.chat("MARK")
    assert logs[-1]["oci_message"].startswith("Quoted") and "MARK" not in str(logs)
