import hashlib
import pickle
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import Settings, find_config, load_settings
from tests.support.workspace import workspace, write  # noqa: F401

DIGEST = hashlib.sha256(b"sk-a").hexdigest()


def load(text):
    write("oci-proxy.yaml", text)
    return load_settings()


def test_each_source_overrides_the_next(monkeypatch):
    write("oci-proxy.yaml", "port: 1\nworkers: 1\nstream_chunk_size: 1\nlimits: {queue_size: 1, json_depth: 10}")
    write(".env", "OCI_PROXY_PORT=2\nOCI_PROXY_WORKERS=2\nOCI_PROXY_STREAM_CHUNK_SIZE=2\nOTHER='not ours")
    monkeypatch.setenv("OCI_PROXY_PORT", "3")
    monkeypatch.setenv("OCI_PROXY_WORKERS", "3")
    monkeypatch.setenv("OCI_PROXY_LIMITS__QUEUE_SIZE", "3")
    monkeypatch.setenv("OCI_PROXY_STREAM_CHUNK_SIZE", "")
    settings = load_settings(port=0, host=None)
    assert (settings.port, settings.workers, settings.stream_chunk_size, settings.host) == (0, 3, 2, "127.0.0.1")
    assert (settings.limits.queue_size, settings.limits.json_depth) == (3, 10)


def test_the_config_file_is_looked_for_in_order(tmp_path, monkeypatch):
    assert find_config(None) is None
    for path in (tmp_path / "etc/config.yaml", tmp_path / "home/.config/oci-proxy/config.yaml"):
        write(path, "")
        assert find_config(None) == path
    monkeypatch.setenv("XDG_CONFIG_HOME", "xdg")
    for name in ("xdg/oci-proxy/config.yaml", "conf/config.yaml", "oci-proxy.yaml"):
        write(name, "")
        assert find_config(None) == Path(name)
    write(".env", "OCI_PROXY_CONFIG=from-dotenv.yaml")
    assert find_config(None) == tmp_path / "from-dotenv.yaml"
    monkeypatch.setenv("OCI_PROXY_CONFIG", "missing.yaml")
    assert find_config(Path("given.yaml")) == Path("given.yaml")
    with pytest.raises(ConfigError, match=r"missing\.yaml: there is no such file"):
        load_settings()


@pytest.mark.parametrize("upstreams", ["[{name: a, profile: A}]", "{name: a, profile: A}"])
def test_a_numbered_variable_changes_one_entry_of_a_list(monkeypatch, upstreams):
    monkeypatch.setenv("OCI_PROXY_UPSTREAMS__0__PASS_PHRASE", "{secret")
    monkeypatch.setenv("OCI_PROXY_UPSTREAMS__1__REGION", "uk-london-1")
    first, second = load(f"upstreams: {upstreams}").upstreams
    assert (first.profile, first.pass_phrase.get_secret_value(), second.name) == ("A", "{secret", "uk-london-1")


def test_json_in_a_variable_merges_like_a_mapping(monkeypatch):
    write(".env", 'OCI_PROXY_LIMITS={"queue_size": 2}\nOCI_PROXY_RETRIES={"attempts": 7}')
    monkeypatch.setenv("OCI_PROXY_RETRIES__BACKOFF", "3")
    settings = load("limits: {json_depth: 10}")
    assert (settings.limits.json_depth, settings.limits.queue_size) == (10, 2)
    assert (settings.retries.attempts, settings.retries.backoff) == (7, 3)


@pytest.mark.parametrize(
    "value", ["a,b", " a , b ,", '["a", "b"]', "['a','b']", '"a,b"', '"a","b"', '[a, {"key": "b"}]']
)
def test_lists_in_variables(monkeypatch, value):
    monkeypatch.setenv("OCI_PROXY_API_KEYS", value)
    assert [key.key.get_secret_value() for key in load_settings().api_keys] == ["a", "b"]


