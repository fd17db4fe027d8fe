"""The requests. Each holds a manifest, by which the upstream knows that the request reached it whole."""

import re
from dataclasses import dataclass
from typing import Any

import orjson

MARK = b"@mark"
"""One in each text and each tool, so that they can be counted in any format without parsing it."""
MANIFEST = re.compile(rb"@manifest (\d+) (\w+) (\d+) (\d+)@")
"""The request's number, its mode, its count of marks, and the least size of its body."""
PLACEHOLDER = "@slot@"
LINE = '    if tide.height("Brest") > limit:  # metres above the chart datum, as the harbour table gives them\n'


@dataclass(frozen=True)
class Payload:
    """A request body, split where the manifest goes so that it is serialised only once."""

    before: bytes
    after: bytes
    manifest: bytes

    def parts(self, number: int) -> list[bytes]:
        return [self.before, b"@manifest %d %b@" % (number, self.manifest), self.after]


def _payload(model: str, messages: list[dict[str, Any]], stream: bool = False, **more: Any) -> Payload:
    body = orjson.dumps({"model": model, "messages": messages, "max_tokens": 4000, "stream": stream, **more})
    before, after = body.split(PLACEHOLDER.encode())
    mode = b"stream" if stream else b"whole"
    return Payload(before, after, b"%b %d %d" % (mode, body.count(MARK), len(body) * 3 // 4))


def _text(lines: int) -> str:
    return f"{MARK.decode()} {LINE * lines}"


def small(model: str, stream: bool = False) -> Payload:
    """About 1 KB."""
    messages = [{"role": "system", "content": _text(4)}, {"role": "user", "content": PLACEHOLDER + _text(4)}]
    return _payload(model, messages, stream)


def agent(model: str, messages: int = 200) -> Payload:
    """A coding agent's history of questions, calls, results and answers, with 20 tools: 400 KB for 200 messages."""
    history: list[dict[str, Any]] = [
        {"role": "system", "content": _text(40)},
        {"role": "user", "content": PLACEHOLDER + _text(5)},
    ]
    for turn in range(messages // 4):
        function = {"name": f"tool_{turn % 20}", "arguments": f'{{"path": "src/tide_{turn}.py"}}'}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        history += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": _text(56)},
            {"role": "assistant", "content": _text(10)},
            {"role": "user", "content": _text(4)},
        ]
    properties = {name: {"type": "string", "description": LINE} for name in ("path", "pattern", "reason")}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    tools = [
        {"type": "function", "function": {"name": f"tool_{number}", "description": _text(3), "parameters": schema}}
        for number in range(20)
    ]
    return _payload(model, history[:messages], tools=tools)


def image(model: str, size: int = 20_000_000) -> Payload:
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBORw0K" * (size // 8)}}
    return _payload(model, [{"role": "user", "content": [{"type": "text", "text": PLACEHOLDER + _text(1)}, picture]}])
