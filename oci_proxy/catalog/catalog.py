"""The models that the proxy serves: configured, discovered or built in."""

import json
import re
from datetime import datetime
from difflib import get_close_matches
from fnmatch import fnmatchcase

from oci_proxy.apis.options import read_extension, read_options
from oci_proxy.catalog.model import Allowed, ServedModel, Source
from oci_proxy.catalog.naming import name_models
from oci_proxy.catalog.profiles import Families
from oci_proxy.core.errors import BadRequest, ConfigError, ProxyError
from oci_proxy.settings import ModelDefinition, Profile, Settings
from oci_proxy.settings.models import Kind

MAX_NAME_LENGTH = 255
MAX_UNLISTED_MODELS = 256
_ROUTES = {"chat": "/chat/completions", "embedding": "/embeddings", "rerank": "/rerank", "speech": "/audio/speech"}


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
        self._endpoints_known = {one.name for one in settings.upstreams if one.auth == "genai_key"}
        self._rebuild()
        self._check_splits()
        if not settings.discovery and (missing := self.missing_fallbacks()):
            raise ConfigError(f"{missing[0]} Add it to `models`.")

    def update(self, upstream: str, listed: list[ModelDefinition], *, has_endpoints: bool = True) -> None:
        """Without `has_endpoints`, listing them was refused, so those that were last found stand."""
        if has_endpoints:
            self._endpoints_known.add(upstream)
        else:
            listed = listed + [one for one in self.listings.get(upstream, ()) if one.endpoint_id]
        if not any(one.name == upstream and one.project_id for one in self._settings.upstreams):
            listed = [one for one in listed if not self._families.needs_project(one)]
        self.listings[upstream] = sorted(listed, key=self._families.rank)
        self._rebuild()

    def never_lists(self, upstream: str) -> None:
        """An upstream with no control plane will claim no name, so none need wait for it."""
        self._endpoints_known.add(upstream)
        self._rebuild()

    def inherit(self, old: "Catalog", upstream: str) -> None:
        """Keeps an upstream's models over a reload, until they are listed again."""
        if upstream in old.listings:
            self.update(upstream, old.listings[upstream], has_endpoints=upstream in old._endpoints_known)

    @property
    def is_fully_listed(self) -> bool:
        return len(self.listings) == len(self._settings.upstreams)

    def models(self, allowed: Allowed = None) -> list[ServedModel]:
        """Chat models come first, since some tools take the first entry as their default."""
        shown = [model for model in self._models.values() if self._serves(model, allowed)]
        return sorted(shown, key=lambda model: model.profile.kind != "chat")

    def find(self, name: str, allowed: Allowed = None, kind: Kind | None = None) -> ServedModel:
        model = self._lookup(name) or self._pass_through(name, kind)
        if name in self._names.withheld and (model is None or model.source == "unlisted"):
            self._refuse_withheld(name, allowed)
        if model is None or not self._serves(model, allowed):
            names = [model.name for model in self.models(allowed) if kind in (None, model.profile.kind)]
            nearest = get_close_matches(name[:MAX_NAME_LENGTH], names, n=1, cutoff=0.3)
            hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
            problem = f"The model '{name[:MAX_NAME_LENGTH]}' does not exist. {hint}GET /v1/models lists the models."
            if names and len(name) <= MAX_NAME_LENGTH and name.isprintable():
                problem += _alias_advice(name, get_close_matches(name, names, n=1) or names)
            cause = f"The model '{model.name}' exists, but {self._why_hidden(model, allowed)}." if model else None
            raise ProxyError(404, problem, code="model_not_found", param="model", cause=cause)
        actual = model.profile.kind
        if kind not in (None, actual):
            raise BadRequest(f"'model' names {model.name}, whose kind is {actual}: use {_ROUTES[actual]}.", "model")
        return model

    def _why_hidden(self, model: ServedModel, allowed: Allowed) -> str:
        if not model.definition.enabled:
            return "its entry has `enabled: false`"
        if model.name in self.withdrawn:
            return "an admin withdrew it until the next reload"
        if not model.visible_to(allowed):
            return "it is not in the `models` of this key or its team"
        return "none of the models in its `split` can be served"

    def _refuse_withheld(self, name: str, allowed: Allowed) -> None:
        if ServedModel(ModelDefinition(name=name), Profile(), "discovered").visible_to(allowed):
            raise ProxyError(503, self._names.withheld[name], code="models_not_listed", param="model")

    def shares(self, split: ServedModel) -> list[tuple[ServedModel, float]]:
        """The models of a split that can be served, with their weights, heaviest first."""
        weights = sorted(split.definition.split.items(), key=lambda pair: -pair[1])
        found = [(self._lookup(name) or self._pass_through(name, None), weight) for name, weight in weights if weight]
        served = [
            (one, weight) for one, weight in found if one and not one.definition.split and self._serves(one, None)
        ]
        return [(one, weight) for one, weight in served if one.profile.kind == served[0][0].profile.kind]

    def fallbacks(self, model: ServedModel) -> list[ServedModel]:
        found = [self._lookup(name) or self._pass_through(name, None) for name in model.definition.fallbacks]
        return [
            other
            for other in found
            if other and other is not model and self._serves(other, None) and other.profile.kind == model.profile.kind
        ]

    def reached_from(self, model: ServedModel) -> list[ServedModel]:
        """Every model that may serve a request for this one."""
        shares = [share for share, _ in self.shares(model)]
        named = [model, *shares, *(other for one in (model, *shares) for other in self.fallbacks(one))]
        return [plain for one in named for plain in [share for share, _ in self.shares(one)] or [one]]

    def _serves(self, model: ServedModel, allowed: Allowed) -> bool:
        is_served = model.definition.enabled and model.name not in self.withdrawn and model.visible_to(allowed)
        return is_served and not (model.definition.split and not self.shares(model))

    def _lookup(self, name: str) -> ServedModel | None:
        if len(name) > MAX_NAME_LENGTH:
            return None
        for spelling in (name, name.replace("--", "/")):
            if model := self._aliases.get(spelling) or self._models.get(spelling):
                return model
        if name in self._names.long_names:
            return self._models[self._names.long_names[name]]
        if name in self._names.withheld:
            return None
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
        self._names = name_models(self._settings, self.listings, self._endpoints_known)
        definitions |= {name: (listed, "discovered") for name, listed in self._names.definitions.items()}
        if not self.listings and not any(definition.enabled for definition in self._settings.models):
            for name in self._families.built_in:
                definitions.setdefault(name, (ModelDefinition(name=name), "built-in"))

        known, self._models = self._models, {}
        for name, (definition, source) in definitions.items():
            model = known.get(name)  # An unchanged model keeps what it has learned.
            if model is None or (model.definition, model.source) != (definition, source):
                model = self._build(definition, source)
            model.upstreams = self._upstreams_of(definition)
            model.dates = self._dates_of(model)
            self._models[name] = model
        named = [(alias, model) for model in self._models.values() for alias in model.definition.aliases]
        self._aliases = {alias: model for alias, model in named if model.definition.enabled}
        patterns = [(alias, model) for alias, model in self._aliases.items() if any(mark in alias for mark in "*?[")]
        self._patterns = sorted(patterns, key=lambda pair: -len(pair[0]))  # The longest pattern wins.
        for model in self._models.values():
            if model.definition.split and (shares := [one for one, _ in self.shares(model)]):
                _describe_split(model, shares)

    def _check_splits(self) -> None:
        for definition in self._settings.models:
            kinds = set()
            for name in definition.split:
                share = self._lookup(name) or self._build(ModelDefinition(name=name.strip() or "?"), "unlisted")
                if share.definition.split:
                    raise ConfigError(
                        f"The split '{definition.name}' names '{name}', which is itself a split. Name a plain model; "
                        "one with another `name` can have that `model_id`."
                    )
                kinds.add(share.profile.kind)
            if len(kinds) > 1:
                raise ConfigError(f"The split '{definition.name}' mixes {' and '.join(sorted(kinds))} models.")
            if "embedding" in kinds:
                raise ConfigError(f"The split '{definition.name}' has embedding models, whose vectors would not match.")

    def _dates_of(self, model: ServedModel) -> dict[str, datetime]:
        """The definition's own dates, else the earliest that any of its upstreams lists."""
        identity = _identity(model.definition)
        listings = [listed for name, listed in self.listings.items() if name in (model.upstreams or [name])]
        same = [one for listed in listings for one in listed if _identity(one) == identity]
        dates = {
            name: getattr(model.definition, name) if model.source == "configured" else None
            for name in ("deprecated_at", "retires_at")
        }
        for name, own in dates.items():
            dates[name] = own or min(filter(None, (getattr(one, name) for one in same)), default=None)
        return {name: date for name, date in dates.items() if date}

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
        """A sentence for each fallback, share of a split or media model that names no model."""
        return [
            f"The model '{definition.name}' {verb} '{name}', which is not in the list of models."
            for definition in self._settings.models
            for verb, names in (
                ("falls back to", definition.fallbacks),
                ("splits its traffic with", definition.split),
                ("sends media to", [definition.media_model] if definition.media_model else []),
            )
            for name in names
            if not (self._lookup(name) or self._settings.allow_unlisted_models)
        ]


def _describe_split(split: ServedModel, shares: list[ServedModel]) -> None:
    """A split is listed with what all of its models can do, since a client may get any of them."""
    profiles = [share.profile for share in shares]
    common = {
        "context": min(filter(None, (one.context for one in profiles)), default=None),
        "max_output": min(filter(None, (one.max_output for one in profiles)), default=None),
        "tools": all(one.tools for one in profiles),
        "reasoning": all(one.reasoning for one in profiles),
        "media": [kind for kind in profiles[0].media if all(kind in one.media for one in profiles)],
        "external": any(share.is_external for share in shares),
    }
    split.profile = profiles[0].model_copy(update=common)


def _alias_advice(name: str, models: list[str]) -> str:
    model, alias = (
        text if re.fullmatch(r"[a-zA-Z][\w./]*-[\w./-]*", text) else json.dumps(text) for text in (models[0], name)
    )
    line = f"- {{name: {model}, aliases: [{alias}]}}"
    return f" To serve it with one of them, add a line like `{line}` under `models` in the proxy's config."


def _identity(definition: ModelDefinition) -> str:
    return definition.endpoint_id or definition.model_id or definition.name
