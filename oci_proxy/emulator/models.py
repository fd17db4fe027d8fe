"""What each model takes and how it answers, and the switches for behaviour that is not known for sure."""

from dataclasses import dataclass, field, fields, replace
from hashlib import sha256
from typing import Any, Literal, Self

from oci_proxy.emulator.errors import ApiError, Json, from_google

NEVER_ON_DEMAND = "1970-01-01T00:00:00.000Z"


def _switch(effect: str) -> Any:
    return field(default=False, metadata={"effect": effect})


def _strict(effect: str) -> Any:
    """A switch that refuses requests, by a rule that the proxy must cope with."""
    return field(default=False, metadata={"effect": effect, "strict": True})


@dataclass(slots=True)
class Switches:
    """Things that OCI may or may not do. All are off by default."""

    ignore_unknown_keys: bool = _switch("Unknown keys in a request are ignored.")
    tiny_default_limit: bool = _switch("Every format stops at 20 tokens when no limit is sent, as COHERE does.")
    long_thinking: bool = _switch("Reasoning takes 600 tokens, so small limits give empty answers.")
    no_done: bool = _switch("GENERIC streams end without [DONE].")
    single_newline: bool = _switch("Events are separated by one line feed.")
    finish_carries_delta: bool = _switch("A GENERIC finish event carries the last text or tool fragment.")
    whole_calls: bool = _switch("Every vendor streams each tool call in one event.")
    repeat_calls: bool = _switch("Llama calls its tool again after each result.")
    bearer_refuses_tools: bool = _switch("Tools are refused under a bearer key.")
    strict_images: bool = _strict("Every model refuses a bare web address as media, and any detail but AUTO.")
    schema_excludes_tools: bool = _strict("Gemini and Cohere refuse a JSON format beside tools, as their own APIs do.")
    cohere_stays_open: bool = _switch("Cohere streams stay open after their last event.")
    cohere_v2_done: bool = _switch("COHEREV2 streams end with [DONE].")
    grok_refuses_stop: bool = _strict("Non-reasoning Grok refuses stop too.")
    gemini_call_ids: bool = _switch("Gemini's tool calls have ids and share one event.")
    gemini_counts_reasoning: bool = _switch("Gemini's completionTokens include its reasoning.")
    gemini_refuses_low_effort: bool = _strict("Gemini refuses the efforts NONE and LOW.")
    gemini_needs_text: bool = _strict("Gemini fails on any message without text, not only on an empty text part.")
    gemini_strict_schemas: bool = _strict("Gemini takes only Google's schema fields, types and enums, in output too.")
    gemini_not_found: bool = _switch("Gemini models are listed but answer with Google's NOT_FOUND.")
    embed_truncates: bool = _switch("Without truncate, an overlong embedding input is cut and not refused.")
    strict_tool_schemas: bool = _strict("Tools need one object at the top, whole references, and items for arrays.")
    strict_output_schemas: bool = _strict("GPT and Cohere need one object at the top of an output schema.")
    gpt_tools_need_no_effort: bool = _strict("GPT-5.4 takes tools only with no effort, or the effort NONE.")
    vendor_ranges: bool = _strict("A topP of 0 is refused, and on Gemini so are penalties and a seed past 32 bits.")
    grok_refuses_with_403: bool = _strict("Grok refuses unsafe content with a 403, as its own API does.")
    sglang_overflow: bool = _strict("Llama, gpt-oss and imported models report a full context in SGLang's words.")
    results_in_order: bool = _strict("Every model wants a result for each call, at once and in order, as Grok does.")
    object_arguments: bool = _strict("The arguments of an earlier call must be a JSON object.")
    strict_call_ids: bool = _strict("Call ids must be unique, and on GPT at most 40 characters long.")
    strict_names: bool = _strict("Grok takes a name only on a user message, and GPT only a plain one.")
    one_system_message: bool = _strict("An imported model takes one system message, at the start.")
    calls_need_tool_support: bool = _strict("A model without tools refuses calls in the history too.")
    gemini_call_order: bool = _strict("Gemini takes a call only directly after a user message or a result.")
    strict_media_types: bool = _strict("Every vendor but Meta refuses rare media types, such as TIFF or Word.")
    responses_denied: bool = _switch("The Responses endpoint answers 404, as it does when the policy leaves it out.")
    multi_agent_on_plain_route: bool = _switch("Multi-agent Grok answers only on /v1/responses.")
    strict_search_options: bool = _strict("A web search refuses a context size, a location and external_web_access.")
    search_without_sources: bool = _switch("A search lists no sources, so only citations name its pages.")
    x_search_as_custom_call: bool = _switch("A search of X is reported as a call to a custom tool.")
    grok_output_omits_reasoning: bool = _switch("On the Responses endpoint, Grok's output_tokens omit its reasoning.")
    quoted_stream_error: bool = _switch("A Responses stream ends with an error in single quotes, which is not JSON.")
    mcp_server_down: bool = _switch("Every MCP server fails, with a 424.")
    speech_refuses_speed: bool = _strict("Speech refuses a speed.")
    wav_without_lengths: bool = _switch("A WAV file's length fields hold 0xFFFFFFFF.")

    @classmethod
    def strict(cls) -> Self:
        """Every doubtful rule about what a request may hold, switched on."""
        return cls(**{switch.name: True for switch in fields(cls) if switch.metadata.get("strict")})


