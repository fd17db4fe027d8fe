"""Checks a Responses request as OCI is reported to, and reads it into the form that the emulated model answers."""

from typing import Any

from oci_proxy.emulator.compatible import Project
from oci_proxy.emulator.errors import ApiError, Json, from_google, from_openai, from_xai, not_authorized
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt, Turn

RUN_BY_OCI = ("file_search", "code_interpreter", "mcp")
RUN_BY_XAI = ("web_search", "x_search")
_MEDIA = {"input_image": "IMAGE", "input_file": "DOCUMENT"}


def invalid_input(reason: str) -> ApiError:
    return ApiError("Invalid 'input': expected a valid Responses API input payload.", reason=reason)


def check_route(path: str, model: Model, project: Project, switches: Switches) -> None:
    is_plain = path == "/v1/responses"
    if switches.responses_denied:
        raise not_authorized("the policy lacks generative-ai-response")
    if not project.region_key or (switches.multi_agent_on_plain_route and not model.formats and not is_plain):
        raise ApiError("Path doesn't map to a registered service!", 404)
    if model.kind != "chat" or model.vendor in ("meta", "cohere") or (is_plain and model.vendor == "google"):
        raise ApiError(f"Entity with key {model.name} not found", 404)


def read_request(body: Json, model: Model, project: Project, switches: Switches) -> Prompt:
    """Unknown fields are ignored."""
    if "user" in body:
        raise ApiError("Field 'user' is not supported")
    if body.get("previous_response_id") or body.get("conversation"):
        raise not_authorized("the emulator stores no responses or conversations")
    effort = body.get("reasoning", {}).get("effort", "").upper()
    if effort and effort not in model.efforts:
        raise from_openai(f"Unsupported value: '{effort.lower()}'.", "reasoning.effort", "unsupported_value")
    tools = body.get("tools", [])
    for tool in tools:
        _check_tool(tool, model, project, switches)
    turns = [Turn("SYSTEM", body["instructions"])] if body.get("instructions") else []
    turns += _turns(body, model)
    if not any(turn.role == "USER" for turn in turns):
        raise invalid_input("there is no user message")
    choice = body.get("tool_choice", "auto")
    output = body.get("text", {}).get("format", {"type": "text"})
    request = {
        "apiFormat": "RESPONSES",
        "maxTokens": body.get("max_output_tokens"),
        "tools": tools,
        "isParallelToolCalls": body.get("parallel_tool_calls", True),
    }
    prompt = Prompt(
        request | ({"reasoningEffort": effort} if effort else {}),
        turns,
        {tool["name"]: tool["parameters"] for tool in tools if tool["type"] == "function"},
        {"type": choice.upper()} if isinstance(choice, str) else {"type": "FUNCTION", "name": choice["name"]},
        None if output["type"] == "text" else output.get("schema", {}),
    )
    if prompt.tokens > model.context:
        problem = f"This model's maximum context length is {model.context} tokens."
        raise from_openai(problem, "input", "context_length_exceeded")
    return prompt


def _check_tool(tool: Json, model: Model, project: Project, switches: Switches) -> None:
    kind = tool["type"]
    if kind in RUN_BY_XAI and model.vendor != "xai":
        raise ApiError(f"Tool(s) [{kind}] are only supported for OpenAI provider models")
    if kind not in ("function", *RUN_BY_OCI, *RUN_BY_XAI):
        raise ApiError(f"Tool(s) [{kind}] are not supported")
    if kind == "web_search" and switches.strict_search_options:
        for name in tool.keys() & {"search_context_size", "user_location", "external_web_access"}:
            raise from_xai(f"Argument not supported: {name}")
    if kind == "code_interpreter" and tool["container"]["type"] != "auto":
        raise not_authorized("the emulator keeps no containers")
    if kind == "file_search":
        for store in set(tool["vector_store_ids"]) - project.vector_stores.keys():
            raise ApiError(f"VectorStore {store} not found")
        if tool.get("filters", {}).get("type") == "in":
            raise ApiError("Invalid filter type: in")


def _turns(body: Json, model: Model) -> list[Turn]:
    if isinstance(body["input"], str):
        return [Turn("USER", body["input"])]
    turns, asked = [], set()
    for item in body["input"]:
        kind = item.get("type")
        if kind == "message":
            turns.append(_message(item, model))
        elif kind == "function_call":
            if "id" in item and model.vendor == "google" and body.get("stream"):
                raise ApiError("data did not match any variant of untagged enum ResponseInput")
            asked.add(item["call_id"])
            turns.append(Turn("ASSISTANT", calls=[(item["name"], item["arguments"])]))
        elif kind == "function_call_output" and item["call_id"] in asked:
            turns.append(Turn("TOOL", item["output"]))
        elif kind == "mcp_approval_request":
            asked.add(item["id"])
        elif kind == "reasoning":
            _refuse_replay("reasoning_text", model)
        elif kind != "mcp_approval_response" or item["approval_request_id"] not in asked:
            raise invalid_input(f"an item of type {kind} is unknown, or answers nothing")
    return turns


def _message(item: Json, model: Model) -> Turn:
    if item["role"] == "system" and model.vendor == "google":
        raise from_google("Content with system role is not supported.")
    parts: Any = item["content"]
    if not isinstance(parts, list):
        raise invalid_input("content must be a list of typed parts")
    for part in parts:
        if part["type"] == "output_text":
            _refuse_replay("output_text", model)
        elif part["type"] != "input_text" and _MEDIA.get(part["type"]) not in model.media:
            raise invalid_input(f"{model.name} takes no part of type {part['type']}")
    text = "\n".join(part["text"] for part in parts if "text" in part)
    return Turn(item["role"].upper(), text, [], [(_MEDIA[one["type"]], one) for one in parts if one["type"] in _MEDIA])


def _refuse_replay(part: str, model: Model) -> None:
    if "gpt-oss" in model.name:
        raise ApiError(f"{part} is not supported by model {model.name}")
