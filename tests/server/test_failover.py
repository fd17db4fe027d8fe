import asyncio

import pytest

from oci_proxy.emulator import Script
from oci_proxy.upstream.pool import RETRY_RESERVE
from tests.support.chat import PNG, TOOLS, content, failure, sent, text_event, user
from tests.support.proxy import COHERE, GROK, LLAMA, LLAMA_VISION, until

DISABLED = Script(429, {"code": "429", "message": "Access to model m is disabled because tenancy limit x is set to 0."})
FAULTS = [
    *(Script(status) for status in (429, 500, 503, 404)),
    DISABLED,
    Script(401, times=2),
    Script(after=0, end="reset"),
    Script(events=[text_event("")]),
    Script(body=b"{garbage"),
]


@pytest.fixture
async def spare(start_oci):
    return await start_oci()


@pytest.fixture
def start_pair(start_proxy, oci, spare):
    """`main` is tried first, unless the priorities are made equal."""

    def start(priority=1, **settings):
        return start_proxy(
            upstreams=[oci.upstream(name="main"), spare.upstream(name="spare", priority=priority)], **settings
        )

    return start


def server(reply):
    return reply.headers["x-oci-proxy-upstream"]


async def test_round_robin(start_pair):
    proxy = await start_pair(priority=0)
    assert [server(await proxy.chat()) for _ in range(4)] == ["main", "spare"] * 2


@pytest.mark.parametrize("stream", [False, True])
async def test_any_fault_before_content_moves_on(start_pair, oci, logs, stream):
    proxy = await start_pair(retries={"attempts": 0, "eject_after": 99}, limits={"quota_wait": 0})
    for number, fault in enumerate(FAULTS):
        oci.script(fault)
        reply = await proxy.chat(model=GROK if fault is DISABLED else LLAMA, stream=stream)
        assert "emulator" in content(reply) and server(reply) == "spare", number
        await until(lambda: not proxy.gateway.open_requests)
        assert (logs[-1]["upstream"], logs[-1]["failed_attempts"][0]["upstream"]) == ("spare", "main")
    await oci.stop()
    assert server(await proxy.chat(stream=stream)) == "spare"


async def test_nothing_is_replayed_after_content(start_pair, oci, spare):
    proxy = await start_pair(retries={"attempts": 2})
    oci.script(Script(events=[text_event("There are")], end="reset"))
    assert failure(await proxy.chat(stream=True))[0] == "There are"
    assert (len(oci.requests), spare.requests) == (1, [])


async def test_fallbacks_are_encoded_afresh(start_pair, oci, spare):
    proxy = await start_pair(models=[{"name": "fast", "model_id": LLAMA_VISION, "fallbacks": [COHERE, GROK]}])
    del oci.models[LLAMA_VISION], spare.models[LLAMA_VISION]
    reply = await proxy.chat(model="fast", tools=TOOLS, max_tokens=9000, stream=True)
    assert (reply.headers["x-oci-proxy-model"], reply.data[0]["model"]) == (COHERE, "fast")
    assert (sent(oci)["apiFormat"], sent(oci)["maxTokens"]) == ("COHERE", 4000)
    picture = user([{"type": "image_url", "image_url": PNG}])
    assert (await proxy.chat(model="fast", messages=[picture])).headers["x-oci-proxy-model"] == GROK


async def test_a_pool_of_one_retries_briefly(start_proxy, oci):
    proxy = await start_proxy(retries={"attempts": 2, "backoff": 0.001})
    for script, status, tries in [
        (Script(503, times=2), 200, 3),
        (Script(429, times=3), 429, 3),
        (Script(400), 400, 1),
        (DISABLED, 429, 1),
        (Script(429, headers={"Retry-After": "30"}), 429, 1),
    ]:
        oci.requests.clear()
        oci.script(script)
        reply = await proxy.chat()
        assert (reply.status, len(oci.requests)) == (status, tries)
    assert reply.headers["retry-after"] == "30"


async def test_retry_after_is_waited_for(start_proxy, oci):
    proxy = await start_proxy(retries={"attempts": 1, "backoff": 0})
    oci.script(Script(429, headers={"Retry-After": "0.2"}))
    began = asyncio.get_running_loop().time()
    assert (await proxy.chat()).status == 200
    assert asyncio.get_running_loop().time() - began >= 0.2


async def test_an_outage_does_not_multiply_the_load(start_proxy, oci):
    proxy = await start_proxy(retries={"attempts": 5, "backoff": 0})
    oci.script(Script(503, times=None))
    assert {(await proxy.chat()).status for _ in range(50)} == {503}
    assert 50 < len(oci.requests) <= 50 + 10 + 50 * 0.2


async def test_ejection_is_per_model_and_spares_the_last(start_pair, oci, spare):
    proxy = await start_pair(retries={"attempts": 0, "eject_after": 2, "eject_seconds": 600})
    oci.script(Script(503, times=2))
    assert [server(await proxy.chat()) for _ in range(4)] == ["spare"] * 4
    assert len(oci.requests) == 2
    assert server(await proxy.chat(model=GROK)) == "main"
    spare.script(Script(503))
    assert server(await proxy.chat()) == "main"  # an ejected upstream is still the last resort


async def test_an_upstream_that_recovers_during_a_request_is_tried_outside_the_budget(start_pair, oci, spare):
    proxy = await start_pair(retries={"attempts": 0, "budget": 0, "eject_after": 1, "eject_seconds": 600})
    oci.script(Script(503))
    assert server(await proxy.chat()) == "spare"
    spare.script(Script(delay=3600, times=None))
    waiting = asyncio.gather(*(proxy.chat() for _ in range(2 * RETRY_RESERVE)))
    await until(lambda: len(spare.requests) > 2 * RETRY_RESERVE)
    main, other = proxy.gateway.config.pool.members
    main.health.succeeded(LLAMA)  # as a probe's answer does
    await other.upstream.aclose()
    assert {(reply.status, server(reply)) for reply in await waiting} == {(200, "main")}


@pytest.mark.parametrize("status", [400, 500, 502, 504])
async def test_bad_requests_eject_nothing(start_pair, oci, spare, status):
    proxy = await start_pair(retries={"attempts": 0, "eject_after": 2})
    oci.script(Script(status, times=4))
    spare.script(Script(status, times=4))
    assert [(await proxy.chat()).status for _ in range(4)] == [status] * 4
    assert server(await proxy.chat()) == "main"


@pytest.mark.parametrize("status", [500, 502, 504])
async def test_a_failure_counts_once_another_upstream_serves_the_request(start_pair, oci, status):
    proxy = await start_pair(retries={"attempts": 0, "eject_after": 2, "eject_seconds": 600})
    oci.script(Script(status, times=None))
    assert [server(await proxy.chat()) for _ in range(6)] == ["spare"] * 6
    assert len(oci.requests) == 2


async def test_broken_credentials_do_not_stop_the_others(start_proxy, oci, tmp_path, logs):
    broken = {"name": "broken", "config_file": str(tmp_path / "absent"), "endpoint": oci.url}
    proxy = await start_proxy(upstreams=[broken, oci.upstream(name="main")])
    assert [server(await proxy.chat()) for _ in range(2)] == ["main"] * 2
    assert "absent" in next(event["cause"] for event in logs if event["event"] == "sign_in_failed")


async def test_a_throttle_says_more_than_a_missing_model(start_pair, oci, spare):
    proxy = await start_pair()
    oci.script(Script(429))
    spare.script(Script(404))
    assert (await proxy.chat()).status == 429
