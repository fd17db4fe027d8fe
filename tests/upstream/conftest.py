import time

import pytest

from oci_proxy.settings.sections import Limits, UpstreamSettings
from oci_proxy.upstream.client import Upstream
from tests.support.signin import stay_on_loopback


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    refused = stay_on_loopback(monkeypatch)
    yield
    assert not refused


@pytest.fixture
def open_upstream(stack, transport):
    def open_(settings, clock=time.time, timings=None, **limits):
        upstream = Upstream(
            UpstreamSettings(**settings), transport, Limits(**limits), 200, clock=clock, timings=timings
        )
        stack.push_async_callback(upstream.aclose)
        return upstream

    return open_
