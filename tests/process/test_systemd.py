"""systemd's side of each protocol is played by a stand-in."""

import asyncio
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.proxy import until

CONF = Path(__file__).parents[2] / "conf"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_analyze = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is not on PATH")


@pytest.fixture
async def manager():
    """The address of a notification socket, and the messages that it has had."""
    messages = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")  # a new abstract name

        def receive():
            messages.append(dict(line.split("=", 1) for line in listener.recv(4096).decode().split("\n")))

        asyncio.get_running_loop().add_reader(listener, receive)
        yield "@" + listener.getsockname()[1:].decode(), messages
        asyncio.get_running_loop().remove_reader(listener)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
async def test_systemd_is_told_each_state_once_and_the_watchdog_is_fed(served, manager, workers):
    address, messages = manager
    proxy = await served(workers=workers).start(variables={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "150000"})
    await until(lambda: messages.count({"WATCHDOG": "1"}) >= 3)
    assert (await proxy.get("/ready")).status == 200
    await proxy.process.reload()
    proxy.configure(prot=1, worker=2)
    await proxy.process.reload()
    assert await proxy.process.stop() == 0

    states = [message for message in messages if "WATCHDOG" not in message]
    assert [next(iter(state)) for state in states] == ["READY", "RELOADING", "READY", "RELOADING", "READY", "STOPPING"]
    assert states[0]["STATUS"] == f"Serving on {proxy.url}"
    assert int(states[1]["MONOTONIC_USEC"]) < int(states[3]["MONOTONIC_USEC"])
    assert "old settings" in states[4]["STATUS"] and "prot" in states[4]["STATUS"]
    assert int(states[5]["EXTEND_TIMEOUT_USEC"]) > 120e6


async def test_with_a_passed_socket_a_restart_refuses_no_connection(served):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = await served().start(listener)
        assert proxy.port == listener.getsockname()[1]
        assert await proxy.process.stop() == 0
        waiting = asyncio.create_task(proxy.chat())
        await proxy.start(listener)
        assert (await waiting).status == 200


async def test_a_passed_socket_that_is_not_listening_is_refused(served):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        process = await served().launch(datagrams)
        assert await process.exit_code() == 1
    assert "ListenStream=" in process.text


async def test_variables_meant_for_another_process_are_ignored(served, manager):
    address, messages = manager
    others = {"LISTEN_PID": "1", "LISTEN_FDS": "1", "WATCHDOG_PID": "1", "WATCHDOG_USEC": "3000"}
    proxy = await served().start(variables={"NOTIFY_SOCKET": address} | others)
    assert (await proxy.chat()).status == 200
    proxy.process.signal(signal.SIGINT)
    assert await proxy.process.exit_code() == 0
    assert [next(iter(message)) for message in messages] == ["READY", "STOPPING"]


@needs_analyze
def test_the_units_are_valid():
    units = [CONF / "oci-proxy.service", CONF / "oci-proxy.socket"]
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert result.returncode == 0 and "oci-proxy" not in result.stderr, result.stderr


@needs_analyze
def test_the_service_is_hardened():
    command = ["systemd-analyze", "security", "--offline=true", CONF / "oci-proxy.service"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1]) <= 2.0
