from dataclasses import replace

import pytest

from oci_proxy.settings import Settings
from oci_proxy.state import State
from tests.state.support import PATIENT, Clock
from tests.support.valkey import client_for, valkey_server


@pytest.fixture(scope="session")
def running_server():
    with valkey_server() as url:
        yield url


@pytest.fixture
def server_url(running_server):
    with client_for(running_server) as client:
        client.flushdb()
    return running_server


@pytest.fixture(params=["sqlite", "valkey"])
def location(request, tmp_path):
    return str(tmp_path / "state/state.db") if request.param == "sqlite" else request.getfixturevalue("server_url")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def timings():
    return {}


@pytest.fixture
async def start(clock, timings):
    """Starts a worker's state on a store. `timings` holds a test's changes to the usual ones."""
    started = []

    async def start(location, **settings):
        started.append(state := State(Settings(state=str(location), **settings), clock, replace(PATIENT, **timings)))
        await state.start()
        return state

    yield start
    for state in started:
        await state.aclose()


@pytest.fixture
async def state(start, location):
    return await start(location)
