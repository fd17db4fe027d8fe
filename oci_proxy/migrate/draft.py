"""The config being put together, and what the user must be told about it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.files import place_of, read_variables, resolve_path, typed
from oci_proxy.settings.key_checks import why_not_a_key
from oci_proxy.settings.sections import new_key

# Other gateways' defaults, and the placeholders of example files.
PUBLIC_KEY = r"(?i)ocigenerativeai|sk-1234|.*(default[-_]key|your[-_].*key|key[-_]here|change[-_]?me).*"


@dataclass
class Draft:
    """An imported config, with what was left out of it and the warnings for the user."""

    source: str
    settings: dict[str, Any]
    upstreams: list[dict[str, Any]] = field(default_factory=list)
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def set(self, key: str, value: Any) -> None:
        """`key` may be dotted, as in `limits.connect_timeout`."""
        section, _, name = key.rpartition(".")
        (self.settings.setdefault(section, {}) if section else self.settings)[name] = typed(value)

    def set_keys(self, keys: list[str]) -> None:
        """These gateways listen on every address, so a key that anyone knows, or none, is not carried over."""
        private = list(dict.fromkeys(str(key) for key in keys if not _is_guessable(key)))
        self.settings["api_keys"] = private or [new_key()]
        if not keys:
            self.warnings.append("No client key was found, so a new one is under api_keys. Give it to your clients.")
        elif len(private) < len(set(keys)):
            self.warnings.append(
                "A client key was a publicly known default or easy to guess, so anyone could spend your OCI credit. "
                f"It was left out. Give its clients {'another' if private else 'the new'} key under api_keys."
            )

    def add_upstream(self, **fields: Any) -> str:
        """Returns its name, which is an earlier upstream's if that is the same."""
        fields = {key: value for key, value in fields.items() if value}
        for upstream in self.upstreams:
            if upstream == {"name": upstream["name"], **fields}:
                return str(upstream["name"])
        stem = re.sub(r"[^a-z0-9]+", "-", str(fields.get("region") or fields.get("profile") or "default").lower())
        taken = any(upstream["name"] == stem for upstream in self.upstreams)
        name = f"{stem}-{len(self.upstreams) + 1}" if taken else stem
        self.upstreams.append({"name": name, **fields})
        return name

    def config(self) -> dict[str, Any]:
        models = [
            {key: value for key, value in model.items() if value and (key != "upstreams" or len(self.upstreams) > 1)}
            for model in self.models.values()
        ]
        return dict(typed(self.settings | {"upstreams": self.upstreams} | ({"models": models} if models else {})))

    def to_yaml(self) -> str:
        body = yaml.safe_dump(self.config(), sort_keys=False, allow_unicode=True, width=120)
        return f"# Imported from {self.source}. Check it with `oci-proxy check --live`.\n{body}"


def _is_guessable(key: str) -> bool:
    return bool(re.fullmatch(PUBLIC_KEY, key) or why_not_a_key(key))


def variables_over(dotenv: Path) -> dict[str, str]:
    """The variables of that `.env` file, if it exists, overridden by the environment."""
    return {**(read_variables(dotenv) if os.path.isfile(dotenv) else {}), **os.environ}


def portable_path(value: object, folder: Path) -> str | None:
    """A path that means the same wherever the new config is saved."""
    if not value:
        return None
    return str(value) if str(value).startswith("~") else str(folder.absolute() / resolve_path(str(value)))


def mapping(value: Any, what: str, source: Path) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{place_of(value) or source}: {what} must be a mapping, with `key: value` on each line.")
    return value or {}


def mappings(value: Any, what: str, source: Path) -> list[dict[str, Any]]:
    if not isinstance(value, list | None):
        raise ConfigError(f"{place_of(value) or source}: {what} must be a list, with `- ` before each entry.")
    return [mapping(entry, f"each entry of {what}", source) for entry in value or []]
