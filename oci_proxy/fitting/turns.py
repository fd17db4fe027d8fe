"""Turns any history into one that a model accepts, with the same meaning.

Each step takes linear time. A step leaves earlier turns alone when a turn is added, so that prompt caches keep hitting;
docs/fitting.md lists the exceptions.
"""

import re
from dataclasses import replace
from itertools import groupby, takewhile

from oci_proxy.core.conversation import Media, Part, Thought, ToolCall, Turn
from oci_proxy.core.errors import BadRequest
from oci_proxy.fitting.exchanges import exchanges_as_text, repair_exchanges, split_into_pairs
from oci_proxy.fitting.media import fit_media, media_in
from oci_proxy.fitting.survey import survey
from oci_proxy.formats.base import CONTINUE, ChatFormat
from oci_proxy.settings import Profile

# OCI answers an empty text part with a slow 500, so a turn that must stay gets a stand-in.
NO_TEXT = "."
NO_OUTPUT = "(no output)"
MEDIA_FOLLOWS = "(see the attachment that follows)"
SYSTEM_LABEL = "[System message]"
CONTINUE_PREFILL = "Continue your last message from exactly where it stops. Write only the rest, and repeat none of it."
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def fit_turns(
    turns: list[Turn], model_name: str, profile: Profile, chat_format: ChatFormat, adjusted: dict[str, str]
) -> list[Turn]:
    """The turns to send. What was changed is noted in `adjusted`."""
    has_prefill = bool(prefill_of(turns))
    is_sound, is_plain = survey(turns, profile)
    if not is_plain and media_in(turns):
        turns = fit_media(turns, model_name, profile, adjusted)
    if not profile.tools:
        turns = exchanges_as_text(turns, adjusted)
    elif not is_sound:
        turns = repair_exchanges(turns, profile.call_id_length, adjusted, in_call_order=chat_format.call_ids)
    if "pair_calls" in profile.repairs:
        turns = split_into_pairs(turns)
    turns = list(turns) if is_plain else _fit_parts(turns, profile, adjusted)
    if "fill_call_text" in profile.repairs:
        turns = [_with_text(turn) if turn.role == "assistant" else turn for turn in turns]
    if not turns:
        raise BadRequest("'messages' holds no content.", "messages")
    turns = _fit_roles(turns, profile, adjusted)
    if turns[-1].role == "assistant":  # No format has a way to leave a turn open.
        if has_prefill:
            adjusted["messages.prefill"] = "emulated"
        turns.append(Turn("user", [CONTINUE_PREFILL if has_prefill else CONTINUE]))
    return turns


def prefill_of(turns: list[Turn]) -> str:
    """The start of the answer, if the client has written one as the last turn."""
    return turns[-1].text if turns and turns[-1].role == "assistant" and not turns[-1].calls else ""


def _fit_parts(turns: list[Turn], profile: Profile, adjusted: dict[str, str]) -> list[Turn]:
    fitted: list[Turn] = []
    displaced: list[Part] = []  # Only a user turn may hold media, so media from other turns waits here.
    for turn in turns:
        if displaced and turn.role != "tool":
            fitted.append(Turn("user", displaced))
            displaced = []
        parts = turn.parts
        if len(parts) == 1 and type(parts[0]) in (str, ToolCall) and parts[0] and not turn.name:
            fitted.append(turn)  # Most turns need no change, and take this fast path.
        elif kept := _fit_turn(turn, displaced, profile, adjusted):
            fitted.append(kept)
    if displaced:
        fitted.append(Turn("user", displaced))
    return fitted


