"""How a model is defined, and what its family accepts."""

import re
import warnings
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from oci_proxy.core.hosted import HostedKind
from oci_proxy.settings.base import Section, SettingError
from oci_proxy.settings.files import parse_document, scalar, typed
from oci_proxy.settings.values import parse_number

Kind = Literal["chat", "embedding", "rerank", "speech"]
ApiFormat = Literal["generic", "cohere", "cohere_v2", "responses"]
WHOLE_PARAMETERS = ("max_tokens", "max_completion_tokens", "top_k", "seed", "dimensions")
DECIMAL_PARAMETERS = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_SPLIT_FIELDS = {"name", "split", "enabled", "description", "aliases", "fallbacks", "deprecated_at", "retires_at"}


class Profile(Section):
    """What a model accepts. Its family overrides these defaults, and its own `profile` overrides the family."""

    kind: Kind = "chat"
    """What the model does."""
    external: bool = True
    """Whether, on demand, it runs outside OCI or is not known to run inside. `external_models: false` bars it."""
    api_format: ApiFormat = "generic"
    """OCI's request format."""
    forced_call_format: ApiFormat | None = None
    """The format for a request that must force a tool call."""
    fallback_format: ApiFormat | None = None
    """The format to try when OCI says that `api_format` is wrong, for a name that moves between models."""
    context: PositiveInt | None = None
    """Context window, in tokens."""
    max_output: PositiveInt | None = None
    """Output limit; a larger request is clamped to it."""
    default_output: PositiveInt = 4000
    """The limit sent when the client sets none, since OCI's own default is tiny."""
    clamp_output: bool = True
    """False sends the client's limit as it is."""
    limit_field: Literal["maxTokens", "maxCompletionTokens"] = "maxTokens"
    """The name under which the model takes its limit."""
    max_choices: PositiveInt = 1
    """The largest `n` that one call serves; more is done by several calls."""
    refused: list[str] = []
    """Tuning parameters, by their OpenAI names, that are dropped with notice. `name=value` drops only that value."""
    refused_beside: dict[str, list[str]] = {}
    """More such parameters for requests that have `tools`, a `response_format` or another parameter, by its name."""
    effort_beside: dict[str, Literal["none", "minimal", "low", "medium", "high"]] = {}
    """The reasoning effort that must be sent with `tools` or a `response_format`."""
    ranges: dict[str, tuple[float, float]] = {}
    """Lowest and highest value of a parameter; others are clamped with notice."""
    reasoning: bool = False
    """Whether it thinks before it answers."""
    efforts: list[Literal["none", "minimal", "low", "medium", "high"]] | None = None
    """The reasoning efforts that it takes; another becomes the nearest. Default: all."""
    tools: bool = True
    """Whether it calls tools."""
    hosted_tools: list[HostedKind] = []
    """The tools that OCI runs for it, on an upstream with a `project_id`."""
    grounding: bool = False
    """Whether it may cite sources by byte offsets, as Gemini does. A stream then keeps its text to place them."""
    responses_base: Literal["/openai/v1", "/v1"] = "/openai/v1"
    """The path under which OCI's Responses endpoint serves it."""
    takes_output_text: bool = True
    """Whether that endpoint takes its earlier answers as `output_text`. If not, they are sent as `input_text`."""
    schema_with_tools: bool = True
    """Whether it takes an output schema beside tools. If not, it gives its answer by calling one more tool."""
    object_output: bool = False
    """Whether an output schema must be an object at its top. Any other is wrapped in one, and the answer unwrapped."""
    media: list[Literal["image", "audio", "video", "document"]] = ["image", "audio", "video", "document"]
    """What it takes beside text."""
    max_images: PositiveInt | None = None
    """Max images in a request."""
    media_links: bool = True
    """Whether it takes web addresses as well as `data:` URIs."""
    refused_media: list[str] = []
    """Media types, or patterns such as `application/vnd.*`, that it does not take although it takes their kind."""
    repairs: list[
        Literal["answer_calls", "pair_calls", "fill_call_text", "need_user_turn", "prompt_calls", "alternate_roles"]
    ] = []
    """The [history repairs](fitting.md#histories) that only some models need."""
    system_anywhere: bool = False
    """Whether it takes several system messages, in any place. If not, it gets one, at the start."""
    named_roles: list[Literal["system", "user", "assistant"]] = ["system", "user", "assistant"]
    """The roles whose messages may have a `name`. On others, the name goes into the text."""
    call_id_length: int = Field(64, ge=9)
    """The longest id of a tool call. A longer one is replaced."""
    think_tags: bool = True
    """Turn a leading `<think>` block into reasoning. It is off for the vendors that OCI serves on demand."""
    tool_name_characters: str = "A-Za-z0-9_-"
    """Allowed in a tool's name. Other names are changed on the way in and restored on the way out."""
    tool_name_start: str = "A-Za-z0-9_-"
    """Allowed as its first character."""
    tool_name_length: int = Field(64, ge=16)
    """Its greatest length."""
    simplify_schemas: bool = False
    """Inline references, and rewrite nullable unions, type lists and `const`."""
    schema_keywords: list[str] | None = None
    """The only keywords kept when simplifying; the others are said in words. Default: all of JSON Schema's."""
    schema_drops: list[str] = []
    """Keywords, or patterns such as `min*`, that are taken off that list."""
    typed_schemas: bool = False
    """When simplifying, give every schema one type or a bare `anyOf`, and write every enum as text."""
    schema_depth: PositiveInt = 3
    """How many times a recursive definition is inlined before it is cut off."""
    tool_call_tags: bool = False
    """Turn `<tool_call>` text into real calls."""
    voices: dict[str, str] = {}
    """For a speech model, its own voice for each of OpenAI's. Default: any name is passed on."""
    dimensions: list[int] | None = None
    """The vector widths that an embedding model offers. Default: any is passed on."""

    @field_validator("tool_name_characters", "tool_name_start")
    @classmethod
    def _character_class(cls, characters: str) -> str:
        problem = "must be the inside of a regular expression's [...], such as A-Za-z0-9_-"
        if not re.fullmatch(r"(?!\^)(\\.|[^\[\]\\])+", characters):
            raise ValueError(problem)
        try:
            with warnings.catch_warnings(action="error"):
                re.compile(f"[{characters}]")
        except (re.error, FutureWarning):
            raise ValueError(problem) from None
        return characters

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        for name, (lowest, highest) in self.ranges.items():
            if lowest > highest:
                raise SettingError("must give the lowest value first", "ranges", name)
        return self


