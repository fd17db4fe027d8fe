import json
import sys
from random import Random

import pytest

from oci_proxy.catalog.profiles import Families
from oci_proxy.core.conversation import Conversation, Tool, Turn
from oci_proxy.core.errors import BadRequest
from oci_proxy.fitting import tools
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.settings import ModelDefinition
from tests.support.mutations import mutations
from tests.support.proxy import COHERE, GEMINI, GROK
from tests.support.schemas import SchemaMaker

STRING = {"type": "string"}


@pytest.fixture(scope="module", params=[GROK, GEMINI, COHERE])
def encode(request):
    profile = Families().profile(ModelDefinition(name=request.param))
    chat_format = CHAT_FORMATS[profile.api_format]

    def encoded(schema, cache=None):
        conversation = Conversation([Turn("user", ["Hi"])], [Tool("f", "", schema)])
        tools.fit_schemas(conversation, profile, chat_format, 2**22, cache or tools.SchemaCache(), {})
        return json.dumps(chat_format.encode(conversation, stream=False))

    return encoded


class Name(str):
    """A property's name that counts how often it is compared."""

    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        Name.comparisons += 1
        return str.__eq__(self, other)


def test_cohere_finds_a_required_name_without_a_search():
    schema = {"properties": {f"p{n}": STRING for n in range(300)}, "required": [Name(f"p{n}") for n in range(300)]}
    CHAT_FORMATS["cohere"].encode(Conversation([Turn("user", ["Hi"])], [Tool("f", "", schema)]), stream=False)
    assert Name.comparisons <= 600


def calls_made(work):
    made = 0

    def count(*_):
        nonlocal made
        made += 1

    sys.setprofile(count)
    try:
        return work(), made
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("key", ["allOf", "oneOf"])
def test_work_and_size_grow_with_the_schema_and_no_faster(encode, key):
    def cost(size):
        forms = [{"properties": {f"p{n}": STRING, "kind": {"const": n}}, "required": [f"p{n}"]} for n in range(size)]
        body, made = calls_made(lambda: encode({key: forms, "description": "x" * size}))
        return len(body), made

    assert all(large < 4.5 * small for small, large in zip(cost(100), cost(400), strict=True))


def test_a_schema_that_is_sent_again_is_not_rewritten_again(encode, monkeypatch):
    cache, schema = tools.SchemaCache(), SchemaMaker(Random(1)).root()
    first = encode(schema, cache)
    monkeypatch.setattr(tools, "rewrite", None)
    assert encode(json.loads(json.dumps(schema)), cache) == first


def test_the_cache_forgets_the_least_recent_schemas(encode, monkeypatch):
    monkeypatch.setattr(tools, "MAX_CACHED_BYTES", 2000)
    cache = tools.SchemaCache()
    for n in range(50):
        encode({"properties": {f"p{n}": STRING}}, cache)
    monkeypatch.setattr(tools, "rewrite", None)
    assert encode({"properties": {"p49": STRING}}, cache)
    with pytest.raises(TypeError):
        encode({"properties": {"p0": STRING}}, cache)


def test_a_spoiled_schema_is_rewritten_and_left_as_it_was(encode):
    for seed in range(4):
        for spoiled in list(mutations(SchemaMaker(Random(seed)).root()))[:150]:
            if isinstance(spoiled, dict):
                before = json.dumps(spoiled)
                try:
                    assert "\\u0000notes" not in encode(spoiled)
                except BadRequest as error:
                    assert error.code == "schema_too_large"
                assert json.dumps(spoiled) == before
