"""Gives each discovered model its name. A name must mean the same deployment whichever listings have arrived."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from oci_proxy.settings import ModelDefinition, Settings

SUFFIX_LENGTH = 6


@dataclass(slots=True)
class Names:
    """What the listings add to the configured models."""

    definitions: dict[str, ModelDefinition] = field(default_factory=dict)
    long_names: dict[str, str] = field(default_factory=dict)  # An endpoint always answers to its name with a suffix.
    withheld: dict[str, str] = field(default_factory=dict)  # For each name in doubt, the reason.


def name_models(
    settings: Settings, listings: Mapping[str, Sequence[ModelDefinition]], endpoints_known: Collection[str]
) -> Names:
    """The first upstream to list a name keeps it. So an endpoint's plain name waits for all the earlier listings."""
    names = Names()
    configured = {name for definition in settings.models for name in (definition.name, *definition.aliases)}
    unknown = None
    for upstream in settings.upstreams:
        for listed in listings.get(upstream.name, ()):
            if listed.name in configured:
                continue
            if listed.endpoint_id:
                _name_endpoint(names, listed, unknown, configured)
            else:
                names.definitions.setdefault(listed.name, listed)
        if upstream.name not in endpoints_known:
            unknown = unknown or upstream.name
    return names


def _name_endpoint(names: Names, listed: ModelDefinition, unknown: str | None, configured: Collection[str]) -> None:
    name, holder = listed.name, names.definitions.get(listed.name)
    long_name = f"{name}-{(listed.endpoint_id or '')[-SUFFIX_LENGTH:]}"
    if holder and holder.endpoint_id == listed.endpoint_id:
        return
    if not holder and not unknown:
        names.definitions[name], names.long_names[long_name] = listed, name
        return
    if not holder:
        reason = (
            f"The name '{name}' may belong to an endpoint of the upstream '{unknown}', whose endpoints could not be "
            f"listed. Use '{long_name}' for the one that was found, or define '{name}' under `models`."
        )
        names.withheld.setdefault(name, reason)
    if long_name not in configured:
        names.definitions.setdefault(long_name, listed.model_copy(update={"name": long_name}))
