"""The bodies of the loads."""

import base64
from typing import Any

import orjson

MODEL = "google.gemini-2.5-flash"
COHERE = "cohere.command-a-03-2025"
EMBED = "cohere.embed-v4.0"
MASKED = "masked"  # a model whose prompts have personal data masked
PEOPLE = [f"{chr(97 + number % 26)}person{number}@example.com" for number in range(5000)]
BOUNDARY = "form-boundary"
CODE = "def total(rows):\n    return sum(row.price for row in rows)  # → €\n"


def request(model: str = MODEL, **fields: Any) -> bytes:
    return orjson.dumps({"model": model, **fields})


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def agent_items(agent: int, count: int) -> list[dict[str, Any]]:
    """A Responses history of calls and their results, about 480 bytes an item."""
    items = [user(f"Task {agent}")]
    for step in range(count // 2):
        call = {"call_id": f"call_{agent}_{step}"}
        items.append({"type": "function_call", "name": "read", "arguments": f'{{"path":"{step}.py"}}', **call})
        items.append({"type": "function_call_output", "output": f"# {step}\n{CODE * 11}", **call})
    return items


def agent_turn() -> bytes:
    messages = [user("Fix the bug.")]
    for step in range(500):
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": CODE * 110})
    return request(messages=messages)


def chat_image(size: int = 50_000_000) -> bytes:
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoA" + "A" * size}}
    return request(messages=[user([image])])


def raw_text(escaped: bytes) -> bytes:
    return request(messages=[user("@")]).replace(b"@", escaped)


def required_properties() -> bytes:
    names = [f"p{number}" for number in range(30_000)]
    schema = {"type": "object", "properties": {name: {} for name in names}, "required": names}
    return request(COHERE, messages=[user("Hi")], tools=[{"function": {"name": "f", "parameters": schema}}])


def references() -> bytes:
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(13)}
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d13": {"type": "string"}}}
    tools = [{"function": {"name": f"f{number}", "parameters": schema}} for number in range(16)]
    return request(messages=[user("Hi")], tools=tools)


def tiny_messages(count: int) -> bytes:
    return request(messages=[{"role": "assistant", "content": "a"}, user("b")] * (count // 2), max_tokens=9)


def reasoning(count: int) -> bytes:
    items = [{"type": "reasoning", "summary": [{"text": f"step {number}"}]} for number in range(count - 2)]
    return request(input=[user("Hi"), *items, user("Go on.")])


def many_tools() -> bytes:
    allowed = {"type": "allowed_tools", "tools": [{"type": "function", "name": "f0"}]}
    return request(input="Hi", tools=[{"name": f"f{number}"} for number in range(100_000)], tool_choice=allowed)


def rerank() -> bytes:
    fields = [f"f{number}" for number in range(100)]
    return request(
        "cohere.rerank-v4.0-fast", query="a", documents=[dict.fromkeys(fields, CODE * 2)] * 1000, rank_fields=fields
    )


def arguments(count: int) -> bytes:
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a":[' + "[]," * count + "0]}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": "Done."}
    return request(COHERE, messages=[user("Hi"), {"role": "assistant", "tool_calls": [call]}, result])


def many_fields() -> bytes:
    return request(messages=[user("Hi")], unknown={f"f{number}": number for number in range(349_000)})


def masked_text() -> bytes:
    text = (CODE * 50 + "{} wrote this.\n") * len(PEOPLE)
    return request(MASKED, messages=[user(text.format(*PEOPLE))])


def document(size: int, model: str = COHERE) -> bytes:
    """A text file of `size` bytes, which the model takes only as text."""
    content = base64.b64encode("🙂".encode() + b"a line\n" * (size // 7)).decode()
    return request(
        model, messages=[user([{"type": "file", "file": {"file_data": f"data:text/plain;base64,{content}"}}])]
    )


def recording(keywords: int = 0) -> bytes:
    """A form with the largest file, and `keywords` fields of the greatest length."""
    parts = [('name="model"', MODEL.encode()), ('name="file"; filename="talk.wav"', b"\r\n-" * (25 * 2**20 // 3))]
    parts += [('name="keywords[]"', "🙂".encode() * 4096)] * keywords
    opening = f"--{BOUNDARY}\r\nContent-Disposition: form-data; "
    fields = [f"{opening}{name}\r\n\r\n".encode() + value + b"\r\n" for name, value in parts]
    return b"".join([*fields, f"--{BOUNDARY}--\r\n".encode()])


def speech() -> bytes:
    return request("xai.grok-tts", input="word " * 3000, voice="alloy", response_format="pcm")


def image_item(size: int, number: int = 0) -> dict[str, Any]:
    return user([{"type": "input_image", "image_url": f"data:image/png;base64,iVBORw0KGgoA{number:04}" + "A" * size}])


def socket_message(items: list[dict[str, Any]]) -> bytes:
    return request(type="response.create", input=items, store=False)


def new_items(items: list[dict[str, Any]]) -> bytes:
    return orjson.dumps({"items": items})


def crowded_item(number: int = 0) -> dict[str, Any]:
    """Half a megabyte that takes twenty times as much once it is parsed."""
    return user(f"Item {number}") | {"id": f"crowded_{number}", "notes": [[]] * 170_000}
