import asyncio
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
from tests.support.workspace import workspace, write  # noqa: F401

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


def test_one_part_of_a_budget_is_set_or_cleared(monkeypatch):
    monkeypatch.setenv("OCI_PROXY_PRICES", '{"m": {"input": 1}}')
    keys("create", "ann", "--budget-cost", "5", "--budget-period", "daily")
    changed = keys("update", "ann", "--clear", "budget-cost", "--set", "budget.tokens=7")
    assert json.loads(changed.stdout)["budget"] == {"period": "daily", "tokens": 7, "cost": None}
    assert "what to change" in keys("update", "ann").output
    assert "'1M' is not a valid whole number" in keys("update", "ann", "--budget-tokens", "1M").output
    assert [len(json.loads(keys("audit", "--kind", kind).stdout)["data"]) for kind in ("key", "team")] == [2, 0]


def test_a_new_key_for_the_config_takes_a_team_and_residency():
    entry = keys("new", "ann", "--team", "data", "--upstreams", "frankfurt", "--no-external-models").stdout
    assert all(line in entry for line in ("team: data", "- frankfurt", "external_models: false"))


async def test_a_live_check_covers_what_the_store_holds(oci):
    def configure(upstream, **settings):
        usual = {"upstreams": [oci.upstream(name=upstream)], "prices": {"meta.*": {"input": 1}}}
        write("oci-proxy.yaml", json.dumps(usual | settings))

    configure("old", teams=[{"name": "ops"}])
    keys("teams", "create", "data", "--budget-cost", "5", "--models", "xai.grok-4.3,mata.*")
    keys("create", "ann", "--team", "ops", "--upstreams", "old")
    sso = {"issuer": "http://127.0.0.1:1", "client_id": "a", "teams": {"a": "data", "b": "dta"}}
    configure("new", api_keys=[{"name": "ann", "key": "sk-ann"}], sso=sso)
    result = await asyncio.to_thread(CliRunner().invoke, main, ["check", "--live"])
    expected = ["nothing: xai.grok-4.3.", "each have a key `ann`", "`ops` is gone", "to `old`", "`dta`", "`mata.*`"]
    warnings = re.findall("Warning: .*", result.output)
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True)), result.output
