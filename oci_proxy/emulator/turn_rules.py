"""The histories and media that parse but are refused."""

import re
from collections import deque
from itertools import pairwise

import orjson

from oci_proxy.emulator.errors import ApiError, Json, from_google, from_openai, from_xai
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt

MAX_OPENAI_CALL_ID = 40
MEDIA_TYPES = r"data:(image/(png|jpe?g|webp|gif|hei[cf])|audio/|video/|text/|application/(pdf|json))"


def check_history(prompt: Prompt, model: Model, switches: Switches) -> None:
    if prompt.format == "COHERE":
        return
    messages = prompt.request["messages"]
    if model.vendor == "xai" or switches.results_in_order:
        _check_results(messages)
    if switches.object_arguments:
        _check_arguments(prompt)
    if switches.strict_call_ids:
        _check_call_ids(messages, model)
    if switches.strict_names:
        _check_names(messages, model)
    roles = [turn.role for turn in prompt.turns]
    if switches.one_system_message and model.origin == "imported" and "SYSTEM" in roles[1:]:
        raise ApiError("System message must be at the beginning.")
    if switches.calls_need_tool_support and not model.tools and any(turn.calls for turn in prompt.turns):
        raise ApiError(f"invalid request: tool use is not supported by the provided model: {model.name}")
    if switches.gemini_call_order and model.vendor == "google":
        _check_call_order(prompt)
    if switches.strict_media_types and model.vendor != "meta":
        for url in (link["url"] for turn in prompt.turns for _, link in turn.media):
            if url.startswith("data:") and not re.match(MEDIA_TYPES, url):
                raise ApiError(f"Unsupported MIME type: {url[5:100].partition(';')[0]}")


def _check_results(messages: list[Json]) -> None:
    due: deque[str] = deque()
    for message in messages:
        if message["role"] == "TOOL":
            if not due or due.popleft() != message["toolCallId"]:
                raise ApiError(
                    f"Invalid parameter: 'toolCallId' of '{message['toolCallId']}' not found in 'toolCalls' of "
                    "previous message."
                )
        elif due:
            break
        else:
            due.extend(call.get("id", "") for call in message.get("toolCalls", []))
    if due:
        raise ApiError(f"A message with 'toolCalls' must be followed by a tool message for each id: {due[0]}")


def _check_arguments(prompt: Prompt) -> None:
    for name, arguments in (call for turn in prompt.turns for call in turn.calls):
        try:
            is_object = isinstance(orjson.loads(arguments), dict)
        except orjson.JSONDecodeError:
            is_object = False
        if not is_object:
            raise ApiError(f"The arguments of the call to '{name}' must be a JSON object.")


def _check_call_ids(messages: list[Json], model: Model) -> None:
    ids = [call.get("id", "") for message in messages for call in message.get("toolCalls", [])]
    if len(set(ids)) < len(ids):
        raise ApiError("Invalid 'toolCalls': two calls have the same id.")
    longest = max(map(len, ids), default=0)
    if model.vendor == "openai" and "gpt-oss" not in model.name and longest > MAX_OPENAI_CALL_ID:
        text = f"Invalid 'id': string too long. The maximum length is {MAX_OPENAI_CALL_ID}, but got {longest}."
        raise from_openai(text, "messages", "string_above_max_length")


def _check_names(messages: list[Json], model: Model) -> None:
    for message in (message for message in messages if "name" in message):
        if model.vendor == "xai" and message["role"] != "USER":
            raise from_xai("Only messages of role user can have a name.")
        if model.vendor == "openai" and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", message["name"]):
            raise from_openai("Invalid 'name': string does not match pattern.", "messages", "invalid_value")


def _check_call_order(prompt: Prompt) -> None:
    spoken = [None, *(turn for turn in prompt.turns if turn.role != "SYSTEM")]
    if any(turn and turn.calls and (not before or before.role == "ASSISTANT") for before, turn in pairwise(spoken)):
        raise from_google("A function call turn must come immediately after a user turn or a function response turn.")
