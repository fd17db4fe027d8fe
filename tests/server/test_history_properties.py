"""Seeded properties of history repair, on every family and through every API."""

import json
import random
from itertools import pairwise

import pytest

from oci_proxy.apis import chat, messages, responses
from oci_proxy.catalog.model import ServedModel
from oci_proxy.catalog.profiles import Families
from oci_proxy.core.errors import BadRequest
from oci_proxy.emulator import Switches
from oci_proxy.emulator.prompt import cohere_history
from oci_proxy.fitting.fit import fit
from oci_proxy.settings import ModelDefinition
from tests.support.chat import TOOLS, first, result, sent, user
from tests.support.histories import WRITERS, Step, history
from tests.support.proxy import COHERE, COHERE_VISION, GEMINI, GPT_5, GPT_OSS, GROK, LLAMA, LLAMA_VISION

ONE_IMAGE = "meta.llama-3.2-90b-vision-instruct"
FAMILIES = [LLAMA, LLAMA_VISION, GROK, GEMINI, GPT_5, GPT_OSS, COHERE, COHERE_VISION, "command-v2", "qwen", "mistral"]
COMMAND_V2 = {"name": "command-v2", "model_id": COHERE, "api_format": "cohere_v2"}
DECODERS = {
    "chat/completions": chat.decode,
    "responses": lambda body: responses.decode(body).generation,
    "messages": messages.decode,
}


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
async def proxy(start_proxy, oci):
    oci.switches = Switches.strict()
    imported = {
        "endpoint_id": oci.models["imported-qwen"].endpoint_id,
        "profile": {"media": [], "tool_call_tags": True},
    }
    return await start_proxy(models=[COMMAND_V2, {"name": "qwen", **imported}, {"name": "mistral", **imported}])


def pairs_in(request):
    """Each result that was sent as a result, with its call's arguments."""
    if request["apiFormat"] == "COHERE":
        results = [one for entry in cohere_history(request) for one in entry.get("toolResults", ())]
        return [(json.dumps(one["call"]), json.dumps(one["outputs"])) for one in results]
    calls = {call["id"]: call for message in request["messages"] for call in message.get("toolCalls", ())}
    answers = [message for message in request["messages"] if message["role"] == "TOOL"]
    return [(json.dumps(calls[answer["toolCallId"]]), json.dumps(answer["content"])) for answer in answers]


@pytest.mark.parametrize("api", WRITERS)
async def test_every_family_takes_every_history_and_loses_nothing(proxy, oci, api):
    for model in [*FAMILIES, ONE_IMAGE]:
        chance = random.Random(f"{api} {model}")
        for _ in range(8):
            steps = history(chance, chance.randint(1, 24))
            steps += [
                Step("user", "asked"),
                *chance.choice([[], [Step("assistant", "begun")], [Step("system", "mind")]]),
            ]
            steps += [] if chance.random() < 0.6 else [Step("tool", "last", call_id="call_0")]
            reply = await proxy.post(f"/v1/{api}", {"model": model} | WRITERS[api](steps))
            assert reply.status == 200, (model, reply.body, steps)
            body = oci.requests[-1].body.decode()
            assert [word for step in steps for word in step.words if word not in body] == [], (model, steps)

            ids = [call[0] for step in steps for call in step.calls]
            pairs = pairs_in(sent(oci))
            assert len(pairs) == (0 if model == COHERE_VISION else len(ids))
            made = {}
            for step in steps if pairs else ():
                made |= {call[0]: call[3] for call in step.calls if ids.count(call[0]) == 1}
                if word := made.pop(step.call_id, None):
                    assert any(word in call and step.text in answer for call, answer in pairs), (model, steps)
    assert {record.status for record in oci.requests} == {200}


async def test_a_conversation_can_change_family_at_any_turn(proxy, oci):
    chance = random.Random(7)
    turns = [{"role": "system", "content": "Be brief."}]
    for number in range(70):
        if turns[-1]["role"] != "tool":
            turns.append(user(f"Question{number}: use {chance.choice(['stock', 'stock and clock'])}."))
        model = chance.choice(FAMILIES)
        reply = await proxy.chat(
            model=model, messages=turns, tools=TOOLS * (model != COHERE_VISION), stream=number % 2 > 0
        )
        body = oci.requests[-1].body.decode()
        assert all(turn["content"] in body for turn in turns if turn["role"] != "assistant"), model
        turns.append(first(reply)["message"])
        turns += [result(call["id"], f"Count {call['id']}") for call in reversed(turns[-1].get("tool_calls", []))]
    assert sum(turn["role"] == "tool" for turn in turns) > 30
    assert {record.status for record in oci.requests} == {200}


def entries(api, model, steps):
    """The messages that OCI would get, or None for a history that is refused."""
    try:
        (conversation,) = DECODERS[api]({"model": "m"} | WRITERS[api](steps)).conversations
        fitted = fit(conversation, model, model.profile, 2**20, str)
    except BadRequest:  # Its newest message holds an image, or it holds nothing.
        return None
    request = fitted.format.encode(fitted.conversation, stream=False)
    return request.get("messages") or [request.get("preambleOverride"), *cohere_history(request)]


def is_settled(steps):
    """Whether the history ends in a question, or in the last of the results that were due."""
    if steps[-1].role != "tool" or steps[-1].is_late:
        return steps[-1].role == "user"
    calling_at = max(at for at, step in enumerate(steps) if step.calls)
    follows_another = any(step.calls for step in steps[:calling_at]) and steps[calling_at - 1].role == "assistant"
    return not follows_another and len(steps[calling_at].calls) == len(steps) - calling_at - 1


@pytest.mark.parametrize("api", WRITERS)
def test_adding_turns_never_changes_what_was_sent_for_earlier_ones(api):
    """The exceptions are in docs/fitting.md: an unfinished end, a late result, merged roles and an image limit."""
    families, compared = Families(), 0
    for name in FAMILIES:
        definition = ModelDefinition(**(COMMAND_V2 if name == "command-v2" else {"name": name}))
        model, chance = ServedModel(definition, families.profile(definition), "configured"), random.Random(api + name)
        for _ in range(15):
            steps = history(chance, 20)
            ends = [end for end in range(1, len(steps) + 1) if is_settled(steps[:end])]
            wires = [(end, wire) for end in ends if (wire := entries(api, model, steps[:end]))]
            for (end, earlier), (later_end, later) in pairwise(wires):
                old_ids = {call[0] for step in steps[:end] for call in step.calls}
                if any(step.call_id in old_ids for step in steps[end:later_end]):
                    continue
                kept = len(earlier) - (name == "mistral")
                assert later[:kept] == earlier[:kept], (name, steps[:later_end], end)
                compared += 1
    assert compared > 300
