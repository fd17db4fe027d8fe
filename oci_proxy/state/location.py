"""From the `state` setting to a store."""

import os
import re
from pathlib import Path

from oci_proxy.core.errors import ConfigError, needs_extra
from oci_proxy.state.sqlite import SqliteStore
from oci_proxy.state.store import BulkStore


def state_file(setting: str | None) -> Path | None:
    """The SQLite file, or None if the setting is a URL."""
    if setting:
        return None if "://" in setting else Path(setting).expanduser().absolute()
    if folders := os.environ.get("STATE_DIRECTORY"):
        return Path(folders.split(":")[0], "state.db").absolute()
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "oci-proxy", "state.db").absolute()


def is_bare_address(setting: str | None) -> bool:
    """Whether the store is a file whose name looks like `host:6379` or `host:6379/0`."""
    return bool(state_file(setting) and re.search(r":\d{2,5}(/\d{1,2})?$", setting or ""))


def is_absent(setting: str | None) -> bool:
    """Whether the store is a file that surely does not exist. One that cannot be looked at may."""
    try:
        if path := state_file(setting):
            path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def make_store(setting: str | None, timeout: float, read_only: bool = False) -> BulkStore:
    """Does not connect yet."""
    if path := state_file(setting):
        return SqliteStore(path, timeout, read_only)
    try:
        from oci_proxy.state.valkey import ValkeyStore
    except ImportError:
        raise ConfigError(f"state: a Valkey or Redis server {needs_extra('valkey')}") from None
    return ValkeyStore(str(setting), timeout)
