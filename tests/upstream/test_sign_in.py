"""Every way of signing in, against loopback stand-ins, with the emulator verifying each signature."""

import asyncio
import json
import time

import pytest

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.emulator import Failure, Identity
from oci_proxy.emulator.identity import make_tls
from oci_proxy.upstream.sending import Timings
from oci_proxy.upstream.transport import Call
from tests.support.signin import COMPARTMENT, TENANCY, TokenService, make_token
from tests.upstream.wire import read_all, until

MODELS = Call("GET", f"/models?compartmentId={COMPARTMENT}&page=0", service="control")
TIMINGS = Timings(sign_in_pause=1000)  # so that only the test's clock ends a pause


class Clock:
    ahead = 0

    def __call__(self):
        return time.time() + self.ahead


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="module")
def other():
    return Identity.generate()


@pytest.fixture
async def tokens(oci, stack, clock, monkeypatch):
    service = await TokenService(oci, clock).start(stack)
    monkeypatch.setenv("OCI_METADATA_BASE_URL", f"{service.url}/opc/v2")
    return service


@pytest.fixture
def instance(open_upstream, oci, tokens, clock):
    settings = {"auth": "instance_principal", "endpoint": oci.url, "auth_endpoint": tokens.url}
    return open_upstream(settings, clock, TIMINGS)


async def status(upstream, call=None, padding=0):
    message = {"role": "USER", "content": [{"type": "TEXT", "text": "倉庫"}]}
    body = {
        "compartmentId": COMPARTMENT,
        "servingMode": {"servingType": "ON_DEMAND", "modelId": "meta.llama-3.3-70b-instruct"},
        "chatRequest": {"apiFormat": "GENERIC", "messages": [message]},
    }
    data = json.dumps(body, ensure_ascii=False).encode() + b" " * padding
    reply = await upstream.send(call or Call("POST", "/actions/chat", data))
    await read_all(reply)
    return reply.status


async def refusal(upstream):
    with pytest.raises(UpstreamError) as caught:
        await status(upstream)
    assert (caught.value.status, caught.value.fault) == (502, Fault.CREDENTIALS)
    assert "/" not in caught.value.message
    return caught.value.cause


def signed_with(oci, token):
    return token in oci.requests[-1].headers["authorization"]


async def test_an_api_key_signs_small_big_and_control_calls(open_upstream, oci):
    key = oci.identity.key_content.replace("\n", "\\n")
    upstream = open_upstream(oci.upstream(key_content=key, endpoint=f"{oci.url}/20231130/", control_endpoint=None))
    assert [await status(upstream), await status(upstream, padding=2_000_000)] == [200, 200]
    assert await status(upstream, MODELS) == 200
    assert (upstream.region, upstream.compartment_id, upstream.can_list_models) == (
        oci.region,
        oci.compartment_id,
        True,
    )


async def test_a_bearer_key_chats_but_cannot_list(open_upstream, oci):
    settings = {"auth": "genai_key", "genai_key": "sk-emulator", "compartment_id": COMPARTMENT, "endpoint": oci.url}
    upstream = open_upstream(settings)
    assert await status(upstream) == 200
    assert not upstream.can_list_models
    with pytest.raises(UpstreamError, match="cannot list"):
        await upstream.send(MODELS)


async def test_a_private_endpoint_with_no_region_cannot_list(open_upstream, oci):
    upstream = open_upstream(oci.upstream(region=None, endpoint="http://private.test", control_endpoint=None))
    await upstream.sign_in()
    assert not upstream.can_list_models


async def test_a_missing_key_file_is_tried_again_later(open_upstream, oci, tmp_path, clock):
    upstream = open_upstream(oci.upstream(key_content=None, key_file=tmp_path / "key.pem"), clock)
    assert "key.pem" in await refusal(upstream)
    (tmp_path / "key.pem").write_text(oci.identity.key_content)
    clock.ahead += TIMINGS.sign_in_pause
    assert await status(upstream) == 200


async def test_a_session_token_is_read_again(open_upstream, oci, other, tmp_path, clock):
    def renew(identity, life=3600):
        token = make_token(life)
        (tmp_path / "token").write_text(token + "\n")
        (tmp_path / "key.pem").write_text(identity.key_content)
        oci.trust(f"ST${token}", identity.public_key)
        return token

    config = tmp_path / "config"
    config.write_text(f"[me]\ntenancy={TENANCY}\nregion=fra\nkey_file=key.pem\nsecurity_token_file=token\n")
    renew(oci.identity)
    settings = {"auth": "session_token", "config_file": config, "profile": "me", "endpoint": oci.url}
    upstream = open_upstream(settings, clock)
    assert await status(upstream) == 200
    assert (upstream.region, upstream.compartment_id) == ("eu-frankfurt-1", TENANCY)

    oci.keys.clear()  # a 401
    token = renew(other)
    assert await status(upstream) == 200 and signed_with(oci, token)

    token = renew(other)  # the file changes while the old token still works
    clock.ahead += 10
    async with asyncio.timeout(20):
        while not signed_with(oci, token):
            assert await status(upstream) == 200

    clock.ahead += 3600
    assert "oci session authenticate" in await refusal(upstream)


