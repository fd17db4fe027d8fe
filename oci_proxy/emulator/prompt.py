"""A chat request of any format, read into one form."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from oci_proxy.emulator.errors import ApiError, Json
from oci_proxy.emulator.shapes import COHERE_PARAMETER, check

MEDIA_TOKENS = 256
PYTHON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def dump(value: Any) -> str:
    return orjson.dumps(value).decode()


def count_tokens(text: str) -> int:
    return (len(text) + 3) // 4


@dataclass(slots=True)
class Turn:
    """One message of a chat request."""

    role: str
    text: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """Each call's name and arguments."""
    media: list[tuple[str, Json]] = field(default_factory=list)
    """Each part's type and URL object."""


@dataclass(slots=True)
class Prompt:
    """A chat request in any of OCI's formats, with its turns, tools and output schema read out."""

    request: Json
    turns: list[Turn]
    tools: dict[str, Json]
    """Each tool's parameter schema, by name."""
    tool_choice: Json
    schema: Json | None
    """What the answer must fit; empty for any JSON object, and None for text."""

    @property
    def format(self) -> str:
        return str(self.request["apiFormat"])

    @property
    def limit(self) -> int | None:
        limit: int | None = self.request.get("maxCompletionTokens", self.request.get("maxTokens"))
        return limit

    @property
    def tokens(self) -> int:
        total = sum(count_tokens(dump(self.request[key])) for key in ("tools", "documents") if self.request.get(key))
        for turn in self.turns:
            total += 3 + count_tokens(turn.text) + MEDIA_TOKENS * len(turn.media)
            total += sum(count_tokens(name + arguments) for name, arguments in turn.calls)
        return total


def read_prompt(request: Json, ignore_unknown: bool) -> Prompt:
    offered = request.get("tools", [])
    if request["apiFormat"] == "COHERE":
        turns = _cohere_turns(request)
        tools = {tool["name"]: _cohere_schema(tool.get("parameterDefinitions", {}), ignore_unknown) for tool in offered}
    else:
        turns = [_turn(message) for message in request["messages"]]
        functions = [tool.get("function", tool) for tool in offered]
        tools = {function["name"]: function.get("parameters", {}) for function in functions}
    output = request.get("responseFormat", {"type": "TEXT"})
    schema = None if output["type"] == "TEXT" else output.get("jsonSchema", output).get("schema", {})
    choice = request.get("toolChoice", {"type": request.get("toolsChoice", "AUTO")})
    return Prompt(request, turns, tools, choice, schema)


def _turn(message: Json) -> Turn:
    parts = message.get("content", [])
    texts = [dump(part["document"]) if "document" in part else part.get("text", "") for part in parts]
    functions = [call.get("function", call) for call in message.get("toolCalls", [])]
    return Turn(
        message["role"].replace("DEVELOPER", "SYSTEM"),
        "\n".join(filter(None, texts)),
        [(function.get("name", ""), function.get("arguments", "")) for function in functions],
        [(key[:-3].upper(), url) for part in parts for key, url in part.items() if key.endswith("Url")],
    )


def cohere_history(request: Json) -> list[Json]:
    """The whole conversation of a COHERE request, as its reply echoes it."""
    history = list(request.get("chatHistory", []))
    if request["message"]:
        history.append({"role": "USER", "message": request["message"]})
    if request.get("toolResults"):
        history.append({"role": "TOOL", "toolResults": request["toolResults"]})
    return history


def _cohere_turns(request: Json) -> list[Turn]:
    turns = [Turn("SYSTEM", request["preambleOverride"])] if request.get("preambleOverride") else []
    for entry in cohere_history(request):
        if entry["role"] == "TOOL":
            for result in entry["toolResults"]:
                values = [value for output in result["outputs"] for value in output.values()]
                plain = len(values) == 1 and isinstance(values[0], str)
                turns.append(Turn("TOOL", values[0] if plain else " ".join(map(dump, result["outputs"]))))
        else:
            calls = [(call["name"], dump(call["parameters"])) for call in entry.get("toolCalls", [])]
            turns.append(Turn(entry["role"].replace("CHATBOT", "ASSISTANT"), entry.get("message", ""), calls))
    return turns


def _cohere_schema(definitions: Json, ignore_unknown: bool) -> Json:
    def schema_of(python_type: str) -> Json:
        outer, _, inner = python_type.partition("[")
        if (kind := PYTHON_TYPES.get(outer.lower())) is None:
            raise ApiError(f"invalid request: tool parameter type '{python_type}' is not a Python type")
        item = PYTHON_TYPES.get(inner.partition("[")[0].rstrip("]").lower())
        return {"type": kind, "items": {"type": item}} if kind == "array" and item else {"type": kind}

    properties = {}
    for name, definition in definitions.items():
        check(definition, COHERE_PARAMETER, ignore_unknown, f"parameterDefinitions.{name}")
        properties[name] = schema_of(definition["type"]) | _schema_in(definition.get("description", ""))
    required = [name for name, definition in definitions.items() if definition.get("isRequired")]
    return {"type": "object", "properties": properties, "required": required}


def _schema_in(description: str) -> Json:
    """This format has no place for nesting or enums, so clients end the description with a schema."""
    starts = [index for index, character in enumerate(description) if character == "{"]
    for start in starts[:20]:
        try:
            return dict(orjson.loads(description[start : description.rfind("}") + 1]))
        except orjson.JSONDecodeError:
            continue
    return {}
