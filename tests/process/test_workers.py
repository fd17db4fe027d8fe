import asyncio
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from oci_proxy.emulator import Script
from oci_proxy.process import supervisor
from oci_proxy.settings import Settings
from tests.support.processes import Wire, get_request, is_running, settings_for, write_certificate
from tests.support.proxy import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def pids(events):
    return [event["pid"] for event in events if event["event"] == "worker_started"]


def shared_folder(pid):
    return Path(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[4])


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


async def test_connections_are_spread_and_a_stop_leaves_nothing(served, stack):
    proxy = await served(workers=2).start()
    workers = pids(proxy.process.events)
    folder, before = shared_folder(workers[0]), list(map(descriptors, workers))
    assert folder.stat().st_mode & 0o777 == 0o700
    wires = [await Wire.open(stack, proxy.port) for _ in range(200)]
    for wire in wires:
        wire.send(get_request("/health"))
        await wire.reply()
    assert min(descriptors(pid) - count for pid, count in zip(workers, before, strict=True)) >= 50
    for wire in wires:
        wire.writer.close()

    assert await proxy.process.stop() == 0
    assert not any(map(is_running, workers)) and not folder.exists()
    assert not proxy.process.logged("worker_died", "text")


@pytest.mark.slow
async def test_a_dead_worker_is_replaced_under_the_last_good_settings(served):
    proxy = await served(workers=2, api_keys=["sk-old"]).start()
    first = pids(proxy.process.events)
    folder = shared_folder(first[0])
    proxy.configure(api_keys=["sk-new"])
    assert (await proxy.process.reload())["event"] == "reloaded"
    proxy.configure(api_keys=["sk-never"], prot=1)
    assert (await proxy.process.reload())["event"] == "reload_refused"

    for deaths, pid in enumerate(first, 1):
        os.kill(pid, signal.SIGKILL)
        assert (await proxy.process.wait_for("worker_died", count=deaths))["exit_code"] == -signal.SIGKILL
        assert (await proxy.chat(key="sk-new")).status == 200  # by the survivor, which was reloaded
        await proxy.process.wait_for("worker_started", count=2 + deaths)
    assert [(await proxy.chat(key=key)).status for key in ("sk-new", "sk-old", "sk-never")] == [200, 401, 401]
    assert {int(path.stem) for path in folder.glob("*.sock")} == set(pids(proxy.process.events)[2:])


async def test_workers_drain_and_exit_when_the_supervisor_is_killed(served, oci):
    proxy = await served(workers=2).start()
    workers = pids(proxy.process.events)
    folder = shared_folder(workers[0])
    oci.script(Script(hold=(hold := asyncio.Event())))
    open_stream = asyncio.create_task(proxy.chat(stream=True))
    await until(lambda: oci.requests)
    proxy.process.signal(signal.SIGKILL)
    await proxy.process.wait_for("supervisor_gone")
    hold.set()
    assert (await open_stream).data[-1] == "[DONE]"
    await until(lambda: not any(map(is_running, workers)))
    assert not folder.exists() and not proxy.process.text
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", proxy.port))


@pytest.mark.slow
async def test_a_stuck_worker_is_killed_and_failing_starts_back_off(oci, stack, tmp_path, logs):
    certificate = tmp_path / "tls.pem"
    options = {"workers": 2, "state": str(tmp_path / "state.db"), "tls_cert_file": write_certificate(certificate)}
    server = supervisor.Supervisor([socket.create_server(("127.0.0.1", 0))], ping_interval=0.1, answer_wait=3)
    await server.start(Settings(**settings_for(oci, **options)))
    stack.push_async_callback(server.stop, asyncio.Event())

    def logged(name):
        return [entry for entry in logs if entry["event"] == name]

    certificate.unlink()
    os.kill(stuck := pids(logs)[0], signal.SIGSTOP)
    await until(lambda: len(logged("worker_not_started")) == 2, timeout=60)
    assert [entry["pid"] for entry in logged("worker_stuck")] == [stuck] and not is_running(stuck)
    assert [entry["retry_in"] for entry in logged("worker_not_started")] == [0.2, 0.4]
    write_certificate(certificate)
    await until(lambda: len(pids(logs)) == 3, timeout=60)
