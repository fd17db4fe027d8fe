"""The requests of each load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

MODEL = "google.gemini-2.5-flash"
COHERE = "cohere.command-a-03-2025"
EMBED = "cohere.embed-v4.0"
CHAT = "chat/completions"
CODE = "def total(rows):\n    return sum(row.price for row in rows)  # → €\n"


@dataclass(frozen=True)
class Case:
    """One body, sent `copies` times at once."""

    load: str
    name: str
    path: str
    body: Callable[[], bytes]
    copies: int = 1
    must_be_served: bool = True  # If not, a named limit may refuse it.


def request(model: str = MODEL, **fields: Any) -> bytes:
    return orjson.dumps({"model": model, **fields})


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def agent_items(agent: int, count: int) -> list[dict[str, Any]]:
    """A Responses history of calls and their results, about 500 bytes an item."""
    items = [user(f"Task {agent}")]
    for step in range(count // 2):
        call = {"call_id": f"call_{agent}_{step}"}
        items.append({"type": "function_call", "name": "read", "arguments": f'{{"path":"{step}.py"}}', **call})
        items.append({"type": "function_call_output", "output": f"# {step}\n{CODE * 12}", **call})
    return items


def _agent_turn() -> bytes:
    messages = [user("Fix the bug.")]
    for step in range(500):
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": CODE * 110})
    return request(messages=messages)


def _image(size: int = 50_000_000) -> bytes:
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgoA" + "A" * size}}
    return request(messages=[user([image])])


def _text(escaped: bytes) -> bytes:
    return request(messages=[user("@")]).replace(b"@", escaped)


def _required_properties() -> bytes:
    names = [f"p{number}" for number in range(30_000)]
    schema = {"type": "object", "properties": {name: {} for name in names}, "required": names}
    return request(COHERE, messages=[user("Hi")], tools=[{"function": {"name": "f", "parameters": schema}}])


def _references() -> bytes:
    levels = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(13)}
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d13": {"type": "string"}}}
    tools = [{"function": {"name": f"f{number}", "parameters": schema}} for number in range(16)]
    return request(messages=[user("Hi")], tools=tools)


def _tiny_messages(count: int) -> bytes:
    return request(messages=[{"role": "assistant", "content": "a"}, user("b")] * (count // 2), max_tokens=9)


def _reasoning(count: int) -> bytes:
    items = [{"type": "reasoning", "summary": [{"text": f"step {number}"}]} for number in range(count - 2)]
    return request(input=[user("Hi"), *items, user("Go on.")])


def _tools() -> bytes:
    allowed = {"type": "allowed_tools", "tools": [{"type": "function", "name": "f0"}]}
    return request(input="Hi", tools=[{"name": f"f{number}"} for number in range(100_000)], tool_choice=allowed)


def _rerank() -> bytes:
    fields = [f"f{number}" for number in range(100)]
    return request(
        "cohere.rerank-v4.0-fast", query="a", documents=[dict.fromkeys(fields, CODE * 2)] * 1000, rank_fields=fields
    )


def _arguments(count: int) -> bytes:
    call = {"id": "c", "function": {"name": "f", "arguments": '{"a":[' + "[]," * count + "0]}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": "Done."}
    return request(COHERE, messages=[user("Hi"), {"role": "assistant", "tool_calls": [call]}, result])


def _fields() -> bytes:
    return request(messages=[user("Hi")], unknown={f"f{number}": number for number in range(349_000)})


CASES = (
    Case("F", "64 agent requests of 4 MB", CHAT, _agent_turn, 64),
    Case("F", "6 embedding requests of 2,048 inputs", "embeddings", lambda: request(EMBED, input=[CODE] * 2048), 6),
    Case("F", "40 images of 50 MB", CHAT, _image, 40, False),
    Case("G", "300,000 Responses items", "responses", lambda: request(input=[user("hello")] * 300_000), 1, False),
    Case("G", "18 MB of backslashes and a lone surrogate", CHAT, lambda: _text(b"\\\\" * 9_000_000 + rb"\ud800")),
    Case("H", "A Cohere tool with 30,000 required properties", CHAT, _required_properties, 1, False),
    Case("H", "600,000 tiny messages", CHAT, lambda: _tiny_messages(600_000), 1, False),
    Case("H", "40,000 reasoning items", "responses", lambda: _reasoning(40_000), 1, False),
    # The rest are as large as the default limits allow.
    Case("H", "116,000 tiny messages", CHAT, lambda: _tiny_messages(116_000)),
    Case("H", "The same, to Messages", "messages", lambda: _tiny_messages(116_000)),
    Case("H", "The same, to count tokens", "messages/count_tokens", lambda: _tiny_messages(116_000)),
    Case("H", "20,000 reasoning items, stored", "responses", lambda: _reasoning(20_000)),
    Case("H", "100,000 tools", "responses", _tools, 1, False),
    Case("H", "16 schemas whose references multiply", CHAT, _references, 1, False),
    Case("H", "An object of 349,000 fields", CHAT, _fields),
    Case("H", "1,000 documents of 100 ranked fields", "rerank", _rerank),
    Case("H", "Arguments of 340,000 arrays", CHAT, lambda: _arguments(340_000)),
    Case("H", "Arguments of 20 million arrays", CHAT, lambda: _arguments(20_000_000), 1, False),
    Case(
        "H",
        "4 MB of instructions, streamed",
        "responses",
        lambda: request(input="Hi", instructions=CODE * 60_000, stream=True),
    ),
    Case("H", "A million lone surrogates", CHAT, lambda: _text(rb"\ud800" * 1_000_000)),
    Case("H", "20 MB of text with one emoji", CHAT, lambda: _text(b"a line\\n" * 2_600_000 + "🙂".encode())),
    Case("H", "64 MB of text", CHAT, lambda: _text(b"a line\\n" * 8_000_000), 1, False),
    Case("H", "An image of 64 MB", CHAT, lambda: _image(64_000_000)),
    Case("H", "2,048 embedding inputs of 9 KB", "embeddings", lambda: request(EMBED, input=[CODE * 120] * 2048)),
)
