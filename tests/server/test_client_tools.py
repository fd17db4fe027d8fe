"""Codex's items, and the tools that a provider defines and the client runs."""

import json

import pytest

from oci_proxy.apis.responses import decode
from oci_proxy.apis.responses.client_tools import call_fields
from oci_proxy.core.errors import BadRequest
from tests.server.test_responses import STOCK, create, post, sent_texts, text_of
from tests.support.mutations import mutations
from tests.support.proxy import COHERE, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA

SEARCH = {"type": "tool_search", "execution": "client"}
TOOLS = [{"type": "apply_patch"}, {"type": "shell"}, {"type": "local_shell"}, SEARCH]
SHOP = {"type": "namespace", "name": "shop", "tools": [STOCK | {"defer_loading": True}]}
RESULTS = {
    "apply_patch_call": {"type": "apply_patch_call_output", "status": "failed", "output": "No such file"},
    "shell_call": {
        "type": "shell_call_output",
        "output": [{"stdout": "a.txt", "stderr": "slow", "outcome": {"type": "exit", "exit_code": 3}}],
    },
    "local_shell_call": {"type": "local_shell_call_output", "output": "b.txt"},
    "tool_search_call": {"type": "tool_search_output", "execution": "client", "tools": [SHOP]},
}
MESSAGE = {
    "type": "agent_message",
    "author": "/root",
    "recipient": "/root/a",
    "content": [{"type": "input_text", "text": "Task:"}, {"type": "encrypted_content", "encrypted_content": "Count."}],
}


@pytest.fixture
def transport():
    return "asyncio"


def result_of(call):
    return RESULTS[call["type"]] | {"id" if call["type"] == "local_shell_call" else "call_id": call["call_id"]}


@pytest.mark.parametrize(
    ("model", "stream"), [(LLAMA, True), (GPT_OSS, False), (GROK, False), (GEMINI, False), (COHERE, True)]
)
async def test_built_in_tools_are_offered_restored_and_replayed(proxy, oci, model, stream):
    request = {"model": model, "tools": TOOLS, "store": False}
    question = {"role": "user", "content": "Use apply_patch, shell, local_shell and tool_search."}
    output = (await create(proxy, **request, input=[question], stream=stream))["output"]
    calls = [item for item in output if "call_id" in item]
    assert [call["type"] for call in calls] == list(RESULTS)
    assert calls[0]["operation"]["path"]
    assert calls[1]["action"]["commands"]
    assert calls[2]["action"]["command"]
    assert calls[3]["arguments"]["query"]

    said = text_of(await create(proxy, **request, input=[question, *output, *map(result_of, calls)]))
    for words in ("The patch failed. No such file", "Exit code: 3", "a.txt", "slow", "b.txt", "call: shop__stock"):
        assert words in said
    offered = oci.requests[-1].json["chatRequest"]["tools"]
    assert [tool["name"] for tool in offered] == [*(tool["type"] for tool in TOOLS), "shop__stock"]


async def test_a_built_in_tool_can_be_forced_beside_a_function_of_its_name(proxy):
    tools = [STOCK | {"name": "shell"}, {"type": "shell"}]
    forced = await proxy.openai.responses.create(model=GROK, input="Hi", tools=tools, tool_choice={"type": "shell"})
    assert [item.type for item in forced.output] == ["shell_call"]
    plain = await create(proxy, model=GROK, tools=tools, tool_choice={"type": "function", "name": "shell"})
    assert [(item["type"], item["name"]) for item in plain["output"]] == [("function_call", "shell")]


async def test_a_patch_that_is_cut_off_is_not_completed(proxy):
    response = await create(proxy, tools=TOOLS[:1], max_output_tokens=3, stream=True)
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "in_progress")


@pytest.mark.parametrize(
    ("kind", "arguments", "field", "wanted"),
    [
        ("shell", '{"command":"ls -l","timeout_ms":"soon"}', "commands", ["ls -l"]),
        ("shell", "ls", "commands", []),
        ("local_shell", '{"command":"ls | wc"}', "command", ["sh", "-c", "ls | wc"]),
        ("local_shell", '{"command":["sleep",1]}', "command", ["sleep", "1"]),
        ("apply_patch", '{"operation":{"type":"delete_file","path":"a"}}', "type", "delete_file"),
        ("apply_patch", '{"type":["x"],"path":"a"}', "type", "update_file"),
    ],
)
def test_a_models_slip_still_gives_a_well_formed_call(kind, arguments, field, wanted):
    fields = call_fields(kind, arguments)
    assert (fields.get("action") or fields["operation"])[field] == wanted


async def test_codex_changes_its_effort_and_passes_messages_between_agents(proxy, oci):
    updates = [{"type": "configuration_update", "reasoning": {"effort": effort}} for effort in ("medium", "xhigh")]
    spawn = {"name": "spawn", "parameters": {"properties": {"message": {"type": "string", "encrypted": True}}}}
    tools = [{"type": "namespace", "name": "agents", "tools": [spawn]}]
    response = await create(proxy, model=GPT_5, input=[*updates, MESSAGE], reasoning={"effort": "low"}, tools=tools)
    assert oci.requests[-1].json["chatRequest"]["reasoningEffort"] == "HIGH"
    assert sent_texts(oci)[0].startswith("Message from agent /root to /root/a:")
    assert b"Count." in oci.requests[-1].body
    assert b"encrypted" not in oci.requests[-1].body
    assert response["output"][-1]["encrypted_function_args"] == []


async def test_an_unknown_item_is_named(proxy):
    result = await post(proxy, input=[{"role": "user", "content": "Hi"}, {"type": "telepathy_call"}])
    assert (result.status, result.error["param"]) == (400, "input[1].type")
    assert "'telepathy_call'" in result.error["message"]


async def test_a_namespace_with_a_huge_name_is_refused(proxy):
    assert (await post(proxy, tools=[SHOP | {"name": "n" * 257}])).error["param"] == "tools[0].name"


def test_no_spoiled_item_or_tool_gives_anything_but_a_400():
    calls = [{"call_id": tool["type"]} | call_fields(tool["type"], "{}") for tool in TOOLS]
    skilled = {"type": "shell", "environment": {"type": "local", "skills": [{"name": "a", "path": "/a"}]}}
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    items = [MESSAGE, update, *calls, *map(result_of, calls), {"type": "compaction", "encrypted_content": "ocp1.e30="}]
    choice = {"type": "allowed_tools", "tools": [{"type": "shell"}]}
    refused = 0
    for body in mutations({"model": "m", "input": items, "tools": [skilled, SEARCH], "tool_choice": choice}):
        try:
            decode(body)
        except BadRequest:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("model", [LLAMA, GROK, GEMINI, COHERE])
async def test_anthropics_tools_get_their_schemas(proxy, oci, model):
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 900},
        {"type": "memory_20250818", "name": "memory"},
    ]
    messages = [{"role": "user", "content": "Use bash, str_replace_based_edit_tool and memory."}]
    request = {"model": model, "max_tokens": 500, "tools": tools, "messages": messages}
    content = (await proxy.post("/v1/messages", request)).json["content"]
    bash, editor, memory = calls = [block for block in content if block["type"] == "tool_use"]
    assert [call["name"] for call in calls] == [tool["name"] for tool in tools]
    assert isinstance(bash["input"]["command"], str)
    assert (editor["input"]["command"], memory["input"]["command"]) == ("view", "view")
    assert b"900 characters" in oci.requests[-1].body

    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "Fine"} for call in calls]
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    assert "Fine" in json.dumps((await proxy.post("/v1/messages", request)).json["content"])
