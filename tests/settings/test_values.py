import base64
import hashlib
import random

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.migrate import import_config
from oci_proxy.settings import ApiKey, Settings, load_settings
from oci_proxy.settings.loading import validate_settings
from tests.support.workspace import workspace, write  # noqa: F401

PATHS = ["/etc/oci-proxy/keys.yaml", "keys.d/", "keys.json", "./keys", "~/keys", "/run/secrets/keys", r"C:\keys"]
OFF = ["none", "None", "false", "no", "OFF", "disabled", "0"]


def load(text):
    write("oci-proxy.yaml", text)
    return load_settings()


@pytest.mark.parametrize(
    ("value", "fix"), [*((path, "looks like a path") for path in PATHS), *((word, "remove `api_keys`") for word in OFF)]
)
def test_a_path_or_a_word_for_off_is_no_key(monkeypatch, value, fix):
    for form in ("{}", "[sk-a, {}]", "[{{name: a, key: {}}}]"):
        with pytest.raises(ConfigError, match=rf"oci-proxy\.yaml:2: api_keys.*{fix}"):
            load(f"host: 0.0.0.0\napi_keys: {form.format(value)}")
    for name in ("OCI_PROXY_API_KEYS", "OCI_PROXY_API_KEYS__0__KEY"):
        with monkeypatch.context() as patch, pytest.raises(ConfigError, match=f"{name}: api_keys.*{fix}"):
            patch.setenv(name, value)
            load("")


def test_a_file_beside_the_config_is_no_key():
    write("etc/keys", "sk-a")
    write("etc/config.yaml", "api_keys: keys")
    with pytest.raises(ConfigError, match="looks like a path"):
        load_settings()


def test_api_keys_is_no_switch():
    with pytest.raises(ConfigError, match=r":1: api_keys: .*keys new"):
        load("api_keys: true")


def test_real_keys_with_slashes_and_hashed_words_stay_keys():
    chance = random.Random(1)
    for key in [
        "team/alpha",
        "nonexistent",
        *(f"/{base64.b64encode(chance.randbytes(24)).decode()}" for _ in range(99)),
    ]:
        assert ApiKey(key=key).key.get_secret_value() == key
    digest = hashlib.sha256(b"none")
    assert load(f"api_keys: sha256:{digest.hexdigest()}").api_keys[0].digest == digest.digest()


def test_an_imported_word_for_off_is_replaced_by_a_new_key(tmp_path):
    write("old/.env", "API_KEYS=none\nAPI_PORT=1")
    draft = import_config(tmp_path / "old/.env")
    assert draft.config()["api_keys"][0].startswith("sk-")
    assert "easy to guess" in draft.warnings[0]


@pytest.mark.parametrize("text", ["200,000", "200 000", "200\u202f000", "200'000", "200000.0", "2e5", "200.000,00"])
def test_whole_numbers(text):
    assert load(f"api_keys:\n- key: a\n  tokens_per_minute: {text}").api_keys[0].tokens_per_minute == 200_000


@pytest.mark.parametrize(
    ("text", "number"),
    [("0,75", 0.75), ("0,075", 0.075), ("1.250", 1.25), ("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1.000.000", 1e6)],
)
def test_decimals(text, number):
    assert load(f"prices:\n  m:\n    input: {text}").prices["m"].input == number


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tokens_per_minute: 200.000", ":3: .*tokens_per_minute: .*Write 200000 or 200"),
        ("tokens_per_minute: 1.500", r"Write 1500\.$"),
        ("budget:\n    cost: 1,000", ":4: .*cost: .*Write 1000 or 1"),
        ("budget: {cost: 1,000}", ":3: .*a comma ends a value"),
        ("expires: 01/02/2030", ":3: .*could each be the month"),
        ("expires: 31/13/2030", ":3: .*write a date as"),
    ],
)
def test_an_ambiguous_value_is_refused_with_its_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        load(f"api_keys:\n- key: a\n  {text}")


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *((day, "2030-01-31 00:00") for day in ("31/01/2030", "1/31/2030", "31-01-2030")),
        ("02/02/2030", "2030-02-02 00:00"),
        ("31/01/2030 18:30", "2030-01-31 18:30"),
    ],
)
def test_a_date_with_one_reading(text, moment):
    assert f"{ApiKey(key='a', expires=text).expires:%Y-%m-%d %H:%M}" == moment


@pytest.mark.parametrize("stray", ["", "\t\n"])
def test_a_block_keeps_its_spaces(stray):
    template = "\xa0\xa0- Note:\xa0{instruction}\n    \n  // as it is\n" + ("" if stray else "\t# indented\n")
    block = "".join(f"      {line}\n" for line in template.splitlines())
    others = "    system: '{instruction}'\n    assistant: '{instruction}'\n"
    loaded = load(f"{stray}models:\n- name: a\n  prompt_format:\n    user: |\n{block}{others}")
    assert loaded.models[0].prompt_format.user == template


def test_only_the_constructor_and_the_loader_read_variables(monkeypatch):
    monkeypatch.setenv("OCI_PROXY_LIMITS__QUEUE_SIZE", "7")
    assert (Settings().limits.queue_size, load("PORT: 1").limits.queue_size) == (7, 7)
    assert validate_settings({}).limits.queue_size == 256


def test_a_variable_cannot_set_part_of_another(monkeypatch):
    monkeypatch.setenv("OCI_PROXY_LIMITS", "{}")
    monkeypatch.setenv("OCI_PROXY_LIMITS__QUEUE_SIZE", "7")
    with pytest.raises(ConfigError, match="QUEUE_SIZE: sets a part of what OCI_PROXY_LIMITS sets"):
        load_settings()


def test_numbers_in_a_model_s_defaults():
    text = "models:\n- name: a\n  defaults:\n    temperature: 0,7\n    stop: 1,000\n    max_tokens: "
    assert load(f"{text}4,000").models[0].defaults == {"temperature": 0.7, "stop": "1,000", "max_tokens": 4000}
    with pytest.raises(ConfigError, match=r":6: defaults\.max_tokens: .*Write 4000 or 4"):
        load(f"{text}4.000")


def test_a_variable_under_a_mapping_is_named_in_its_error(monkeypatch):
    monkeypatch.setenv("OCI_PROXY_PRICES__A__INPT", "1")
    with pytest.raises(ConfigError, match=r"^OCI_PROXY_PRICES__A__INPT: prices\.a: unknown key"):
        load("prices: {b: {input: 1}}")
