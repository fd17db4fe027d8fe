"""`oci-proxy serve` as a real process."""

import asyncio
import io
import json
import os
import resource
import signal
import socket
import ssl
import sys

import pytest

from benchmarks.chaos.process import ProxyProcess
from oci_proxy.emulator import Script
from oci_proxy.process import lifecycle
from oci_proxy.settings import Settings
from tests.support.processes import Wire, chat_request, get_request, write_certificate
from tests.support.proxy import LLAMA, until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({}, ".oci/config: there is no such OCI config file"),
        ({"host": "0.0.0.0"}, "no api_keys are set"),
        ({"tls_cert_file": "oci-proxy.yaml"}, "Cannot serve TLS"),
    ],
)
async def test_it_refuses_to_start_and_says_why(stack, tmp_path, settings, problem):
    (tmp_path / "oci-proxy.yaml").write_text(json.dumps(settings))
    process = await ProxyProcess.start(["serve", "--port=0"], tmp_path)
    stack.push_async_callback(process.aclose)
    assert await process.exit_code() == 1
    assert process.text.startswith("Error: ") and problem in process.text and "Traceback" not in process.text


@pytest.mark.parametrize(("setting", "workers"), [("port", 1), ("metrics_port", 1), ("metrics_port", 2)])
async def test_a_busy_port_is_a_clean_error(served, setting, workers):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = await served(workers=workers, **{setting: port}).launch()
        assert await process.exit_code() == 1
    assert process.text.startswith("Error: ") and str(port) in process.text and "Traceback" not in process.text


async def test_a_reload_changes_keys_models_and_upstreams_but_no_open_stream(served, oci, start_oci, tmp_path):
    broken = {"name": "broken", "config_file": str(tmp_path / "absent"), "endpoint": oci.url}
    proxy = await served(api_keys=["sk-old"], upstreams=[broken, oci.upstream(name="main")]).start()
    assert proxy.process.logged("sign_in_failed")[0]["upstream"] == "broken"
    oci.script(Script(hold=(hold := asyncio.Event())))
    open_stream = asyncio.create_task(proxy.chat(stream=True, key="sk-old"))
    await until(lambda: oci.requests)

    models, upstreams = [{"name": "fresh", "model_id": LLAMA}], [(await start_oci()).upstream(name="other")]
    proxy.configure(api_keys=["sk-new"], models=models, upstreams=upstreams, workers=3)
    assert (await proxy.process.reload())["event"] == "reloaded"
    assert proxy.process.logged("restart_needed")[0]["settings"] == ["workers"]
    assert (await proxy.chat(key="sk-old")).status == 401
    assert (await proxy.chat(key="sk-new", model="fresh")).headers["x-oci-proxy-upstream"] == "other"
    hold.set()
    assert (await open_stream).data[-1] == "[DONE]"

    proxy.configure(api_keys=["sk-never"], prot=1)
    assert "prot" in (await proxy.process.reload())["cause"]
    del proxy.settings["prot"]
    proxy.configure(upstreams=[broken])
    assert "No upstream has usable credentials" in (await proxy.process.reload())["cause"]
    assert (await proxy.chat(key="sk-new", model="fresh")).status == 200


async def test_a_reload_cannot_open_a_public_port_to_all(oci, monkeypatch, tmp_path, logs):
    monkeypatch.setattr(lifecycle, "bound_hosts", lambda listeners: ["0.0.0.0"])  # the test itself stays on loopback
    monkeypatch.setattr(lifecycle, "configure_logging", lambda settings: io.StringIO())
    monkeypatch.setattr("gc.freeze", lambda: None)
    common = {"port": 0, "upstreams": [oci.upstream()], "state": str(tmp_path / "state.db"), "discovery": False}
    versions = iter([Settings(api_keys=["sk-one"], **common), Settings(**common)])
    running = asyncio.create_task(
        lifecycle.Lifecycle(lambda: next(versions)).run(lambda *_: signal.raise_signal(signal.SIGHUP))
    )
    await until(lambda: any(entry["event"].startswith("reload") for entry in logs))
    [verdict] = [entry for entry in logs if entry["event"].startswith("reload")]
    signal.raise_signal(signal.SIGTERM)
    await running
    assert verdict["event"] == "reload_refused" and "0.0.0.0 can be reached" in verdict["cause"]


