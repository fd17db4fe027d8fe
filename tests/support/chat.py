"""Chat requests, OCI events, and a strict reader of our chat streams."""

import json

STOCK = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS = [
    {"type": "function", "function": {"name": "stock", "description": "Count an item", "parameters": STOCK}},
    {"type": "function", "function": {"name": "clock", "parameters": {"type": "object", "properties": {}}}},
]
PNG = "data:image/png;base64,iVBORw0KGgo="
STOP = {"finishReason": "stop"}
USAGE = {"usage": {"promptTokens": 21, "completionTokens": 3, "totalTokens": 24}}


def user(content):
    return {"role": "user", "content": content}


def calling(*calls, content=None):
    made = [{"id": id, "type": "function", "function": {"name": name, "arguments": args}} for id, name, args in calls]
    return {"role": "assistant", "content": content, "tool_calls": made}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def text_event(text, index=0):
    return {"index": index, "message": {"role": "ASSISTANT", "content": [{"type": "TEXT", "text": text}]}, "pad": "aa"}


def call_event(**call):
    return {"index": 0, "message": {"role": "ASSISTANT", "toolCalls": [{"type": "FUNCTION", **call}]}, "pad": "a"}


def whole_reply(message=None, finish="stop", **more):
    choice = {"index": 0, "finishReason": finish, "message": {"role": "ASSISTANT", **(message or {})}}
    return {"chatResponse": {"apiFormat": "GENERIC", "choices": [choice], **more}}


def framed(events):
    lines = (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def sent(oci):
    """The latest chatRequest that OCI got."""
    return oci.requests[-1].json["chatRequest"]


def fold(reply):
    """Check every rule of a good stream, and return it in the shape of a whole reply."""
    assert reply.status == 200, reply.body
    assert reply.headers["content-type"].startswith("text/event-stream")
    *chunks, done = reply.data
    assert done == "[DONE]", done
    assert len({(chunk["id"], chunk["created"], chunk["model"], chunk["object"]) for chunk in chunks}) == 1
    folded = {"usage": chunks.pop()["usage"]} if chunks[-1]["choices"] == [] else {}
    choices = {}
    for chunk in chunks:
        assert "usage" not in chunk
        (step,) = chunk["choices"]
        delta, index = step["delta"], step["index"]
        assert ("role" in delta) == (index not in choices)
        message = {"role": "assistant", "content": "", "refusal": None}
        choice = choices.setdefault(
            index, {"index": index, "message": message, "logprobs": None, "finish_reason": None}
        )
        assert choice["finish_reason"] is None
        choice["finish_reason"], message = step["finish_reason"], choice["message"]
        for name in ("content", "reasoning_content", "reasoning", "refusal"):
            if name in delta:
                message[name] = (message.get(name) or "") + delta[name]
        if "annotations" in delta:
            message.setdefault("annotations", []).extend(delta["annotations"])
        for call in delta.get("tool_calls", ()):
            _fold_call(message.setdefault("tool_calls", []), call)
        if step["logprobs"]:
            choice["logprobs"] = choice["logprobs"] or {"content": [], "refusal": None}
            choice["logprobs"]["content"] += step["logprobs"]["content"]
    for choice in choices.values():
        assert choice["finish_reason"]
        if not choice["message"]["content"] and (choice["message"].get("tool_calls") or choice["message"]["refusal"]):
            choice["message"]["content"] = None
    return folded | {"choices": [choices[index] for index in range(len(choices))]}


def _fold_call(calls, delta):
    if delta["index"] == len(calls):
        assert delta["id"] and delta["type"] == "function" and delta["function"]["name"]
        calls.append({"id": delta["id"], "type": "function", "function": dict(delta["function"])})
    else:
        assert set(delta) == {"index", "function"} and set(delta["function"]) == {"arguments"}
        calls[delta["index"]]["function"]["arguments"] += delta["function"]["arguments"]


def whole(reply):
    """A reply of either kind, in the shape of a whole one."""
    assert reply.status == 200, reply.body
    return reply.json if reply.headers["content-type"] == "application/json" else fold(reply)


def first(reply):
    return whole(reply)["choices"][0]


def content(reply):
    return first(reply)["message"]["content"]


def calls(reply):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in first(reply)["message"]["tool_calls"]]


def failure(reply):
    """The text of a stream that broke, and its error."""
    *chunks, last = reply.data
    assert reply.status == 200
    assert not any(choice["finish_reason"] for chunk in chunks for choice in chunk["choices"])
    assert last["error"]["message"].endswith(reply.headers["x-request-id"])
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), last["error"]
