"""Maps the kinds of tool that Responses has onto functions, the only kind that OCI knows."""

from dataclasses import dataclass
from typing import Any

from oci_proxy.apis.fields import filled, invalid, objects, one_of, optional, required, unsupported
from oci_proxy.apis.openai import check_tools, read_function, tool_choice_of
from oci_proxy.apis.responses.client_tools import ARGUMENT_FIELDS, as_function, is_run_by_client
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json, Tool, ToolChoice

_MAX_NAMESPACE_LENGTH = 256  # It is copied into the name of each of its tools.
_MODES = ("auto", "none", "required")


@dataclass(frozen=True, slots=True)
class ClientTool:
    """A tool's name, namespace and kind, as the client defined it."""

    name: str
    namespace: str | None = None
    kind: str = "function"  # This is the tool's `type`.
    expects_encryption: bool = False  # Its schema asks the provider to encrypt an argument.


class Toolbox:
    """Offers every tool to the model as a function under one flat name, and remembers what it was."""

    def __init__(self, adjusted: dict[str, str]) -> None:
        self._adjusted = adjusted
        self._tools: dict[str, Tool] = {}
        self._origins: dict[str, ClientTool] = {}
        self._flat_names: dict[tuple[str | None, str], str] = {}

    @property
    def is_empty(self) -> bool:
        return not self._tools

    def add(self, tools: list[Any] | None, path: str, *, is_loaded: bool = False) -> None:
        """Add a list of tools. It may redefine a tool of an earlier list, but may not hold one name twice."""
        seen: set[str] = set()
        for tool, at in objects(tools, path):
            if tool.get("type") != "namespace":
                self._add(tool, at, seen)
                continue
            namespace, purpose = filled(tool, "name", str, at), optional(tool, "description", str, at)
            if len(namespace) > _MAX_NAMESPACE_LENGTH:
                raise invalid(f"{at}.name", f"must have at most {_MAX_NAMESPACE_LENGTH} characters")
            for member, place in objects(required(tool, "tools", list, at), f"{at}.tools"):
                added = self._add(member, place, seen, namespace)
                if added and purpose:  # A namespace's description can be pages long, so only its first tool carries it.
                    added.description, purpose = f"{purpose}\n\n{added.description}".rstrip(), None
        for name in seen if is_loaded else ():
            self._tools[name].deferred = False

    def flat_name(self, source: Json, at: str) -> str:
        """The model's name for the tool that a call or a choice names."""
        if (kind := optional(source, "type", str, at)) in ARGUMENT_FIELDS:
            return self.built_in_name(kind)
        return self._flatten(optional(source, "namespace", str, at) or None, filled(source, "name", str, at))

    def built_in_name(self, kind: str) -> str:
        """The model's name for a tool that has a type and no name. A function may have taken the plain one."""
        return self._flatten("", kind)

    def names_in(self, tools: list[Json]) -> list[str]:
        """The model's names for the tools of a list that has been added."""
        members = [(None, tool) for tool in tools if tool.get("type") != "namespace"]
        members += [(tool["name"], one) for tool in tools if tool.get("type") == "namespace" for one in tool["tools"]]
        keys = [(namespace, tool["name"]) for namespace, tool in members if type(tool.get("name")) is str]
        return [self._flat_names[key] for key in keys if key in self._flat_names]

    def origin(self, flat_name: str) -> ClientTool:
        return self._origins.get(flat_name) or ClientTool(flat_name)

    def offer(self, body: Json) -> tuple[list[Tool], ToolChoice]:
        tools, wanted, at = list(self._tools.values()), body.get("tool_choice"), "tool_choice"
        if type(wanted) is not dict:
            choice = tool_choice_of(one_of(body, at, _MODES))
        elif wanted.get("type") == "allowed_tools":
            allowed = list(objects(required(wanted, "tools", list, at), f"{at}.tools"))
            namespaces = {
                filled(tool, "name", str, place) for tool, place in allowed if tool.get("type") == "namespace"
            }
            names = {
                self.flat_name(tool, place)
                for tool, place in allowed
                if "name" in tool or optional(tool, "type", str, place) in ARGUMENT_FIELDS
            }
            tools = [tool for tool in tools if tool.name in names or self.origin(tool.name).namespace in namespaces]
            choice = tool_choice_of(one_of(wanted, "mode", _MODES, at))
        elif required(wanted, "type", str, at) in ("function", "custom", *ARGUMENT_FIELDS):
            choice = ToolChoice("required", self.flat_name(wanted, at))
        else:
            raise unsupported(f"{at}.type", "it names no tool that the request offers and OCI can run")
        check_tools(tools, choice)
        return tools, choice

    def _flatten(self, namespace: str | None, name: str) -> str:
        if (namespace, name) not in self._flat_names:
            flat = f"{namespace.rstrip('_')}__{name}" if namespace else name
            while flat in self._origins:
                flat += f"_{len(self._origins)}"
            self._flat_names[namespace, name] = flat
            self._origins[flat] = ClientTool(name, namespace)
        return self._flat_names[namespace, name]

    def _add(self, source: Json, at: str, seen: set[str], namespace: str | None = None) -> Tool | None:
        kind = optional(source, "type", str, at) or "function"
        if kind in ("function", "custom"):
            tool = read_function(source, at) if kind == "function" else wrap_custom(source, at)
        elif is_run_by_client(kind, source, at):
            tool, namespace = as_function(kind, source, at), ""
        else:
            self._adjusted[f"tools.{kind}"] = "skipped"
            return None
        origin = ClientTool(tool.name, namespace, kind, bool(namespace) and _drop_encryption(tool))
        tool.name = self._flatten(namespace, tool.name)
        if tool.name in seen:
            raise invalid(f"{at}.name", "is the name of an earlier tool")
        seen.add(tool.name)
        self._tools[tool.name], self._origins[tool.name] = tool, origin
        return tool


def custom_arguments(text: str) -> str:
    return jsonio.dumps({"input": text})


def custom_input(arguments: str) -> str:
    """The text in a wrapped call. Models also misname the one argument, or leave out the wrapping."""
    wrapped = jsonio.as_object(arguments)
    if wrapped is None:
        return arguments
    text = next(iter(wrapped.values()), "") if len(wrapped) <= 1 else wrapped.get("input")
    return text if type(text) is str else arguments


def _drop_encryption(tool: Tool) -> bool:
    """Codex marks the messages between its agents as `encrypted`, which is no keyword of JSON Schema."""
    fields = tool.parameters.get("properties")
    if type(fields) is not dict:
        return False
    plain = {
        name: {key: value for key, value in field.items() if key != "encrypted"}
        for name, field in fields.items()
        if type(field) is dict and "encrypted" in field
    }
    if plain:
        tool.parameters = tool.parameters | {"properties": fields | plain}
    return bool(plain)


def wrap_custom(source: Json, at: str) -> Tool:
    about = "The tool's whole input, as plain text."
    shape = optional(source, "format", dict, at) or {}
    if grammar := optional(shape, "definition", str, f"{at}.format"):
        syntax = optional(shape, "syntax", str, f"{at}.format") or "formal"
        about += f" It must match this {syntax} grammar:\n{grammar}"
    schema = {"type": "object", "properties": {"input": {"type": "string", "description": about}}}
    description = optional(source, "description", str, at) or ""
    return Tool(filled(source, "name", str, at), description, schema | {"required": ["input"]})
