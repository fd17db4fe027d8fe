"""The top level of the settings."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from oci_proxy.core.errors import ConfigError
from oci_proxy.settings.addresses import STORE_SCHEMES, is_loopback, listen_host, page_origin, route_prefix, split_url
from oci_proxy.settings.base import Section, SettingError, coerce
from oci_proxy.settings.cache import Cache
from oci_proxy.settings.definitions import gather
from oci_proxy.settings.files import refuse_reference, resolve_path
from oci_proxy.settings.hosted import HostedTools
from oci_proxy.settings.key_checks import ON
from oci_proxy.settings.models import ModelDefinition
from oci_proxy.settings.money import BudgetWebhook, EndUsers, Price
from oci_proxy.settings.quotas import StatedQuota
from oci_proxy.settings.sections import (
    ApiKey,
    Embeddings,
    History,
    Limits,
    Retries,
    StoredResponses,
    Team,
    Tracing,
    UpstreamSettings,
)
from oci_proxy.settings.sso import SingleSignOn
from oci_proxy.settings.storage import Batches, Files
from oci_proxy.settings.variables import PREFIX, own_variables, with_variables


class Settings(Section, BaseSettings):
    """`Settings(**values)` adds only the `OCI_PROXY_*` variables; `load_settings` reads the files too."""

    # Decoding is off because `Section` reads more than JSON, such as lists with commas.
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", enable_decoding=False, validate_default=False
    )
    verbatim = ("state", "models", "api_keys")

    host: Annotated[str, AfterValidator(listen_host)] = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8080, ge=0, le=65535)
    """The port to listen on."""
    prefixes: list[str] = ["/v1", "/api/v1"]
    """The paths under which the API answers."""
    api_keys: list[ApiKey] = []
    """Clients' keys, each a string or an entry. With none here or in the store, any is accepted, on loopback only."""
    teams: list[Team] = []
    """Groups of keys that share limits, a budget and models."""
    allow_unauthenticated: bool = False
    """With no keys, serve anyone who can reach the port."""
    cors_origins: list[Annotated[str, AfterValidator(page_origin)]] = []
    """Origins whose pages may call the API, or `*`."""
    tls_cert_file: Path | None = None
    """Serve HTTPS with this certificate chain."""
    tls_key_file: Path | None = None
    """Its private key, unless the same file holds it."""
    transport: Literal["thread", "asyncio"] = "thread"
    """How calls reach OCI: the SDK's client in threads, or aiohttp's."""
    workers: PositiveInt = 1
    """Processes that share the port."""
    enable_streaming: bool = True
    """False asks OCI for whole replies, and streams them to clients in pieces."""
    stream_chunk_size: PositiveInt = 64
    """Characters in such a piece."""
    keepalive_interval: NonNegativeFloat = 15
    """Seconds of silence on a stream before a keep-alive; 0 sends none."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least level that is logged."""
    log_format: Literal["auto", "json", "console"] = "auto"
    """`auto` is readable on a terminal and JSON elsewhere."""
    log_responses: bool = False
    """Log replies and the text of OCI's errors, both of which can quote prompts."""
    expose_internal_errors: bool = False
    """Tell clients what an unexpected failure was."""
    state: str | None = None
    """A SQLite file, or a `redis://` URL. Default: `state.db` in systemd's or the user's state folder."""
    state_required: bool = False
    """While the store is down, refuse every request with a 503 instead of going on under local limits."""
    upstreams: list[UpstreamSettings] = Field(default_factory=lambda: [UpstreamSettings(name="default")], min_length=1)
    """The pool. Default: the `DEFAULT` profile of `~/.oci/config`."""
    balancing: Literal["round_robin", "least_busy"] = "round_robin"
    """How an upstream is chosen within a priority."""
    conversation_affinity: bool = True
    """Keep a conversation that names itself on one upstream, where its prompt may be cached."""
    quotas: list[StatedQuota] = []
    """OCI's limits, where they are known. The others are learned from its 429s."""
    discovery: bool = True
    """List each upstream's models and dedicated endpoints."""
    discovery_interval: PositiveFloat = 3600
    """Seconds between listings."""
    discovery_wait: NonNegativeFloat = 3
    """Seconds that start-up waits for the first listing."""
    allow_unlisted_models: bool = False
    """Send a model name that is not in the list to OCI as it is."""
    models: list[ModelDefinition] = []
    """Each entry is a definition, or the path of a file or folder of them."""
    prices: dict[str, Price] = {}
    """By model name or pattern, for cost in usage and budgets."""
    metrics_port: int | None = Field(None, ge=0, le=65535)
    """Also serve `/metrics`, with no key, on this port."""
    metrics_host: Annotated[str, AfterValidator(listen_host)] = "127.0.0.1"
    """The address for that port."""
    sso: SingleSignOn = Field(default_factory=SingleSignOn)
    limits: Limits = Field(default_factory=Limits)
    retries: Retries = Field(default_factory=Retries)
    embeddings: Embeddings = Field(default_factory=Embeddings)
    responses: StoredResponses = Field(default_factory=StoredResponses)
    end_users: EndUsers = Field(default_factory=EndUsers)
    budget_webhook: BudgetWebhook = Field(default_factory=BudgetWebhook)
    cache: Cache = Field(default_factory=Cache)
    files: Files = Field(default_factory=Files)
    batches: Batches = Field(default_factory=Batches)
    hosted_tools: HostedTools = Field(default_factory=HostedTools)
    history: History = Field(default_factory=History)
    tracing: Tracing = Field(default_factory=Tracing)

    @property
    def in_flight_limit(self) -> int:
        return self.limits.in_flight or (512 if self.transport == "thread" else 4096)

    def check_exposure(self) -> None:
        """Refuses to let strangers spend the tenancy's money by accident."""
        if not (self.api_keys or self.sso.issuer or self.allow_unauthenticated or is_loopback(self.host)):
            raise ConfigError(
                f"host: {self.host} can be reached from other machines, and no api_keys are set. Add a key "
                "(`oci-proxy keys create NAME`, or `oci-proxy keys new NAME` for one in the config), listen on "
                "127.0.0.1, or set `allow_unauthenticated: true`."
            )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        environment = cast(EnvSettingsSource, env_settings)
        return init_settings, with_variables(environment, own_variables(environment))

    @field_validator("prefixes")
    @classmethod
    def _normalise_prefixes(cls, prefixes: list[str]) -> list[str]:
        if not prefixes:
            raise ValueError("needs at least one path, such as /v1")
        return list(dict.fromkeys(map(route_prefix, prefixes)))

    @field_validator("api_keys", mode="before")
    @classmethod
    def _is_not_a_switch(cls, keys: Any) -> Any:
        if isinstance(keys, str | int) and re.fullmatch(ON, str(keys).strip()):
            raise ValueError("takes the keys themselves, and is no switch. `oci-proxy keys new NAME` makes one")
        return coerce(list[ApiKey], keys)

    @field_validator("api_keys")
    @classmethod
    def _keys_differ(cls, keys: list[ApiKey]) -> list[ApiKey]:
        digests: dict[bytes, int] = {}
        names: dict[str, int] = {}
        for index, key in enumerate(keys):
            if (first := digests.setdefault(key.digest, index)) != index:
                raise SettingError(f"is the same key as api_keys[{first}]. Keep one", index)
            if (first := names.setdefault(key.name, index)) != index:
                raise SettingError(f"is also the name of api_keys[{first}]. Rename one", index, "name")
        return keys

    @field_validator("state", mode="before")
    @classmethod
    def _path_or_url(cls, state: Any) -> Any:
        if not isinstance(state, str | Path):
            return state
        text = str(state).strip()
        refuse_reference(text)
        scheme, slashes, rest = text.partition("://")
        if scheme.lower() in STORE_SCHEMES and slashes:
            return f"{split_url(text, STORE_SCHEMES).scheme}://{rest}"
        if slashes or text.lower().startswith(tuple(f"{name}:" for name in STORE_SCHEMES)):
            raise ValueError("must be a file's path, or a URL such as redis://host:6379")
        return str(resolve_path(state)) if text else None

    @field_validator("upstreams")
    @classmethod
    def _name_upstreams(cls, upstreams: list[UpstreamSettings]) -> list[UpstreamSettings]:
        for index, upstream in enumerate(upstreams):
            if not upstream.name:
                name = upstream.region or re.sub(r"[^a-z0-9_.]+", "-", upstream.profile.lower())
                taken = any(other.name == name for other in upstreams)
                upstreams[index] = upstream.model_copy(update={"name": f"{name}-{index + 1}" if taken else name})
            if any(other.name == upstreams[index].name for other in upstreams[:index]):
                raise SettingError("another upstream has this name. Rename one", index, "name")
        return upstreams

    @field_validator("models", mode="before")
    @classmethod
    def _gather_models(cls, entries: Any, info: ValidationInfo) -> list[ModelDefinition]:
        upstreams = info.data.get("upstreams")
        return gather(entries, upstreams and [upstream.name for upstream in upstreams])

    @model_validator(mode="after")
    def _teams_are_known(self) -> Self:
        names: dict[str, int] = {}
        for index, team in enumerate(self.teams):
            if (first := names.setdefault(team.name, index)) != index:
                raise SettingError(f"is also the name of teams[{first}]. Rename one", "teams", index, "name")
        for index, key in enumerate(self.api_keys):
            if key.team and key.team not in names:
                known = f"Choose from {', '.join(names)}, or add it" if names else "Add it"
                raise SettingError(f"names no team. {known} to `teams`", "api_keys", index, "team")
        return self

    @model_validator(mode="after")
    def _quotas_name_upstreams(self) -> Self:
        names = [upstream.name for upstream in self.upstreams]
        for index, quota in enumerate(self.quotas):
            if quota.upstream and quota.upstream not in names:
                problem = f"`{quota.upstream}` is not an upstream. Choose from {', '.join(names)}"
                raise SettingError(problem, "quotas", index, "upstream")
        return self

    @model_validator(mode="after")
    def _pins_can_be_kept(self) -> Self:
        names = [upstream.name for upstream in self.upstreams]
        for setting in ("teams", "api_keys"):
            for index, holder in enumerate(getattr(self, setting)):
                if unknown := [name for name in holder.upstreams or () if name not in names]:
                    problem = f"`{unknown[0]}` is not an upstream. Choose from {', '.join(names)}"
                    raise SettingError(problem, setting, index, "upstreams")
        pins = {team.name: team.upstreams for team in self.teams}
        for index, key in enumerate(self.api_keys):
            if key.upstreams and (allowed := pins.get(key.team or "")) and set(allowed).isdisjoint(key.upstreams):
                problem = f"has none that its team allows. Choose from {', '.join(allowed)}"
                raise SettingError(problem, "api_keys", index, "upstreams")
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for setting in ("api_keys", "teams"):
            for index, holder in enumerate(getattr(self, setting)):
                if holder.budget and holder.budget.cost and not self.prices:
                    raise SettingError("a budget in money needs `prices`. Add them", setting, index, "budget", "cost")
        if self.tls_key_file and not self.tls_cert_file:
            raise SettingError("needs its certificate. Add `tls_cert_file`", "tls_key_file")
        for name in ("tls_cert_file", "tls_key_file"):
            if (path := getattr(self, name)) and not os.path.isfile(path):
                raise SettingError(f"there is no file {path}", name)
        if self.metrics_port and self.metrics_port == self.port:
            raise SettingError("must differ from `port`, which serves /metrics to admin keys anyway", "metrics_port")
        return self
