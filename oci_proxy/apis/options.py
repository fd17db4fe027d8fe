"""Tuning options, as OpenAI and the servers that imitate it spell them."""

from collections.abc import Callable, Mapping
from functools import partial

from oci_proxy.apis.fields import INT64, integer, invalid, number, objects, one_of, optional, strings
from oci_proxy.core.conversation import EFFORTS, Json

MAX_CHOICES = 128
# Every token is searched for every stop sequence, so their number and length are limited.
MAX_STOPS = 64
MAX_STOP_LENGTH = 1000
EXTENSION_FIELD = "oci"

# No OCI format has these. They are passed along so that fitting drops them with notice.
FOREIGN_TUNING = ("typical_p", "watermark", "repetition_penalty", "min_p", "top_a", "length_penalty", "min_tokens")
# `_reasoning` reads these, and runs only for a request that has one.
_REASONING_FIELDS = (
    *("reasoning_effort", "reasoning", "thinking", "enable_thinking"),
    *("chat_template_kwargs", "extra_body", "google"),
)
# A client may not override these, because the proxy relies on the envelope, the messages and the reply's shape.
_RESERVED = (
    *("compartmentid", "servingmode", "servingtype", "modelid", "endpointid", "apiformat"),
    *("messages", "message", "chathistory", "toolresults", "isstream", "streamoptions", "numgenerations"),
)


def read_options(body: Json) -> Json:
    """The neutral options that a request body sets."""
    limit = integer(body, "max_completion_tokens", 1)
    if limit is None and body.get("max_tokens") != -1:  # Clients of llama.cpp send -1 for "no limit".
        limit = integer(body, "max_tokens", 1)
    options: Json = {"max_tokens": limit}
    for name in filter(body.__contains__, _READERS):
        options[name] = _READERS[name](body, name)
    if not body.keys().isdisjoint(_REASONING_FIELDS):
        options |= _reasoning(body)
    for name in filter(body.__contains__, FOREIGN_TUNING):
        options[name] = body[name]
    return {name: value for name, value in options.items() if value is not None}


def read_extension(body: Json) -> Json:
    extension = optional(body, EXTENSION_FIELD, dict) or {}
    for name in extension:
        if name.lower().replace("_", "") in _RESERVED:
            raise invalid(f"{EXTENSION_FIELD}.{name}", "is set by the proxy and cannot be overridden")
    return extension


def read_stops(body: Json, key: str) -> list[str] | None:
    stops = [stop for stop in strings(body, key) if stop]
    if len(stops) > MAX_STOPS or any(len(stop) > MAX_STOP_LENGTH for stop in stops):
        raise invalid(key, f"may hold at most {MAX_STOPS} sequences of {MAX_STOP_LENGTH} characters")
    return None if body.get(key) is None else stops


def read_effort(source: Json, key: str, at: str = "") -> str | None:
    effort = one_of(source, key, (*EFFORTS, "xhigh", "max"), at)
    return "high" if effort in ("xhigh", "max") else effort


def _reasoning(body: Json) -> Json:
    """The reasoning effort and budget, from whichever vendor's fields the client uses for them."""
    effort = read_effort(body, "reasoning_effort")
    budget = None
    switch = _nested(body, "chat_template_kwargs").get("enable_thinking", body.get("enable_thinking"))
    if reasoning := _nested(body, "reasoning"):
        effort = effort or read_effort(reasoning, "effort", "reasoning")
        budget = integer(reasoning, "max_tokens", 0, at="reasoning")
    if thinking := _nested(body, "thinking"):
        kind = optional(thinking, "type", str, "thinking")
        switch = {"enabled": True, "disabled": False}.get(kind or "")  # "adaptive" leaves it to the model.
        budget = integer(thinking, "budget_tokens", 0, at="thinking")
    if google := _nested(body, "extra_body", "google", "thinking_config") or _nested(body, "google", "thinking_config"):
        budget = integer(google, "thinking_budget", -1, at="extra_body.google.thinking_config")
    if switch is False or budget == 0:
        return {"reasoning_effort": effort or "none"}
    if budget is not None and budget > 0:
        return {"reasoning_effort": effort, "thinking_budget": budget}
    return {"reasoning_effort": effort or ("medium" if switch is True else None)}


def _nested(source: Json, *keys: str) -> Json:
    for key in keys:
        found = source.get(key)
        if type(found) is not dict:
            return {}
        source = found
    return source


def _service_tier(body: Json, key: str) -> str | None:
    tier = optional(body, key, str)
    return "priority" if tier == "fast" else tier  # OpenAI has two names for this tier.


def _logit_bias(body: Json, key: str) -> Json | None:
    biases = optional(body, key, dict)
    if biases and any(type(bias) not in (int, float) for bias in biases.values()):
        raise invalid(key, "must map token ids to numbers")
    return biases


def _prediction(body: Json, key: str) -> str | None:
    content = (optional(body, key, dict) or {}).get("content")
    if type(content) is list:
        return "".join(optional(part, "text", str, at) or "" for part, at in objects(content, "prediction.content"))
    return optional({"content": content}, "content", str, "prediction")


def _web_search(body: Json, key: str) -> Json | None:
    search = optional(body, key, dict)
    if search is None:
        return None
    size = one_of(search, "search_context_size", ("low", "medium", "high"), key)
    place = _nested(search, "user_location", "approximate")
    return {
        "size": size,
        "place": {name: place[name] for name in ("city", "region", "country", "timezone") if name in place},
    }


# A request sets few of these, and only those are read.
_READERS: Mapping[str, Callable[[Json, str], object]] = {
    "n": partial(integer, low=1, high=MAX_CHOICES),
    "temperature": partial(number, low=0, high=2),
    "top_p": partial(number, low=0, high=1),
    "top_k": partial(integer, low=-1, high=2**31 - 1),
    "frequency_penalty": partial(number, low=-2, high=2),
    "presence_penalty": partial(number, low=-2, high=2),
    "seed": partial(integer, low=-INT64 - 1),
    "stop": read_stops,
    "logit_bias": _logit_bias,
    "parallel_tool_calls": partial(optional, kind=bool),
    "verbosity": partial(one_of, values=("low", "medium", "high")),
    "service_tier": _service_tier,
    "prediction": _prediction,
    "web_search_options": _web_search,
}
