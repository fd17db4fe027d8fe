"""OCI's COHERE chat format: one message, a history, and tool calls without ids."""

from itertools import groupby, takewhile
from typing import Any, assert_never

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Conversation, Json, OutputFormat, Tool, ToolCall, Turn
from oci_proxy.formats.base import CONTINUE, SHARED_OPTIONS, ChatFormat
from oci_proxy.formats.collector import Collector

OPTIONS = SHARED_OPTIONS | {"stop": "stopSequences"}
BLANK = " "  # OCI refuses a history entry with an empty message.
_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "List"}


def encode(conversation: Conversation) -> Json:
    preamble, history = _history(conversation.turns)
    last = history.pop() if history else {"message": CONTINUE}
    request: Json = {"message": last.get("message", "")}
    if "toolResults" in last:
        request["toolResults"] = last["toolResults"]
    if history:
        request["chatHistory"] = history
    if preamble:
        request["preambleOverride"] = "\n\n".join(preamble)
    if conversation.tools and conversation.tool_choice.mode != "none":
        request["tools"] = [_tool(tool) for tool in conversation.tools]
    if conversation.output:
        request["responseFormat"] = response_format(conversation.output)
    if conversation.raw_prompt:
        request["isRawPrompting"] = True
    return request


def response_format(output: OutputFormat) -> Json:
    return {"type": "JSON_OBJECT"} if output.schema is None else {"type": "JSON_OBJECT", "schema": output.schema}


def _history(turns: list[Turn]) -> tuple[list[str], list[Json]]:
    preamble = [turn.text for turn in takewhile(lambda turn: turn.role == "system", turns)]
    history: list[Json] = []
    calls: dict[str | None, Json] = {}
    for role, group in groupby(_with_the_question_last(turns[len(preamble) :]), lambda turn: turn.role):
        if role == "tool":
            results = [{"call": calls[turn.call_id], "outputs": [{"output": turn.text}]} for turn in group]
            history.append({"role": "TOOL", "toolResults": results})
        elif role == "assistant":
            for turn in group:
                history.append({"role": "CHATBOT", "message": turn.text or BLANK})
                if made := [(call.id, _call(call)) for call in turn.calls]:
                    history[-1]["toolCalls"] = [call for _, call in made]
                    calls.update(made)
        elif role == "user" or role == "system":
            if history and history[-1]["role"] == "TOOL":  # OCI refuses a message directly after tool results.
                history.append({"role": "CHATBOT", "message": BLANK})
            history += [{"role": role.upper(), "message": turn.text or BLANK} for turn in group]
        else:
            assert_never(role)
    return preamble, history


def _with_the_question_last(turns: list[Turn]) -> list[Turn]:
    """A request ends in a message or in results, so system turns after those move to just before them."""
    end = len(turns)
    while end and turns[end - 1].role == "system":
        end -= 1
    if end == len(turns):
        return turns
    start = end - 1
    while turns[start].role == "tool":
        start -= 1
    if turns[end - 1].role == "assistant":
        return [*turns, Turn("user", [CONTINUE])]
    return turns[:start] + turns[end:] + turns[start:end]


def _call(call: ToolCall) -> Json:
    parameters = jsonio.as_object(call.arguments)
    return {"name": call.name, "parameters": {"arguments": call.arguments} if parameters is None else parameters}


def _tool(tool: Tool) -> Json:
    properties, required = tool.parameters.get("properties"), set(tool.parameters.get("required", ()))
    definitions = {
        name: _parameter(schema) | {"isRequired": name in required}
        for name, schema in (properties.items() if type(properties) is dict else ())
    }
    return {"name": tool.name, "description": tool.description or tool.name, "parameterDefinitions": definitions}


def _parameter(schema: Json) -> Json:
    """Enums, bounds and nesting have no field here, so they go in the description."""
    kind = str(schema.get("type", "object" if "properties" in schema else "string"))
    description = str(schema.get("description") or "")
    if rest := {key: value for key, value in schema.items() if key not in ("type", "description", "title")}:
        shown = {"type": schema["type"]} | rest if "type" in schema else rest
        description = f"{description} JSON Schema: {jsonio.dumps(shown)}".lstrip()
    parameter = {"type": _PYTHON_TYPES.get(kind, "Dict")}
    return parameter | {"description": description} if description else parameter


def read_event(event: Json, out: Collector) -> None:
    """Read one event.

    An event with calls, a history or a finish repeats the earlier text and calls, which must not be sent twice.
    """
    final = "chatHistory" in event or bool(event.get("finishReason")) or ("finishReason" in event and "usage" in event)
    calls: Any = event.get("toolCalls")
    if not (final or calls) or not out.said.length:
        out.text(event.get("text"))
    if calls:
        known = out.opened_calls
        for name, parameters in [(call["name"], call.get("parameters") or {}) for call in calls]:
            if (name, parameters) in known:
                known.remove((name, parameters))
            else:
                out.call(None, name, parameters, whole=True)
    if "citations" in event or "documents" in event:
        out.sources.read_cohere(event)
    if final:
        out.finish(event.get("finishReason"), event.get("errorMessage"))


def read_whole(response: Json, out: Collector) -> None:
    read_event(response | {"chatHistory": None}, out)


FORMAT = ChatFormat(
    "COHERE",
    OPTIONS,
    (),
    encode,
    read_event,
    read_whole,
    plain_schemas=True,
    forces_calls=False,
    names_calls=False,
    call_ids=False,
)
