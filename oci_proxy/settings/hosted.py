"""Settings for the tools that OCI runs."""

from typing import Literal

from oci_proxy.settings.base import Section


class HostedTools(Section):
    """Tools that OCI runs while a model answers. They need `project_id` on an upstream."""

    search_model: str | None = None
    """The model that takes every request whose only tool is web search, such as Claude Code's WebSearch."""
    unavailable: Literal["skip", "refuse"] = "skip"
    """For a request with a hosted tool that cannot run: serve it and tell the model what it lacks, or answer 400."""
