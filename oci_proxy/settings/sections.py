"""The nested parts of the settings, other than models."""

import hashlib
import re
import secrets
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)

from oci_proxy.core.errors import needs_extra
from oci_proxy.settings.addresses import origin, split_url
from oci_proxy.settings.base import Section, SettingError, coerce
from oci_proxy.settings.key_checks import why_not_a_key
from oci_proxy.settings.quotas import Priority

MIB = 1024 * 1024


def is_one_line(name: str) -> bool:
    """Python calls the joiners of Persian and of emoji unprintable, and the spaces of French and Japanese too."""
    return re.sub("[\u200c\u200d\u00a0\u202f\u3000]", "", name).isprintable()


def new_key() -> str:
    return f"sk-{secrets.token_hex(24)}"


class Budget(Section):
    """A cap on the tokens or spending of a key or team in a period."""

    period: Literal["daily", "monthly"] = "monthly"
    """When the budget starts afresh, in UTC."""
    tokens: PositiveInt | None = None
    """Input plus output tokens in a period."""
    cost: PositiveFloat | None = None
    """Money in a period, in the currency of `prices`."""

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("needs `tokens` or `cost`")
        return self


class Allowance(Section):
    """What a key or a team may use, and how much."""

    noun: ClassVar[str]

    name: str
    """Shown in usage and metrics, and given as a key's `team`."""
    models: list[str] | None = None
    """Names or patterns of the models that it may see and use. Default: all."""
    upstreams: list[str] | None = None
    """Names of the only upstreams that its requests may reach. Default: all."""
    external_models: bool = True
    """False bars the models that run outside OCI, such as Grok and Gemini."""
    requests_per_minute: PositiveInt | None = None
    """Max requests in a minute."""
    tokens_per_minute: PositiveInt | None = None
    """Max input plus output tokens in a minute."""
    max_concurrent: PositiveInt | None = None
    """Max requests in flight at once."""
    budget: Budget | None = None
    """A daily or monthly cap."""

    @property
    def owner(self) -> str:
        """What its limits, budget and stored data follow. In the config that is its name."""
        return self.name

    @field_validator("upstreams")
    @classmethod
    def _names_an_upstream(cls, names: list[str] | None) -> list[str] | None:
        if names == []:
            raise ValueError("is empty, so no request could be served. Name an upstream, or remove it to allow all")
        return names


class Team(Allowance):
    """Limits, a budget and models that several keys share."""

    noun = "team"

    share_cache: bool = False
    """Lets its keys be answered from one another's entries in the cache."""

    @field_validator("name")
    @classmethod
    def _is_one_line(cls, name: str) -> str:
        if not (name and is_one_line(name)) or len(name) > 100:
            raise ValueError("must be one line of 1 to 100 characters")
        return name


class _Credential(Section):
    """The fields that come first in a key's entry."""

    name: str = ""
    key: SecretStr | None = None
    """The key itself. Give this or `key_hash`."""
    key_hash: str | None = None
    """`sha256:` and the key's hash in hex, as `oci-proxy keys new` prints it."""


class ApiKey(Allowance, _Credential):
    """A client's key, with what it may use and how much."""

    noun = "key"

    name: str = ""
    """Shown in logs, usage and metrics. Default: `key-` and the start of the key's hash."""
    team: str | None = None
    """The name of its team, whose limits, budget and models apply as well as its own."""
    priority: Priority = "normal"
    """Who goes first when OCI's quota or the places in flight run short."""
    vector_stores: list[str] = []
    """Ids of the OCI vector stores that its `file_search` tool may name. Default: none."""
    expires: datetime | None = None
    """The date or time from which it is refused; UTC unless it names a zone."""
    admin: bool = False
    """May read metrics and the console's data, and withdraw models."""

    verbatim = ("key",)

    @property
    def digest(self) -> bytes:
        """The key's SHA-256, by which it is compared."""
        if self.key is not None:
            return hashlib.sha256(self.key.get_secret_value().encode()).digest()
        return bytes.fromhex((self.key_hash or "").removeprefix("sha256:"))

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"key_hash" if text.startswith("sha256:") else "key": text}

    @field_validator("key", mode="before")
    @classmethod
    def _is_meant_as_a_key(cls, written: Any) -> Any:
        key = coerce(SecretStr, written)
        # The text as written knows the folder that a relative path starts from.
        if isinstance(key, str) and (problem := why_not_a_key(written if isinstance(written, str) else key)):
            raise ValueError(problem)
        return key

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.key is None) == (self.key_hash is None):
            raise ValueError("needs either `key` or `key_hash`, and not both")
        if self.key is not None and not (self.key and self.key.get_secret_value().isprintable()):
            raise SettingError("must be one line of text, and not empty. `oci-proxy keys new NAME` makes a key", "key")
        if self.key_hash is not None and not re.fullmatch(r"(sha256:)?[0-9a-fA-F]{64}", self.key_hash):
            raise SettingError("must be `sha256:` and 64 hex digits, as `oci-proxy keys new` prints it", "key_hash")
        if not is_one_line(self.name) or len(self.name) > 100:
            raise SettingError("must be one line of at most 100 characters", "name")
        self.name = self.name or f"key-{self.digest.hex()[:8]}"
        return self


