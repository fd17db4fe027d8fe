"""Fits a conversation's turns to a model: the media that it takes, and the histories that it accepts."""

import base64
from dataclasses import replace

from oci_proxy.core.conversation import Media, Part, Thought, ToolCall, Turn
from oci_proxy.core.errors import BadRequest
from oci_proxy.formats.base import ChatFormat
from oci_proxy.settings import Profile

# OCI answers an empty text part with a slow 500, so a turn that must stay gets a stand-in.
NO_TEXT = "."
NO_OUTPUT = "(no output)"
NO_RESULT = "(no result was returned)"
MEDIA_FOLLOWS = "(see the attachment that follows)"


def fit_turns(
    turns: list[Turn], model_name: str, profile: Profile, chat_format: ChatFormat, adjusted: dict[str, str]
) -> list[Turn]:
    fitted: list[Turn] = []
    displaced: list[Part] = []  # Only a user turn may hold media, so media from other turns waits here.
    images = 0
    for turn in turns:
        if displaced and turn.role != "tool":
            fitted.append(Turn("user", displaced))
            displaced = []
        if len(turn.parts) == 1 and type(turn.parts[0]) in (str, ToolCall) and turn.parts[0]:
            fitted.append(turn)  # Most turns need no change, and take this fast path.
            continue
        parts: list[Part] = []
        for part in turn.parts:
            if type(part) is Media:
                part = _fit_media(part, model_name, profile, chat_format)
            if type(part) is Media:
                images += part.kind == "image"
                if part.detail not in (None, "auto"):
                    adjusted["detail"] = "dropped"  # OCI lists other values, but supports only AUTO.
                (parts if turn.role == "user" else displaced).append(part)
            elif part and (profile.reasoning or type(part) is not Thought):
                parts.append(part)
        if turn.role == "tool" and not parts:
            parts = [MEDIA_FOLLOWS if any(type(part) is Media for part in turn.parts) else NO_OUTPUT]
        elif turn.role == "user" and not parts:
            parts = [NO_TEXT]
        if any(type(part) is not Thought for part in parts):
            fitted.append(Turn(turn.role, parts, turn.name, turn.call_id))
    if displaced:
        fitted.append(Turn("user", displaced))
    if profile.max_images and images > profile.max_images:
        raise BadRequest(f"'messages' holds {images} images, and {model_name} takes {profile.max_images}.", "messages")
    if not fitted:
        raise BadRequest("'messages' holds no content.", "messages")
    return _repair(fitted, profile) if profile.repairs else fitted


def _fit_media(media: Media, model_name: str, profile: Profile, chat_format: ChatFormat) -> Media | str:
    if media.kind in profile.media and media.kind in chat_format.media:
        if profile.media_links or media.url.startswith("data:"):
            return media
        problem = f"{model_name} takes {media.kind} input only as a data: URI, and the proxy fetches no addresses."
    elif (text := plain_text(media.url)) is not None:
        return text
    else:
        problem = f"'messages' holds {media.kind} input, which {model_name} does not take."
    raise BadRequest(problem, "messages", "unsupported_content")


def plain_text(url: str) -> str | None:
    """The content of a text file in a data: URI, or None. Any model can read that as ordinary text."""
    if not url.startswith(("data:text/", "data:application/json")):
        return None
    try:
        return base64.b64decode(url.partition(";base64,")[2]).decode("utf-8-sig") or None
    except ValueError:
        return None


def _repair(turns: list[Turn], profile: Profile) -> list[Turn]:
    if "need_user_turn" in profile.repairs and all(turn.role == "system" for turn in turns):
        return [*turns[:-1], replace(turns[-1], role="user")]
    repaired: list[Turn] = []
    at = 0
    while at < len(turns):
        turn, at = turns[at], at + 1
        if turn.role != "assistant" or not turn.calls:
            repaired.append(turn)
            continue
        turn = replace(turn, parts=list(turn.parts))
        while at < len(turns) and turns[at].role == "assistant":  # Some clients send one message per call.
            turn.parts += turns[at].parts
            at += 1
        calls = turn.calls
        results: list[Turn] = []
        between: list[Turn] = []
        while at < len(turns) and turns[at].role != "assistant":
            (results if turns[at].role == "tool" else between).append(turns[at])
            at += 1
        if "answer_calls" in profile.repairs:
            answered = {result.call_id for result in results}
            results += [Turn("tool", [NO_RESULT], call_id=call.id) for call in calls if call.id not in answered]
        exchange = _pairs(turn, calls, results) if "pair_calls" in profile.repairs else [turn, *results]
        if "fill_call_text" in profile.repairs:
            exchange = [
                replace(one, parts=[NO_TEXT, *one.parts]) if one.role == "assistant" and not one.text else one
                for one in exchange
            ]
        repaired += exchange + between
    return repaired


def _pairs(turn: Turn, calls: list[ToolCall], results: list[Turn]) -> list[Turn]:
    """Split parallel calls into pairs of one call and its result. The turn's text goes with its first call."""
    waiting: dict[str | None, list[Turn]] = {}
    for result in results:
        waiting.setdefault(result.call_id, []).append(result)
    said: list[Part] = [part for part in turn.parts if type(part) is not ToolCall]
    pairs = []
    for call in calls:
        pairs.append(replace(turn, parts=[*said, call]))
        if waiting.get(call.id):
            pairs.append(waiting[call.id].pop(0))
        said = []
    return pairs + [stray for strays in waiting.values() for stray in strays]
