"""Fixtures: an emulated OCI, and proxies in front of it on real sockets. A proxy test runs over both transports."""

import gc
import os
from contextlib import AsyncExitStack
from functools import cache

import pytest
import structlog
from oci import signer

from oci_proxy.emulator import Emulator, Identity
from tests.support.proxy import running_proxy


def pytest_configure():
    # At the default, collecting garbage takes a seventh of the suite's time.
    gc.set_threshold(50_000)
    # Every proxy loads the same key, and validating it takes longer than most tests.
    signer.load_private_key = cache(signer.load_private_key)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory, request):
    """Nothing of the developer's, such as ~/.oci/config or a forward proxy, reaches a test."""
    if "live" in request.path.parent.name:
        return
    for name in list(os.environ):
        if name.startswith(("OCI_", "XDG_", "OPENAI_", "ANTHROPIC_", "OTEL_", "SSL_")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    home = tmp_path_factory.getbasetemp() / "home"
    home.mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SSL_CERT_DIR", str(home))  # Each SDK client would load every public authority.


@pytest.fixture(scope="session")
def identity():
    return Identity.generate()


@pytest.fixture(params=["thread", "asyncio"])
def transport(request):
    return request.param


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as captured:
        yield captured


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def start_oci(stack, identity):
    async def start(**options):
        return await stack.enter_async_context(Emulator(identity=identity, **options))

    return start


@pytest.fixture
async def oci(start_oci):
    return await start_oci()


@pytest.fixture
def start_proxy(stack, oci, transport, tmp_path):
    """Takes settings. Unless told otherwise it serves any model of `oci`, with no discovery and no retries."""

    async def start(**settings):
        defaults = {
            "upstreams": [oci.upstream(name="main")],
            "transport": transport,
            "state": str(tmp_path / "state.db"),
            "discovery": False,
            "discovery_wait": 60,
            "allow_unlisted_models": True,
            "retries": {"attempts": 0},
        }
        return await stack.enter_async_context(running_proxy(defaults | settings))

    return start


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()
