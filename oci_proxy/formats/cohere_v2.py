"""OCI's COHEREV2 chat format."""

from typing import Any, assert_never

from oci_proxy.core.conversation import Conversation, Json, Media, Thought, ToolCall, Turn
from oci_proxy.core.events import Logprobs, Reasoning, TokenScore
from oci_proxy.formats.base import SHARED_OPTIONS, ChatFormat
from oci_proxy.formats.cohere import response_format
from oci_proxy.formats.collector import Collector

OPTIONS = SHARED_OPTIONS | {
    "stop": "stopSequences",
    "logprobs": "isLogProbsEnabled",
    "reasoning_effort": "thinking",
    "thinking_budget": "thinking",
}


def encode(conversation: Conversation) -> Json:
    options = conversation.options
    request: Json = {"messages": [_message(turn) for turn in conversation.turns]}
    if conversation.tools:
        request["tools"] = [
            {
                "type": "FUNCTION",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
            }
            for tool in conversation.tools
        ]
        # The switch covers every tool, and Cohere takes it only for tools that have a required parameter.
        if all(tool.strict and tool.parameters.get("required") for tool in conversation.tools):
            request["isStrictToolsEnabled"] = True
        if conversation.tool_choice.mode != "auto":
            request["toolsChoice"] = conversation.tool_choice.mode.upper()
    if conversation.output:
        request["responseFormat"] = response_format(conversation.output)
    if "logprobs" in options:
        request["isLogProbsEnabled"] = True
    if "thinking_budget" in options:
        request["thinking"] = {"type": "ENABLED", "tokenBudget": options["thinking_budget"]}
    elif "reasoning_effort" in options:
        request["thinking"] = {"type": "DISABLED" if options["reasoning_effort"] == "none" else "ENABLED"}
    if conversation.raw_prompt:
        request["isRawPrompting"] = True
    return request


def _message(turn: Turn) -> Json:
    message: Json = {"role": turn.role.upper()}
    content: list[Json] = []
    calls: list[Json] = []
    planning = turn.role == "assistant" and bool(turn.calls)  # This format calls the text beside tool calls their plan.
    for part in turn.parts:
        match part:
            case str():
                if not planning:
                    content.append({"type": "TEXT", "text": part})
            case Thought():
                content.append({"type": "THINKING", "thinking": part.text})
            case Media():
                content.append({"type": "IMAGE_URL", "imageUrl": {"url": part.url}})
            case ToolCall():
                function = {"name": part.name, "arguments": part.arguments}
                calls.append({"id": part.id, "type": "FUNCTION", "function": function})
            case _:
                assert_never(part)
    message["content"] = content
    if calls:
        message["toolCalls"] = calls
        if plan := turn.text:
            message["toolPlan"] = plan
    if turn.role == "tool":
        message["toolCallId"] = turn.call_id
    return message


def read_event(event: Json, out: Collector, *, whole: bool = False) -> None:
    message = event.get("message") or {}
    for part in message.get("content") or ():
        out.text(part.get("thinking"), Reasoning)
        _add_text(part.get("text"), out, is_plan=False)
    _add_text(message.get("toolPlan"), out, is_plan=True)
    for call in message.get("toolCalls") or ():
        function = call.get("function") or {}
        out.call(call.get("id"), function.get("name"), function.get("arguments"), whole=whole)
    if message.get("citations"):
        out.sources.read_cohere(message)
    for scored in event.get("logProbabilities") or ():
        score = TokenScore(str(scored.get("text") or ""), float(sum(scored.get("logProbabilities") or ())), [])
        out.events.append(Logprobs([score]))
    if whole or event.get("finishReason"):
        out.finish(event.get("finishReason"), event.get("errorMessage"))


def _add_text(text: Any, out: Collector, *, is_plan: bool) -> None:
    """A tool plan and the reply's own text are both shown, as separate paragraphs."""
    if text:
        if out.in_plan not in (None, is_plan):
            out.text("\n\n")
        out.in_plan = is_plan
        out.text(text)


def read_whole(response: Json, out: Collector) -> None:
    read_event(response, out, whole=True)


# Documents are left out, because this format's DOCUMENT part is a JSON object to cite from and not a file.
FORMAT = ChatFormat("COHEREV2", OPTIONS, ("image",), encode, read_event, read_whole, names_calls=False)