class PromptFormat(Section):
    """Templates that turn a conversation into one raw prompt."""

    system: str
    """Template for the system message, holding `{instruction}`."""
    user: str
    """Template for a user message, holding `{instruction}`."""
    assistant: str
    """Template for an assistant message, holding `{instruction}`."""
    trailing_assistant: str = ""
    """Added at the end, to open the model's turn."""
    default_system_message: str = ""
    """Used when the request has none."""
    system_in_user: bool = False
    """The system text goes where the first user turn's template has `{system}`."""
    add_system_tags_even_if_message_is_empty: bool = False
    """Render the system template around an empty message too."""
    strip_whitespace: bool = True
    """Trim each message first."""

    verbatim = ("system", "user", "assistant", "trailing_assistant", "default_system_message")

    @model_validator(mode="after")
    def _has_placeholders(self) -> Self:
        for name in ("system", "user", "assistant"):
            if "{instruction}" not in getattr(self, name):
                raise ValueError(f"the {name} template must hold {{instruction}}")
        if self.system_in_user and "{system}" not in self.user:
            raise ValueError("with system_in_user, the user template must hold {system}")
        return self


class Guardrails(Section):
    """What OCI Guardrails looks for in a model's prompts."""

    harmful_content: Literal["allow", "block"] = "allow"
    """What to do with a prompt that OCI Guardrails finds harmful."""
    prompt_injection: Literal["allow", "block"] = "allow"
    """What to do with a prompt injection."""
    personal_data: Literal["allow", "block", "mask"] = "allow"
    """What to do with personal data."""
    personal_data_types: list[str] = ["PERSON", "EMAIL", "TELEPHONE_NUMBER", "ADDRESS"]
    """OCI's names for the kinds to look for."""
    language: str = "en"
    """The prompts' language code."""


