"""The characters of a chat request, which OCI bills some models by but does not report."""

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json


def prompt_characters(request: Json) -> int:
    """Counts the text, reasoning and call arguments of an encoded chatRequest, and its tools as compact JSON."""
    total = len(jsonio.dumps(request["tools"])) if request.get("tools") else 0
    if "messages" in request:
        return total + sum(map(_message, request["messages"]))
    entries = [request, *request.get("chatHistory", ())]
    return total + len(request.get("preambleOverride", "")) + sum(map(_cohere_entry, entries))


def _message(message: Json) -> int:
    total = len(message.get("reasoningContent", "")) + len(message.get("toolPlan", ""))
    for part in message.get("content", ()):
        total += len(part.get("text") or part.get("thinking") or "")
    for call in message.get("toolCalls", ()):
        total += len(call.get("function", call)["arguments"])
    return total


def _cohere_entry(entry: Json) -> int:
    documents = [call["parameters"] for call in entry.get("toolCalls", ())]
    documents += [result["outputs"] for result in entry.get("toolResults", ())]
    return len(entry.get("message", "")) + sum(len(jsonio.dumps(document)) for document in documents)
