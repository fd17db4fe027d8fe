import json
import re
import shlex
import signal

import aiohttp
import pytest

from benchmarks.chaos.process import ProxyProcess
from oci_proxy.cli import demo
from tests.support.processes import settings_for
from tests.support.proxy import LLAMA, until


@pytest.fixture
def start_demo(stack, tmp_path):
    async def start(*arguments):
        process = await ProxyProcess.start(["demo", "--port=0", *arguments], tmp_path, None, {"TMPDIR": str(tmp_path)})
        stack.push_async_callback(process.aclose)
        return process, (await process.wait_for("listening"))["url"]

    return start


async def ask(url, model=LLAMA, key="any"):
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=body, headers={"x-api-key": key}) as reply:
        return reply.status


async def test_with_nothing_configured_the_printed_line_works_and_nothing_is_left(start_demo, tmp_path):
    process, url = await start_demo("--unless-configured")
    await until(lambda: "Ctrl-C" in process.text)
    assert "emulator, not from OCI" in process.text and f"Console   {url}/\n" in process.text
    _, address, *_, body = shlex.split(re.search("curl .*", process.text)[0])
    async with aiohttp.request("POST", address, data=body) as reply:
        assert "emulator" in (await reply.json())["choices"][0]["message"]["content"]
    _, address, *_, body = shlex.split(re.search("curl .*web_search.*", process.text)[0])
    async with aiohttp.ClientSession() as http, http.post(address, data=body) as reply:
        assert (await reply.json())["output"][0]["status"] == "completed"
    process.signal(signal.SIGINT)
    assert await process.exit_code() == 0
    assert list(tmp_path.iterdir()) == []


async def test_a_named_config_gives_keys_and_models_but_its_upstreams_and_records_are_left_alone(
    start_demo, oci, tmp_path
):
    models = [{"name": "fast", "model_id": LLAMA, "upstreams": ["main"]}]
    own = settings_for(oci, api_keys=["sk-own"], models=models, history={"folder": "history"})
    (tmp_path / "own.json").write_text(json.dumps(own))
    (tmp_path / ".env").write_text("OCI_PROXY_STATE=real.db")
    process, url = await start_demo("--config=own.json")
    assert (await process.reload())["event"] == "reloaded"
    assert [await ask(url, "fast", key) for key in ("sk-own", "sk-other")] == [200, 401]
    assert not oci.requests and "sk-own" not in process.text
    process.signal(signal.SIGINT)
    assert await process.exit_code() == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [".env", "own.json"]


@pytest.mark.parametrize("unless_configured", [False, True])
async def test_a_config_in_a_usual_place_is_served_only_when_asked(start_demo, oci, tmp_path, unless_configured):
    (tmp_path / "oci-proxy.yaml").write_text(json.dumps(settings_for(oci)))
    process, url = await start_demo(*["--unless-configured"] * unless_configured)
    assert await ask(url) == 200
    assert bool(oci.requests) == (tmp_path / "state.db").exists() == unless_configured
    assert ("Found oci-proxy.yaml: serving real OCI" in process.text) == unless_configured


def test_what_counts_as_configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OCI_PROXY_PORT", "9000")
    assert demo._own_setup(None) is None
    (tmp_path / ".oci").mkdir()
    (tmp_path / ".oci/config").touch()
    assert demo._own_setup(None) == str(tmp_path / ".oci/config")
    monkeypatch.setenv("OCI_CONFIG_FILE", "elsewhere")
    assert demo._own_setup(None) == "elsewhere"
    (tmp_path / ".env").write_text("OCI_PROXY_UPSTREAMS__0__PROFILE=WORK")
    assert "variables" in demo._own_setup(None)
