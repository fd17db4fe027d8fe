"""The chat requests that parse but are refused, by OCI or by the model's vendor."""

import re
from collections.abc import Iterator

from oci_proxy.emulator.errors import ApiError, Json, from_google, from_openai, from_xai, malformed
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt
from oci_proxy.emulator.schema_rules import check_schemas
from oci_proxy.emulator.turn_rules import check_history

UNSAFE_MARKER = "EMULATE_UNSAFE"
PENALTIES = ("frequencyPenalty", "presencePenalty")
GENERIC_RANGES = {"temperature": (0, 2), "topP": (0, 1), "topK": (-1, 2**31), **dict.fromkeys(PENALTIES, (-2, 2))}
COHERE_RANGES = {"temperature": (0, 1), "topP": (0, 1), "topK": (0, 500), **dict.fromkeys(PENALTIES, (0, 1))}


def check_chat(prompt: Prompt, model: Model, switches: Switches) -> None:
    if prompt.format not in model.formats:
        raise ApiError("Chat request type does not match serving model.")
    if prompt.format == "COHERE":
        _check_cohere_turns(prompt)
    elif not prompt.turns:
        raise malformed("messages is empty")
    _check_parameters(prompt, model, switches)
    _check_tools(prompt, model, switches)
    check_schemas(prompt, model, switches)
    _check_media(prompt, model, switches)
    if model.vendor == "google":
        _check_gemini(prompt, switches)
    check_history(prompt, model, switches)
    _check_context(prompt, model, switches)
    if any(UNSAFE_MARKER in turn.text for turn in prompt.turns):
        if model.vendor == "xai" and switches.grok_refuses_with_403:
            raise ApiError("Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_DATA_LEAKAGE", 403)
        raise ApiError("Inappropriate content detected!!!", code="InvalidParameter")


def check_range(request: Json, name: str, low: float, high: float) -> None:
    if request.get(name, low) < low:
        raise ApiError(f"Invalid '{name}': Value is less than minimum: {low}")
    if request.get(name, high) > high:
        raise ApiError(f"Invalid '{name}': Value is greater than maximum: {high}")


def _check_parameters(prompt: Prompt, model: Model, switches: Switches) -> None:
    request = prompt.request
    refused = [*model.refuses, *(["stop"] if model.vendor == "xai" and switches.grok_refuses_stop else [])]
    for name in refused if model.efforts else [*refused, "reasoningEffort"]:
        if name in request:
            raise _unsupported(name, model)
    low_effort = ("NONE", "LOW") if model.vendor == "google" and switches.gemini_refuses_low_effort else ()
    if (effort := request.get("reasoningEffort")) and (effort not in model.efforts or effort in low_effort):
        raise ApiError(f"Invalid 'reasoningEffort': {effort} is not supported by this model.")
    for name, param in (("temperature", "temperature"), ("topP", "top_p")):
        if model.fixed_sampling and request.get(name, 1) != 1:
            text = f"Unsupported value: '{param}' does not support {request[name]} with this model."
            raise from_openai(f"{text} Only the default (1) value is supported.", param, "unsupported_value")
    ranges = {
        **(GENERIC_RANGES if prompt.format == "GENERIC" else COHERE_RANGES),
        **dict.fromkeys(("maxTokens", "maxCompletionTokens"), (1, model.max_output)),
        "numGenerations": (1, 5),
        "logProbs": (0, 20),
    }
    for name, (low, high) in ranges.items():
        check_range(request, name, low, high)
    if switches.vendor_ranges:
        _check_vendor_ranges(request, model)
    thinks = request.get("reasoningEffort", "NONE") != "NONE"
    if switches.gpt_tools_need_no_effort and model.name == "openai.gpt-5.4" and prompt.tools and thinks:
        text = "Function tools with reasoning_effort are not supported for gpt-5.4 in /v1/chat/completions."
        raise from_openai(f"{text} Please use /v1/responses instead.", "reasoning_effort", "invalid_request_error")
    metadata = request.get("metadata", {})
    if len(metadata) > 16 or any(len(key) > 64 or len(str(value)) > 512 for key, value in metadata.items()):
        raise malformed("metadata takes 16 pairs, with keys of 64 and values of 512 characters")


def _check_vendor_ranges(request: Json, model: Model) -> None:
    if request.get("topP") == 0:
        raise ApiError("top_p must be in (0, 1], got 0.0.")
    if model.vendor == "google" and any(name in request for name in PENALTIES):
        raise from_google(f"Penalty is not enabled for models/{model.name.removeprefix('google.')}")
    if model.vendor == "google" and not -(2**31) <= request.get("seed", 0) < 2**31:
        raise from_google(f"Invalid value at 'generation_config.seed' (TYPE_INT32), {request['seed']}")


def _unsupported(name: str, model: Model) -> ApiError:
    if name == "maxTokens":
        return ApiError("Invalid 'maxTokens': Unsupported parameter. Use 'maxCompletionTokens' instead.")
    if model.vendor == "xai" and name not in PENALTIES:
        return from_xai(f"Argument not supported on this model: {name}")
    if model.name == "xai.grok-4":
        return from_xai(f"Model grok-4 does not support parameter {name}.")
    return ApiError(f"Invalid '{name}': This parameter is not supported by this model.")