def _fit_turn(turn: Turn, displaced: list[Part], profile: Profile, adjusted: dict[str, str]) -> Turn | None:
    """The turn as it is sent, or None if it says nothing. Media that it may not hold is added to `displaced`."""
    role, name = turn.role, turn.name
    parts: list[Part] = []
    for part in turn.parts:
        if type(part) is Media and role != "user":
            displaced.append(part)
        elif type(part) is Thought and not (profile.reasoning or profile.think_tags):
            adjusted["messages.reasoning"] = "dropped"
        elif part:
            parts.append(part)
    if role == "tool" and not parts:
        parts = [MEDIA_FOLLOWS if Media in map(type, turn.parts) else NO_OUTPUT]
    elif role == "user" and not parts:
        parts = [NO_TEXT]
    elif all(type(part) is Thought for part in parts):
        return None
    if name and not (role in profile.named_roles and _NAME.fullmatch(name)):
        adjusted["messages.name"] = "text"
        parts, name = _labelled(f"{name}:", parts), None
    return Turn(role, parts, name, turn.call_id)


def _with_text(turn: Turn) -> Turn:
    return turn if str in map(type, turn.parts) else Turn(turn.role, [NO_TEXT, *turn.parts], turn.name)


def _labelled(label: str, parts: list[Part]) -> list[Part]:
    for at, part in enumerate(parts):
        if type(part) is str:
            return [*parts[:at], f"{label} {part}", *parts[at + 1 :]]
    return [label, *parts]


def _fit_roles(turns: list[Turn], profile: Profile, adjusted: dict[str, str]) -> list[Turn]:
    repairs = profile.repairs
    if ("need_user_turn" in repairs or not profile.system_anywhere) and all(turn.role == "system" for turn in turns):
        turns = [*turns[:-1], replace(turns[-1], role="user")]
    if not profile.system_anywhere:
        turns = with_one_system(turns, adjusted)
    if "prompt_calls" in repairs:
        turns = _with_prompted_calls(turns, adjusted)
    if "alternate_roles" in repairs:
        turns = _alternating(turns, adjusted)
    return turns


def with_one_system(turns: list[Turn], adjusted: dict[str, str]) -> list[Turn]:
    """A later system message stays in its place as a user turn, since moving it up would spoil the prompt cache."""
    fitted = list(takewhile(lambda turn: turn.role == "system", turns))
    rest = turns[len(fitted) :]
    if len(fitted) > 1:
        adjusted["messages.system"] = "merged"
        fitted = [Turn("system", ["\n\n".join(map(_spoken, fitted))])]
    for turn in rest:
        if turn.role == "system":
            adjusted["messages.later_system"] = "text"
            turn = Turn("user", _labelled(SYSTEM_LABEL, turn.parts), turn.name)
        fitted.append(turn)
    return fitted


def _spoken(turn: Turn) -> str:
    return f"{turn.name}: {turn.text}" if turn.name else turn.text


def _with_prompted_calls(turns: list[Turn], adjusted: dict[str, str]) -> list[Turn]:
    """Google takes a call only directly after a user turn or a result."""
    fitted = []
    is_prompted = False
    for turn in turns:
        if turn.role == "assistant":
            if not is_prompted and turn.calls:
                adjusted["messages.user"] = "added"
                fitted.append(Turn("user", [CONTINUE]))
            is_prompted = False
        elif turn.role != "system":
            is_prompted = True
        fitted.append(turn)
    return fitted


def _alternating(turns: list[Turn], adjusted: dict[str, str]) -> list[Turn]:
    """Some chat templates want a user turn first, and an assistant turn between any two user turns or results."""
    fitted: list[Turn] = []
    previous = "system"
    for role, group in groupby(turns, lambda turn: turn.role):
        same = list(group)
        if (previous, role) in (("system", "assistant"), ("tool", "user")):
            adjusted["messages.roles"] = "alternated"
            fitted.append(Turn("user" if role == "assistant" else "assistant", [NO_TEXT]))
        if len(same) > 1 and role in ("user", "assistant"):
            adjusted["messages.roles"] = "alternated"
            spoken = (_labelled(f"{turn.name}:", turn.parts) if turn.name else turn.parts for turn in same)
            same = [Turn(role, [part for parts in spoken for part in parts])]
        fitted += same
        previous = role
    return fitted