async def test_an_instance_principal_renews_once_for_all_after_a_401(instance, oci, tokens):
    assert await asyncio.gather(*[status(instance) for _ in range(20)]) == [200] * 20
    assert (instance.region, instance.compartment_id, len(tokens.issued)) == ("us-chicago-1", COMPARTMENT, 1)
    oci.keys.clear()
    assert await asyncio.gather(*[status(instance) for _ in range(20)]) == [200] * 20
    assert len(tokens.issued) == 2


async def test_a_lasting_401_is_a_reply_and_does_not_hammer_the_token_service(instance, oci, tokens):
    oci.failure = Failure.UNKNOWN_KEY
    assert [await status(instance) for _ in range(3)] == [401] * 3
    assert (len(oci.requests), len(tokens.issued)) == (6, 2)


async def test_a_cancelled_waiter_leaves_the_sign_in_running(instance, tokens):
    tokens.gate = asyncio.Event()
    first, second = asyncio.create_task(instance.sign_in()), asyncio.create_task(status(instance))
    await until(lambda: tokens.requests)
    first.cancel()
    tokens.gate.set()
    assert (await second, len(tokens.requests)) == (200, 1)


async def test_an_ageing_token_serves_while_its_renewal_is_slow_or_fails(instance, oci, tokens, clock, logs):
    await instance.sign_in()
    tokens.gate, tokens.status, clock.ahead = asyncio.Event(), 503, 2000
    assert await status(instance) == 200
    tokens.gate.set()
    await until(lambda: logs)
    assert logs[0]["event"] == "credentials_not_renewed"
    tokens.status = 200
    clock.ahead += TIMINGS.sign_in_pause
    async with asyncio.timeout(20):
        while len(tokens.issued) < 2 or not signed_with(oci, tokens.issued[1]):
            await status(instance)
    assert {request.status for request in oci.requests} == {200}


async def test_a_token_service_that_is_down_is_not_hammered(instance, tokens, clock):
    tokens.status = 503
    for _ in range(3):
        assert "status 503" in await refusal(instance)
    assert len(tokens.requests) == 1
    tokens.status, clock.ahead = 200, 1000
    assert await status(instance) == 200


async def test_a_key_that_the_sdk_cannot_load_is_not_logged(instance, tokens):
    tokens.key_pem = "MARKER"
    assert "MARKER" not in await refusal(instance)


async def test_a_resource_principal_follows_its_files(open_upstream, oci, other, tmp_path, monkeypatch):
    upstream = open_upstream({"auth": "resource_principal", "endpoint": oci.url})
    variables = {"VERSION": "2.2", "RPST": tmp_path / "rpst", "PRIVATE_PEM": tmp_path / "pem", "REGION": "iad"}
    for name, value in variables.items():
        monkeypatch.setenv(f"OCI_RESOURCE_PRINCIPAL_{name}", str(value))
    for identity in (oci.identity, other):
        token = make_token(res_tenant=TENANCY, res_compartment=COMPARTMENT)
        variables["RPST"].write_text(token)
        variables["PRIVATE_PEM"].write_text(identity.key_content)
        oci.keys = {f"ST${token}": identity.public_key}
        assert await status(upstream) == 200
    assert (upstream.region, upstream.compartment_id) == ("us-ashburn-1", COMPARTMENT)


async def test_a_resource_principal_outside_oci_names_what_is_missing(open_upstream, oci):
    cause = await refusal(open_upstream({"auth": "resource_principal", "endpoint": oci.url}))
    assert "OCI_RESOURCE_PRINCIPAL_VERSION" in cause


async def test_workload_identity_renews_when_it_expires(open_upstream, oci, stack, clock, tmp_path, monkeypatch):
    tokens = await TokenService(oci, clock).start(stack, make_tls("127.0.0.1", tmp_path / "ca.crt"))
    service_account = make_token()
    (tmp_path / "token").write_text(service_account)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("OCI_KUBERNETES_SERVICE_ACCOUNT_CERT_PATH", str(tmp_path / "ca.crt"))
    monkeypatch.setattr("oci.auth.signers.resource_principals_signer.OCI_KUBERNETES_PROXYMUX_SERVICE_PORT", tokens.port)
    monkeypatch.setattr("oci.auth.rpt_path_providers.OCI_KUBERNETES_SERVICE_ACCOUNT_TOKEN_PATH", tmp_path / "token")
    upstream = open_upstream({"auth": "workload_identity", "region": "us-chicago-1", "endpoint": oci.url}, clock)
    assert (await status(upstream), upstream.compartment_id) == (200, TENANCY)
    assert tokens.requests[0]["authorization"] == f"Bearer {service_account}"
    clock.ahead = 4000
    assert await status(upstream) == 200 and signed_with(oci, tokens.issued[1])
