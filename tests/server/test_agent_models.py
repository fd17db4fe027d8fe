"""What the model list tells Codex and Claude Code."""

import anthropic
import pytest

from tests.support.proxy import COHERE_VISION, GEMINI, GPT_OSS, LLAMA

MODELS = [
    {"name": GPT_OSS, "aliases": ["gpt-5.5", "claude-*", "claude-oss"]},
    {"name": GEMINI},
    {"name": LLAMA},
    {"name": COHERE_VISION},
    {"name": "cohere.embed-v4.0"},
]
pytestmark = pytest.mark.parametrize("transport", ["asyncio"])


async def test_codex_gets_the_window_and_tools_of_the_models_that_its_key_may_use(start_proxy):
    keys = ["sk-the-first-key", {"name": "b", "key": "sk-the-second-key", "models": ["meta.*"]}]
    proxy = await start_proxy(models=MODELS, api_keys=keys)
    assert "models" not in (await proxy.get("/v1/models", key=keys[0])).json
    listed = (await proxy.get("/v1/models?client_version=0.177.3", key=keys[0])).json["models"]
    entries = {entry["slug"]: entry for entry in listed}
    assert list(entries) == [GPT_OSS, "gpt-5.5", "claude-oss", GEMINI, LLAMA]
    alias = entries["gpt-5.5"]
    assert (alias["context_window"], alias["apply_patch_tool_type"]) == (128_000, "freeform")
    assert [level["effort"] for level in alias["supported_reasoning_levels"]] == ["low", "medium", "high"]
    assert (alias["input_modalities"], entries[GEMINI]["input_modalities"]) == (["text"], ["text", "image"])
    assert entries[LLAMA]["supported_reasoning_levels"] == []
    narrow = (await proxy.get("/v1/models?client_version=0.177.3", key=keys[1]["key"])).json["models"]
    assert [entry["slug"] for entry in narrow] == [LLAMA]


async def test_anthropics_clients_get_capabilities_and_the_names_that_claude_code_keeps(start_proxy):
    proxy = await start_proxy(models=MODELS)
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="EMPTY") as client:
        listed = {model.id: model async for model in client.models.list(limit=1000)}
    assert [name for name in listed if "claude" in name] == ["claude-oss"]
    alias, gemini = (
        anthropic.types.ModelInfo.model_validate(listed[name].to_dict()) for name in ("claude-oss", GEMINI)
    )
    assert (alias.max_input_tokens, alias.capabilities.effort.high.supported) == (128_000, True)
    assert (alias.capabilities.image_input.supported, gemini.capabilities.image_input.supported) == (False, True)
    assert alias.capabilities.batch.supported
    assert "claude-oss" not in [model["id"] for model in (await proxy.get("/v1/models")).json["data"]]
