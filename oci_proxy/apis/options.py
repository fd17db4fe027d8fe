"""Tuning options, as OpenAI and the servers that imitate it spell them."""

from oci_proxy.apis.fields import INT64, integer, invalid, number, objects, one_of, optional, strings
from oci_proxy.core.conversation import EFFORTS, Json

MAX_CHOICES = 128
# Every token is searched for every stop sequence, so their number and length are limited.
MAX_STOPS = 64
MAX_STOP_LENGTH = 1000
EXTENSION_FIELD = "oci"

# No OCI format has these. They are passed along so that fitting drops them with notice.
FOREIGN_TUNING = ("typical_p", "watermark", "repetition_penalty", "min_p", "top_a", "length_penalty", "min_tokens")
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
    options = {
        "max_tokens": limit,
        "n": integer(body, "n", 1, MAX_CHOICES),
        "temperature": number(body, "temperature", 0, 2),
        "top_p": number(body, "top_p", 0, 1),
        "top_k": integer(body, "top_k", -1, 2**31 - 1),
        "frequency_penalty": number(body, "frequency_penalty", -2, 2),
        "presence_penalty": number(body, "presence_penalty", -2, 2),
        "seed": integer(body, "seed", -INT64 - 1),
        "stop": read_stops(body, "stop"),
        "logit_bias": _logit_bias(body),
        "parallel_tool_calls": optional(body, "parallel_tool_calls", bool),
        "verbosity": one_of(body, "verbosity", ("low", "medium", "high")),
        "service_tier": optional(body, "service_tier", str),
        "prediction": _prediction(body),
        "web_search_options": _web_search(body),
        **_reasoning(body),
    }
    options |= {name: body[name] for name in FOREIGN_TUNING if name in body}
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


def _logit_bias(body: Json) -> Json | None:
    biases = optional(body, "logit_bias", dict)
    if biases and any(type(bias) not in (int, float) for bias in biases.values()):
        raise invalid("logit_bias", "must map token ids to numbers")
    return biases


def _prediction(body: Json) -> str | None:
    content = (optional(body, "prediction", dict) or {}).get("content")
    if type(content) is list:
        return "".join(optional(part, "text", str, at) or "" for part, at in objects(content, "prediction.content"))
    return optional({"content": content}, "content", str, "prediction")


def _web_search(body: Json) -> Json | None:
    search = optional(body, "web_search_options", dict)
    if search is None:
        return None
    size = one_of(search, "search_context_size", ("low", "medium", "high"), "web_search_options")
    place = _nested(search, "user_location", "approximate")
    return {
        "size": size,
        "place": {key: place[key] for key in ("city", "region", "country", "timezone") if key in place},
    }
