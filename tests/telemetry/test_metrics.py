import asyncio
import socket
import subprocess
import sys
import time

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.emulator import Script
from oci_proxy.upstream.health import DOWN_AFTER
from tests.support.metrics import Scrape, count_with, scrape
from tests.support.proxy import GROK, LLAMA, until

KEYS = [{"name": "ops", "key": "sk-admin", "admin": True}, {"name": "ci", "key": "sk-ci"}]


async def test_requests_and_tokens_equal_the_emulators_count(start_proxy, oci):
    proxy = await start_proxy(api_keys=KEYS)
    await proxy.chat(key="sk-ci")
    await proxy.chat(key="sk-ci", stream=True)
    usage = (await proxy.chat(key="sk-admin", model=GROK)).json["usage"]
    await proxy.chat(key="sk-wrong")
    await proxy.get("/health")
    await scrape(proxy, key="sk-admin")

    seen = await scrape(proxy, key="sk-admin")
    assert seen.by("key", "requests_total") == {"ci": 2, "ops": 1, "anonymous": 1}
    assert seen.by("status", "requests_total") == {"200": 3, "401": 1}
    assert seen.by("code", "errors_total") == {"invalid_api_key": 1}
    for model in (LLAMA, GROK):
        total = oci.totals[model]
        assert seen.by("type", "tokens_total", model=model) == {
            "input": total.input_tokens,
            "output": total.output_tokens,
        }
    assert seen.sum("reasoning_tokens_total") == usage["completion_tokens_details"]["reasoning_tokens"] > 0
    assert seen.sum("request_duration_seconds_count") == 3
    assert seen.sum("time_to_first_token_seconds_count") == seen.sum("time_per_output_token_seconds_count") == 1


async def test_times_are_in_seconds_and_in_the_right_bucket(proxy, oci):
    oci.script(Script(delay=0.11))
    started = time.monotonic()
    await proxy.chat(stream=True)
    elapsed = time.monotonic() - started

    seen = await scrape(proxy)
    wait, duration = seen.sum("time_to_first_token_seconds_sum"), seen.sum("request_duration_seconds_sum")
    assert 0.11 <= wait <= duration <= elapsed + 1
    per_token = (duration - wait) / (oci.totals[LLAMA].output_tokens - 1)
    assert seen.sum("time_per_output_token_seconds_sum") == pytest.approx(per_token)
    buckets = seen.by("le", "time_to_first_token_seconds_bucket")
    assert buckets == {bound: wait <= float(bound) for bound in buckets}