class UpstreamSettings(Section):
    """One OCI region and compartment, and the credentials for it."""

    name: str = ""
    """Shown in logs and headers. Default: the region, else the profile, numbered if repeated."""
    auth: Literal[
        "api_key", "session_token", "instance_principal", "resource_principal", "workload_identity", "genai_key"
    ] = "api_key"
    """How to sign in to OCI."""
    config_file: Path | None = None
    """The OCI config file. Default: `OCI_CONFIG_FILE`, else `~/.oci/config`."""
    profile: str = "DEFAULT"
    """The profile in that file."""
    region: str | None = None
    """Default: the profile's or the principal's."""
    compartment_id: str | None = None
    """Default: the profile's, else its tenancy."""
    project_id: str | None = None
    """The OCID of a Generative AI project in this region. It turns on hosted tools."""
    tenancy: str | None = None
    """With `user`, `fingerprint` and a key, replaces the OCI config file."""
    user: str | None = None
    """The user's OCID."""
    fingerprint: str | None = None
    """The API key's fingerprint."""
    key_file: Path | None = None
    """The private key, in PEM."""
    key_content: SecretStr | None = None
    """The private key inline; a literal `\\n` counts as a line break."""
    pass_phrase: SecretStr | None = None
    """For an encrypted private key."""
    genai_key: SecretStr | None = None
    """The bearer key, for `auth: genai_key`."""
    endpoint: str | None = None
    """Origin for inference, such as a private endpoint or the emulator."""
    control_endpoint: str | None = None
    """Origin for listing models. Default: the region's, or `endpoint` if that is on loopback."""
    auth_endpoint: str | None = None
    """Origin where an instance principal gets its token."""
    ca_file: Path | None = None
    """Certificates to trust. Default: `REQUESTS_CA_BUNDLE`, else the SDK's."""
    weight: PositiveInt = 1
    """Its share of the requests within its priority."""
    priority: int = 0
    """Lower goes first; a higher one is used only when those fail."""

    verbatim = ("pass_phrase",)

    @field_validator("endpoint", "control_endpoint", "auth_endpoint")
    @classmethod
    def _origin(cls, url: str | None) -> str | None:
        return origin(url) if url else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not re.fullmatch(r"[\w.:@/-]{0,100}", self.name, re.ASCII):
            raise SettingError("is sent in a header, so use up to 100 ASCII letters, digits, dots and dashes", "name")
        if self.region:
            self.region = self.region.lower()
            if not re.fullmatch(r"[a-z0-9-]+", self.region):
                raise SettingError("must be a region's identifier, such as us-chicago-1", "region")
        if self.project_id and not re.fullmatch(r"ocid1\.[\w.-]+", self.project_id, re.ASCII):
            raise SettingError("must be a project's OCID, which starts with ocid1.generativeaiproject", "project_id")
        if self.genai_key and "auth" not in self.model_fields_set:
            self.auth = "genai_key"
        if self.auth == "genai_key" and not self.genai_key:
            raise SettingError("`genai_key` needs the key itself. Add `genai_key: sk-...`", "auth")
        if self.key_file and self.key_content:
            raise SettingError("give `key_file` or `key_content`, not both", "key_content")
        return self


