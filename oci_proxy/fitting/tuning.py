"""Fits tuning options to a model."""

from typing import Any

from oci_proxy.core.conversation import EFFORTS, Conversation, Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.core.events import Event, Finish
from oci_proxy.fitting.output_limit import output_limit
from oci_proxy.formats.base import ChatFormat
from oci_proxy.settings import Profile

# Values that change nothing. Some models refuse a field whatever it holds, so these are never sent.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "top_k": (0, -1),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "stop": ([],),
    "logit_bias": ({},),
    "prediction": ("",),
    "parallel_tool_calls": (True,),
    "service_tier": ("auto",),
    "repetition_penalty": (1,),
    "length_penalty": (1,),
    "min_p": (0,),
    "top_a": (0,),
    "min_tokens": (0,),
    "watermark": (False,),
}
# These are OpenAI's defaults. They are sent to a model that takes them, because Cohere's defaults differ, and are
# dropped without notice for any other.
_OPENAI_DEFAULTS: Json = {"temperature": 1, "top_p": 1}
NOT_TUNING = ("logprobs", "web_search_options")
SEED_RANGE = (-(2**31), 2**31 - 1)
_BUDGET_EFFORTS = ((1760, "low"), (16448, "medium"))


def fit_options(
    wanted: Json,
    conversation: Conversation,
    model_name: str,
    profile: Profile,
    chat_format: ChatFormat,
    adjusted: dict[str, str],
) -> Json:
    """The options to send. What was changed is noted in `adjusted`."""
    options = {name: value for name, value in wanted.items() if value not in _NEUTRAL.get(name, ())}
    if not conversation.tools:
        options.pop("parallel_tool_calls", None)
    _fit_reasoning(options, profile, chat_format, adjusted)
    limit = output_limit(options.pop("max_tokens", None), conversation, profile, adjusted)

    refusals = profile.refused
    if profile.refused_beside or profile.effort_beside:
        refusals = refusals + _fit_combinations(options, conversation, profile, adjusted)

    for name, value in list(options.items()):
        unknown_tier = name == "service_tier" and value not in ("default", "priority")
        emulated = name == "stop" and conversation.needs_matched_stop
        refused = name in refusals or refusal_entry(name, value) in refusals
        if refused or name not in chat_format.options or unknown_tier or emulated:
            if name in NOT_TUNING:
                raise BadRequest(f"'{name}' is not supported by {model_name}.", name, "unsupported_parameter")
            del options[name]
            if value != _OPENAI_DEFAULTS.get(name):
                adjusted[name] = "emulated" if name == "stop" else "dropped"
        elif name in profile.ranges and type(value) in (int, float):
            low, high = profile.ranges[name]
            if not low <= value <= high:
                bound = low if value < low else high
                if name == "seed" and high - low < 2**53:  # Different seeds must stay different.
                    bound = int(low) + (value - int(low)) % int(high - low + 1)
                options[name] = int(bound) if bound == int(bound) else bound
                adjusted[name] = str(options[name])

    # Thinking counts against the output limit, and the answer needs room too.
    if options.get("thinking_budget", 0) >= limit:
        options["thinking_budget"] = max(1, limit // 2)
        adjusted["thinking_budget"] = str(options["thinking_budget"])

    renamed = profile.limit_field == "maxCompletionTokens" and "max_completion_tokens" in chat_format.options
    options["max_completion_tokens" if renamed else "max_tokens"] = limit
    return options


def features(options: Json, conversation: Conversation) -> set[str]:
    """The parts of a request that a model may refuse an option beside."""
    present = {name for name, value in options.items() if value != "none"}
    return present | {
        name for name, part in (("tools", conversation.tools), ("response_format", conversation.output)) if part
    }


def _fit_combinations(
    options: Json, conversation: Conversation, profile: Profile, adjusted: dict[str, str]
) -> list[str]:
    """Set the effort that this request's other parts demand, and return the options that they rule out."""
    present = features(options, conversation)
    demanded = next((effort for part, effort in profile.effort_beside.items() if part in present), None)
    if demanded and options.get("reasoning_effort") != demanded:
        options["reasoning_effort"] = adjusted["reasoning_effort"] = demanded
        present = features(options, conversation)
    refusals = [entry for part, entries in profile.refused_beside.items() if part in present for entry in entries]
    return [entry for entry in refusals if not (demanded and entry.startswith("reasoning_effort"))]


def report_tier(sent: str, events: list[Event]) -> list[Event]:
    """A filter that reports the service tier that was sent, where OCI's reply names none."""
    for event in events:
        if type(event) is Finish:
            event.service_tier = event.service_tier or sent
    return events


def refusal_entry(name: str, value: Any) -> str:
    """The entry of a profile's `refused` that rules out this one value of an option."""
    return f"{name}={value}".lower()[:1000]


def _fit_reasoning(options: Json, profile: Profile, chat_format: ChatFormat, adjusted: dict[str, str]) -> None:
    takes_budget = "thinking_budget" in chat_format.options and "reasoning_effort" not in profile.refused
    if "thinking_budget" in options and not takes_budget:
        budget = options.pop("thinking_budget")
        options.setdefault(
            "reasoning_effort", next((name for ceiling, name in _BUDGET_EFFORTS if budget <= ceiling), "high")
        )
    effort = options.get("reasoning_effort")
    takes_none = "reasoning_effort" not in profile.refused and "none" in (profile.efforts or EFFORTS)
    if effort == "none" and not profile.reasoning and not takes_none:
        del options["reasoning_effort"]  # The model does not reason anyway, so no notice is needed.
    elif effort and profile.efforts and effort not in profile.efforts:
        nearest = min(profile.efforts, key=lambda other: abs(EFFORTS.index(other) - EFFORTS.index(effort)))
        options["reasoning_effort"] = adjusted["reasoning_effort"] = nearest