def test_kubernetes_service_links_are_ignored(monkeypatch):
    for name in ("PORT", "PORT_8080_TCP", "METRICS_PORT", "SERVICE_HOST", "SERVICE_PORT_HTTP", "X_PORT_80_TCP_ADDR"):
        monkeypatch.setenv(f"OCI_PROXY_{name}", "tcp://10.0.0.1:8080")
    assert (load_settings().port, Settings().metrics_port) == (8080, None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PROT", "OCI_PROXY_PROT: is not a setting. Did you mean OCI_PROXY_PORT?"),
        ("API_KEY", "Did you mean OCI_PROXY_API_KEYS?"),
        ("LIMITS_QUEUE_SIZE", "Did you mean OCI_PROXY_LIMITS__QUEUE_SIZE?"),
        (
            "LIMITS__QUEUE_SIZ",
            "OCI_PROXY_LIMITS__QUEUE_SIZ: limits: unknown key `queue_siz`. Did you mean `queue_size`",
        ),
        ("PORT", "OCI_PROXY_PORT: port: must be a whole number"),
        ("PORT__X", "OCI_PROXY_PORT__X: is not a setting. Did you mean OCI_PROXY_PORT?"),
        ("UPSTREAMS__REGION", "OCI_PROXY_UPSTREAMS__REGION: say which entry"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, message):
    monkeypatch.setenv(f"OCI_PROXY_{name}", "hunter2")
    with pytest.raises(ConfigError) as caught:
        load("port: 1\nupstreams: [{name: a}]")
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host: a\nprot: 1", ":2: unknown key `prot`. Did you mean `port`?"),
        ("region: x", ":1: unknown key `region`. It belongs under `upstreams` or `files`."),
        ("_env_file: x", ":1: unknown key `_env_file`"),
        ("upstreams:\n- name: a\n  regoin: b", ":3: upstreams[0]: unknown key `regoin`. Did you mean `region`?"),
        ("upstreams:\n  name: a\n  weight: 0", ":3: upstreams[0].weight: must be greater than 0."),
        ("port: true", ":1: port: must be a whole number"),
        ("limits:\n  connect_timeout: .nan", ":2: limits.connect_timeout: must be a number"),
        ("limits: hunter2", ":1: limits: must be a mapping"),
        ("transport: threads", ":1: transport: must be 'thread' or 'asyncio'."),
        ("discovery: maybe", ":1: discovery: must be true or false."),
        ("host: localhost:80", ":1: host: must be an address"),
        ("prefixes: ['/v1/{x}']", "prefixes: must be a path"),
        ("cors_origins: [example.com]", "cors_origins[0]: must be `*` or an origin"),
        ("port:8080", ":1: must hold settings"),
        ("api_keys:\n- hunter2\n- hunter2", ":3: api_keys[1]: is the same key as api_keys[0]"),
        (f"api_keys: [sk-a, {{key_hash: 'sha256:{DIGEST}'}}]", "is the same key"),
        ("api_keys: [{name: a, key: x}, {name: a, key: y}]", "api_keys[1].name: is also the name"),
        ("api_keys: ['  ']", "must be one line of text, and not empty"),
        ("api_keys:\n- ", ":1: api_keys[0]: must be a mapping"),
        ("api_keys: [{name: a}]", "needs either `key` or `key_hash`"),
        (f"api_keys: [{{key: hunter2, key_hash: {DIGEST}}}]", "and not both"),
        ("api_keys: [{key_hash: hunter2}]", "64 hex digits"),
        ("api_keys: [{name: a, key:hunter2}]", "write `key: value`"),
        ("api_keys: {hunter2: {admin: true}}", "unknown key. The keys here are name, key"),
        ("api_keys: [{key: a, expires: 01/02/2030}]", "expires: write a date as 2030-01-31"),
        ("api_keys: [{key: a, budget: {period: daily}}]", "budget: needs `tokens` or `cost`"),
        (
            "api_keys:\n- key: a\n  budget:\n    cost: 5",
            ":4: api_keys[0].budget.cost: a budget in money needs `prices`",
        ),
        ("upstreams: []", "upstreams: has too few entries"),
        ("upstreams: [{name: a}, {name: a}]", "upstreams[1].name: another upstream has this name"),
        ("upstreams: [{name: zürich}]", "is sent in a header"),
        ("upstreams: [{endpoint: example.com}]", "must be a URL that starts with http:// or https://"),
        ("upstreams: [{endpoint: 'https://a:hunter2@example.com'}]", "must be an origin"),
        ("upstreams: [{endpoint: 'https://example.com/v1'}]", "must be an origin"),
        ("upstreams: [{auth: genai_key}]", "Add `genai_key"),
        ("upstreams: [{key_file: '-----BEGIN hunter2'}]", "key_file: takes a file's path, not its content"),
        ("state: postgres://a:hunter2@db", "state: must be a file's path, or a URL such as redis://"),
        ("state: redis://a:hunter2", "state: must be a URL"),
        ("tls_key_file: key.pem", "Add `tls_cert_file`"),
        ("\ntls_cert_file: cert.pem", ":2: tls_cert_file: there is no file"),
        ("metrics_port: 8080", "must differ from `port`"),
    ],
)
def test_a_mistake_gives_its_place_and_fix_but_no_secret(text, message):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert str(caught.value).startswith("oci-proxy.yaml:")
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_all_mistakes_are_listed_at_once():
    with pytest.raises(ConfigError, match=r"(?s):1: port.*:2: workers"):
        load("port: x\nworkers: 0")


