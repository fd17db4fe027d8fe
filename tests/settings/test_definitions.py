import json
from pathlib import Path

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import ModelDefinition, Settings, load_settings
from tests.support.workspace import workspace, write  # noqa: F401

A, B = {"name": "a"}, {"name": "b", "model_id": "x"}


def names(settings):
    return [model.name for model in settings.models]


@pytest.mark.parametrize(
    "models",
    [
        [A, B],
        {"a": None, "b": {"model_id": "x"}},
        [ModelDefinition(name="a"), {"b": {"model_id": "x"}}],
        {"models": [A, B]},
        json.dumps([A, B]),
        "- name: a\n- name: b\n  model_id: x",
        ["name: a", "b: {model_id: x}"],
    ],
)
def test_inline_forms(models):
    assert Settings(models=models).models == [ModelDefinition(**A), ModelDefinition(**B)]


def test_one_definition_and_bare_names(monkeypatch):
    assert names(Settings(models=B)) == ["b"]
    monkeypatch.setenv("OCI_PROXY_MODELS", "xai.grok-4.3, meta.llama-3.3-70b-instruct")
    assert names(load_settings()) == ["xai.grok-4.3", "meta.llama-3.3-70b-instruct"]


def test_files_and_folders_mix_with_inline_definitions():
    write("conf/config.yaml", "models: [{name: inline}, models.d/, one.json]")
    write("conf/one.json", '{"name": "json"}')
    write("conf/models.d/b.YML", "- name: b\n- ../more.yaml".encode("utf-16"))
    write("conf/more.yaml", "more: {}")
    write("conf/models.d/a/deep.yaml", "name: deep")
    write("conf/models.d/empty.yaml", "# nothing yet")
    write("conf/models.d/..data/b.yaml", "name: b")
    write("conf/models.d/README.md", "not: [yaml")
    Path("conf/models.d/a/up").symlink_to("..")
    assert names(load_settings()) == ["inline", "deep", "b", "more", "json"]


def test_only_written_profile_fields_count_as_set():
    first, second = Settings(models="[{name: a, profile: {tools: yes, refused: }}, {name: b}]").models
    assert first.profile.model_dump(exclude_unset=True) == {"tools": True}
    assert second.profile.model_fields_set == set()


def test_templates_keep_their_spaces():
    template = " {instruction}\n"
    written = {"name": "a", "prompt_format": dict.fromkeys(("system", "user", "assistant"), template)}
    first, second = Settings(models=json.dumps([written, {"name": "b", "prompt_format": "Disabled"}])).models
    assert (first.prompt_format.user, second.prompt_format) == (template, "disabled")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nname: a", r"m\.yaml:2: the model name `a` is already used at oci-proxy\.yaml:1"),
        ("{name: b, aliases: a}", "`a` is already used"),
        ("name: b\nalias: [c]", r"m\.yaml:2: unknown key `alias`. Did you mean `aliases`"),
        ("model_id: b", r"m\.yaml:1: name: is required"),
        ("b:\n  kind: image", r"m\.yaml:2: kind: must be 'chat', 'embedding', 'rerank' or 'speech'"),
        ("name: b\nupstreams: [nope]", "the upstream `nope`, which does not exist. The upstreams are default"),
        ("name: b\nfallbacks: b", "cannot fall back to itself"),
        ("name: b\nprofile:\n  tool_name_start: z-a", r":3: profile\.tool_name_start: must be the inside"),
        ("name: b\nprofile: {tool_name_characters: '[a-z]'}", "must be the inside"),
        ("name: b\nprofile: {ranges: {top_p: [1, 0]}}", r"profile\.ranges\.top_p: must give the lowest value first"),
        ("name: b\nprompt_format: {system: a, user: a, assistant: a}", ":2: prompt_format: the system template must"),
        ("name: b\nprompt_format:\n  sytem: a", ":3: prompt_format: unknown key `sytem`. Did you mean `system`"),
        ("name: b\nprompt_format: off", ":2: prompt_format: must be a mapping"),
        ("name: [", r"m\.yaml:\d: is not valid YAML"),
        ("- m.yaml", "includes itself"),
        ("- models.d", r"m\.yaml:1: there is no file or folder .*models\.d"),
        ("- my.team-models.yaml", "there is no file or folder"),
    ],
)
def test_a_bad_definition_names_its_file(text, message):
    write("oci-proxy.yaml", "models: [{name: a}, m.yaml]")
    write("m.yaml", text)
    with pytest.raises(ConfigError, match=message):
        load_settings()
