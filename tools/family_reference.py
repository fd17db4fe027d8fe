"""Generates the manual's table of model families."""

from pathlib import Path

from oci_proxy.catalog.profiles import Families
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.settings import ModelDefinition, Profile

PAGE = Path("docs/models.md")
MARKER = "<!-- Generated from here on by `make docs`. -->\n"
_TUNING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "logit_bias", "reasoning_effort")


def regenerated(page: str) -> str:
    families = Families()
    examples = [(row["family"], row["example"]) for row in families.rows if "family" in row]
    profiles = [
        (f"{name} | `{example}`", families.profile(ModelDefinition(name=example))) for name, example in examples
    ]
    lines = [
        "| Family | Example | Format | Context | Output | Tools | Reasoning | Media | Dropped | Done by the proxy |",
        "|---" * 10 + "|",
        *(_chat_row(label, profile) for label, profile in profiles if profile.kind == "chat"),
        "",
        "| Family | Example | Kind | Tokens per input | Widths | Media |",
        "|---" * 6 + "|",
        *(_task_row(label, profile) for label, profile in profiles if profile.kind != "chat"),
    ]
    return page.partition(MARKER)[0] + MARKER + "\n" + "\n".join(lines) + "\n"


def _chat_row(label: str, profile: Profile) -> str:
    options = CHAT_FORMATS[profile.api_format].options.keys() - profile.refused
    ours = ["`stop`"] * ("stop" not in options) + ["`n`"] * (profile.max_choices == 1)
    return _row(
        label,
        ", ".join(CHAT_FORMATS[name].name for name in (profile.api_format, profile.forced_call_format) if name),
        _number(profile.context),
        _number(profile.max_output),
        "yes" if profile.tools else "",
        "yes" if profile.reasoning else "",
        ", ".join(profile.media),
        ", ".join(f"`{name}`" for name in _TUNING if name not in options),
        ", ".join(ours),
    )


def _task_row(label: str, profile: Profile) -> str:
    widths = ", ".join(map(str, profile.dimensions or ()))
    return _row(label, profile.kind, _number(profile.context), widths, ", ".join(profile.media))


def _number(value: int | None) -> str:
    return f"{value:,}" if value else ""


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def generated(checkout: Path) -> dict[Path, str]:
    """Each generated file, and what it should hold."""
    return {checkout / PAGE: regenerated((checkout / PAGE).read_text(encoding="utf-8"))}
