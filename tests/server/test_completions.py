"""Plain completions, and prompt formats."""

import pytest

from tests.support.chat import TOOLS, sent, user
from tests.support.proxy import COHERE, LLAMA
from tests.support.shared import validate

TEMPLATES = {"system": "<s>{instruction}</s>", "user": "<u>{instruction}</u>", "assistant": "<a>{instruction}</a>"}
SYSTEM, SAID = {"role": "system", "content": " Rules "}, {"role": "assistant", "content": "Yes"}


def prompt(oci):
    (message,) = sent(oci)["messages"]
    assert message["role"] == "USER"
    return message["content"][0]["text"]


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize("model", [LLAMA, COHERE])
async def test_prompts_choices_and_echo(proxy, oci, model):
    fields = {"model": model, "prompt": ["Say hi", "Say bye"], "n": 2, "echo": True}
    reply = await proxy.openai.completions.create(**fields)
    assert [choice.text[:6] for choice in reply.choices] == ["Say hi"] * 2 + ["Say by"] * 2
    assert ["bye" in choice.text[7:] for choice in reply.choices] == [False, False, True, True]
    assert reply.usage.completion_tokens == oci.totals[model].output_tokens

    texts, finishes = [""] * 4, []
    async for chunk in await proxy.openai.completions.create(**fields, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
        finishes += filter(None, [chunk.choices[0].finish_reason])
    assert (texts, finishes) == ([choice.text for choice in reply.choices], ["stop"] * 4)


async def test_log_probabilities(proxy):
    reply = (await proxy.post("/v1/completions", {"model": LLAMA, "prompt": "Hi", "logprobs": 2, "echo": True})).json
    text, scores = reply["choices"][0]["text"], reply["choices"][0]["logprobs"]
    assert all(text.startswith(token, at) for token, at in zip(scores["tokens"], scores["text_offset"], strict=True))
    assert {len(top) for top in scores["top_logprobs"]} == {2}
    validate(reply, "CreateCompletionResponse")


async def test_what_cannot_be_done(proxy):
    for fields, param in (({"prompt": [1, 2]}, "prompt"), ({"prompt": ""}, "prompt"), ({"suffix": "}"}, "suffix")):
        assert (await proxy.post("/v1/completions", {"model": LLAMA, "prompt": "Hi"} | fields)).error["param"] == param


@pytest.mark.parametrize(
    ("rules", "messages", "expected"),
    [
        (
            {"trailing_assistant": "<a>"},
            [user(" Hi "), SAID, SYSTEM, user("Go")],
            "<s>Rules</s><u>Hi</u><a>Yes</a><u>Go</u><a>",
        ),
        ({}, [user("{system} {instruction} {0} \\1")], "<u>{system} {instruction} {0} \\1</u>"),
        ({"default_system_message": "Kind"}, [user("Hi")], "<s>Kind</s><u>Hi</u>"),
        ({"add_system_tags_even_if_message_is_empty": True}, [user("Hi")], "<s></s><u>Hi</u>"),
        ({"strip_whitespace": False}, [SYSTEM, user(" Hi")], "<s> Rules </s><u> Hi</u>"),
        (
            {"system_in_user": True, "user": "<u>{system}{instruction}</u>"},
            [SYSTEM, user("Hi"), SAID, user("Go")],
            "<u><s>Rules</s>Hi</u><a>Yes</a><u>Go</u>",
        ),
    ],
)
async def test_rendering(start_proxy, oci, rules, messages, expected):
    proxy = await start_proxy(models=[{"name": LLAMA, "prompt_format": TEMPLATES | rules}])
    assert (await proxy.chat(messages=messages)).status == 200
    assert prompt(oci) == expected


async def test_prompt_formats_on_each_route(start_proxy, oci):
    proxy = await start_proxy(
        models=[{"name": LLAMA, "prompt_format": TEMPLATES}, {"name": COHERE, "prompt_format": "disabled"}]
    )
    for wrapped, expected in ((None, "<u>Hi</u>"), (False, "Hi")):
        await proxy.post("/v1/completions", {"model": LLAMA, "prompt": "Hi", "use_prompt_format": wrapped})
        assert prompt(oci) == expected
    assert (await proxy.chat(messages=[SYSTEM, SYSTEM, user("Hi")])).status == 200
    assert (await proxy.chat(tools=TOOLS)).error["param"] == "tools"

    reply = await proxy.chat(model=COHERE)
    assert reply.status == 404 and "/v1/completions" in reply.error["message"]
    await proxy.post("/v1/completions", {"model": COHERE, "prompt": "Hi"})
    assert (sent(oci)["message"], sent(oci)["isRawPrompting"]) == ("Hi", True)
