"""OCI's GENERIC chat format, which every vendor but Cohere takes."""

from typing import Any, assert_never

from oci_proxy.core.conversation import Conversation, Json, Media, OutputFormat, Thought, ToolCall, Turn
from oci_proxy.core.events import Citation, Logprobs, Reasoning, Refusal, TokenScore
from oci_proxy.formats.base import SHARED_OPTIONS, ChatFormat
from oci_proxy.formats.collector import Collector

OPTIONS = SHARED_OPTIONS | {
    "max_completion_tokens": "maxCompletionTokens",
    "n": "numGenerations",
    "stop": "stop",
    "logprobs": "logProbs",
    "logit_bias": "logitBias",
    "parallel_tool_calls": "isParallelToolCalls",
    "reasoning_effort": "reasoningEffort",
    "verbosity": "verbosity",
    "service_tier": "serviceTier",
    "prediction": "prediction",
    "web_search_options": "webSearchOptions",
}
_ROLES = {"system": "SYSTEM", "user": "USER", "assistant": "ASSISTANT", "tool": "TOOL"}


def encode(conversation: Conversation) -> Json:
    request = _shaped_options(conversation.options)
    request["messages"] = _messages(conversation.turns)
    if conversation.tools:
        request["tools"] = [
            {"type": "FUNCTION", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in conversation.tools
        ]
        choice = conversation.tool_choice
        if choice.name:
            request["toolChoice"] = {"type": "FUNCTION", "name": choice.name}
        elif choice.mode != "auto":
            request["toolChoice"] = {"type": choice.mode.upper()}
    if conversation.output:
        request["responseFormat"] = _response_format(conversation.output)
    return request


def _shaped_options(options: Json) -> Json:
    shaped = {
        OPTIONS[name]: options[name].upper()
        for name in ("reasoning_effort", "verbosity", "service_tier")
        if name in options
    }
    if "logprobs" in options:
        # This is a count of alternatives, and 0 might turn the scores off.
        shaped["logProbs"] = max(1, options["logprobs"])
    if "prediction" in options:
        shaped["prediction"] = {"type": "CONTENT", "content": [{"type": "TEXT", "text": options["prediction"]}]}
    if search := options.get("web_search_options"):
        fields = {"searchContextSize": (search["size"] or "").upper(), "userLocation": search["place"]}
        shaped["webSearchOptions"] = {name: value for name, value in fields.items() if value}
    return shaped


def _messages(turns: list[Turn]) -> list[Json]:
    """Most turns are one text or one call, and those are written here without the cost of a function call."""
    messages: list[Json] = []
    for turn in turns:
        parts = turn.parts
        only = parts[0] if len(parts) == 1 and not turn.name else None
        if type(only) is str:
            if turn.call_id is None:
                messages.append({"role": _ROLES[turn.role], "content": [{"type": "TEXT", "text": only}]})
            else:
                content = [{"type": "TEXT", "text": only}]
                messages.append({"role": "TOOL", "content": content, "toolCallId": turn.call_id})
        elif type(only) is ToolCall:
            call = {"type": "FUNCTION", "id": only.id, "name": only.name, "arguments": only.arguments}
            messages.append({"role": "ASSISTANT", "toolCalls": [call]})
        else:
            messages.append(_message(turn))
    return messages


def _message(turn: Turn) -> Json:
    message: Json = {"role": _ROLES[turn.role]}
    content: list[Json] = []
    for part in turn.parts:
        if isinstance(part, str):
            content.append({"type": "TEXT", "text": part})
        elif isinstance(part, ToolCall):
            call = {"type": "FUNCTION", "id": part.id, "name": part.name, "arguments": part.arguments}
            message.setdefault("toolCalls", []).append(call)
        elif isinstance(part, Media):
            content.append({"type": part.kind.upper(), f"{part.kind}Url": {"url": part.url}})
        elif isinstance(part, Thought):
            message["reasoningContent"] = message.get("reasoningContent", "") + part.text
        else:
            assert_never(part)
    if content:
        message["content"] = content
    if turn.role == "tool":
        message["toolCallId"] = turn.call_id
    elif turn.name:
        message["name"] = turn.name
    return message


def _response_format(output: OutputFormat) -> Json:
    if output.schema is None:
        return {"type": "JSON_OBJECT"}
    schema = {"name": output.name, "schema": output.schema, "isStrict": output.strict}
    if output.description:
        schema["description"] = output.description
    return {"type": "JSON_SCHEMA", "jsonSchema": schema}


def read_event(event: Json, out: Collector, *, whole: bool = False) -> None:
    index = event.get("index")
    if index is not None and index != out.choice:
        out.select(index)
    if message := event.get("message"):
        if "reasoningContent" in message:
            out.text(message["reasoningContent"], Reasoning)
        for part in message.get("content") or ():
            out.text(part.get("text"))
        # Most events hold only a role and text, and skip this.
        if len(message) > 2 or "content" not in message or "role" not in message:
            _read_rest(message, out, whole)
        elif len(event) == 3 and index is not None and "pad" in event:
            return  # The event holds nothing else.
    if logprobs := event.get("logprobs"):
        _read_logprobs(logprobs, out)
    if "groundingMetadata" in event:
        out.sources.read_grounding(event["groundingMetadata"] or {}, out.said)
    if whole or event.get("finishReason"):
        if "serviceTier" in event:
            _read_tier(event, out)
        out.finish(event.get("finishReason"), event.get("errorMessage"), indexed=whole or index is not None)


def read_whole(response: Json, out: Collector) -> None:
    if "serviceTier" in response:
        _read_tier(response, out)
    if "choices" not in response:
        out.text(response.get("text"))
        out.finish(response.get("finishReason"))
    for position, choice in enumerate(response.get("choices") or ()):
        out.select(position)
        read_event(choice, out, whole=True)
        if out.choices == 1 and choice.get("usage"):
            out.read_usage(choice["usage"])


def _read_tier(holder: Json, out: Collector) -> None:
    """OCI may name the tier for the whole reply, or for each choice."""
    if holder["serviceTier"] in ("DEFAULT", "PRIORITY"):
        out.service_tier = holder["serviceTier"].lower()


def _read_rest(message: Json, out: Collector, whole: bool) -> None:
    out.text(message.get("refusal"), Refusal)
    for call in message.get("toolCalls") or ():
        if call.get("id") or call.get("name") or call.get("arguments"):
            out.call(call.get("id"), call.get("name"), call.get("arguments"), whole=whole)
    for annotation in message.get("annotations") or ():
        cited = annotation.get("urlCitation") or {}
        if cited.get("url"):
            start, end = (int(cited.get(key) or 0) % 2**31 for key in ("startIndex", "endIndex"))
            out.events.append(Citation(str(cited["url"]), str(cited.get("title") or ""), start, end, out.choice))


def _read_logprobs(logprobs: Json, out: Collector) -> None:
    tokens, scores, tops = (logprobs.get(key) or () for key in ("tokens", "tokenLogprobs", "topLogprobs"))
    scored = [
        TokenScore(str(token), float(score or 0), _ranked(tops[at] if at < len(tops) else None))
        for at, (token, score) in enumerate(zip(tokens, scores, strict=False))
    ]
    # Each token carries up to twenty alternatives, so small batches keep a stream's lines short.
    out.events += [Logprobs(scored[at : at + 32], out.choice) for at in range(0, len(scored), 32)]


def _ranked(alternatives: Any) -> list[tuple[str, float]]:
    # JSON has no minus infinity; -9999 is what OpenAI gives for a token with no chance.
    scores = [(token, max(-9999.0, float(score))) for token, score in (alternatives or {}).items()]
    return sorted(scores, key=lambda pair: -pair[1])


FORMAT = ChatFormat("GENERIC", OPTIONS, ("image", "audio", "video", "document"), encode, read_event, read_whole)
