"""Clients that were set up for something else: Cursor's shapes, Azure's paths, and routes or names that we lack."""

from dataclasses import replace

import openai
import pytest
import yaml

from oci_proxy.emulator import Script
from oci_proxy.server.paths import missing_route
from oci_proxy.server.route import Route
from tests.support.chat import PNG, STOCK, TOOLS, calls, content, sent, user, whole_reply
from tests.support.proxy import COHERE, GPT_5, GROK, LLAMA
from tests.support.schemas import COHERE_V2
from tests.support.shared import validate

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
CHAT = "/v1/chat/completions"
GRAMMAR = {"syntax": "lark", "definition": "start: WORD"}
NESTED = {"type": "custom", "custom": {"name": "patch", "format": {"type": "grammar", "grammar": GRAMMAR}}}
FLAT = {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}}


@pytest.mark.parametrize("tool", [NESTED, FLAT])
async def test_a_custom_tool_on_chat(proxy, oci, tool):
    reply = await proxy.chat(tools=[*TOOLS, tool], tool_choice={"type": "custom", "custom": {"name": "patch"}})
    message = reply.json["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert call == {"id": call["id"], "type": "custom", "custom": {"name": "patch", "input": "emulator"}}
    assert "start: WORD" in oci.requests[-1].body.decode()

    done = {"role": "tool", "tool_call_id": call["id"], "content": "Patched"}
    assert "Patched" in content(await proxy.chat(tools=[tool], messages=[user("Go"), message, done]))
    assert sent(oci)["messages"][1]["toolCalls"][0]["arguments"] == '{"input":"emulator"}'
    validate(reply.json, "CreateChatCompletionResponse")


async def test_a_responses_body_is_answered_in_chats_shape(proxy, oci):
    tools = [FLAT, {"type": "function", "name": "stock", "parameters": STOCK}]
    body = {"model": LLAMA, "instructions": "Be brief.", "input": [user("Use patch and stock")], "tools": tools}
    *chunks, done = (await proxy.post(CHAT, body | {"stream": True})).data
    deltas = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert [(call["index"], call["type"]) for call in deltas if "id" in call] == [(0, "custom"), (1, "function")]
    assert "".join(call["custom"]["input"] for call in deltas if call["index"] == 0) == "emulator"
    assert (chunks[-1]["choices"][0]["finish_reason"], done) == ("tool_calls", "[DONE]")
    assert sent(oci)["messages"][0]["role"] == "SYSTEM"
    assert (await proxy.post(CHAT, body | {"previous_response_id": "r"})).error["param"] == "previous_response_id"


async def test_anthropics_blocks_on_chat(proxy, oci):
    asked = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "stock", "input": {"item": "a"}}]}
    told = [{"type": "tool_result", "tool_use_id": "c", "content": "9"}, {"type": "input_image", "image_url": PNG}]
    fields = {"model": GROK, "tools": [{"name": "stock", "input_schema": STOCK}], "tool_choice": {"type": "any"}}
    reply = await proxy.chat(messages=[user("Go"), asked, user(told)], system="Be brief.", **fields)
    assert calls(reply)[0][0] == "stock"
    assert [message["role"] for message in sent(oci)["messages"]] == ["SYSTEM", "USER", "ASSISTANT", "TOOL", "USER"]
    reply = await proxy.chat(messages=[user("Go"), user([*told, {"type": "tool_result"}])])
    assert reply.error["param"] == "messages[1].content[2].tool_use_id"


@pytest.mark.parametrize("deployment", [None, GROK])
async def test_the_azure_client(start_proxy, oci, deployment):
    proxy = await start_proxy(api_keys=["sk-for-the-azure-client"], models=[LLAMA])
    settings = {"azure_endpoint": proxy.url, "api_key": "sk-for-the-azure-client", "api_version": "2025-04-01-preview"}
    async with openai.AsyncAzureOpenAI(azure_deployment=deployment, **settings) as client:
        answer = await client.chat.completions.create(model=LLAMA, messages=[user("Hi")])
        assert f"answering as {deployment or LLAMA}" in answer.choices[0].message.content
        assert (await client.completions.create(model=LLAMA, prompt="Hi")).choices[0].text
        response = await client.responses.create(model=LLAMA, input="Hi")
        assert (await client.responses.retrieve(response.id)).output_text
        assert (await client.models.list()).data[0].id == LLAMA
        if not deployment:
            assert (await client.embeddings.create(model="cohere.embed-v4.0", input="Hi")).data[0].embedding
    assert (await proxy.post(f"/openai/deployments/{LLAMA}/chat/completions", {"messages": [user("Hi")]})).status == 401


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/images/generations", "OpenAI's Images API"),
        ("/openai/deployments/x/images/edits", "OpenAI's Images API"),
        ("/fine_tuning/jobs", "OpenAI's Fine-tuning API"),
        ("/v1/webhook_endpoints", "OpenAI's Webhooks API"),
        ("/v1/agents", "serve the Agents API"),
        ("/v1/v1/complete", "Anthropic's Text Completions API"),
    ],
)
async def test_a_route_that_we_lack_is_named(proxy, path, name):
    reply = await proxy.post(path, {})
    assert (reply.status, reply.error["code"]) == (404, "unsupported_route")
    assert name in reply.error["message"] and "is under" not in reply.error["message"]


