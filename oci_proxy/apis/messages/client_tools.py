"""The tools that Anthropic defines and the client runs. Claude knows them by heart; OCI's models are given a schema."""

from oci_proxy.apis.fields import filled, integer
from oci_proxy.core.conversation import Json, Tool

CLIENT_TOOLS = ("bash_", "text_editor_", "memory_")  # A tool's type is one of these and the date of its version.
_EDITORS_WITH_UNDO = ("text_editor_20241022", "text_editor_20250124")
_EDITS = ("view", "create", "str_replace", "insert")
_BASH = (
    "Runs a command in a bash session that keeps its state between calls, and returns the output. "
    "Commands cannot be interactive."
)
_MEMORY = (
    "Keeps notes in files under /memories, which outlast this conversation. View /memories before you start a task, "
    "and record your progress there as you work, since the conversation may be cut short."
)


def as_function(kind: str, source: Json, at: str) -> Tool:
    name = filled(source, "name", str, at)
    if kind.startswith("bash_"):
        restart = {"type": "boolean", "description": "Set this, with no command, to start a new session."}
        fields = {"command": _text("The command line to run."), "restart": restart}
        return Tool(name, _BASH, {"type": "object", "properties": fields})
    if kind.startswith("memory_"):
        fields = _file_fields([*_EDITS, "delete", "rename"], "insert_text")
        fields |= {"old_path": _text("For rename: the present path."), "new_path": _text("For rename: the new path.")}
        return Tool(name, _MEMORY, {"type": "object", "properties": fields, "required": ["command"]})
    about = "Views a file or lists a folder, creates a file, replaces a piece of its text, or inserts lines."
    if limit := integer(source, "max_characters", 1, at=at):
        about += f" A view shows at most {limit} characters."
    if kind in _EDITORS_WITH_UNDO:
        fields = _file_fields([*_EDITS, "undo_edit"], "new_str")
    else:
        fields = _file_fields([*_EDITS], "insert_text")
    return Tool(name, about, {"type": "object", "properties": fields, "required": ["command", "path"]})


def _file_fields(commands: list[str], inserted: str) -> Json:
    """`inserted` names the field in which this version of the tool takes the text to insert."""
    lines = "For view: the first and last line to show, counted from 1. A last line of -1 means the end."
    fields: Json = {
        "command": {"type": "string", "enum": commands},
        "path": _text("The path of the file or folder."),
        "view_range": {"type": "array", "items": {"type": "integer"}, "description": lines},
        "file_text": _text("For create: the whole content of the file."),
        "old_str": _text("For str_replace: the exact text to replace, which must occur once in the file."),
        "new_str": _text("For str_replace: the text to put in its place."),
        "insert_line": {"type": "integer", "description": "For insert: the line to insert after, or 0 for the top."},
    }
    other_use = fields.get(inserted, {}).get("description", "")
    return fields | {inserted: _text(f"{other_use} For insert: the text to insert.".strip())}


def _text(description: str) -> Json:
    return {"type": "string", "description": description}