@dataclass(frozen=True, slots=True)
class Model:
    """A model that the emulator serves: what it accepts, and how it answers."""

    name: str
    vendor: str = "meta"
    """Picks the stream shapes and the wording of errors."""
    kind: Literal["chat", "embed", "rerank", "speech"] = "chat"
    formats: tuple[str, ...] = ("GENERIC",)
    version: str = "1.0.0"
    context: int = 128_000
    max_output: int = 4096
    media: tuple[str, ...] = ()
    """The part types that it takes besides TEXT."""
    max_images: int | None = None
    tools: bool = True
    tools_as_text: bool = False
    reasoning: Literal["none", "shown", "hidden", "on_request"] = "none"
    efforts: tuple[str, ...] = ()
    refuses: tuple[str, ...] = ()
    """Request fields that are a 400 whatever their value."""
    fixed_sampling: bool = False
    dimensions: tuple[int, ...] = ()
    """Embedding widths, the default first."""
    deprecated: str | None = None
    retired: str | None = None
    """When it left on-demand serving. It stays in the list."""
    endpoint_id: str | None = None
    origin: Literal["base", "custom", "imported"] = "base"
    base: str | None = None
    """The model that a custom one was tuned from."""


def ocid(kind: str, region: str, name: str) -> str:
    return f"ocid1.{kind}.oc1.{region}.emulator{sha256(name.encode()).hexdigest()[:24]}"


def model_ocid(model: Model, region: str) -> str:
    return ocid("generativeaiimportedmodel" if model.origin == "imported" else "generativeaimodel", region, model.name)


