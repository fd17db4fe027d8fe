import json
import sys

import pytest
import yaml
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.emulator import Emulator
from tests.support.workspace import workspace, write  # noqa: F401

FAST = {"name": "fast", "model_id": "xai.grok-4.3", "aliases": ["quick"]}
BEARER = {"genai_key": "sk-a", "compartment_id": "ocid1.tenancy.oc1..a", "endpoint": "http://127.0.0.1:1"}
BUCKET = {"bucket": "files", "endpoint": "http://127.0.0.1:1", "access_key_id": "a", "secret_access_key": "b"}


@pytest.fixture
def check(identity):
    def run(*arguments, **settings):
        upstream = Emulator(port=1, identity=identity).upstream(pass_phrase="hunter2")
        write("oci-proxy.yaml", json.dumps({"upstreams": [upstream]} | settings))
        return CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)

    return run


def test_effective_values_are_printed_as_yaml(check, monkeypatch):
    monkeypatch.setenv("OCI_PROXY_WORKERS", "3")
    result = check("--port", "9", models=[{"name": "a", "profile": {"tools": False}}])
    values = yaml.safe_load(result.stdout)
    assert (result.exit_code, values["port"], values["workers"], values["limits"]["json_depth"]) == (0, 9, 3, 128)
    assert values["models"] == [{"name": "a", "profile": {"tools": False}}]
    assert result.stdout.startswith("# Config file: oci-proxy.yaml\n")


@pytest.mark.parametrize(
    ("state", "shown"),
    [
        ("redis://me:hunter2@db:6379/0", "redis://me:**********@db:6379/0"),
        ("rediss://:hunter2@x@db", "rediss://:**********@db"),
        ("valkey://hunter2@db", "valkey://**********@db"),
        ("redis://db?db=1&password=hunter2", "redis://db?db=1&password=**********"),
    ],
)
def test_secrets_are_masked(check, state, shown):
    keys = ["hunter2", {"key_hash": "ab" * 32}]
    result = check(state=state, api_keys=keys, tracing={"endpoint": "https://a:hunter2@example.com/v1/traces"})
    assert yaml.safe_load(result.stdout)["state"] == shown
    assert not [secret for secret in ("hunter2", "ab" * 5, "PRIVATE KEY") if secret in result.output]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prot": 1}, "oci-proxy.yaml:1: unknown key `prot`. Did you mean `port`?"),
        ({"host": "0.0.0.0"}, "no api_keys are set"),
        ({"upstreams": [{}]}, "no such OCI config file"),
        ({"tls_cert_file": "oci-proxy.yaml"}, "oci-proxy.yaml"),
        ({"models": [{"name": "a", "defaults": {"temperature": "hot"}}]}, "temperature"),
        ({"discovery": False, "models": [{"name": "a", "fallbacks": ["b"]}]}, "falls back to 'b'"),
        ({"state": "unix:///tmp/none.sock"}, "oci-proxy.yaml:1: state: must be a file's path, or a URL"),
        ({"state": "sqlite:///state.db"}, "oci-proxy.yaml:1: state: must be a file's path, or a URL"),
        ({"state": "redis://127.0.0.1:1?colour=red"}, "state: "),
    ],
)
def test_a_mistake_fails_the_check(check, settings, message):
    result = check(**settings)
    assert result.exit_code == 1
    assert message in result.stderr
    assert "are valid" not in result.stdout


