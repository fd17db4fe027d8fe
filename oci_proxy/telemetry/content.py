"""Prompts and replies as span attributes, in the message form of the GenAI conventions."""

from typing import assert_never

import orjson

from oci_proxy.core.conversation import Json, Media, Part, Thought, ToolCall, Turn
from oci_proxy.core.events import Block, Choice
from oci_proxy.gateway.record import RequestRecord

# Collectors refuse a batch that is too large, and with it other requests' spans.
MAX_CHARACTERS = 32_000  # of text in an attribute; the latest messages are kept
PART_COST = 50


def content_attributes(record: RequestRecord) -> dict[str, str]:
    attributes = {}
    if turns := [turn for one in record.conversations for turn in one.turns] or _task_inputs(record.body or {}):
        attributes["gen_ai.input.messages"] = _encode([_input_message(turn) for turn in turns])
    if record.answer and record.answer.choices:
        replies = [_output_message(choice, finished=record.status == 200) for choice in record.answer.choices]
        attributes["gen_ai.output.messages"] = _encode(replies)
    return attributes


def _task_inputs(body: Json) -> list[Turn]:
    given = body.get("input") or body.get("query")
    return [Turn("user", [text]) for text in (given if type(given) is list else [given]) if type(text) is str]


def _input_message(turn: Turn) -> Json:
    if turn.role == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": turn.call_id, "response": turn.text}]}
    return {"role": turn.role, "parts": [_part(part) for part in turn.parts]}


def _output_message(choice: Choice, *, finished: bool) -> Json:
    reason = choice.finish.reason.replace("tool_calls", "tool_call") if finished else "error"
    return {"role": "assistant", "parts": [_part(_as_part(block)) for block in choice.blocks], "finish_reason": reason}


def _as_part(block: Block) -> Part:
    if block.kind == "call":
        return ToolCall(block.id, block.name, block.text)
    return Thought(block.text) if block.kind == "reasoning" else block.text


def _part(part: Part) -> Json:
    match part:
        case Thought():
            return {"type": "reasoning", "content": part.text}
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case Media():  # inline data is left out
            uri = part.url.partition(",")[0] if part.url.startswith("data:") else part.url
            return {"type": "uri", "modality": part.kind, "uri": uri}
        case str():
            return {"type": "text", "content": part}
        case _:
            assert_never(part)


def _encode(all_messages: list[Json]) -> str:
    """Valid JSON of bounded size: text is cut from the oldest message first."""
    kept: list[Json] = []
    room = MAX_CHARACTERS
    for message in reversed(all_messages):
        parts = []
        for part in message["parts"]:
            if room <= 0:
                break
            room -= PART_COST
            for name in part.keys() & {"content", "response", "arguments", "uri"}:
                text = part[name]
                part[name] = text if len(text) <= room else text[: max(room, 0)] + "…"
                room -= len(text)
            parts.append(part)
        kept.append(message | {"parts": parts})
        if (room := room - PART_COST) <= 0:
            break
    return orjson.dumps(kept[::-1]).decode()