class Limits(Section):
    """Sizes and timeouts that bound what one request or client can take."""

    request_bytes: PositiveInt = 64 * MIB
    """A request body, after decompression."""
    json_depth: int = Field(128, ge=8, le=200)
    """Levels of nesting in a request."""
    json_values: PositiveInt = 350_000
    """Values in a request, at every depth, which bound the time that parsing it takes."""
    text_bytes: PositiveInt = 20 * MIB
    """A request's strings that have many escapes or any character outside ASCII. Base64 files are not among them."""
    input_items: PositiveInt = 20_000
    """Items in the `input` of one Responses request."""
    memory_bytes: PositiveInt = 384 * MIB
    """What the requests in flight in one worker hold together; past it they wait, unread."""
    memory_wait: PositiveFloat = 120
    """Seconds that a request waits for memory before a 429."""
    schema_bytes: PositiveInt = MIB
    """A tool or output schema after inlining references; all of a request's may take four times this."""
    pdf_pages: PositiveInt = 300
    """Pages of a PDF that are turned into text, for a model that takes no documents."""
    pdf_timeout: PositiveInt = Field(30, le=3600)
    """Whole seconds for reading one PDF. The pages that were read by then are used."""
    reply_bytes: PositiveInt = 64 * MIB
    """One event from OCI, one whole reply, or the text of a stream that the proxy keeps until it ends."""
    client_buffer_bytes: PositiveInt = MIB
    """Buffered for one slow client before the read from OCI pauses."""
    in_flight: PositiveInt | None = None
    """Requests, or calls of a fan-out, in flight in one worker. Default: 512 with `thread`, 4,096 with `asyncio`."""
    queue_size: NonNegativeInt = 256
    """Requests that may wait for a place in flight."""
    queue_timeout: NonNegativeFloat = 2
    """Seconds that they wait before a 429."""
    quota_wait: NonNegativeFloat = 10
    """Seconds that a request waits for room in OCI's quota before a 429. With 0, no quota is learned."""
    long_quota_wait: NonNegativeFloat = 300
    """The same at low priority, and for each further call of a request that is partly paid for."""
    connect_timeout: PositiveFloat = 10
    """Seconds to connect to OCI."""
    silence_timeout: PositiveFloat = 300
    """Seconds that OCI may send nothing."""
    request_timeout: PositiveFloat | None = None
    """Seconds for a whole request, retries included."""
    client_send_timeout: PositiveFloat = 60
    """Seconds for a client to send its request."""
    client_read_timeout: PositiveFloat = 60
    """Seconds that a client may leave its reply unread."""
    client_idle_timeout: PositiveFloat = 620
    """Seconds that an idle client connection is kept; longer than load balancers keep theirs."""
    usage_wait: NonNegativeFloat = 2
    """Seconds to wait for usage after a stream's finish event."""
    drain_timeout: NonNegativeFloat = 120
    """Seconds that open requests get to finish on a stop."""


class Retries(Section):
    """When a failed call is tried again, and when an upstream is ejected."""

    attempts: NonNegativeInt = 2
    """Further tries of one request, after each healthy upstream has had one."""
    backoff: NonNegativeFloat = 0.25
    """Seconds before the first such try; it doubles each time, with jitter."""
    max_wait: NonNegativeFloat = 5
    """The longest wait. A longer `Retry-After` is passed to the client instead."""
    budget: NonNegativeFloat = 0.2
    """Such tries, as a share of requests."""
    eject_after: PositiveInt = 5
    """Failures in a row that eject an upstream for a model."""
    eject_seconds: PositiveFloat = 10
    """Seconds until an ejected upstream is probed; it doubles while probes fail, up to eight times."""
    hedge_after: PositiveFloat | None = None
    """Seconds with no first token before another upstream is asked as well. It can bill twice. Default: never."""


class Embeddings(Section):
    """Defaults for embedding requests."""

    input_type: Literal["search_document", "search_query", "classification", "clustering"] = "search_document"
    """Used unless the request sets one. Changing it changes the vectors."""
    truncate: Literal["none", "start", "end"] = "end"
    """Which end of an overlong input is cut; `none` refuses it."""


class StoredResponses(Section):
    """How long, and how much, of the Responses API is stored."""

    store: bool = True
    """Keep Responses API results, for `previous_response_id` and `item_reference`."""
    retention_days: PositiveFloat = 7
    """Days that a conversation is kept after its latest turn."""
    max_bytes: PositiveInt = 1024 * MIB
    """Total size; past it the oldest conversations of the key that stores most go."""


class History(Section):
    """The optional log of whole requests and replies."""

    folder: Path | None = None
    """Where to write each exchange as JSON Lines. Default: nothing is written."""
    split_by: Literal["key", "model"] = "key"
    """One file for each."""
    max_bytes: PositiveInt = 100 * MIB
    """Size at which a file is rotated."""
    keep: NonNegativeInt = 10
    """Rotated files kept for each key or model; 0 keeps all."""


class Tracing(Section):
    """OpenTelemetry traces."""

    enabled: bool = False
    """Export spans over OTLP. Needs the `otel` extra."""
    endpoint: str | None = None
    """The collector's OTLP/HTTP address. Default: from the `OTEL_EXPORTER_OTLP_*` variables."""
    capture_content: bool = False
    """Put prompts and replies in spans."""

    @field_validator("enabled")
    @classmethod
    def _has_its_extra(cls, enabled: bool) -> bool:
        try:
            if enabled:
                import_module("opentelemetry.exporter.otlp.proto.http")
        except ImportError:
            raise ValueError(needs_extra("otel")) from None
        return enabled

    @field_validator("endpoint")
    @classmethod
    def _url(cls, url: str | None) -> str | None:
        return split_url(url).geturl() if url else None
