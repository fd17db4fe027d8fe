"""Finds in one pass which repairs a history needs. Most need none, and checking is much cheaper than rebuilding."""

import re

import orjson

from oci_proxy.core.conversation import Thought, ToolCall, Turn
from oci_proxy.settings import Profile

CALL_ID = re.compile(r"[A-Za-z0-9_.:-]+")


def survey(turns: list[Turn], profile: Profile) -> tuple[bool, bool]:
    """Whether the calls and results are sound, and whether the turns are plain: no media, no names and none empty."""
    ids: list[str] = []
    due = 0  # This many of the latest calls still wait for their results.
    is_plain = True
    for turn in turns:
        if turn.role == "tool":
            if not due or ids[-due] != turn.call_id:
                return False, False
            due -= 1
        elif due:
            return False, False
        parts = turn.parts
        if turn.name or not parts:
            is_plain = False
        for part in parts:
            if type(part) is str:
                if not part:
                    is_plain = False
            elif type(part) is ToolCall:
                if not is_object(part.arguments):
                    return False, False
                ids.append(part.id)
                due += 1
            elif type(part) is not Thought or not profile.reasoning or part is parts[-1]:
                is_plain = False
    if not ids:
        return True, is_plain
    are_usable = max(map(len, ids)) <= profile.call_id_length and CALL_ID.fullmatch("".join(ids)) is not None
    return are_usable and not due and len(ids) == len(set(ids)), is_plain


def is_object(arguments: str) -> bool:
    try:
        return type(orjson.loads(arguments)) is dict
    except orjson.JSONDecodeError:
        return False
