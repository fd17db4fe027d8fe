"""Vendors' refusals: learned per combination, lowering the output limit only when needed, and about content."""

import pytest

from oci_proxy.emulator import Script, Switches
from tests.support.chat import TOOLS, sent
from tests.support.proxy import COHERE, GEMINI, GPT_OSS, GROK, LLAMA

pytestmark = pytest.mark.parametrize("transport", ["asyncio"])
GPT_54 = "openai.gpt-5.4"


@pytest.fixture(autouse=True)
def _strict(oci):
    oci.switches = Switches.strict()


def refusal(message, status=400):
    return Script(status, {"code": str(status), "message": message})


def notices(reply):
    assert reply.status == 200, reply.body
    return reply.headers.get("x-oci-proxy-adjusted")


async def test_a_refused_combination_costs_no_other_request_the_option(proxy, oci):
    for tools, notice in ((TOOLS, "reasoning_effort=dropped"), ([], None), (TOOLS, "reasoning_effort=dropped")):
        assert notices(await proxy.chat(model=GPT_54, reasoning_effort="high", tools=tools)) == notice
    assert [record.json["chatRequest"].get("reasoningEffort") for record in oci.requests] == [
        "HIGH",
        None,
        "HIGH",
        None,
    ]


async def test_two_options_that_are_refused_together_are_each_taken_alone(proxy, oci):
    oci.script(refusal("`temperature` and `top_p` cannot both be specified for this model."))
    assert notices(await proxy.chat(temperature=0.5, top_p=0.5)) == "temperature=dropped"
    assert notices(await proxy.chat(temperature=0.5)) is None


@pytest.mark.parametrize("effort", [None, "low"])
async def test_an_effort_that_tools_demand_is_sent_with_tools_only(proxy, oci, effort):
    oci.script(refusal("Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'."))
    for _ in range(2):
        assert notices(await proxy.chat(model=GPT_54, reasoning_effort=effort, tools=TOOLS)) == "reasoning_effort=none"
        assert sent(oci)["reasoningEffort"] == "NONE"
    assert notices(await proxy.chat(model=GPT_54, reasoning_effort=effort)) is None
    assert len(oci.requests) == 4


@pytest.mark.parametrize(
    ("model", "fields", "words", "notice"),
    [
        (LLAMA, {"top_p": 0}, None, "top_p=0.001"),
        (GEMINI, {"presence_penalty": 1}, None, "presence_penalty=dropped"),
        (GEMINI, {"seed": 2**40 + 7}, None, "seed=7"),
        (
            GEMINI,
            {"reasoning_effort": "high"},
            "thinking_level is not supported by this model.",
            "reasoning_effort=dropped",
        ),
        (LLAMA, {"temperature": 0}, "temperature must be strictly positive", "temperature=0.001"),
        (LLAMA, {"temperature": 2}, "temperature must be in the range [0.0, 2.0)", "temperature=1.999"),
        (LLAMA, {"seed": -5}, "seed must be greater than 0", "seed=1"),
        (LLAMA, {"top_k": 7}, "Invalid value at 'generation_config.top_k'", "top_k=dropped"),
    ],
)
async def test_each_vendors_words_are_understood(proxy, oci, model, fields, words, notice):
    if words:
        oci.script(refusal(words))
    for _ in range(2):
        assert notices(await proxy.chat(model=model, **fields)) == notice
    assert [record.status for record in oci.requests] == [400, 200, 200]


async def test_a_long_prompt_keeps_a_generous_limit(proxy, oci):
    assert notices(await proxy.chat("word" * 80_000, model=GPT_OSS)) is None
    assert (sent(oci)["maxTokens"], len(oci.requests)) == (32_000, 1)


@pytest.mark.parametrize("sglang", [False, True])
async def test_a_limit_that_does_not_fit_is_lowered_for_that_request_alone(proxy, oci, sglang):
    oci.switches.sglang_overflow = sglang
    assert notices(await proxy.chat("word" * 110_000, model=GPT_OSS)) == "max_tokens=17869"
    assert notices(await proxy.chat(model=GPT_OSS)) is None and sent(oci)["maxTokens"] == 32_000


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("This model's maximum prompt length is 128000 but the request contains 120000 tokens.", 7872),
        ("The input token count (120000) exceeds the maximum number of tokens allowed (128000).", 7872),
        ("too many tokens: size limit exceeded by 24000 tokens. Limit: 128000.", 7872),
        ("maximum context length is 128000 tokens, and your prompt contains at least 96001 input tokens", 16_000),
    ],
)
async def test_the_room_is_read_from_each_vendors_words(proxy, oci, words, limit):
    oci.script(refusal(words))
    assert notices(await proxy.chat(model=GPT_OSS)) == f"max_tokens={limit}"


@pytest.mark.parametrize(
    "words",
    [
        "The input (140000 tokens) is longer than the model's context length (131072 tokens).",
        "Input length (140000 tokens) exceeds the maximum allowed length (131066 tokens).",
        "The decoder prompt (length 140000) is longer than the maximum model length of 131072.",
    ],
)
async def test_an_overflow_in_a_servers_own_words_makes_agents_compact(proxy, oci, words):
    oci.script(refusal(words))
    assert ((await proxy.chat()).error["code"], len(oci.requests)) == ("context_length_exceeded", 1)


async def test_a_content_refusal_never_counts_against_an_upstream(start_proxy, oci):
    proxy = await start_proxy(upstreams=[oci.upstream(name="a"), oci.upstream(name="b")], retries={"attempts": 2})
    for _ in range(14):
        reply = await proxy.chat("EMULATE_UNSAFE", model=GROK)
        assert (reply.status, reply.error["code"]) == (400, "content_filter")
    assert [record.status for record in oci.requests] == [403] * 14
    assert (await proxy.get("/ready")).status == 200


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "Your prompt was flagged as potentially violating our usage policy."),
        (500, "The prompt was blocked due to PROHIBITED_CONTENT"),
    ],
)
async def test_content_is_refused_in_many_words(proxy, oci, status, words):
    oci.script(refusal(words, status))
    assert (await proxy.chat(model=COHERE)).error["code"] == "content_filter"
