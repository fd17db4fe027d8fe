"""Builds a model's profile from the family table and its own definition."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import yaml

from oci_proxy.core.conversation import Json
from oci_proxy.settings import ModelDefinition, Profile

_ROW_LABELS = ("match", "family", "example")


class Families:
    """The table of model families in profiles.yaml."""

    def __init__(self) -> None:
        table = _table()
        self.rows: list[Json] = table["families"]
        self.built_in: list[str] = table["built_in"]

    def needs_project(self, definition: ModelDefinition) -> bool:
        """Whether the model answers only on OCI's Responses endpoint."""
        patterns = (pattern for row in self.rows if row.get("api_format") == "responses" for pattern in row["match"])
        return any(fnmatchcase(family_id_of(definition), pattern) for pattern in patterns)

    def rank(self, definition: ModelDefinition) -> int:
        """The sort key of a discovered model.

        A listed model may not answer, so those that are known to work come first.
        """
        return self.built_in.index(definition.name) if definition.name in self.built_in else len(self.built_in)

    def profile(self, definition: ModelDefinition) -> Profile:
        rules: Json = {}
        family_id = family_id_of(definition)
        for row in self.rows:
            other_kind = definition.kind and row.get("kind", definition.kind) != definition.kind
            if not other_kind and any(fnmatchcase(family_id, pattern) for pattern in row["match"]):
                rules |= {key: value for key, value in row.items() if key not in _ROW_LABELS}
        own = definition.profile.model_dump(exclude_unset=True)
        own |= definition.model_dump(include={"kind", "api_format"}, exclude_none=True)
        if own.get("api_format", "").startswith("cohere") and not family_id.startswith("cohere."):
            # The id does not show the vendor, but only Cohere's models use this format.
            return self.profile(definition.model_copy(update={"model_id": "cohere."}))
        if "api_format" in own:
            rules.pop("forced_call_format", None)
            rules.pop("fallback_format", None)
        if definition.endpoint_id and rules.get("max_output") == Profile().default_output:
            del rules["max_output"]  # The low output caps of Meta and Cohere apply only on demand.
        return Profile.model_validate(rules | own)


@cache
def _table() -> Json:
    text = Path(__file__).with_name("profiles.yaml").read_text(encoding="utf-8")
    return dict(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def family_id_of(definition: ModelDefinition) -> str:
    """The id that family patterns are matched against. An OCID does not show the family, so the name is used."""
    model_id = definition.model_id or definition.name
    if model_id.startswith("ocid1."):
        model_id = model_id.partition("/")[2] or definition.name  # The model's id may follow a routing profile's OCID.
    return model_id.lower().replace("/", ".")
