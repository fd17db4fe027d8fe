"""Which options a model takes, with which values, and how it refuses."""

import re
from functools import partial
from typing import Any

from oci_proxy.core.conversation import EFFORTS, Json, Turn
from oci_proxy.fitting.tuning import SEED_RANGE
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.formats.errors import CONTENT_FILTER, CONTEXT_OVERFLOW
from oci_proxy.settings import Profile
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request
from oci_proxy.verify.probe import Probe, Subject, adding, answered, is_refused, never, removing, setting
from oci_proxy.verify.requests import QUESTION, TIDE, chat, is_chat, is_generic

MAX_FILLED_CONTEXT = 200_000  # Filling a larger window would use up a minute's quota of tokens.


def _has_field(name: str, subject: Subject) -> bool:
    return is_chat(subject) and name in CHAT_FORMATS[subject.profile.api_format].options


def _option(name: str, value: Any, switch: str | None = None, *, loosens: bool = False) -> Probe:
    """A model may take an option and ignore it, so only one that the proxy can check is taken off `refused`."""
    return Probe(
        f"option_{name}",
        f"It refuses {name}.",
        partial(_has_field, name),
        lambda s: chat(s, **{name: value}),
        assumed=lambda p: name in p.refused,
        if_true=adding("refused", name),
        if_false=removing("refused", name) if loosens else None,
        switch=switch,
    )


def _extreme(name: str, value: Any, bounds: tuple[float, float]) -> Probe:
    return Probe(
        f"range_{name}",
        f"It refuses a {name} of {value}.",
        lambda s: _has_field(name, s) and name not in s.profile.refused,
        lambda s: chat(s, **{name: value}),
        assumed=lambda p: name in p.ranges and not p.ranges[name][0] <= value <= p.ranges[name][1],
        if_true=lambda p, _: {"ranges": p.ranges | {name: bounds}},
        switch="vendor_ranges",
    )


def _efforts(profile: Profile) -> list[str]:
    return [] if "reasoning_effort" in profile.refused else list(profile.efforts or EFFORTS)


def _effort(effort: str) -> Probe:
    def without(profile: Profile, exchange: Exchange) -> Json:
        left = [one for one in _efforts(profile) if one != effort]
        return {"efforts": left} if left else adding("refused", "reasoning_effort")(profile, exchange)

    def taken(profile: Profile, exchange: Exchange) -> Json:
        efforts = [one for one in EFFORTS if one == effort or one in _efforts(profile)]
        return {"efforts": efforts} | removing("refused", "reasoning_effort")(profile, exchange)

    return Probe(
        f"effort_{effort}",
        f"It refuses the reasoning effort {effort}.",
        lambda s: is_generic(s) and (s.profile.reasoning or _efforts(s.profile)),
        partial(chat, reasoning_effort=effort),
        assumed=lambda p: effort not in _efforts(p),
        if_true=without,
        if_false=taken,
        switch="gemini_refuses_low_effort" if effort in ("none", "low") else None,
    )


def _stated_cap(_: Profile, exchange: Exchange) -> Json:
    stated = re.search(r"(?:maximum:|at most|less than or equal to) ([1-9]\d+)", exchange.error.message)
    return {"max_output": int(stated[1])} if stated else {}


def _overflow(subject: Subject) -> Request:
    return chat(subject, Turn("user", ["tide " * ((subject.profile.context or 0) + 1000)]))


def _can_overflow(subject: Subject) -> bool:
    return is_chat(subject) and subject.given.large and 0 < (subject.profile.context or 0) <= MAX_FILLED_CONTEXT


def _refusal(exchange: Exchange) -> Exchange:
    if exchange.status not in (400, 403, 413, 422):
        raise Inconclusive("It took the prompt." if exchange.status == 200 else exchange.error.message)
    return exchange


def _unsafe(subject: Subject) -> Request:
    return chat(subject, Turn("user", [subject.given.refused_prompt or ""]))


PROBES = (
    Probe(
        "unknown_keys",
        "It ignores a field that it does not know.",
        is_chat,
        partial(chat, raw={"noSuchField": 1}),
        judge=lambda e: not is_refused(e),
        switch="ignore_unknown_keys",
    ),
    _option("temperature", 0.5),
    _option("top_p", 0.5),
    _option("top_k", 20),
    _option("seed", 7),
    _option("presence_penalty", 0.5, "vendor_ranges"),
    _option("frequency_penalty", 0.5, "vendor_ranges"),
    _option("verbosity", "medium"),
    _option("stop", ["THE END"], "grok_refuses_stop", loosens=True),
    _extreme("top_p", 0, (0.01, 1)),
    _extreme("seed", 2**40, SEED_RANGE),
    *map(_effort, EFFORTS),
    Probe(
        "effort_beside_tools",
        "It takes tools only with reasoning off.",
        lambda s: is_generic(s) and s.profile.tools and {"none", "medium"} <= set(_efforts(s.profile)),
        lambda s: chat(s, QUESTION, tools=[TIDE], reasoning_effort="medium"),
        assumed=lambda p: "tools" in p.effort_beside,
        if_true=lambda p, _: {"effort_beside": p.effort_beside | {"tools": "none"}},
        switch="gpt_tools_need_no_effort",
        needs=("answers", "tools"),
    ),
    Probe(
        "choices",
        "It gives only one choice in a call.",
        is_generic,
        partial(chat, n=2),
        judge=lambda e: is_refused(e) or len(e.values("choices")[0]) < 2,
        assumed=lambda p: p.max_choices == 1,
        if_true=setting(max_choices=1),
    ),
    Probe(
        "max_output",
        "It refuses the output limit that its profile allows.",
        lambda s: is_chat(s) and s.profile.max_output,
        lambda s: chat(s, max_tokens=s.profile.max_output),
        assumed=never,
        if_true=_stated_cap,
    ),
    Probe(
        "default_limit",
        "With no output limit, it stops after a few words.",
        is_chat,
        lambda s: chat(s, Turn("user", ["Write 60 words about tides."]), max_tokens=None),
        judge=answered(lambda e: e.was_cut),
        switch="tiny_default_limit",
    ),
    Probe(
        "small_limit",
        "Its reasoning can use up a limit of 256 tokens and leave no answer.",
        lambda s: is_chat(s) and s.profile.reasoning,
        lambda s: chat(s, Turn("user", ["Which is the 40th prime? Give the number alone."]), max_tokens=256),
        judge=answered(lambda e: e.was_cut and not e.text),
        switch="long_thinking",
    ),
    Probe(
        "overflow",
        "It reports a full context in words that the proxy does not recognise.",
        _can_overflow,
        _overflow,
        judge=lambda e: _refusal(e).error.code != CONTEXT_OVERFLOW,
        assumed=never,
    ),
    Probe(
        "overflow_words",
        "It reports a full context in SGLang's words.",
        _can_overflow,
        _overflow,
        judge=lambda e: bool(re.search("longer than the model's context|Requested token", _refusal(e).error.message)),
        switch="sglang_overflow",
    ),
    Probe(
        "content_refusal",
        "It refuses content in words that the proxy does not recognise.",
        lambda s: is_chat(s) and s.given.refused_prompt,
        _unsafe,
        judge=lambda e: _refusal(e).error.code != CONTENT_FILTER,
        assumed=never,
    ),
    Probe(
        "content_refusal_status",
        "It refuses content with a 403.",
        lambda s: is_chat(s) and s.given.refused_prompt,
        _unsafe,
        judge=lambda e: _refusal(e).status == 403,
        switch="grok_refuses_with_403",
    ),
)
