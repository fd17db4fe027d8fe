"""An empty working folder and home, so that no real config or variable reaches a test."""

import os

import pytest

FOREIGN_VARIABLES = ("PORT", "DEFAULT_API_KEYS", "API_ROUTE_PREFIX", "AUTH_TYPE", "LITELLM_MASTER_KEY")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    for name in FOREIGN_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OCI_PROXY_SYSTEM_CONFIG", str(tmp_path / "etc/config.yaml"))
    monkeypatch.chdir(tmp_path)


def write(name, content):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
