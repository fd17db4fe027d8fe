import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import load_settings
from oci_proxy.settings.files import read_document, read_text, typed
from tests.support.workspace import workspace, write  # noqa: F401


def load(content, name="c.yaml"):
    write(name, content)
    return load_settings(Path(name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    write("file", f"café “x”{newline}b{newline}".encode(encoding))
    assert read_text(Path("file")) == "café “x”\nb\n"


def test_what_is_not_a_text_file_is_refused():
    write("folder/file", b"PK\3\4\0\0\0\0\1\0\0\0")
    with pytest.raises(ConfigError, match="is not text"):
        read_text(Path("folder/file"))
    with pytest.raises(ConfigError, match="folder: cannot be read"):
        read_text(Path("folder"))


@pytest.mark.parametrize("word", ["n", "on", "010", "1e3", "1.10", "0x1F", "1:30", "2030-01-31", "true", "1_000", "="])
def test_text_stays_as_written(word):
    loaded = load(f"api_keys:\n- {word}\nmodels:\n- name: {word}")
    assert loaded.api_keys[0].key.get_secret_value() == loaded.models[0].name == word


@pytest.mark.parametrize(("word", "number"), [("010", 10), ("1e3", 1000), ("'80 '", 80), ("1_000", 1000), ("“80”", 80)])
def test_numbers(word, number):
    assert load(f"port: {word}").port == number


@pytest.mark.parametrize("word", ["no", "Off", "FALSE", "0", "n", "disabled", "' false '"])
def test_spellings_of_false(word):
    assert load(f"discovery: {word}").discovery is False


@pytest.mark.parametrize("day", ["2030-01-02", "20300102", "2030/1/2", "02.01.2030", "2 January 2030", "Jan 2, 2030"])
def test_dates(day):
    assert load(f"api_keys:\n- key: a\n  expires: {day}").api_keys[0].expires.isoformat() == "2030-01-02T00:00:00+00:00"


def test_untyped_values_follow_yaml_1_2():
    model = load("models: {name: m, defaults: {a: '1e3', b: no, stop: '1', d: [010, 0.50, -2], e: True, f: ~}}").models[
        0
    ]
    assert (
        json.dumps(model.defaults)
        == '{"a": 1000.0, "b": "no", "stop": "1", "d": ["010", 0.5, -2], "e": true, "f": null}'
    )


@pytest.mark.parametrize(
    "text",
    [
        "---\nlimits:\n  queue_size:\t5\t# five\n\t\n...\n---\n",
        "```yaml\nlimits: {queue_size: 5}\n```\n",
        "limits :\n\xa0\xa0queue_size:\xa05",
        "x-base: &base {queue_size: 4}\nlimits: {<<: *base, queue_size: 5}",
        "x-base: &base {queue_size: 5}\nlimits: {<<: [*base]}\napi_keys:\nretries:",
        '// mine\n{\n\t"$schema": "x",\n\n\t// five\n\t"limits":{"queue_size":5,},\n}',
    ],
)
def test_untidy_files_read_like_clean_ones(text):
    assert load(text).limits.queue_size == 5


def test_a_pasted_list_with_no_break_spaces():
    (upstream,) = load("upstreams:\n- name:\xa0a\n\xa0\xa0weight:\xa02").upstreams
    assert (upstream.name, upstream.weight) == ("a", 2)


def test_a_stray_nul_is_not_taken_for_utf_16():
    with pytest.raises(ConfigError, match="is not text"):
        load("port: 8080\0\nworkers: 1000\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits:\n\tqueue_size: 1", ":2: is indented with a tab"),
        ("port: 1\nhost: a\nport: 2", ":3: `port` is already set on line 1"),
        ('{"port": 1,\n"port": 2}', ":2: `port` is already set on line 1"),
        ('{"port": 1\n"host": "hunter2"}', ":2: .*commas"),
        ('host: a\nstate: "hunter2\nport: 1', ":2: .*Close the quotes"),
        ('state: "C:\\Users\\hunter2"', ":1: .*single quotes"),
        ("host: a\nport:1\nworkers: 1", ":2: .*space after the colon"),
        ("host: a\ncors_origins: [*]", ":2: .*Put it in quotes"),
        ("api_keys:\n- !hunter2", ":2: .*must be in quotes"),
        ("port: !!python/object/apply:os.getpid []", ":1: .*must be in quotes"),
        ("port: 1\n---\nport: 2", ":3: a second document"),
        ("port: 1\nhost: \x07", ":2: holds a control character"),
        ("x-a: &a [*a]", ": is nested too deeply"),
        ("x-a:\n" + "- " * 100_000, ": is nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_gives_the_line_and_the_fix(text, message):
    with pytest.raises(ConfigError, match=rf"^c\.yaml{message}") as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_aliases_cannot_multiply_without_bound():
    write("c.yaml", "x-0: &a0 [1]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)))
    with pytest.raises(ConfigError, match="more than 1,000 values"):
        read_document(Path("c.yaml"), max_values=1000)


def test_dotenv_as_people_write_it():
    text = "# ours\r\nexport OCI_PROXY_PORT = '81' # here\r\n  oci_proxy_api_keys=“a$b#c”\r\nX=1\r\nX=2\r\n"
    write(".env", text.encode("utf-16"))
    loaded = load_settings()
    assert (loaded.port, loaded.api_keys[0].key.get_secret_value()) == (81, "a$b#c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\n\nOCI_PROXY_PORT=x", ".env:3: port: must be"),
        ("OCI_PROXY_PORT=1\n\nOCI_PROXY_PORT=2", ".env:3: OCI_PROXY_PORT is already set on line 1"),
        ("\nOCI_PROXY_PORT: 1", ".env:2: cannot be read"),
        ("OCI_PROXY_API_KEYS='a", ".env:1: cannot be read"),
        ("OCI_PROXY_HOTS=a", ".env:1: OCI_PROXY_HOTS: is not a setting. Did you mean OCI_PROXY_HOST"),
    ],
)
def test_a_mistake_in_dotenv(text, message):
    write(".env", text)
    with pytest.raises(ConfigError, match=message):
        load_settings()


quick = settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-9999, 9999) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@quick
@given(json_values, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_reads_as_json(value, indent, escaped):
    write("c.json", json.dumps([value], indent=indent, ensure_ascii=escaped))
    assert typed(read_document(Path("c.json"))) == [value]


@quick
@given(st.sampled_from(["api_keys", "models", "upstreams", "prices", "state", "limits", "prefixes"]), json_values)
def test_any_value_loads_or_is_explained(key, value):
    try:
        load(json.dumps({key: value}))
    except ConfigError as error:
        assert str(error).startswith(("c.yaml", "models", "/"))


@pytest.mark.parametrize("text", ["", "Où?", "name: Zoë\n", "x: ~{ab~}\n", "a: +AGE-\n", "BMW or MZ?\n", "key: pä€\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32-le", "cp1252"])
def test_short_files_are_not_misread(text, encoding):
    write("file", text.encode(encoding))
    assert read_text(Path("file")) == text
