"""Learns from what OCI refuses, in whichever vendor's words it comes."""

import re
from math import ceil, inf
from typing import Any

from oci_proxy.core.conversation import EFFORTS, Conversation, Json
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.fitting.fit import FittedRequest
from oci_proxy.fitting.media import media_in
from oci_proxy.fitting.output_limit import room_after_overflow, stated_context
from oci_proxy.fitting.tuning import NOT_TUNING, SEED_RANGE, features, refusal_entry
from oci_proxy.formats.base import ChatFormat
from oci_proxy.formats.errors import CONTENT_FILTER, CONTEXT_OVERFLOW, TOO_FEW_CHOICES, WRONG_FORMAT
from oci_proxy.settings import Profile

_LIMITS = ("max_tokens", "max_completion_tokens")
_WHOLE = (*_LIMITS, "top_k", "seed", "thinking_budget")
_NUMBER = r"(-?[0-9][0-9,]{0,12}(?:\.[0-9]+)?)"
_REFUSAL = (
    r"(?i)(?:not|n't) (?:be )?(?:support|allow|accept|permit|enable|available|compatible|used|specified|both)"
    r"|unsupported|only the default|unknown|unrecognized|incompatible|deprecated|only (?:supported|available) "
)
_BAD_VALUE = r"(?i)invalid value|out of range|(?:must|should) be"
_ANY_VALUE = (
    r"(?i)unsupported.parameter|(?:parameter|argument)(?: is)? not supported|support parameter|only the default"
    r"|not enabled|thinking.?\w* is not supported"
)
_ADVICE = r"(?i)\bset [`'\"]?reasoning.?effort[`'\"]? to [`'\"]?(none|minimal|low|medium|high)\b"
_THINKING = r"thinking.?(?:level|budget|config)|reasoning.effort"
# What vendors call each option, beside its OpenAI name and OCI's.
_SPELLINGS = {
    **dict.fromkeys(_LIMITS, r"max.?(?:output.?|new.?)?tokens"),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), r"penalty|penalties"),
    "reasoning_effort": rf"{_THINKING}|thinking",
    "thinking_budget": rf"{_THINKING}|token.?budget",
    "n": r"candidate.?count",
    "stop": r"stop.?sequences",
    "top_p": r"top.?p",
    "top_k": r"top.?k",
}
_FEATURES = {
    "tools": r"\btools?\b(?!.?calls\b)|\bfunction.?call",
    "response_format": r"response.?format|json.?(?:schema|mode|object)|structured output|response mime",
}
# These refuse a whole kind of media. A refusal of one file or format must not blind the model for everyone.
_NO_MEDIA = (
    r"(?i)content type {0} is not supported|(?:not|n't) support {0}s?(?: inputs?| content)?(?:[.,;]|$)"
    r"|{0} inputs? (?:is|are) not supported|at most 0 {0}|not a multi-?modal model"
)
# Vendors refuse these pairs without always saying so, and other requests must not lose the option for it.
_SUSPECTS = {"reasoning_effort": "tools", "temperature": "reasoning_effort", "top_p": "reasoning_effort"}
_MAX_REFUSED_VALUES = 32  # A profile remembers this many values that its model has refused.
_SMALLEST_STEP = 0.001  # This is how far inside an excluded bound a decimal value is put.


class ProfileLearner:
    """What the refusals of one request have taught. `lasting` holds for the model, and `profile` for this request."""

    def __init__(self, known: Profile) -> None:
        self.profile = self.lasting = self._known = known
        self._room: int | None = None

    def learn(self, error: UpstreamError, fitted: FittedRequest) -> Profile | None:
        """The profile to try next, if the refusal suggests one."""
        sent = fitted.conversation
        if error.code == CONTEXT_OVERFLOW:
            self._room = room_after_overflow(error.message, sent, self.profile)
            if self._room is None:
                return None
            if (context := stated_context(error.message)) and context < (self.lasting.context or inf):
                self.lasting = self.lasting.model_copy(update={"context": context})
        elif learned := learn(error, sent, fitted.format, self.lasting):
            self.lasting = learned
        else:
            return None
        # The room that this prompt leaves says nothing about the next one.
        room = {"max_output": min(self._room, self.lasting.max_output or self._room)} if self._room else {}
        self.profile = self.lasting.model_copy(update=room)
        return self.profile

    def add_notice(self, fitted: FittedRequest) -> None:
        """Report an output limit that a retry changed, even to a client that set no limit."""
        known, tried, sent = self._known, self.profile, fitted.conversation.options
        if known.max_output != tried.max_output:
            fitted.adjusted["max_tokens"] = str(sent.get("max_tokens") or sent["max_completion_tokens"])
        elif known.limit_field != tried.limit_field:
            fitted.adjusted.setdefault("max_tokens", "renamed")


def learn(error: UpstreamError, request: Conversation, chat_format: ChatFormat, profile: Profile) -> Profile | None:
    """A profile under which OCI may accept the options that it just refused, if the refusal suggests one."""
    if error.code == TOO_FEW_CHOICES:
        return profile.model_copy(update={"max_choices": 1})
    if error.fault is not Fault.REQUEST or error.code == CONTENT_FILTER:
        return None
    if error.message.startswith(WRONG_FORMAT):
        other = profile.fallback_format
        swapped = {"api_format": other, "fallback_format": profile.api_format}
        return profile.model_copy(update=swapped) if other else None
    kinds = {media.kind for media in media_in(request.turns)}
    if unseen := [kind for kind in kinds if re.search(_NO_MEDIA.format(kind), error.message)]:
        return profile.model_copy(update={"media": [kind for kind in profile.media if kind not in unseen]})
    sent = request.options
    text = f"'{error.param or ''}' {error.code} {error.message}"
    present = features(sent, request)
    named = _named_options(text, sent, chat_format)
    blamed = (name for name, words in _FEATURES.items() if name in present and re.search(words, text, re.IGNORECASE))
    beside = next(blamed, "")

    change: Json | None = None
    if beside and (advice := re.search(_ADVICE, text)) and sent.get("reasoning_effort") != advice[1].lower():
        change = {"effort_beside": profile.effort_beside | {beside: advice[1].lower()}}
    elif named and named[0] not in NOT_TUNING:
        name, others = named[0], [other for other in named[1:] if other not in _LIMITS and "penalty" not in other]
        if others and re.search(r"(?i)\b(?:both|together|when|while|unless|only one)\b|\bwith (?!th)", text):
            beside = beside or others[0]
        change = _change(name, sent[name], text, profile, beside, present)
    return profile.model_copy(update=change) if change else None