async def test_a_reload_takes_a_renewed_certificate_and_refuses_a_broken_one(served, stack, tmp_path):
    path = tmp_path / "tls.pem"
    proxy = await served(tls_cert_file=write_certificate(path)).start()
    assert proxy.url.startswith("https://127.0.0.1:")
    before = await Wire.open(stack, proxy.port, path)
    write_certificate(path)
    with pytest.raises(ssl.SSLCertVerificationError):
        await Wire.open(stack, proxy.port, path)
    assert (await proxy.process.reload())["event"] == "reloaded"
    trusted = tmp_path / "trusted.pem"
    path.rename(trusted)
    path.write_text("half a file")
    assert "Cannot serve TLS" in (await proxy.process.reload())["cause"]
    for wire in (before, await Wire.open(stack, proxy.port, trusted)):
        wire.send(chat_request())
        assert (await wire.reply())[0].startswith("HTTP/1.1 200")


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_second_signal_hurries_and_usage_is_written(served, stack, oci, workers):
    proxy = await served(workers=workers, prices={"*": {"input": 1, "output": 1}}).start()
    oci.script(Script(end="hang", after=3), Script(hold=(hold := asyncio.Event())))
    endless = await Wire.open(stack, proxy.port)
    endless.send(chat_request(stream=True))
    await endless.reader.readuntil(b"This")
    finishing = asyncio.create_task(proxy.chat(stream=True))
    await until(lambda: len(oci.requests) == 2)

    proxy.process.signal(signal.SIGTERM)
    await proxy.process.wait_for("stopping")
    hold.set()
    assert (await finishing).data[-1] == "[DONE]"
    proxy.process.signal(signal.SIGINT)
    assert b"shutting_down" in await endless.rest()
    assert await proxy.process.exit_code() == 0
    assert not proxy.process.text

    usage = await ProxyProcess.start(["usage", "--config=config.json", "--format=csv"], proxy.folder)
    assert await usage.exit_code() == 0
    header, row = (line.split(",") for line in usage.text.splitlines())
    assert row[header.index("requests")] == "2"


async def test_malformed_http_puts_no_header_value_in_the_log(served, stack):
    proxy = await served(log_level="debug").start()
    for request in (
        b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sk-MARKER\x00\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization Bearer sk-MARKER\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer " + b"sk-MARKER" * 2000 + b"\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: localhost\r\nContent-Length: sk-MARKER\r\n\r\n",
        b"GET /?key=sk-MARKER HTTP/9\r\n\r\n",
    ):
        wire = await Wire.open(stack, proxy.port)
        wire.send(request)
        assert b" 400 " in (await wire.rest())[:20]
    assert await proxy.process.stop() == 0
    assert "MARKER" not in json.dumps(proxy.process.events) and not proxy.process.text


@linux_only
async def test_the_open_file_limit_is_raised_and_running_out_is_survived(served, stack):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1000, hard - 1), hard))
    try:
        proxy = await served().start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    pid = proxy.process.process.pid
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] == min(hard, 2**20)

    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 5, hard))
    *others, last = [await Wire.open(stack, proxy.port) for _ in range(20)]
    last.send(get_request("/health"))
    await proxy.process.wait_for("cannot_accept")
    for wire in others:
        wire.writer.close()
    assert (await last.reply())[0].startswith("HTTP/1.1 200")


async def test_the_server_imports_no_other_commands_code(served):
    proxy = await served().start(variables={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in proxy.process.text.splitlines()}
    assert "aiohttp.web" in imported
    assert not imported & {"oci_proxy.emulator", "oci_proxy.loadtest", "oci_proxy.migrate", "valkey", "opentelemetry"}
    assert "rich.console" not in imported
