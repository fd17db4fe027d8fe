"""A few small requests to a real tenancy, under the user's own config. They cost a few hundred tokens."""

import os

import pytest

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings import load_settings
from oci_proxy.upstream.account import check_credentials
from tests.support.chat import TOOLS, calls, content, first, result, user, whole
from tests.support.proxy import running_proxy


@pytest.fixture
async def live(tmp_path):
    try:
        settings = load_settings()
        check_credentials(settings.upstreams[0])
    except ConfigError as error:
        pytest.skip(f"no tenancy is configured: {error}")
    own = {"upstreams": settings.upstreams, "models": settings.models, "transport": settings.transport}
    async with running_proxy(own | {"state": str(tmp_path / "state.db"), "discovery_wait": 30}) as proxy:
        yield proxy


async def model_of(proxy, kind):
    """The first model of that kind, unless LIVE_CHAT_MODEL or LIVE_EMBEDDING_MODEL names one."""
    listed = [
        model["id"] for model in (await proxy.get("/v1/models")).json["data"] if model["metadata"]["kind"] == kind
    ]
    return os.environ.get(f"LIVE_{kind.upper()}_MODEL") or (listed[0] if listed else pytest.skip(f"no {kind} model"))


@pytest.mark.parametrize("stream", [False, True])
async def test_chat(live, stream):
    model = await model_of(live, "chat")
    reply = await live.chat("Say hello.", model=model, stream=stream, stream_options={"include_usage": True})
    assert content(reply) and whole(reply)["usage"]["completion_tokens"] > 0


async def test_tool_loop(live):
    fields = {"model": await model_of(live, "chat"), "tools": TOOLS[:1]}
    question = user("Use the stock tool to count the bolts.")
    asked = await live.chat(messages=[question], stream=True, **fields)
    assert calls(asked)[0][0] == "stock"
    message = first(asked)["message"]
    history = [question, message, *(result(call["id"], "4217") for call in message["tool_calls"])]
    assert first(await live.chat(messages=history, **fields))["finish_reason"] in ("stop", "tool_calls")


async def test_embeddings(live):
    reply = await live.openai.embeddings.create(model=await model_of(live, "embedding"), input=["bolt", "nut"])
    assert reply.data[0].embedding != reply.data[1].embedding