def test_values_are_normalised():
    settings = load(
        "prefixes: v1/, /v1, /\nlog_level: WARNING\nbalancing: Least-Busy\nhost: '[::1]'\nstate: REDIS://db:1/0\n"
        "cors_origins: [https://Chat.example.com:443/, app://obsidian.md]\n"
        "upstreams: [{auth: INSTANCE-PRINCIPAL, endpoint: 'https://example.com/20231130/'}, {genai_key: x}, {}]"
    )
    assert (settings.prefixes, settings.log_level, settings.balancing) == (["/v1", ""], "warning", "least_busy")
    assert (settings.host, settings.state) == ("::1", "redis://db:1/0")
    assert settings.cors_origins == ["https://chat.example.com", "app://obsidian.md"]
    assert settings.upstreams[0].endpoint == "https://example.com"
    assert [(upstream.name, upstream.auth) for upstream in settings.upstreams] == [
        ("default", "instance_principal"),
        ("default-2", "genai_key"),
        ("default-3", "api_key"),
    ]


def test_paths_start_from_the_file_that_holds_them(tmp_path, monkeypatch):
    write("etc/config.yaml", "state: a.db\nupstreams: [{key_file: k.pem, config_file: ~/c}]")
    monkeypatch.setenv("OCI_PROXY_HISTORY__FOLDER", "history")
    settings = load_settings()
    assert (settings.state, settings.history.folder) == (str(tmp_path / "etc/a.db"), Path("history"))
    assert settings.upstreams[0].key_file == tmp_path / "etc/k.pem"
    assert settings.upstreams[0].config_file == tmp_path / "home/c"


def test_keys_have_a_digest_a_name_and_an_aware_expiry():
    plain, dated = Settings(api_keys=["sk-a", {"key": 123, "expires": date(2030, 1, 31)}]).api_keys
    assert (plain.digest.hex(), plain.name) == (DIGEST, f"key-{DIGEST[:8]}")
    assert (dated.key.get_secret_value(), dated.expires) == ("123", datetime(2030, 1, 31, tzinfo=UTC))
    assert Settings(api_keys=[f"sha256:{DIGEST.upper()}"]).api_keys[0].digest == plain.digest
    zoned = load("api_keys: {key: a, expires: 2030-01-31 02:00:00+02:00}").api_keys[0]
    assert zoned.expires == dated.expires


def test_settings_survive_a_dump_and_a_pickle():
    settings = load("api_keys: [a]\nprices: {m: {input: 1}}\nmodels: [{name: m, defaults: {stop: [x]}}]")
    assert pickle.loads(pickle.dumps(settings)) == settings
    assert Settings(**settings.model_dump()).model_dump() == settings.model_dump()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.com", "127.0.0.1.example.com"])
def test_a_public_address_needs_keys_or_consent(host):
    with pytest.raises(ConfigError, match="allow_unauthenticated"):
        Settings(host=host).check_exposure()
    Settings(host=host, api_keys=["a"]).check_exposure()
    Settings(host=host, allow_unauthenticated=True).check_exposure()
    Settings(host="localhost").check_exposure()


@pytest.mark.parametrize(
    "text",
    [
        "api_keys: ${MY_KEY}",
        "api_keys: [sk-a, $MY_KEY]",
        "api_keys: [{name: a, key: os.environ/MY_KEY}]",
        "state: ${REDIS_URL:-state.db}",
        "history: {folder: $HOME/history}",
    ],
)
def test_a_reference_to_a_variable_is_never_taken_as_text(text):
    with pytest.raises(ConfigError, match=r"oci-proxy\.yaml:1: .*names a variable"):
        load(text)


def test_other_dollars_are_text():
    settings = load("api_keys: $ecret$A\nmodels: [{name: a, defaults: {stop: $END}}]")
    assert (settings.api_keys[0].key.get_secret_value(), settings.models[0].defaults) == ("$ecret$A", {"stop": "$END"})
