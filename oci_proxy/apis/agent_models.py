"""What coding agents look for in the model list: Anthropic's `capabilities`, and Codex's own catalogue."""

from oci_proxy.core.conversation import EFFORTS, Json
from oci_proxy.settings import ModelDefinition, Profile

_FIRST_PRIORITY = 100  # Codex's default is the model with the lowest number, and its own come before these.
_TOOL_OUTPUT_TOKENS = 10_000
# Codex refuses an entry that has no system prompt, and uses this one in place of its own.
CODEX_INSTRUCTIONS = """\
You are a coding agent in the Codex CLI. You share a workspace with the user, and act on it through your tools.

- Carry the task through to its end before you hand back. Ask only when a wrong guess would be costly.
- Read the code before you change it, and never guess what a file holds or a command printed. Search with `rg`.
- Obey the AGENTS.md files that cover what you touch. A deeper one wins, and the user's own words win over all.
- Edit files with `apply_patch`. Fix the cause of a fault, keep to the code's style, and change nothing unrelated.
- Leave the user's uncommitted work alone. Do not commit, reset or delete unless you are asked to.
- Keep to the sandbox and the approval rules that you are given. If one blocks you, say so and do not work around it.
- Check your change with the project's tests or build, starting with the narrowest.
- For a task of several steps, keep a plan up to date if you have a tool for it, and say briefly what you do next.
- End with a short account of what you changed, how you checked it and what remains. Name files as `path:line`.

A patch has this form, with paths relative to the workspace and three unchanged lines around each change:

*** Begin Patch
*** Add File: notes.txt
+Each line of a new file starts with a plus sign.
*** Update File: src/app.py
@@ def greet():
     name = read_name()
-    print("Hi")
+    print("Hello", name)
*** Delete File: old.txt
*** End Patch
"""


def capabilities(profile: Profile) -> Json:
    """Only what holds on every upstream is claimed, so hosted tools are not."""
    efforts, no = _efforts(profile), _supported(False)
    thinking = _supported(profile.reasoning)
    can_stop_thinking = _supported(not profile.reasoning or "none" in efforts)
    return {
        **dict.fromkeys(("async_tools", "citations", "code_execution", "context_management"), no),
        "batch": _supported(True),
        "server_tools": no | {"code_execution": no, "web_search": no},
        "effort": _supported(bool(efforts))
        | {level: _supported(level in efforts) for level in ("low", "medium", "high", "xhigh", "max")},
        "image_input": _supported("image" in profile.media),
        "pdf_input": _supported("document" in profile.media),
        "structured_outputs": _supported(True),
        "thinking": thinking
        | {"types": {"adaptive": thinking, "enabled": thinking, "between_tools": no, "disabled": can_stop_thinking}},
    }


def plain_aliases(definition: ModelDefinition) -> list[str]:
    """A pattern stands for no one name, so it cannot be listed."""
    return [alias for alias in definition.aliases if not any(mark in alias for mark in "*?[")]


def codex_catalogue(models: list[tuple[ModelDefinition, Profile]]) -> list[Json]:
    """An entry for each name of each model that can call tools."""
    return [
        _codex_entry(name, definition, profile) | {"priority": _FIRST_PRIORITY + place}
        for place, (definition, profile) in enumerate(models)
        if profile.kind == "chat" and profile.tools and definition.prompt_format is None
        for name in (definition.name, *plain_aliases(definition))
    ]


def _codex_entry(name: str, definition: ModelDefinition, profile: Profile) -> Json:
    """Codex drops the whole catalogue if one entry lacks a field that its version requires."""
    efforts = _efforts(profile)
    return {
        "slug": name,
        "display_name": name,
        "description": definition.description or f"{definition.name} on OCI",
        "visibility": "list",
        "supported_in_api": True,
        "base_instructions": CODEX_INSTRUCTIONS,
        "context_window": profile.context,
        "max_context_window": profile.context,
        "input_modalities": ["text", "image"] if "image" in profile.media or definition.media_model else ["text"],
        "default_reasoning_level": "medium" if "medium" in efforts else None,
        "supported_reasoning_levels": [{"effort": level, "description": f"Reasoning: {level}"} for level in efforts],
        "supports_reasoning_summaries": profile.reasoning,
        "support_verbosity": False,
        "shell_type": "shell_command",
        "apply_patch_tool_type": "freeform",
        "supports_parallel_tool_calls": True,
        "experimental_supported_tools": [],
        "truncation_policy": {"mode": "tokens", "limit": _TOOL_OUTPUT_TOKENS},
    }


def _efforts(profile: Profile) -> list[str]:
    takes_effort = profile.reasoning and "reasoning_effort" not in profile.refused
    return list(profile.efforts or EFFORTS) if takes_effort else []


def _supported(is_supported: bool) -> Json:
    return {"supported": is_supported}
