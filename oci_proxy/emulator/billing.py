"""The characters of a call, by which OCI bills some models. How OCI counts tools and media is not published."""

from typing import Any

from oci_proxy.emulator.answers import Answer
from oci_proxy.emulator.errors import Json
from oci_proxy.emulator.prompt import dump

TEXTS = ("text", "message", "preambleOverride", "reasoningContent", "thinking", "toolPlan", "arguments")
DOCUMENTS = ("tools", "parameters", "outputs")  # each counts as its compact JSON
CONTAINERS = ("messages", "chatHistory", "content", "toolCalls", "function", "toolResults")


def prompt_characters(value: Any) -> int:
    """Of a chat request in any format, or any part of one."""
    if isinstance(value, list):
        return sum(map(prompt_characters, value))
    total = 0
    for key, member in value.items():
        if key in TEXTS and isinstance(member, str):
            total += len(member)
        elif key in DOCUMENTS and member != []:
            total += len(dump(member))
        elif key in CONTAINERS:
            total += prompt_characters(member)
    return total


def answer_characters(answer: Answer, shown_reasoning: list[str]) -> int:
    pieces = (answer.text, shown_reasoning, *(call.arguments for call in answer.calls))
    return sum(len(token) for tokens in pieces for token in tokens)


def input_characters(request: Json) -> int:
    """Of an embedding or rerank request, before any input is truncated."""
    texts = [request.get("input", ""), *request.get("documents", ())]
    texts += [part.get("text", "") for part in request.get("embedContents", ())]
    if request.get("inputType") != "IMAGE":
        texts += request.get("inputs", ())
    return sum(map(len, texts))