def default_models(region: str) -> dict[str, Model]:
    image, three_efforts, penalties = ("IMAGE",), ("LOW", "MEDIUM", "HIGH"), ("presencePenalty", "frequencyPenalty")
    all_efforts = ("NONE", "MINIMAL", *three_efforts)
    llama = Model("meta.llama-3.3-70b-instruct")
    oss = Model("openai.gpt-oss-120b", "openai", max_output=128_000, reasoning="shown", efforts=three_efforts)
    oss = replace(oss, media=image)  # It accepts images, although it cannot see them.
    gpt = Model("openai.gpt-5.4", "openai", context=400_000, max_output=128_000, media=image, refuses=("maxTokens",))
    gpt = replace(gpt, reasoning="on_request", efforts=all_efforts)
    gpt5 = replace(gpt, name="openai.gpt-5", reasoning="hidden", efforts=all_efforts[1:], fixed_sampling=True)
    grok = Model("xai.grok-4.3", "xai", context=1_000_000, max_output=131_072, media=image, reasoning="hidden")
    grok = replace(grok, efforts=three_efforts, refuses=(*penalties, "stop"))
    grok420 = replace(grok, efforts=(), refuses=(*grok.refuses, "reasoningEffort"))
    quick_grok = replace(grok420, reasoning="none", refuses=(*penalties, "reasoningEffort"))
    gemini = Model("google.gemini-2.5-flash", "google", context=1_048_576, max_output=65_536, reasoning="hidden")
    gemini = replace(gemini, media=("IMAGE", "AUDIO", "VIDEO", "DOCUMENT"), efforts=all_efforts)
    command = Model("cohere.command-a-03-2025", "cohere", "chat", ("COHERE", "COHEREV2"), "1.0", 256_000, 4000)
    command_v2 = replace(command, formats=("COHEREV2",))
    embed = Model("cohere.embed-v4.0", "cohere", "embed", (), "4.0", media=image, dimensions=(1536, 1024, 512, 256))
    embed3 = replace(embed, version="3.0", context=512, media=(), dimensions=(1024,))
    rerank = Model("cohere.rerank-v4.0-fast", "cohere", "rerank", (), "4.0")

    def dedicated(model: Model, name: str, **changes: Any) -> Model:
        endpoint_id = f"ocid1.generativeaiendpoint.oc1.{region}.{''.join(filter(str.isalnum, name))}"
        return replace(model, name=name, retired=NEVER_ON_DEMAND, endpoint_id=endpoint_id, **changes)

    models = [
        llama,
        replace(llama, name="meta.llama-4-maverick-17b-128e-instruct-fp8", context=512_000, media=image),
        replace(llama, name="meta.llama-4-scout-17b-16e-instruct", context=192_000, media=image),
        replace(llama, name="meta.llama-3.2-90b-vision-instruct", media=image, max_images=1),
        oss,
        replace(oss, name="openai.gpt-oss-20b"),
        replace(gpt, name="openai.gpt-4.1", max_output=32_768, reasoning="none", efforts=(), refuses=()),
        *(replace(gpt5, name=f"openai.gpt-5{size}") for size in ("", "-mini", "-nano")),
        gpt,
        grok,
        *(replace(grok, name=f"xai.grok-{version}", context=500_000) for version in ("4.6", "4.7")),
        *(replace(grok420, name=f"xai.grok-4.20{date}-reasoning") for date in ("", "-0309")),
        *(replace(quick_grok, name=f"xai.grok-4.20{date}-non-reasoning") for date in ("", "-0309")),
        replace(grok420, name="xai.grok-4.20-multi-agent", formats=()),
        replace(grok420, name="xai.grok-4", context=256_000, deprecated="2026-05-15T00:00:00.000Z"),
        gemini,
        replace(gemini, name="google.gemini-2.5-pro"),
        replace(gemini, name="google.gemini-2.5-flash-lite", reasoning="on_request"),
        command,
        replace(command_v2, name="cohere.command-a-vision", context=128_000, media=image, tools=False),
        embed,
        replace(embed3, name="cohere.embed-english-v3.0"),
        replace(embed3, name="cohere.embed-multilingual-v3.0"),
        replace(embed3, name="cohere.embed-english-light-v3.0", dimensions=(384,)),
        rerank,
        Model("xai.grok-tts", "xai", "speech", ()),
        replace(rerank, name="cohere.rerank-v3.5", version="3.5", retired=NEVER_ON_DEMAND),
        replace(llama, name="meta.llama-3.1-405b-instruct", retired="2025-01-01T00:00:00.000Z"),
        replace(command, name="cohere.command-r-08-2024", formats=("COHERE",), retired="2025-01-01T00:00:00.000Z"),
        dedicated(command_v2, "cohere.command-a-reasoning", reasoning="shown", max_output=32_000),
        dedicated(command, "tuned-command", formats=("COHERE",), origin="custom", base="cohere.command-r-08-2024"),
        dedicated(llama, "lora-llama", origin="custom", base=llama.name),
        dedicated(llama, "imported-qwen", vendor="qwen", context=32_768, origin="imported", tools_as_text=True),
    ]
    return {model.name: model for model in models}


def find_model(models: dict[str, Model], serving_mode: Json, region: str, switches: Switches) -> Model:
    if serving_mode["servingType"] == "DEDICATED":
        key = serving_mode["endpointId"]
        model = next((model for model in models.values() if model.endpoint_id == key), None)
    else:
        key = serving_mode["modelId"]
        model = models.get(key) or next((model for model in models.values() if model_ocid(model, region) == key), None)
        if model and model.retired:
            raise ApiError("Hostname is null" if model.endpoint_id else f"Entity with key {key} not found", 404)
    if model is None:
        raise ApiError(f"Entity with key {key} not found", 404)
    if model.vendor == "google" and switches.gemini_not_found:
        raise from_google(f"Publisher Model `projects/emulator/locations/us-central1/models/{key}` not found.", 404)
    return model