def _check_tools(prompt: Prompt, model: Model, switches: Switches) -> None:
    exclusive = switches.schema_excludes_tools and model.vendor in ("google", "cohere")
    if exclusive and prompt.tools and prompt.schema is not None:
        raise ApiError("invalid request: a JSON response format cannot be used together with tools")
    if prompt.tools and not model.tools:
        raise ApiError(f"invalid request: tool use is not supported by the provided model: {model.name}")
    if len(prompt.tools) > 128:
        raise ApiError("Invalid 'tools': size must be between 0 and 128")
    pattern = r"[A-Za-z_][A-Za-z0-9_]*" if prompt.format == "COHERE" else r"[A-Za-z0-9_-]{1,64}"
    for name, schema in prompt.tools.items():
        if not re.fullmatch(pattern, name):
            raise ApiError(f"invalid request: tool name '{name}' must match {pattern}")
        if model.vendor == "xai" and schema.get("type", "object") != "object":
            raise from_xai("Invalid function schema.")
    choice = prompt.tool_choice
    if choice["type"] == "REQUIRED" and not prompt.tools:
        raise ApiError("Invalid 'toolChoice': a tool is required but none is offered.")
    if choice["type"] == "FUNCTION" and choice["name"] not in prompt.tools:
        raise ApiError(f"Invalid 'toolChoice': there is no tool named '{choice['name']}'.")


def _check_media(prompt: Prompt, model: Model, switches: Switches) -> None:
    media = [part for turn in prompt.turns for part in turn.media]
    for kind, link in media:
        if kind not in model.media:
            raise ApiError(f"Content type {kind} is not supported by this model.")
        forms = r"data:[^,]+;base64,."
        if prompt.format == "COHEREV2":
            forms += "|https?://."
        elif model.vendor != "meta":
            forms += r"|data:[^,]+;uri,." if switches.strict_images else r"|data:[^,]+;uri,.|https?://."
        if not re.match(forms, link["url"]):
            raise ApiError(f"Invalid {kind.lower()} URL: expected data:<mime>;base64,<data>")
        if switches.strict_images and link.get("detail", "AUTO") != "AUTO":
            raise ApiError("Invalid 'detail': only AUTO is supported.")
    if model.max_images is not None and len(media) > model.max_images:
        raise ApiError(f"At most {model.max_images} image(s) may be provided in one request.")


def _check_context(prompt: Prompt, model: Model, switches: Switches) -> None:
    tokens, limit, context = prompt.tokens, prompt.limit or 0, model.context
    if tokens + limit <= context:
        return
    if model.vendor == "xai":
        raise from_xai(f"This model's maximum prompt length is {context} but the request contains {tokens} tokens.")
    if model.vendor == "google":
        raise from_google(f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({context}).")
    if model.vendor == "cohere":
        raise ApiError(f"too many tokens: size limit exceeded by {tokens + limit - context} tokens. Limit: {context}.")
    if switches.sglang_overflow and not model.name.startswith(("openai.gpt-4", "openai.gpt-5")):
        if tokens >= context:
            raise ApiError(f"The input ({tokens} tokens) is longer than the model's context length ({context} tokens).")
        raise ApiError(
            f"Requested token count exceeds the model's maximum context length of {context} tokens. You requested a "
            f"total of {tokens + limit} tokens: {tokens} tokens from the input messages and {limit} tokens for the "
            "completion."
        )
    text = (
        f"This model's maximum context length is {context} tokens. However, you requested {tokens + limit} tokens "
        f"({tokens} in the messages, {limit} in the completion)."
    )
    raise from_openai(text, "messages", "context_length_exceeded") if model.vendor == "openai" else ApiError(text)


def _calls_and_results(prompt: Prompt) -> Iterator[tuple[int, int]]:
    """For each turn with calls: their number, and the number of results that follow."""
    for index, turn in enumerate(prompt.turns):
        if turn.calls:
            later = prompt.turns[index + 1 :]
            yield len(turn.calls), next((n for n, reply in enumerate(later) if reply.role != "TOOL"), len(later))


def _check_cohere_turns(prompt: Prompt) -> None:
    request = prompt.request
    history, message, results = request.get("chatHistory", []), request["message"], request.get("toolResults")
    ends_in_results = bool(history) and history[-1]["role"] == "TOOL"
    if any(entry["role"] != "TOOL" and not entry.get("message") for entry in history):
        raise ApiError("invalid request: all elements in history must have a message.")
    if message and ends_in_results:
        raise ApiError(
            "invalid request: cannot specify message if the last entry in chat history contains tool results"
        )
    if message and results and not request.get("isForceSingleStep"):
        raise ApiError("invalid request: cannot specify both message and tool_results in multistep mode")
    if not message and not results:
        raise ApiError("invalid request: message must be at least 1 token long or tool results must be specified.")
    # Only the numbers are compared: Oracle's own client puts another turn between a call and its result.
    if sum(len(turn.calls) - (turn.role == "TOOL") for turn in prompt.turns) > 0:
        raise ApiError("invalid request: every tool call in the chat history must have a tool result")


def _check_gemini(prompt: Prompt, switches: Switches) -> None:
    if all(turn.role == "SYSTEM" for turn in prompt.turns):
        raise from_google("Unable to submit request because at least one contents field is required.")
    for message, turn in zip(prompt.request["messages"], prompt.turns, strict=True):
        empty_part = any(part["type"] == "TEXT" and not part.get("text") for part in message.get("content", []))
        if (turn.calls and empty_part) or (switches.gemini_needs_text and not turn.text and not turn.media):
            raise ApiError("Internal Server Error", 500, reason="Gemini fails on a message with empty text")
    # OCI makes each result a turn of its own, so only a lone call can be matched.
    if any(counts != (1, 1) for counts in _calls_and_results(prompt)):
        raise from_google(
            "Please ensure that the number of function response parts is equal to the number of function call parts "
            "of the function call turn."
        )
