"""Chooses the output limit: generous at first, and lower only when OCI says that the context cannot hold it."""

import re

from oci_proxy.core import estimate
from oci_proxy.core.conversation import Conversation
from oci_proxy.core.events import Event, Finish, Usage
from oci_proxy.settings import Profile

WARM_UP_TOKENS = 16  # OCI takes no limit of 0, and OpenAI's models none below this.
_MIN_OUTPUT_DIVISOR = 32  # With less than this share of the context left to answer in, the context counts as full.
_TEMPLATE_TOKENS = 128  # A model's chat template may add this many tokens to any prompt.
_COUNT = r"([0-9][0-9,]{0,11})"
_CONTEXT = (
    rf"(?:context length(?: is| of)?|context (?:window|size)(?: is| of)?|prompt length is|model length of) \(?{_COUNT}",
    rf"tokens allowed \({_COUNT}|\bLimit: {_COUNT}|must be <= {_COUNT}",
)
_PROMPT = (
    rf"{_COUNT} (?:tokens )?(?:in the messages|in your prompt|from the input|`?inputs?`? tokens)",
    rf"(?:request contains|input token count|the input|input length) \(?{_COUNT}",
)


def output_limit(asked: int | None, conversation: Conversation, profile: Profile, adjusted: dict[str, str]) -> int:
    if asked == 0:
        adjusted["max_tokens"] = "emulated"
        return WARM_UP_TOKENS
    if asked and not profile.clamp_output:
        return asked
    limit = min(asked or profile.default_output, profile.max_output or 2**31 - 1)
    # A limit that leaves no room for any prompt is sure to be refused, so only then is the prompt estimated.
    if profile.context and limit > profile.context - _TEMPLATE_TOKENS:
        room = profile.context - estimate.input_tokens(conversation, cautious=True) - _TEMPLATE_TOKENS
        limit = min(limit, max(room, profile.context // _MIN_OUTPUT_DIVISOR, 1))
        adjusted["max_tokens"] = str(limit)
    elif asked and limit < asked:
        adjusted["max_tokens"] = str(limit)
    return limit


def stated_context(message: str) -> int | None:
    return _first_count(message, _CONTEXT)


def room_after_overflow(message: str, sent: Conversation, profile: Profile) -> int | None:
    """A lower output limit that may fit beside the prompt, or None if the context is really full."""
    limit: int = sent.options.get("max_tokens") or sent.options["max_completion_tokens"]
    context = stated_context(message) or profile.context
    if not (context and profile.clamp_output):
        return None
    minimum = max(1, context // _MIN_OUTPUT_DIVISOR)
    if excess := _first_count(message, (rf"exceeded by {_COUNT}",)):
        room = limit - excess - _TEMPLATE_TOKENS
    elif re.search(r"contains at least [0-9]", message):  # vLLM stops counting once the prompt is too long.
        room = max(minimum, limit // 2)
    elif prompt := _first_count(message, _PROMPT):
        room = context - prompt - _TEMPLATE_TOKENS
    elif not profile.context:
        return None
    else:
        # OCI did not count the prompt. If even a high count leaves room, the limit was not the cause.
        free = profile.context - estimate.input_tokens(sent, cautious=True) - _TEMPLATE_TOKENS
        if free > 2 * limit or estimate.input_tokens(sent) > 2 * context:
            return None
        room = max(minimum, min(limit // 2, max(free, limit // 4)))
    return room if minimum <= room < limit else None


def _first_count(message: str, patterns: tuple[str, ...]) -> int | None:
    found = re.search("|".join(patterns), message, re.IGNORECASE)
    return int(found[found.lastindex or 0].replace(",", "")) if found else None


def without_output(events: list[Event]) -> list[Event]:
    """A filter for a limit of 0, with which a client only warms the prompt cache."""
    ends = [event for event in events if isinstance(event, Finish | Usage)]
    return [Finish("length", event.choice) if isinstance(event, Finish) else event for event in ends]
