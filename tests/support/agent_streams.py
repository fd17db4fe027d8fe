"""Strict readers of Responses and Messages streams: each checks every rule of order, and returns the folded reply."""

import json
from functools import cache

from tests.support.shared import OPEN_RESPONSES, OPENAI, SHARED, components, validate

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
# Open Responses has none of these. All but the first arrive whole, with no events between `added` and `done`.
OPENAI_ONLY = ("custom_tool_call", "apply_patch_call", "shell_call", "local_shell_call", "tool_search_call")
WHOLE_ITEMS = (*OPENAI_ONLY[1:], "compaction")
TEXT_FIELDS = ("text", "refusal", "arguments", "input")


def oci_text(text, **fields):
    return {"index": 0, "message": {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": text}], **fields}}


def _oci_call(**fields):
    return {"index": 0, "message": {"role": "ASSISTANT", "toolCalls": [{"type": "FUNCTION", **fields}]}}


FRAGMENTED_CALLS = [
    _oci_call(id="call_a1", name="stock", arguments=""),
    _oci_call(arguments='{"item":"bolt"}'),
    _oci_call(id="call_b2", name="stock"),
    _oci_call(arguments='{"item":'),
    _oci_call(arguments='"nut"}'),
    {"finishReason": "tool_calls"},
]
OVERFLOW = {"code": "400", "message": "This model's maximum context length is 1000 tokens, but the request has 1400."}


def check_response(response):
    """Validates against both specs, where they are at hand, but for the conflicts that docs/responses.md lists."""
    if SHARED.exists():
        _check_response(json.dumps(response))
    return response


@cache
def _check_response(text):
    response = json.loads(text)
    if response["error"] and response["error"]["code"] == "context_length_exceeded":
        response["error"]["code"] = "invalid_prompt"
    validate(response, "Response")
    response["output"] = [item for item in response["output"] if item["type"] not in OPENAI_ONLY]
    if "schema" in response["text"]["format"]:
        response["text"]["format"]["schema"] = None
    validate(response, "ResponseResource", OPEN_RESPONSES)


@cache
def _event_schemas(spec):
    """The name of each event's schema, by its type."""
    schemas = components(spec)["schemas"]
    if spec == OPENAI:
        names = [option["$ref"].rpartition("/")[2] for option in schemas["ResponseStreamEvent"]["anyOf"]]
    else:
        names = [name for name in schemas if name.endswith("StreamingEvent")]
    return {schemas[name]["properties"]["type"]["enum"][0]: name for name in names}


def _check_event(event):
    custom = any(kind in event.get("item", event)["type"] for kind in OPENAI_ONLY)
    for spec in (OPENAI,) if custom else (OPENAI, OPEN_RESPONSES):
        name = _event_schemas(spec)[event["type"]]
        if "response" in event:
            assert set(components(spec)["schemas"][name]["required"]) == set(event)
            check_response(event["response"])
        else:
            validate(event, name, spec)


def named_events(stream):
    assert stream.endswith(b"\n\n")
    events = []
    for frame in stream.decode().removesuffix("\n\n").split("\n\n"):
        name, data = frame.splitlines()
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def response_events(stream):
    assert stream.endswith(b"data: [DONE]\n\n")
    return check_events(named_events(stream.removesuffix(b"data: [DONE]\n\n")))


def check_events(events):
    for event in events if SHARED.exists() else ():
        _check_event(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert [event for event in events if event["type"] in TERMINAL] == events[-1:]
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1

    done, item, text, steps = [], None, "", []
    for event in events[1:-1]:
        kind = event["type"].removeprefix("response.")
        if kind == "error":
            assert event is events[-2]
        elif kind == "in_progress":
            output = event["response"]["output"]
            assert output[: len(done)] == done
            assert [item_text(entry) for entry in output[len(done) :]] == ([text] if item else [])
        elif kind == "output_item.added":
            assert (item, event["output_index"]) == (None, len(done))
            item, text, steps = event["item"], "", []
        elif kind == "output_item.done":
            assert (event["item"]["id"], event["output_index"]) == (item["id"], len(done))
            assert item_text(event["item"]) == text
            between = [] if item["type"] in WHOLE_ITEMS else ["done"]
            in_part = item["type"] in ("message", "reasoning")
            assert steps == (["part.added", "done", "part.done"] if in_part else between)
            done.append(event["item"])
            item = None
        else:
            assert (event["item_id"], event["output_index"]) == (item["id"], len(done))
            if kind.endswith(".delta"):
                assert steps == (["part.added"] if item["type"] in ("message", "reasoning") else [])
                text += event["delta"]
            elif "_part." in kind:
                assert item_text(event["part"]) == text
                steps.append(kind.rpartition("_")[2])
            elif kind.endswith(".done"):
                assert item_text(event) == text
                steps.append("done")
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status']}"
    if final["status"] != "failed":
        assert (item, final["output"]) == (None, done)
        assert len({entry["id"] for entry in done}) == len(done)
    return events


def item_text(item):
    if item["type"] in WHOLE_ITEMS:
        return ""
    parts = item.get("content") or item.get("summary") or [item]
    return "".join(part[field] for part in parts for field in TEXT_FIELDS if field in part)


def streamed_message(stream):
    start, *middle, delta, stop = (event for event in named_events(stream) if event["type"] != "ping")
    assert [start["type"], delta["type"], stop["type"]] == ["message_start", "message_delta", "message_stop"]
    assert "input_tokens" in start["message"]["usage"]
    content, block, arguments = [], None, ""
    for event in middle:
        assert event["index"] == len(content)
        if event["type"] == "content_block_start":
            assert block is None
            block, arguments = event["content_block"], ""
        elif event["type"] == "content_block_stop":
            content.append(block | {"input": json.loads(arguments)} if block["type"] == "tool_use" else block)
            block = None
        elif event["delta"]["type"] == "input_json_delta":
            assert block["type"] == "tool_use"
            arguments += event["delta"]["partial_json"]
        elif event["delta"]["type"] == "citations_delta":
            block.setdefault("citations", []).append(event["delta"]["citation"])
        else:
            field = event["delta"]["type"].removesuffix("_delta")
            block[field] += event["delta"][field]  # a delta of the wrong kind finds no such field
    assert block is None
    return start["message"] | delta["delta"] | {"content": content, "usage": delta["usage"]}
