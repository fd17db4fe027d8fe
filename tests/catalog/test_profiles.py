from pathlib import Path

import pytest

from oci_proxy.catalog.profiles import Families
from oci_proxy.settings import ModelDefinition, Profile
from tools import family_reference as reference

ENDPOINT = "ocid1.generativeaiendpoint.oc1..a"


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ({"name": "xai.grok-9"}, {"refused": ["presence_penalty", "frequency_penalty", "stop", "verbosity"]}),
        ({"name": "cohere.command-b"}, {"api_format": "cohere_v2"}),
        ({"name": "cohere.embed-v5"}, {"kind": "embedding", "dimensions": None}),
        ({"name": "openai/gpt-oss-120b"}, {"limit_field": "maxTokens", "reasoning": True}),
        (
            {"name": "x", "model_id": "ocid1.generativeairoutingprofile.oc1..a/openai.gpt-5"},
            {"limit_field": "maxCompletionTokens"},
        ),
        ({"name": "google.gemini-9", "model_id": "ocid1.generativeaimodel.oc1..a"}, {"simplify_schemas": True}),
        (
            {"name": "tuned", "api_format": "cohere", "endpoint_id": ENDPOINT},
            {"tool_name_start": "A-Za-z_", "max_output": None},
        ),
        ({"name": "meta.llama-3.3", "profile": {"media": ["image"]}}, {"media": ["image"], "max_output": 4000}),
        ({"name": "cohere.command-a-03-2025", "api_format": "cohere"}, {"forced_call_format": None}),
    ],
)
def test_a_model_gets_its_vendors_rules_and_its_own(definition, expected):
    assert Families().profile(ModelDefinition(**definition)).model_dump(include=set(expected)) == expected


def test_an_unknown_vendor_is_plain_generic():
    assert Families().profile(ModelDefinition(name="acme.new-1")) == Profile()


def test_the_manuals_table_is_current():
    page = (Path(__file__).parents[2] / reference.PAGE).read_text()
    assert page == reference.regenerated(page), "run: make docs"