@pytest.mark.parametrize(
    ("settings", "module", "extra"),
    [
        ({"state": "redis://127.0.0.1:1"}, "oci_proxy.state.valkey", "`valkey` extra"),
        ({"tracing": {"enabled": True}}, "opentelemetry.exporter.otlp.proto.http", "`otel` extra"),
        ({"files": BUCKET}, "oci_proxy.state.bucket", "`s3` extra"),
    ],
)
def test_a_missing_extra_fails_the_check_as_it_fails_the_start(check, monkeypatch, settings, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    result = check(**settings)
    assert result.exit_code == 1 and extra in result.stderr


def test_models_that_escape_a_budget_in_money_are_named(check):
    models = [{"name": "paid", "fallbacks": ["spare"]}, {"name": "spare"}, {"name": "cheap-1"}, {"name": "other"}]
    keys = [
        {"name": "all", "key": "a", "budget": {"cost": 5}},
        {"name": "some", "key": "b", "budget": {"cost": 5}, "models": ["paid"]},
        {"name": "safe", "key": "c", "budget": {"cost": 5}, "models": ["cheap-*"]},
        {"name": "tokens", "key": "d", "budget": {"tokens": 5}},
    ]
    result = check(models=models, api_keys=keys, prices={"paid": {"input": 1}, "cheap-*": {"input": 0}})
    first, second = result.stderr.splitlines()
    assert result.exit_code == 0
    assert "`all`" in first and "nothing: spare, other. " in first
    assert "`some`" in second and "nothing: spare. " in second


@pytest.mark.parametrize("priced", ["xai.grok-4.3", "xai.*"])
def test_a_price_given_by_model_id_gets_no_warning(check, priced):
    keys = [{"key": "a", "budget": {"cost": 5}}]
    result = check(models=[FAST], discovery=False, api_keys=keys, prices={priced: {"input": 1}})
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"state": "."}, "is a folder"),
        ({"models": [FAST, {"name": "ab", "split": {"fast": 9, "fsat": 1}}]}, "no traffic. Did you mean `fast`?"),
        ({"state": "localhost:6379"}, "is taken for a file"),
        ({"hosted_tools": {"search_model": "xai.grok-4.3"}}, "no upstream has a `project_id`"),
        (
            {"hosted_tools": {"search_model": "grok"}, "upstreams": [BEARER | {"project_id": "ocid1.a"}]},
            "runs no web search for `grok`",
        ),
        ({"api_keys": [{"name": "old", "key": "a", "expires": "2020-01-31"}]}, "`old` expired on 2020-01-31"),
        ({"api_keys": [{"key": "a", "models": ["xai.*", "mata.*"]}]}, "may use `mata.*`, which matches no model that"),
        ({"api_keys": [{"key": "a", "models": ["fsat"]}], "models": [FAST]}, "Did you mean `fast`?"),
        ({"prices": {"xai.grok-43": {}}}, "Did you mean `xai.grok-4.3`?"),
        ({"prices": {"meta.*": {}}, "models": [FAST], "discovery": False}, "`meta.*`, which matches no model.\n"),
        ({"prices": {"quick": {}}, "models": [FAST]}, "that is an alias. Give it to `fast`."),
        ({"models": [FAST | {"fallbacks": ["openai.gpt-oss-120"]}]}, "Did you mean `openai.gpt-oss-120b`?"),
        ({"models": [FAST | {"fallbacks": ["cohere.embed-v4.0"]}]}, "another kind of model"),
        ({"upstreams": [BEARER | {"region": "us-chicgo-1"}]}, "Did you mean `us-chicago-1`?"),
    ],
)
def test_what_starts_but_cannot_be_meant_gets_a_warning(check, settings, warning):
    result = check(**settings)
    assert result.exit_code == 0 and warning in result.stderr
    assert result.stderr.count("Warning") == 1


def test_good_settings_get_no_warning_and_no_state_file(check, tmp_path):
    result = check(
        state=str(tmp_path / "new.db"),
        api_keys=[{"key": "a", "expires": "2999-01-01", "models": ["quick", "cohere.*"]}],
        upstreams=[BEARER | {"region": "ord"}, BEARER | {"region": "eu-frankfurt-1"}, BEARER],
        models=[FAST | {"fallbacks": ["openai.gpt-oss-120b"]}, {"name": "slow", "fallbacks": ["quick"]}],
        prices={"fast": {}, "meta.*": {}},
    )
    assert (result.exit_code, result.stderr, (tmp_path / "new.db").exists()) == (0, "", False)
