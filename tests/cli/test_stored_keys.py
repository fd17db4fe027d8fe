import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import load_settings
from oci_proxy.state.exposure import check_exposure
from oci_proxy.state.location import state_file
from tests.support.admin import status_of
from tests.support.workspace import workspace  # noqa: F401

DOCS = Path(__file__).parents[2] / "docs"


def keys(*arguments):
    return CliRunner().invoke(main, ["keys", *arguments])


def follow(page):
    """Runs a page's `keys` commands, and returns what each printed."""
    lines = re.findall(r"^oci-proxy keys (.*)", (DOCS / page).read_text(), re.M)
    results = [keys(*shlex.split(line, comments=True)) for line in lines]
    assert results and all(result.exit_code == 0 for result in results), [result.output for result in results]
    return [json.loads(result.stdout) for result in results]


def test_the_manuals_commands_work():
    root, team, made, updated, rotated, disabled, listed, _, audit = follow("keys.md")
    assert root["admin"] and team["budget"]["tokens"] == 900_000_000 and made["models"] == ["meta.*"]
    assert (updated["max_concurrent"], updated["priority"], updated["expires"]) == (8, "low", None)
    assert rotated["id"] == made["id"] and rotated["key"] != made["key"] and rotated["overlap_ends"]
    assert listed == [disabled] and disabled["disabled"] and "key" not in disabled
    assert [entry["action"] for entry in audit["data"]] == ["delete", "update", "rotate", "update", "create"]
    assert {entry["via"] for entry in audit["data"]} == {"command"}


@pytest.mark.parametrize("transport", ["asyncio"])
async def test_letting_others_in_works_as_written(start_proxy):
    public = load_settings(host="0.0.0.0")
    with pytest.raises(ConfigError, match="keys create"):
        check_exposure(public)
    *_, alice = follow("start.md")
    check_exposure(public)
    proxy = await start_proxy(state=None)
    assert [await status_of(proxy, key) for key in (alice["key"], None)] == [200, 401]


def test_only_unlock_brings_keyless_access_back():
    keys("create", "ann")
    assert "still has keys" in keys("unlock").output
    keys("delete", "ann")
    check_exposure(load_settings(host="0.0.0.0"))
    assert keys("unlock").exit_code == 0
    with pytest.raises(ConfigError, match="can be reached"):
        check_exposure(load_settings(host="0.0.0.0"))


def test_a_missing_or_broken_store_is_an_error():
    assert "no state file" in keys("list").output and not state_file(None).exists()
    state_file(None).parent.mkdir(parents=True)
    state_file(None).write_bytes(b"not a database" * 100)
    assert "cannot be used" in keys("create", "ann").output
    with pytest.raises(ConfigError, match="may hold keys"):
        check_exposure(load_settings(host="0.0.0.0"))