async def test_a_route_that_exists_is_never_called_missing(proxy):
    for path in ("/chat/completions", "/responses"):
        assert "is under /v1" in (await proxy.post(path, {})).error["message"]
    added = [Route("POST", "/videos", None, "videos")]
    assert missing_route("POST", "/videos", ["/v1"], added).code == "unknown_route"
    assert "this route of" in missing_route("POST", "/v1/videos/edits", ["/v1"], added).message


async def test_an_unknown_name_gets_the_alias_line_that_serves_it(start_proxy):
    proxy = await start_proxy(models=[LLAMA], allow_unlisted_models=False)
    for name in ("gpt-4o-mini", "yes", "llama3:8b, q4"):
        line = (await proxy.chat(model=name)).error["message"].split("`")[1]
        assert yaml.safe_load(line) == [{"name": LLAMA, "aliases": [name]}]
    assert (await (await start_proxy(models=yaml.safe_load(line))).chat(model=name)).status == 200


async def test_images_are_judged_by_a_version_that_sees_them(proxy, oci):
    images = [{"type": "image_url", "image_url": {"url": PNG}}] * 6
    assert (await proxy.post("/v1/moderations", {"input": images[:5]})).status == 200
    assert oci.requests[-1].json["guardrailVersionConfig"] == {"guardrailVersion": "1.1.0"}
    assert "at most 5" in (await proxy.post("/v1/moderations", {"input": images})).error["message"]


@pytest.mark.parametrize("api_format", ["COHERE", "COHEREV2"])
async def test_coheres_moving_name_works_in_either_format(proxy, oci, api_format):
    name = "cohere.command-latest"
    oci.models[name] = replace(oci.models[COHERE], name=name, formats=(api_format,))
    assert content(await proxy.chat(model=name)) and content(await proxy.chat(model=name))
    assert len(oci.requests) == 2 + (api_format == "COHEREV2")


async def test_the_tier_that_served_is_reported(proxy, oci):
    for stream in (False, True):
        reply = await proxy.chat(model=GPT_5, service_tier="priority", stream=stream)
        assert (reply.data[-2] if stream else reply.json)["service_tier"] == "priority"
    body = {"input": "Hi", "service_tier": "priority"}
    for model, tier in ((GPT_5, "priority"), (COHERE, "default")):
        assert (await proxy.post("/v1/responses", body | {"model": model})).json["service_tier"] == tier
    oci.script(Script(body=whole_reply(serviceTier="DEFAULT")))
    assert (await proxy.chat(model=GPT_5, service_tier="priority")).json["service_tier"] == "default"


async def test_the_tier_may_be_asked_for_as_fast_and_named_in_a_choice(proxy, oci):
    choice = {"index": 0, "finishReason": "stop", "serviceTier": "DEFAULT"}
    oci.script(Script(body=whole_reply(choices=[choice])), Script(events=[choice, "[DONE]"]))
    for stream in (False, True):
        reply = await proxy.chat(model=GPT_5, service_tier="fast", stream=stream)
        assert oci.requests[-1].json["chatRequest"]["serviceTier"] == "PRIORITY"
        assert (reply.data[-2] if stream else reply.json)["service_tier"] == "default"


async def test_store_and_moderation_on_chat_are_dropped_with_notice(proxy):
    reply = await proxy.chat(store=True, moderation={"model": "omni-moderation-latest"})
    assert reply.headers["x-oci-proxy-adjusted"] == "store=dropped, moderation=dropped"


async def test_a_limit_of_zero_warms_the_cache_and_returns_nothing(proxy, oci):
    message = (await proxy.post("/v1/messages", {"model": LLAMA, "max_tokens": 0, "messages": [user("Hi")]})).json
    assert (message["content"], message["stop_reason"], len(oci.requests)) == ([], "max_tokens", 1)


async def test_the_model_list_has_what_anthropics_client_reads(proxy):
    model = (await proxy.get(f"/v1/models/{LLAMA}")).json
    assert (model["lifecycle"], model["max_input_tokens"], model["max_tokens"]) == ("active", 128_000, 4000)


async def test_cohere_v2_gets_strict_tools_and_keeps_its_plan_apart(start_proxy, oci):
    proxy = await start_proxy(models=[COHERE_V2])
    message = {"content": [{"type": "TEXT", "text": "One moment."}], "toolPlan": "I will count."}
    oci.script(Script(body={"chatResponse": {"apiFormat": "COHEREV2", "message": message}}))
    strict = {"function": TOOLS[0]["function"] | {"strict": True}}
    assert content(await proxy.chat(model="command-v2", tools=[strict])) == "One moment.\n\nI will count."
    assert sent(oci)["isStrictToolsEnabled"] is True
    await proxy.chat(model="command-v2", tools=[strict, TOOLS[1]])
    assert "isStrictToolsEnabled" not in sent(oci)


async def test_a_dedicated_reasoning_model_has_room_to_think(start_proxy, oci):
    name = "cohere.command-a-reasoning"
    proxy = await start_proxy(models=[{"name": name, "endpoint_id": oci.models[name].endpoint_id}])
    assert content(await proxy.chat(model=name)) and sent(oci)["maxTokens"] == 32_000


async def test_a_denied_list_of_imported_models_is_logged_with_its_policy(start_proxy, oci, logs):
    denied = {"code": "NotAuthorizedOrNotFound", "message": "Authorization failed or requested resource not found."}
    oci.script(Script(404, denied, path="/importedModels"))
    await start_proxy(discovery=True)
    (line,) = [line for line in logs if line["event"] == "imported_models_not_listed"]
    assert "inspect generative-ai-imported-model" in line["advice"]