class ModelDefinition(Section):
    """A model as clients see it, and where OCI serves it."""

    name: str
    """What clients call it."""
    model_id: str | None = None
    """OCI's name or OCID. Default: `name`. With `endpoint_id`, it only chooses the family."""
    endpoint_id: str | None = None
    """A dedicated endpoint's OCID."""
    kind: Kind | None = None
    """Default: the family's."""
    api_format: ApiFormat | None = None
    """Default: the family's."""
    enabled: bool = True
    """False hides it, even if discovery finds it."""
    description: str | None = None
    """Shown in the model list."""
    aliases: list[str] = []
    """Other names, or patterns such as `claude-*`."""
    upstreams: list[str] = []
    """Names of the upstreams that serve it. Default: all that have it."""
    fallbacks: list[str] = []
    """Models to try, in order, when no upstream can serve this one."""
    split: dict[str, NonNegativeFloat] = {}
    """Shares this name's traffic between other models, as in `{old: 90, new: 10}`."""
    deprecated_at: datetime | None = None
    """Shown in the model list. Default: OCI's date."""
    retires_at: datetime | None = None
    """Shown in the model list, and stops nothing. Default: OCI's date."""
    media_model: str | None = None
    """The model that serves a request whose newest media this one does not take, if the key may use it."""
    defaults: dict[str, Any] = {}
    """Request parameters, by their OpenAI names, used where the client sets none."""
    profile: Profile = Field(default_factory=Profile)
    """Overrides of the family's rules."""
    prompt_format: PromptFormat | Literal["disabled"] | None = None
    """For a model that wants one raw prompt; `disabled` serves completions only."""
    guardrails: Guardrails | None = None
    """Screen prompts before they reach the model."""

    verbatim = ("defaults",)

    @field_validator("defaults", mode="before")
    @classmethod
    def _read_defaults(cls, written: Any) -> Any:
        defaults = parse_document(written) if isinstance(written, str) else written
        if not isinstance(defaults, dict):
            return defaults
        return {str(name): _parameter(str(name), value) for name, value in defaults.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, names in (("name", [self.name]), ("aliases", self.aliases), ("fallbacks", self.fallbacks)):
            if not all(name and name.isprintable() for name in names):
                raise SettingError("a model's name must be one line of text, and not empty", key)
        if self.name in self.fallbacks:
            raise SettingError("a model cannot fall back to itself. Remove it from the list", "fallbacks")
        if self.split and not any(self.split.values()):
            raise SettingError("needs a model whose weight is above 0", "split")
        if self.split and (extra := sorted(self.model_dump(exclude_defaults=True).keys() - _SPLIT_FIELDS)):
            raise SettingError("does not apply to a `split`. Set it on the models that the split names", extra[0])
        if self.media_model == self.name:
            raise SettingError("must name another model", "media_model")
        if self.endpoint_id and "://" in self.endpoint_id:
            raise SettingError(
                "must be an OCID, which starts with ocid1.generativeaiendpoint, not a URL", "endpoint_id"
            )
        return self


def _parameter(name: str, value: Any) -> Any:
    """Reads a default as a number or a boolean even in quotes, unless the parameter is free text."""
    if not isinstance(value, str) or name in ("stop", "prediction"):
        return typed(value)
    if name in WHOLE_PARAMETERS + DECIMAL_PARAMETERS:
        try:
            value = str(parse_number(value, whole=name in WHOLE_PARAMETERS))
        except ValueError as error:
            raise SettingError(str(error), name) from None
    return scalar(value)
