import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from oci_proxy.settings import Settings, load_settings
from tests.support.workspace import workspace, write  # noqa: F401
from tools import settings_reference as reference

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "conf/config.example.yaml"


@pytest.fixture(scope="module")
def editor():
    schema = json.loads((CHECKOUT / reference.SCHEMA_FILE).read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_generated_files_are_fresh():
    stale = [path.name for path, text in reference.generated(CHECKOUT).items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def test_every_setting_is_described():
    groups = reference.sections()
    for title, model in groups.items():
        assert all(name in groups for name in model.model_fields.keys() - reference.descriptions(model)), title


def test_the_example_is_valid_as_it_stands_and_uncommented(editor):
    editor.validate(yaml.safe_load(EXAMPLE.read_text()))
    assert load_settings(EXAMPLE).upstreams[0].name == "main"
    Path("models.d").mkdir()
    write("all.yaml", re.sub(r"(?m)^( *)# (?=[ -]|(?!tls_)[a-z_]+:( |$))", r"\1", EXAMPLE.read_text()))
    loaded = load_settings(Path("all.yaml"))
    assert (len(loaded.api_keys), len(loaded.upstreams), len(loaded.models), len(loaded.prices)) == (1, 2, 2, 1)


def test_the_manual_s_examples_load(editor):
    Path("models.d").mkdir()
    text = "".join(re.findall(r"```yaml\n(.*?)```", (CHECKOUT / reference.MANUAL_FILE).read_text(), re.DOTALL))
    write("oci-proxy.yaml", text)
    loaded = load_settings()
    assert (len(loaded.api_keys), len(loaded.models)) == (2, 3)


@pytest.mark.parametrize(
    "config",
    [
        *({"api_keys": form} for form in (None, "a,b", ["a", {"key": "b", "models": "x,y"}], {"key": "a"}, [123])),
        *({"models": form} for form in (None, "name: a", {"name": "a"}, {"a": None, "b": {"aliases": "c"}})),
        {"models": ["xai.grok-4", {"name": "a"}, {"b": {"profile": {"tools": False}}}]},
        {"models": {"models": [{"name": "a"}]}},
    ],
)
def test_the_schema_takes_what_the_loader_takes(editor, config):
    editor.validate(config)
    Settings(**config)


@pytest.mark.parametrize(
    "config",
    [
        {"prot": 1},
        {"api_keys": [{"name": "a"}]},
        {"models": [{"name": "a", "knd": "chat"}]},
        {"models": {"a": {"x": 1}}},
    ],
)
def test_the_schema_catches_mistakes(editor, config):
    assert not editor.is_valid(config)