async def test_an_open_stream_is_a_gauge_and_leaving_is_no_error(proxy, oci):
    oci.script(Script(after=2, end="hang"))
    body = {"model": LLAMA, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    gauges = ("open_streams", "requests_in_flight", "upstream_in_flight")
    async with proxy.http.post(f"{proxy.url}/v1/chat/completions", json=body) as response:
        await response.content.readline()
        assert list(map((await scrape(proxy)).sum, gauges)) == [1, 1, 1]
    await until(lambda: not proxy.gateway.open_requests)

    seen = await scrape(proxy)
    assert list(map(seen.sum, gauges)) == [0, 0, 0]
    assert seen.by("status", "requests_total") == {"499": 1}
    assert seen.by("outcome", "upstream_attempts_total") == {"cancelled": 1}
    assert not seen.find("errors_total")


async def test_a_failover_counts_a_retry_and_an_ejection(start_proxy, start_oci, oci):
    other = await start_oci()
    upstreams = [oci.upstream(name="first"), other.upstream(name="second")]
    proxy = await start_proxy(upstreams=upstreams, retries={"eject_after": 1})
    oci.script(Script(status=503))
    assert (await proxy.chat()).status == 200

    seen = await scrape(proxy)
    assert seen.by("upstream", "upstream_attempts_total", outcome="server") == {"first": 1}
    assert seen.by("upstream", "retries_total") == {"first": 0, "second": 1}
    assert seen.by("upstream", "upstream_ejected_models") == {"first": 1, "second": 0}
    assert not seen.find("errors_total")


async def test_an_upstream_is_down_while_its_calls_fail_but_not_for_clients_mistakes(proxy, oci):
    async def up_after(calls, status):
        oci.script(Script(status=status, times=calls))
        for _ in range(calls):
            await proxy.chat()
        return (await scrape(proxy)).sum("upstream_up")

    assert await up_after(DOWN_AFTER, 400) == await up_after(DOWN_AFTER, 404) == 1
    assert await up_after(DOWN_AFTER - 1, 503) == 1
    assert await up_after(1, 503) == 0
    assert await up_after(1, 200) == 1


async def test_an_upstream_that_is_down_stays_so_through_a_reload(proxy, oci):
    oci.script(Script(status=500, times=DOWN_AFTER))
    for _ in range(DOWN_AFTER):
        await proxy.chat()
    await proxy.gateway.reload(proxy.gateway.settings)
    assert (await scrape(proxy)).sum("upstream_up") == 0


async def test_an_upstream_that_cannot_sign_in_is_down_before_any_request(start_proxy, oci, tmp_path):
    broken = {"name": "broken", "config_file": tmp_path / "absent", "endpoint": oci.url, "control_endpoint": oci.url}
    proxy = await start_proxy(upstreams=[oci.upstream(name="main"), broken])
    assert (await scrape(proxy)).by("upstream", "upstream_up") == {"main": 1, "broken": 0}


async def test_ever_new_names_make_no_new_series(start_proxy, oci, stack):
    proxy = await start_proxy(models=[{"name": "listed", "model_id": LLAMA}])
    count_with(proxy, stack, max_label_values=3)
    reply = {"chatResponse": {"apiFormat": "GENERIC", "choices": [{"index": 0, "finishReason": "stop"}]}}

    async def series_after(letters):
        for letter in letters:
            assert (await proxy.chat(model=f"unknown-{letter}")).status == 404
            oci.script(Script(body=reply), Script(status=400, body={"code": f"odd_{letter}", "message": "No."}))
            assert (await proxy.chat(model=f"served-{letter}")).status == 200
            assert (await proxy.chat(model="listed")).error["code"] == f"odd_{letter}"
            await proxy.get(f"/v1/{letter}")
        return await scrape(proxy)

    before, after = await series_after("abcd"), await series_after("efgh")
    assert [sample[:2] for sample in before.samples if "lag" not in sample.name] == [
        sample[:2] for sample in after.samples if "lag" not in sample.name
    ]
    expected = {"served-a": 1, "served-b": 1, "served-c": 1, "other": 13, "listed": 8}
    assert after.by("model", "requests_total", api="chat") == expected


async def test_a_name_cannot_forge_a_sample(start_proxy):
    name = 'a"} 1\\n é'
    proxy = await start_proxy(models=[{"name": name, "model_id": LLAMA}])
    await proxy.chat(model=name)
    assert (await scrape(proxy)).by("model", "requests_total") == {name: 1}


async def test_a_blocked_loop_shows_as_lag(proxy, stack):
    count_with(proxy, stack, lag_interval=0.01)
    before = (await scrape(proxy)).sum("event_loop_lag_seconds_sum")
    await asyncio.sleep(0.02)
    time.sleep(0.2)
    await asyncio.sleep(0.02)
    assert (await scrape(proxy)).sum("event_loop_lag_seconds_sum") - before >= 0.18


async def test_metrics_need_an_admin_key_except_on_their_own_port(start_proxy, logs):
    proxy = await start_proxy(api_keys=KEYS, metrics_port=0)
    assert [(await proxy.get("/metrics", key=key)).status for key in (None, "sk-ci", "sk-admin")] == [401, 403, 200]
    await proxy.chat(key="sk-ci")

    (port,) = [line["port"] for line in logs if line["event"] == "metrics_listening"]
    async with proxy.http.get(f"http://127.0.0.1:{port}/metrics") as response:
        assert Scrape(await response.text()).sum("requests_total") == 1
    for path in ("/", "/v1/models", "/console/api/overview"):
        async with proxy.http.get(f"http://127.0.0.1:{port}{path}") as response:
            assert response.status == 404


async def test_a_metrics_port_in_use_is_named(start_proxy):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=rf"metrics_port: cannot listen on 127.0.0.1:{port}: .*in use"):
            await start_proxy(metrics_port=port)


def test_the_server_starts_without_importing_either_library():
    code = "import sys, oci_proxy.server.app; print({'prometheus_client', 'opentelemetry'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
