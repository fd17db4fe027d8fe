"""The models that the proxy serves: configured, discovered or built in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Literal

from oci_proxy.apis.options import read_extension, read_options
from oci_proxy.catalog.profiles import Families, family_id_of
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest, ConfigError, ProxyError
from oci_proxy.settings import ModelDefinition, Profile, Settings
from oci_proxy.settings.models import Kind

Source = Literal["configured", "discovered", "built-in", "unlisted"]
MAX_NAME_LENGTH = 255
MAX_UNLISTED_MODELS = 256
_ROUTES = {"chat": "/chat/completions", "embedding": "/embeddings", "rerank": "/rerank"}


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

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def model_id(self) -> str:
        return self.definition.model_id or self.definition.name

    @property
    def vendor(self) -> str:
        vendor, dot, _ = family_id_of(self.definition).partition(".")
        return vendor if dot and vendor.isalpha() else "oci"

    @property
    def serving_mode(self) -> Json:
        if endpoint_id := self.definition.endpoint_id:
            return {"servingType": "DEDICATED", "endpointId": endpoint_id}
        return {"servingType": "ON_DEMAND", "modelId": self.model_id}

    def with_defaults(self, body: Json) -> Json:
        return self.definition.defaults | {name: value for name, value in body.items() if value is not None}

    def visible_to(self, patterns: Allowed) -> bool:
        if isinstance(patterns, BothLists):
            return self.visible_to(patterns.key) and self.visible_to(patterns.team)
        names = (self.name, *self.definition.aliases)
        return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


class Catalog:
    """Finds models by name, alias or pattern.

    The `allowed` argument of its methods is an API key's model patterns, or None for every model.
    """

    def __init__(self, settings: Settings) -> None:
        self.listings: dict[str, list[ModelDefinition]] = {}  # Only upstreams that could be listed have an entry.
        self.withdrawn: set[str] = set()
        self._settings = settings
        self._families = Families()
        self._models: dict[str, ServedModel] = {}
        self._unlisted: dict[str, ServedModel] = {}
        self._rebuild()
        if not settings.discovery and (missing := self.missing_fallbacks()):
            raise ConfigError(f"{missing[0]} Add it to `models`.")

    def update(self, upstream: str, listed: list[ModelDefinition]) -> None:
        self.listings[upstream] = sorted(filter(self._families.is_served, listed), key=self._families.rank)
        self._rebuild()

    @property
    def is_fully_listed(self) -> bool:
        return len(self.listings) == len(self._settings.upstreams)

    def models(self, allowed: Allowed = None) -> list[ServedModel]:
        """Chat models come first, since some tools take the first entry as their default."""
        shown = [model for model in self._models.values() if self._serves(model, allowed)]
        return sorted(shown, key=lambda model: model.profile.kind != "chat")

    def find(self, name: str, allowed: Allowed = None, kind: Kind | None = None) -> ServedModel:
        model = self._lookup(name) or self._pass_through(name, kind)
        if model is None or not self._serves(model, allowed):
            names = [model.name for model in self.models(allowed) if kind in (None, model.profile.kind)]
            nearest = get_close_matches(name[:MAX_NAME_LENGTH], names, n=1, cutoff=0.3)
            hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
            problem = f"The model '{name[:MAX_NAME_LENGTH]}' does not exist. {hint}GET /v1/models lists the models."
            raise ProxyError(404, problem, code="model_not_found", param="model")
        actual = model.profile.kind
        if kind not in (None, actual):
            raise BadRequest(f"'model' names {model.name}, whose kind is {actual}: use {_ROUTES[actual]}.", "model")
        return model

    def fallbacks(self, model: ServedModel) -> list[ServedModel]:
        found = [self._lookup(name) or self._pass_through(name, None) for name in model.definition.fallbacks]
        return [
            other
            for other in found
            if other and other is not model and self._serves(other, None) and other.profile.kind == model.profile.kind
        ]

    def _serves(self, model: ServedModel, allowed: Allowed) -> bool:
        return model.definition.enabled and model.name not in self.withdrawn and model.visible_to(allowed)

    def _lookup(self, name: str) -> ServedModel | None:
        if len(name) > MAX_NAME_LENGTH:
            return None
        for spelling in (name, name.replace("--", "/")):
            if model := self._aliases.get(spelling) or self._models.get(spelling):
                return model
        return next((model for pattern, model in self._patterns if fnmatchcase(name, pattern)), None)

    def _pass_through(self, name: str, kind: Kind | None) -> ServedModel | None:
        if not self._settings.allow_unlisted_models or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            return None
        if name not in self._unlisted:
            if len(self._unlisted) >= MAX_UNLISTED_MODELS:
                del self._unlisted[next(iter(self._unlisted))]
            endpoint_id = name if name.startswith("ocid1.generativeaiendpoint.") else None
            self._unlisted[name] = self._build(ModelDefinition(name=name, endpoint_id=endpoint_id), "unlisted")
        model = self._unlisted[name]
        # Chat is only the default for an unknown name, so the route decides the kind.
        if kind and kind != "chat" and model.profile.kind == "chat":
            return self._build(model.definition.model_copy(update={"kind": kind}), "unlisted")
        return model

    def _rebuild(self) -> None:
        definitions: dict[str, tuple[ModelDefinition, Source]] = {
            definition.name: (definition, "configured") for definition in self._settings.models
        }
        aliases = {alias for definition in self._settings.models for alias in definition.aliases}
        for upstream in self._settings.upstreams:
            for listed in self.listings.get(upstream.name, ()):
                existing, source = definitions.get(listed.name, (listed, None))
                if source == "discovered" and listed.endpoint_id and existing.endpoint_id != listed.endpoint_id:
                    listed = listed.model_copy(update={"name": f"{listed.name}-{listed.endpoint_id[-6:]}"})
                if listed.name not in aliases:
                    definitions.setdefault(listed.name, (listed, "discovered"))
        if not self.listings and not any(definition.enabled for definition in self._settings.models):
            for name in self._families.built_in:
                definitions.setdefault(name, (ModelDefinition(name=name), "built-in"))

        known, self._models = self._models, {}
        for name, (definition, source) in definitions.items():
            model = known.get(name)  # An unchanged model keeps what it has learned.
            if model is None or (model.definition, model.source) != (definition, source):
                model = self._build(definition, source)
            model.upstreams = self._upstreams_of(definition)
            self._models[name] = model
        named = [(alias, model) for model in self._models.values() for alias in model.definition.aliases]
        self._aliases = {alias: model for alias, model in named if model.definition.enabled}
        patterns = [(alias, model) for alias, model in self._aliases.items() if any(mark in alias for mark in "*?[")]
        self._patterns = sorted(patterns, key=lambda pair: -len(pair[0]))  # The longest pattern wins.

    def _upstreams_of(self, definition: ModelDefinition) -> frozenset[str]:
        if definition.upstreams:
            return frozenset(definition.upstreams)
        identity = _identity(definition)
        have = {name for name, listed in self.listings.items() if any(_identity(one) == identity for one in listed)}
        if have and not definition.endpoint_id:  # An upstream that cannot be listed may have the model too.
            have |= {upstream.name for upstream in self._settings.upstreams} - self.listings.keys()
        return frozenset(have)

    def _build(self, definition: ModelDefinition, source: Source) -> ServedModel:
        try:
            options, extension = read_options(definition.defaults), read_extension(definition.defaults)
        except BadRequest as error:
            raise ConfigError(f"The defaults of the model '{definition.name}': {error.message}") from None
        options.pop("n", None)  # Only the client may ask for several choices.
        return ServedModel(definition, self._families.profile(definition), source, frozenset(), options, extension)

    def missing_fallbacks(self) -> list[str]:
        """A sentence for each fallback that names no model."""
        return [
            f"The model '{definition.name}' falls back to '{name}', which is not in the list of models."
            for definition in self._settings.models
            for name in definition.fallbacks
            if not (self._lookup(name) or self._settings.allow_unlisted_models)
        ]


def _identity(definition: ModelDefinition) -> str:
    return definition.endpoint_id or definition.model_id or definition.name
