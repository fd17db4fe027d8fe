"""The tools that OpenAI defines and the client runs. OpenAI's models know them by heart; OCI's are given a schema."""

import shlex
from typing import Any

from oci_proxy.apis.fields import objects, optional, required
from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json, Tool

# For each type of tool: the field of its call item that holds the arguments.
ARGUMENT_FIELDS = {"apply_patch": "operation", "shell": "action", "local_shell": "action", "tool_search": "arguments"}
_OPERATIONS = ("create_file", "update_file", "delete_file")
_DIFF = (
    "For create_file, every line of the new file, each starting with '+'. For update_file, hunks that each start with "
    "a line '@@', followed by lines that start with ' ' (unchanged), '-' (removed) or '+' (added). Give three "
    "unchanged lines around each change, and no file headers or line numbers. Leave it out for delete_file."
)


def is_run_by_client(kind: str, source: Json, at: str) -> bool:
    """`shell` and `tool_search` also have forms that the provider runs."""
    if kind == "shell":
        return (optional(source, "environment", dict, at) or {}).get("type") in (None, "local")
    if kind == "tool_search":
        return source.get("execution") == "client"
    return kind in ARGUMENT_FIELDS


def as_function(kind: str, source: Json, at: str) -> Tool:
    timeout = _field("integer", "Milliseconds after which to give up.")
    match kind:
        case "apply_patch":
            fields = {
                "type": {"type": "string", "enum": list(_OPERATIONS)},
                "path": _field("string", "The file's path, relative to the workspace."),
                "diff": _field("string", _DIFF),
            }
            return Tool(kind, "Creates, changes or deletes one file.", _schema(fields, "type", "path"))
        case "shell":
            fields = {
                "commands": _strings("Shell command lines, which run in order."),
                "timeout_ms": timeout,
                "max_output_length": _field("integer", "The most characters of output to return."),
            }
            about = "Runs commands in the user's shell, and returns their output."
            return Tool(kind, about + _skills(source, at), _schema(fields, "commands"))
        case "local_shell":
            fields = {
                "command": _strings('The program and its arguments, such as ["bash", "-lc", "ls | wc -l"].'),
                "working_directory": _field("string", "Where to run it."),
                "timeout_ms": timeout,
            }
            return Tool(kind, "Runs a program on the user's machine.", _schema(fields, "command"))
    about = optional(source, "description", str, at) or "Finds more tools, which you can then call."
    query = _schema({"query": _field("string", "What the tool should do.")}, "query")
    return Tool(kind, about, optional(source, "parameters", dict, at) or query)


def call_fields(kind: str, arguments: str) -> Json:
    """The fields of the item for a model's call.

    Clients drop an item that they cannot decode, so it is well formed whatever the model wrote. Running a call with a
    missing argument fails, and that tells the model what went wrong.
    """
    given = jsonio.as_object(arguments) or {}
    fields: Json = {"type": f"{kind}_call"}
    match kind:
        case "apply_patch":
            given = _typed(given, "operation", dict) or given
            name = given.get("type") if given.get("type") in _OPERATIONS else "update_file"
            diff = {} if name == "delete_file" else {"diff": _typed(given, "diff", str) or ""}
            return fields | {"operation": {"type": name, "path": _typed(given, "path", str) or "", **diff}}
        case "shell":
            commands = given.get("commands") or given.get("command")
            limits = {name: _typed(given, name, int) for name in ("timeout_ms", "max_output_length")}
            action = {"commands": [commands] if type(commands) is str else _texts(commands), **limits}
            return fields | {"action": action, "environment": {"type": "local"}}
        case "local_shell":
            command = given.get("command")
            action = {
                "type": "exec",
                "command": ["sh", "-c", command] if type(command) is str else _texts(command),
                "env": {},
                "working_directory": _typed(given, "working_directory", str),
                "timeout_ms": _typed(given, "timeout_ms", int),
            }
            return fields | {"action": action}
    return fields | {"execution": "client", "arguments": given}


def call_arguments(kind: str, item: Json, at: str) -> str:
    """The arguments of an earlier call, as the model would have written them."""
    given = required(item, ARGUMENT_FIELDS[kind], dict, at)
    if kind in ("shell", "local_shell"):
        given = {name: value for name, value in given.items() if value and name != "type"}
    return jsonio.dumps(given)


def result_text(kind: str, item: Json, at: str) -> str:
    if kind == "shell":
        runs = objects(required(item, "output", list, at), f"{at}.output")
        return "\n\n".join(_shell_result(run, place) for run, place in runs)
    text = optional(item, "output", str, at) or ""
    if kind == "apply_patch":
        return f"{'The patch failed.' if item.get('status') == 'failed' else 'The patch was applied.'} {text}".strip()
    return text


def _shell_result(run: Json, at: str) -> str:
    outcome = optional(run, "outcome", dict, at) or {}
    ending = "Timed out." if outcome.get("type") == "timeout" else f"Exit code: {outcome.get('exit_code')}"
    streams = [f"{name}:\n{text}" for name in ("stdout", "stderr") if (text := optional(run, name, str, at))]
    return "\n".join([ending, *streams])


def _skills(source: Json, at: str) -> str:
    at = f"{at}.environment"
    skills = objects(optional(source.get("environment") or {}, "skills", list, at), f"{at}.skills")
    lines = [
        f"\n- {required(skill, 'name', str, place)}, in {shlex.quote(required(skill, 'path', str, place))}: "
        f"{optional(skill, 'description', str, place) or ''}"
        for skill, place in skills
    ]
    return " Before you use one of these skills, read the SKILL.md in its folder:" + "".join(lines) if lines else ""


def _typed(source: Json, key: str, kind: type) -> Any:
    return source[key] if type(source.get(key)) is kind else None


def _texts(value: Any) -> list[str]:
    return [one if type(one) is str else jsonio.dumps(one) for one in value] if type(value) is list else []


def _field(kind: str, description: str) -> Json:
    return {"type": kind, "description": description}


def _strings(description: str) -> Json:
    return _field("array", description) | {"items": {"type": "string"}}


def _schema(fields: Json, *needed: str) -> Json:
    return {"type": "object", "properties": fields, "required": list(needed)}
