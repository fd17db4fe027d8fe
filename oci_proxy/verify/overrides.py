"""Writes what the trials found as the config's `models` section."""

from collections.abc import Sequence

import yaml

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.conversation import Json
from oci_proxy.settings import ModelDefinition, Settings
from oci_proxy.verify.trial import Trial

_HEADER = """\
# Written by `oci-proxy verify`. Put this in place of the `models` section of your config, if it has one.
# It holds your own definitions too, and any OCIDs in them, so it is not meant to be sent to anyone.
"""


def models_section(settings: Settings, served: Sequence[ServedModel], trials: Sequence[Trial]) -> str:
    entries = {definition.name: _written(definition) for definition in settings.models}
    changed = [trial for trial in trials if trial.overrides]
    if any(trial.model.source == "built-in" for trial in changed):  # Naming one model would hide the rest of these.
        entries |= {model.name: {"name": model.name} for model in served if model.source == "built-in"}
    for trial in changed:
        entry = entries.setdefault(trial.model.name, _found(trial.model.definition))
        overrides = trial.subject.profile.model_dump(mode="json", include=set(trial.overrides))
        if "api_format" in overrides:  # The definition's own field would win over its profile's.
            entry["api_format"] = overrides.pop("api_format")
        if overrides:
            entry["profile"] = entry.get("profile", {}) | overrides
    section = {"models": list(entries.values())}
    return _HEADER + yaml.safe_dump(section, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def _written(definition: ModelDefinition) -> Json:
    return definition.model_dump(mode="json", exclude_unset=True)


def _found(definition: ModelDefinition) -> Json:
    """A discovered model's dates are left out, so that they keep following OCI's list."""
    return definition.model_dump(mode="json", exclude_defaults=True, exclude={"deprecated_at", "retires_at"})
