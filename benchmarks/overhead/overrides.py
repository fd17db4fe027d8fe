"""Extra settings for today's subjects, as `--set` gives them."""

from collections.abc import Iterable
from typing import Any

import yaml

Override = tuple[str, Any]
"""A dotted path, in which a number picks an entry of a list, and the value to put there."""


def parse_override(text: str) -> Override:
    path, found, value = text.partition("=")
    if not found or not all(path.strip().split(".")):
        raise ValueError(f"{text!r} must be NAME=VALUE, as in api_keys.0.requests_per_minute=1000000.")
    try:
        return path.strip(), yaml.safe_load(value)
    except yaml.YAMLError as error:
        raise ValueError(f"the value in {text!r} is not YAML: {error}") from None


def apply_overrides(config: dict[str, Any], overrides: Iterable[Override]) -> None:
    for path, value in overrides:
        *parents, last = path.split(".")
        section: Any = config
        try:
            for name in parents:
                section = section[int(name)] if isinstance(section, list) else section.setdefault(name, {})
            section[int(last) if isinstance(section, list) else last] = value
        except (AttributeError, IndexError, TypeError, ValueError):
            raise BadOverride(f"--set {path}: the benchmark's config has no such section or list entry.") from None


class BadOverride(Exception):
    """The path leads nowhere in the config."""
