"""Checks for replies that hold the work of hosted tools, for which only OpenAI's spec has items."""

import copy

from tests.support.agent_streams import _event_schemas, check_response, named_events
from tests.support.shared import OPENAI, SHARED, validate

SHARED_ITEMS = ("message", "reasoning", "function_call", "compaction")


def check_hosted_response(response):
    if SHARED.exists():
        validate(response, "Response")
    rest = copy.deepcopy(response)
    rest["output"] = [item for item in rest["output"] if item["type"] in SHARED_ITEMS]
    for item in rest["output"]:
        for part in item["content"] if item["type"] == "message" else ():
            part["annotations"] = [note for note in part["annotations"] if note["type"] == "url_citation"]
    check_response(rest)
    return response


def streamed_response(stream):
    events = named_events(stream.removesuffix(b"data: [DONE]\n\n"))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for event in events if SHARED.exists() else ():
        if "response" not in event:
            validate(event, _event_schemas(OPENAI)[event["type"]])
    added, done = (
        [e["item"] for e in events if e["type"] == f"response.output_item.{end}"] for end in ("added", "done")
    )
    response = events[-1]["response"]
    assert (done, [item["id"] for item in added]) == (response["output"], [item["id"] for item in done])
    return check_hosted_response(response)


async def served(proxy, *, key=None, **body):
    result = await proxy.post("/v1/responses", body, key=key)
    assert result.status == 200, result.body
    return result


async def respond(proxy, **body):
    result = await served(proxy, **body)
    return streamed_response(result.body) if body.get("stream") else check_hosted_response(result.json)


def kinds(items):
    return [item["type"] for item in items if item["type"] != "reasoning"]
