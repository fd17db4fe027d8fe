import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _loopback_only():
    """An agent is never started where it could reach another host."""
    addresses = Path("/proc/net/if_inet6")
    routes = Path("/proc/net/route")
    has_ipv6 = addresses.exists() and any(line.split()[-1] != "lo" for line in addresses.read_text().splitlines())
    if has_ipv6 or not routes.exists() or len(routes.read_text().splitlines()) > 1:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the agents run only in a network of loopback alone, which `make test-agents` makes")


@pytest.fixture
def transport():
    return "thread"
