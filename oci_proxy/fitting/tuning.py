"""Fits tuning options to a model, and learns from what OCI refuses."""

import re
from math import ceil
from typing import Any

from oci_proxy.core import estimate
from oci_proxy.core.conversation import EFFORTS, Conversation, Json
from oci_proxy.core.errors import BadRequest, Fault, UpstreamError
from oci_proxy.formats.base import ChatFormat
from oci_proxy.formats.errors import CONTEXT_OVERFLOW, TOO_FEW_CHOICES
from oci_proxy.settings import Profile

DROPPED = "dropped"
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
_NOT_TUNING = ("logprobs", "web_search_options")
_LIMITS = ("max_tokens", "max_completion_tokens")
_BUDGET_EFFORTS = ((1760, "low"), (16448, "medium"))
_MIN_OUTPUT_DIVISOR = 32  # The answer always gets at least this share of the context: one part in 32.
_TEMPLATE_TOKENS = 128  # A model's chat template may add this many tokens to any prompt.
_NUMBER = r"(-?[0-9][0-9,]{0,12}(?:\.[0-9]+)?)"
_REFUSAL = r"(?i)(?:not|n't) (?:support|allow|accept|permit)|unsupported|only the default|unknown|unrecognized"
_ANY_VALUE = (
    r"(?i)unsupported.parameter|(?:parameter|argument)(?: is)? not supported|support parameter|only the default"
)
_MAX_REFUSED_VALUES = 32  # A profile remembers this many values that its model has refused.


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
    limit = _output_limit(options.pop("max_tokens", None), conversation, profile, adjusted)

    for name, value in list(options.items()):
        unknown_tier = name == "service_tier" and value not in ("default", "priority")
        emulated = name == "stop" and conversation.needs_matched_stop
        refused = name in profile.refused or _setting(name, value) in profile.refused
        if refused or name not in chat_format.options or unknown_tier or emulated:
            if name in _NOT_TUNING:
                raise BadRequest(f"'{name}' is not supported by {model_name}.", name, "unsupported_parameter")
            del options[name]
            if value != _OPENAI_DEFAULTS.get(name):
                adjusted[name] = "emulated" if name == "stop" else DROPPED
        elif name in profile.ranges and type(value) in (int, float):
            low, high = profile.ranges[name]
            if not low <= value <= high:
                bound = low if value < low else high
                options[name] = int(bound) if bound == int(bound) else bound
                adjusted[name] = str(options[name])

    # Thinking counts against the output limit, and the answer needs room too.
    if options.get("thinking_budget", 0) >= limit:
        options["thinking_budget"] = max(1, limit // 2)
        adjusted["thinking_budget"] = str(options["thinking_budget"])

    renamed = profile.limit_field == "maxCompletionTokens" and "max_completion_tokens" in chat_format.options
    options["max_completion_tokens" if renamed else "max_tokens"] = limit
    return options


def _setting(name: str, value: Any) -> str:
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


def _output_limit(asked: int | None, conversation: Conversation, profile: Profile, adjusted: dict[str, str]) -> int:
    if asked and not profile.clamp_output:
        return asked
    limit = min(asked or profile.default_output, profile.max_output or 2**31 - 1)
    # The prompt and the limit must fit the context together. The count is rough, so some room is always left.
    if profile.context and limit > (minimum := profile.context // _MIN_OUTPUT_DIVISOR):
        prompt = estimate.input_tokens(conversation, cautious=True) + _TEMPLATE_TOKENS
        limit = min(limit, max(minimum, 1, profile.context - prompt))
    if asked and limit < asked:
        adjusted["max_tokens"] = str(limit)
    return limit


def learn(error: UpstreamError, sent: Json, chat_format: ChatFormat, profile: Profile) -> Profile | None:
    """A profile under which OCI may accept the request that it just refused, if the refusal suggests one."""
    if error.code == TOO_FEW_CHOICES:
        return profile.model_copy(update={"max_choices": 1})
    if error.fault is not Fault.REQUEST:
        return None
    text = f"'{error.param or ''}' {error.code} {error.message}"
    if error.code == CONTEXT_OVERFLOW:
        change = _smaller_context(text, profile)
    else:
        name = _named_option(text, sent, chat_format)
        change = _change(name, sent[name], text, profile) if name and name not in _NOT_TUNING else None
    return profile.model_copy(update=change) if change else None


def note_learned_limit(sent: Json, known: Profile, tried: Profile, adjusted: dict[str, str]) -> None:
    """Report an output limit that a retry changed, even to a client that set no limit."""
    if (known.max_output, known.context) != (tried.max_output, tried.context):
        adjusted["max_tokens"] = str(sent.get("max_tokens") or sent["max_completion_tokens"])
    elif known.limit_field != tried.limit_field:
        adjusted.setdefault("max_tokens", "renamed")


def _smaller_context(text: str, profile: Profile) -> Json | None:
    """The context size that the error states, if the prompt fits in it and only the output limit overflowed."""
    context = int(_bound(text, "maximum context length is") or 0)
    prompt = re.search(r"\b([0-9]{1,9}) (?:in the messages|in your prompt|input tokens)", text)
    fits = prompt and int(prompt[1]) < context - context // _MIN_OUTPUT_DIVISOR
    return {"context": context} if fits and profile.clamp_output and context < (profile.context or 2**31) else None


def _named_option(text: str, sent: Json, chat_format: ChatFormat) -> str | None:
    """The option that the message mentions first, under OCI's name for it or the vendor's."""
    places = {}
    for name in sent:
        spellings = f"{name}|{chat_format.options[name]}" + ("|max.?(?:output.?)?tokens" if name in _LIMITS else "")
        # A short name is also a common word, so it counts only when it is quoted or introduced.
        lead = r"(?:['\"`]|(?:parameter|argument|model):? )" if name in ("n", "stop", "seed", "prediction") else r"\b"
        if found := re.search(rf"{lead}(?:{spellings})\b", text, re.IGNORECASE):
            places[name] = found.start()
    return min(places, key=places.__getitem__, default=None)


def _change(name: str, value: Any, text: str, profile: Profile) -> Json | None:
    lowest, highest = _stated_range(text)
    refused = name == "stop" or re.search(_REFUSAL, text)
    if name in _LIMITS:
        if highest and 1 <= highest < value:
            return {"max_output": int(highest)} if profile.clamp_output else None
        return {"limit_field": "maxCompletionTokens" if name == "max_tokens" else "maxTokens"} if refused else None
    if name == "n":
        return {"max_choices": 1}
    if type(value) in (int, float):
        low, high = profile.ranges.get(name, (float("-inf"), float("inf")))
        if highest is not None and value > highest:
            return {"ranges": profile.ranges | {name: (low, highest)}}
        if lowest is not None and value < lowest:
            return {"ranges": profile.ranges | {name: (lowest, high)}}
    if name == "reasoning_effort" and re.search(rf"(?i)\b{value}\b|unsupported[_ ]value|invalid value", text):
        if others := [effort for effort in profile.efforts or EFFORTS if effort != value]:
            return {"efforts": others}
        return {"refused": [*profile.refused, name]}
    if not refused:
        return None
    if name == "stop" or re.search(_ANY_VALUE, text):  # The proxy can apply stop sequences itself.
        return {"refused": [*profile.refused, name]}
    # The fault may lie in this client's value, so only that value is refused and other clients keep the parameter.
    stale = [entry for entry in profile.refused if "=" in entry][: 1 - _MAX_REFUSED_VALUES]
    return {"refused": [*(entry for entry in profile.refused if entry not in stale), _setting(name, value)]}


def _stated_range(text: str) -> tuple[float | None, float | None]:
    if span := re.search(rf"(?i)(?:between|from) {_NUMBER}(?: \(inclusive\))? (?:and|to) {_NUMBER}( \(excl)?", text):
        lowest, highest = (float(number.replace(",", "")) for number in span.group(1, 2))
        return lowest, ceil(highest) - 1 if span[3] else highest
    return (
        _bound(text, "minimum(?: value)?(?: of| is)?|at least|greater than or equal to|>="),
        _bound(text, "maximum(?: value)?(?: of| is)?|at most|less than or equal to|no more than|up to|<="),
    )


def _bound(text: str, phrases: str) -> float | None:
    found = re.search(rf"(?i)(?:{phrases}):? ?{_NUMBER}", text)
    return float(found[1].replace(",", "")) if found else None
