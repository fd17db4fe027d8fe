"""Requests in every API, each with the one reply that is its own, and the judging of what came back."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from random import Random
from typing import Any

import orjson

from oci_proxy.emulator import Switches, actions
from oci_proxy.emulator.models import default_models

Json = dict[str, Any]

LLAMA, COHERE = "meta.llama-3.3-70b-instruct", "cohere.command-a-03-2025"
EMBED, RERANK = "cohere.embed-v4.0", "cohere.rerank-v4.0-fast"
RETIRED = "retired"  # no region has it, so its fallback answers
CHAT_MODELS = (LLAMA, "xai.grok-4.3", "google.gemini-2.5-flash", COHERE, "cohere.command-a-vision", RETIRED)
MODELS = [{"name": RETIRED, "model_id": "meta.llama-3-retired", "fallbacks": [COHERE]}]
WEIGHTS = {"chat": 6, "tools": 2, "completions": 2, "responses": 3, "messages": 3}
WEIGHTS |= {"embeddings": 2, "rerank": 1, "moderations": 1}
LARGE_SHARE, LARGE_PROMPT = 0.1, "Some context. " * 3600  # 50 kB


class Outcome(StrEnum):
    """How a request ended, as its client saw it."""

    COMPLETE = "complete and its own"
    ERROR_AFTER_CONTENT = "explicit error after content"
    ERROR_BEFORE_CONTENT = "explicit error before content"
    REFUSED = "429 that names `limits.quota_wait`, under scarcity"
    WRONG = "wrong, cut short or lost"
    DISCONNECTED = "client left"


@dataclass(frozen=True, slots=True)
class Case:
    """A request, and the only reply that is right for it."""

    path: str
    body: Json
    expected: object  # text if it is streamed


def plain_chat(rng: Random, number: int) -> Case:
    return _generation("chat", LLAMA, rng, f"request{number}")


def random_case(rng: Random, number: int) -> Case:
    [kind] = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    mark = f"request{number}"
    if kind == "embeddings":
        asked = {"inputs": [mark], "outputDimensions": 256}
        vectors = actions.embed(asked, default_models("any")[EMBED], Switches())["embeddings"]
        return Case("/embeddings", {"model": EMBED, "input": mark, "dimensions": 256}, vectors)
    if kind == "rerank":
        documents, best = ["other"] * 40, rng.randrange(40)
        documents[best] = mark
        return Case("/rerank", {"model": RERANK, "query": mark, "documents": documents}, best)
    if kind == "moderations":
        flagged = rng.random() < 0.5
        return Case("/moderations", {"input": "EMULATE_BLOCKLIST" if flagged else mark}, flagged)
    return _generation(kind, LLAMA if kind == "tools" else rng.choice(CHAT_MODELS), rng, mark)


def _generation(kind: str, model: str, rng: Random, mark: str) -> Case:
    text = f'This is the OCI emulator, answering as {COHERE if model == RETIRED else model}. You said: "{mark}"'
    body: Json = {"model": model, "stream": rng.random() < 0.6}
    messages = [{"role": "user", "content": mark}]
    if rng.random() < LARGE_SHARE:
        messages = [{"role": "user", "content": LARGE_PROMPT}, {"role": "assistant", "content": "Noted."}, *messages]
    if kind == "completions":
        return Case("/completions", body | {"prompt": mark, "max_tokens": 500}, text)
    if kind == "responses":
        return Case("/responses", body | {"input": messages}, text)
    if kind == "messages":
        return Case("/messages", body | {"messages": messages, "max_tokens": 500}, text)
    if kind == "tools":
        schema = {"type": "object", "properties": {"id": {"type": "string", "enum": [mark]}}, "required": ["id"]}
        body["tools"] = [{"type": "function", "function": {"name": "find", "parameters": schema}}]
        text = f'find{{"id":"{mark}"}}'
    return Case("/chat/completions", body | {"messages": messages}, text)


def judge(case: Case, status: int, body: bytes) -> Outcome:
    try:
        if status != 200:
            return Outcome.ERROR_BEFORE_CONTENT if orjson.loads(body)["error"]["message"] else Outcome.WRONG
        if case.body.get("stream"):
            return _judge_stream(case, body)
        return Outcome.COMPLETE if _WHOLE[case.path](orjson.loads(body)) == case.expected else Outcome.WRONG
    except (ValueError, LookupError, TypeError, AttributeError):
        return Outcome.WRONG


def _judge_stream(case: Case, body: bytes) -> Outcome:
    lines = [line[6:] for line in body.split(b"\n") if line.startswith(b"data: ")]
    events = [orjson.loads(line) for line in lines if line != b"[DONE]"]
    text, last = "".join(map(_delta, events)), events[-1]
    finishes = sum(map(_is_finish, events))
    if last.get("error") or last.get("type") in ("error", "response.failed"):
        if finishes or not str(case.expected).startswith(text):
            return Outcome.WRONG
        return Outcome.ERROR_AFTER_CONTENT if text else Outcome.ERROR_BEFORE_CONTENT
    ended = lines[-1] == b"[DONE]" if "choices" in last else last["type"] in ("response.completed", "message_stop")
    return Outcome.COMPLETE if ended and finishes == 1 and text == case.expected else Outcome.WRONG


def _delta(event: Json) -> str:
    if choices := event.get("choices"):
        return _choice_text(choices[0])
    if event.get("type") == "response.output_text.delta":
        return str(event["delta"])
    return str(event["delta"]["text"]) if event.get("type") == "content_block_delta" else ""


def _is_finish(event: Json) -> bool:
    if choices := event.get("choices"):
        return choices[0].get("finish_reason") is not None
    return event.get("type") in ("response.completed", "message_delta")


def _choice_text(choice: Json) -> str:
    message = choice.get("message") or choice.get("delta") or {}
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = "".join(one.get("name", "") + one.get("arguments", "").replace(" ", "") for one in functions)
    return (choice.get("text") or message.get("content") or "") + calls


_WHOLE: dict[str, Callable[[Json], object]] = {
    "/chat/completions": lambda reply: _choice_text(reply["choices"][0]),
    "/completions": lambda reply: _choice_text(reply["choices"][0]),
    "/responses": lambda reply: reply["output"][-1]["content"][0]["text"],
    "/messages": lambda reply: reply["content"][-1]["text"],
    "/embeddings": lambda reply: [row["embedding"] for row in reply["data"]],
    "/rerank": lambda reply: reply["results"][0]["index"],
    "/moderations": lambda reply: reply["results"][0]["flagged"],
}