def _named_options(text: str, sent: Json, chat_format: ChatFormat) -> list[str]:
    """The options that the message mentions, in its order."""
    places = {}
    for name in sent:
        own = f"{name}|{chat_format.options[name]}"
        # A short name is also a common word, so it counts only when it is quoted, introduced or the subject.
        if name in ("n", "stop", "seed", "prediction"):
            own = rf"(?:['\"`]|\w+\.|(?:parameter|argument|model):? )(?:{own})|(?:{own})(?= (?:must|should|is)\b)"
        if found := re.search(rf"(?:\b|(?=['\"`]))(?:{own}|{_SPELLINGS.get(name, own)})\b", text, re.IGNORECASE):
            places[name] = found.start()
    return sorted(places, key=places.__getitem__)


def _change(name: str, value: Any, text: str, profile: Profile, beside: str, present: set[str]) -> Json | None:
    """`beside` is the other part of the request that the refusal blames, if it blames one."""
    lowest, highest = _stated_range(text, 1 if name in _WHOLE else _SMALLEST_STEP)
    refused = name == "stop" or re.search(_REFUSAL, text)
    if name in _LIMITS:
        if highest and 1 <= highest < value:
            return {"max_output": int(highest)} if profile.clamp_output else None
        return {"limit_field": "maxCompletionTokens" if name == "max_tokens" else "maxTokens"} if refused else None
    if name == "n":
        return {"max_choices": 1}
    if beside and refused:
        return _refuse(name, profile, beside)
    if name == "seed" and re.search(r"(?i)int.?32|32.?bit", text) and not SEED_RANGE[0] <= value <= SEED_RANGE[1]:
        lowest, highest = SEED_RANGE
    if type(value) in (int, float):
        low, high = profile.ranges.get(name, (-inf, inf))
        if (highest is not None and value > highest) or (lowest is not None and value < lowest):
            low, high = low if lowest is None else lowest, high if highest is None else highest
            return {"ranges": profile.ranges | {name: (low, high)}} if low <= high else None
    if name == "reasoning_effort" and re.search(rf"(?i)\b{value}\b|unsupported[_ ]value|invalid value", text):
        if others := [effort for effort in profile.efforts or EFFORTS if effort != value]:
            return {"efforts": others}
        return _refuse(name, profile)
    if not (refused or re.search(_BAD_VALUE, text)):
        return None
    suspect = _SUSPECTS.get(name, "")
    if name == "stop" or re.search(_ANY_VALUE, text):  # The proxy can apply stop sequences itself.
        return _refuse(name, profile, suspect if suspect in present else "")
    if suspect in present:
        return _refuse(refusal_entry(name, value), profile, suspect)
    # The fault may lie in this client's value, so only that value is refused and other clients keep the parameter.
    return _refuse(refusal_entry(name, value), profile)


def _refuse(entry: str, profile: Profile, beside: str = "") -> Json:
    known = profile.refused_beside.get(beside, []) if beside else profile.refused
    stale = [other for other in known if "=" in other][: 1 - _MAX_REFUSED_VALUES] if "=" in entry else []
    entries = [*(other for other in known if other not in stale), entry]
    return {"refused_beside": profile.refused_beside | {beside: entries}} if beside else {"refused": entries}


def _stated_range(text: str, step: float) -> tuple[float | None, float | None]:
    """The lowest and highest value that the message allows. `step` moves a bound that is itself excluded."""
    if span := re.search(r"([\[(])(-?[0-9.]{1,20}), ?(-?[0-9.]{1,20})([\])])", text):
        try:
            return float(span[2]) + step * (span[1] == "("), float(span[3]) - step * (span[4] == ")")
        except ValueError:
            return None, None
    words = rf"(?i)(?:between|from) {_NUMBER}(?: \((in|ex)clusive\))? (?:and|to) {_NUMBER}( \(excl)?"
    if span := re.search(words, text):
        lowest, highest = (float(number.replace(",", "")) for number in span.group(1, 3))
        highest = (ceil(highest) if step == 1 else highest) - step if span[4] else highest
        return lowest + step * (span[2] == "ex"), highest
    low = _bound(text, "minimum(?: value)?(?: of| is)?|at least|greater than or equal to|>=")
    high = _bound(text, "maximum(?: value)?(?: of| is)?|at most|less than or equal to|no more than|up to|<=")
    above, below = _bound(text, "be greater than|be >"), _bound(text, "(?:be|and) (?:less than|<)")
    if above is None and re.search(r"(?i)be (?:a )?(?:strictly )?positive", text):
        above = 0
    return low if above is None else above + step, high if below is None else below - step


def _bound(text: str, phrases: str) -> float | None:
    found = re.search(rf"(?i)(?:{phrases}):? ?{_NUMBER}", text)
    return float(found[1].replace(",", "")) if found else None
