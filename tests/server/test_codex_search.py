"""The route that Codex calls for a web search."""

import pytest

from oci_proxy.emulator import Script, Switches
from oci_proxy.emulator.compatible.tools import PAGE
from tests.support.proxy import GROK, LLAMA

QUERIES = {"search_query": [{"q": "low tide", "domains": ["example.com"], "recency": 2}, {"q": "high tide"}]}
NOTHING = "Web search is unavailable here, so nothing was searched."


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
async def searching(start_proxy, oci):
    oci.switches = Switches.strict()
    return await start_proxy(upstreams=[oci.upstream(project_id=oci.project.id)], hosted_tools={"search_model": GROK})


async def search(proxy, commands, **fields):
    return await proxy.post("/v1/alpha/search", {"id": "s", "model": LLAMA, "commands": commands, **fields})


@pytest.mark.parametrize("lists_sources", [True, False])
async def test_the_search_model_gets_the_queries_alone(searching, oci, lists_sources):
    oci.switches.search_without_sources = not lists_sources
    settings = {"filters": {"allowed_domains": ["example.com"]}, "external_web_access": False}
    reply = await search(searching, QUERIES, settings=settings, input="A private conversation")
    assert reply.json["output"].endswith(f"\n\nSources:\n- {PAGE['title']}: {PAGE['url']}")
    (sent,) = oci.requests
    assert (sent.json["model"], sent.json["store"]) == (GROK, False)
    assert sent.json["tools"] == [{"type": "web_search", "filters": settings["filters"]}]
    assert b"low tide (only on example.com) (only from the last 2 days)\\nhigh tide" in sent.body
    assert b"private" not in sent.body


async def test_without_a_search_model_no_model_is_asked(proxy, oci):
    assert (await search(proxy, QUERIES)).json == {"output": NOTHING}
    assert not oci.requests


async def test_an_answer_with_no_search_behind_it_is_withheld(searching, oci):
    guess = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "At noon."}]}
    oci.script(Script(body={"status": "completed", "output": [guess]}))
    assert (await search(searching, QUERIES)).json == {"output": NOTHING}


async def test_commands_that_are_not_run_are_named(searching, oci):
    opening = {"open": [{"ref_id": PAGE["url"]}], "find": [], "response_length": "short"}
    notice = "These commands are unavailable here, and were not run: open."
    assert (await search(searching, opening)).json == {"output": notice}
    assert not oci.requests
    assert (await search(searching, QUERIES | opening)).json["output"].endswith(f"{PAGE['url']}\n\n{notice}")


@pytest.mark.parametrize(
    ("queries", "param"), [([{"q": ""}], "commands.search_query[0].q"), ([{"q": "tide"}] * 21, "commands")]
)
async def test_a_bad_query_is_named(searching, queries, param):
    reply = await search(searching, {"search_query": queries})
    assert (reply.status, reply.error["param"]) == (400, param)
