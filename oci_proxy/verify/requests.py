"""Builds the probes' requests. Nothing is fitted or repaired, so OCI sees exactly the case in doubt."""

from collections.abc import Sequence
from typing import Any

from oci_proxy.core.conversation import Conversation, Json, OutputFormat, Tool, ToolCall, Turn
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.verify.exchange import Request
from oci_proxy.verify.probe import Subject

LIMIT, REASONING_LIMIT = 200, 2000
HELLO = Turn("user", ["Say OK."])
QUESTION = Turn("user", ["Use the tide tool to find when low tide is in Brest."])
PORT: Json = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = Tool("tide", "Gives the time of low tide in a port.", PORT)


def is_chat(subject: Subject) -> bool:
    return subject.profile.kind == "chat" and subject.profile.api_format != "responses"


def is_generic(subject: Subject) -> bool:
    return is_chat(subject) and subject.profile.api_format == "generic"


def has_messages(subject: Subject) -> bool:
    """COHERE has no list of messages, and no JSON Schema for tools."""
    return is_chat(subject) and subject.profile.api_format != "cohere"


def has_tools(subject: Subject) -> bool:
    return has_messages(subject) and subject.profile.tools


def native(subject: Subject, action: str, body: Json) -> Request:
    return Request(f"/actions/{action}", {"servingMode": subject.model.serving_mode, **body})


def chat(
    subject: Subject,
    *turns: Turn,
    tools: Sequence[Tool] = (),
    schema: Json | None = None,
    stream: bool = False,
    raw: Json | None = None,
    **options: Any,
) -> Request:
    """`options` have their neutral names, and a `max_tokens` of None sends no limit. `raw` is sent as it is."""
    profile = subject.profile
    chat_format = CHAT_FORMATS[profile.api_format]
    if limit := options.pop("max_tokens", REASONING_LIMIT if profile.reasoning else LIMIT):
        is_renamed = profile.limit_field == "maxCompletionTokens" and profile.api_format == "generic"
        options["max_completion_tokens" if is_renamed else "max_tokens"] = limit
    output = OutputFormat(schema) if schema else None
    conversation = Conversation(list(turns or [HELLO]), list(tools), output=output, options=options)
    return native(subject, "chat", {"chatRequest": chat_format.encode(conversation, stream=stream) | (raw or {})})


def calling(*call_ids: str, arguments: str = '{"port":"Brest"}', text: str = "I will look.") -> Turn:
    calls = [ToolCall(call_id, TIDE.name, arguments) for call_id in call_ids]
    return Turn("assistant", [text, *calls] if text else [*calls])


def result(call_id: str) -> Turn:
    return Turn("tool", ["Low tide is at noon."], call_id=call_id)
