import asyncio
import socket

import pytest

from oci_proxy.process.worker import IDLE_GRACE, Worker
from oci_proxy.settings import Settings
from tests.support.processes import Served, settings_for


@pytest.fixture
def served(stack, oci, tmp_path):
    """Takes settings, and gives a `Served` that is not started yet."""
    return lambda name="proxy", **settings: Served(stack, tmp_path / name, settings_for(oci, **settings))


@pytest.fixture
def start_worker(stack, oci, tmp_path, monkeypatch):
    """A worker in the test's own loop. It has a `port`, and `drain()` stops it."""
    monkeypatch.setattr("gc.freeze", lambda: None)

    async def start(idle_grace=IDLE_GRACE, **settings):
        listener = socket.create_server(("127.0.0.1", 0))
        worker, stops = Worker([listener], idle_grace=idle_grace), []
        worker.port, worker.hurry = listener.getsockname()[1], asyncio.Event()
        await worker.start(Settings(**settings_for(oci, state=str(tmp_path / "state.db"), **settings)))

        def drain():
            stops[:] = stops or [asyncio.create_task(worker.stop(worker.hurry))]
            return stops[0]

        worker.drain = drain
        stack.push_async_callback(drain)
        stack.callback(worker.hurry.set)
        return worker

    return start
