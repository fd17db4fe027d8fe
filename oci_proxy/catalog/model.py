"""One model as the proxy serves it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from oci_proxy.apis.models import model_body
from oci_proxy.catalog.profiles import family_id_of
from oci_proxy.core.conversation import Json
from oci_proxy.settings import ModelDefinition, Profile

Source = Literal["configured", "discovered", "built-in", "unlisted"]


@dataclass(slots=True)
class BothLists:
    """The model patterns of a key and of its team. A model must match one from each."""

    key: Sequence[str]
    team: Sequence[str]


Allowed = Sequence[str] | BothLists | None


@dataclass(slots=True)
class ServedModel:
    """A model that the proxy serves: its definition, what it accepts and which upstreams have it."""

    definition: ModelDefinition
    profile: Profile  # It is replaced when a refusal shows more of what the model accepts.
    source: Source
    upstreams: frozenset[str] = frozenset()  # An empty set means every upstream.
    default_options: Json = field(default_factory=dict)
    default_extension: Json = field(default_factory=dict)
    dates: dict[str, datetime] = field(default_factory=dict)  # `deprecated_at` and `retires_at`, where known
    # These come from the definition. They are not properties, since each request reads them many times.
    name: str = field(init=False)
    model_id: str = field(init=False)
    quota_name: str = field(init=False)  # OCI counts its calls under this.

    def __post_init__(self) -> None:
        self.name = self.definition.name
        self.model_id = self.definition.model_id or self.name
        self.quota_name = self.definition.endpoint_id or self.model_id

    @property
    def vendor(self) -> str:
        vendor, dot, _ = family_id_of(self.definition).partition(".")
        return vendor if dot and vendor.isalpha() else "oci"

    @property
    def serving_mode(self) -> Json:
        if endpoint_id := self.definition.endpoint_id:
            return {"servingType": "DEDICATED", "endpointId": endpoint_id}
        return {"servingType": "ON_DEMAND", "modelId": self.model_id}

    @property
    def is_external(self) -> bool:
        return self.profile.external and not self.definition.endpoint_id

    @property
    def dates_in_words(self) -> str:
        stages = {"deprecated_at": "is deprecated from", "retires_at": "retires on"}
        dates = [f"{stages[name]} {date:%Y-%m-%d}" for name, date in self.dates.items()]
        return f"The model `{self.name}` {' and '.join(dates)}."

    def describe(self, created: int, now: float) -> Json:
        """Its entry in the model list."""
        definition = self.definition.model_copy(update=self.dates) if self.dates else self.definition
        return model_body(definition, self.profile, self.vendor, created, now, is_external=self.is_external)

    def with_defaults(self, body: Json) -> Json:
        return self.definition.defaults | {name: value for name, value in body.items() if value is not None}

    def visible_to(self, patterns: Allowed) -> bool:
        if isinstance(patterns, BothLists):
            return self.visible_to(patterns.key) and self.visible_to(patterns.team)
        names = (self.name, *self.definition.aliases)
        return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
