"""The `compaction` item: a summary that stands for the turns before it.

The item holds all that is needed to use it, so it works with nothing stored and no secret shared between replicas.
It is encoded, not encrypted: it tells its holder only what their own conversation did.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from oci_proxy.core import estimate, jsonio
from oci_proxy.core.conversation import Conversation, Json, Turn

_MAX_LENGTH = 2_000_000  # No model writes a summary this long, and a longer one could be slow to parse.
_PREFIX = "ocp1."
_INTRODUCTION = "The conversation so far was shortened to save space. Carry on from this summary of it:\n\n"
UNREADABLE = "(An earlier part of this conversation was compacted by another provider, and cannot be read.)"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A summary, and how to combine it with the turns that it covers."""

    summary: str
    kept_tokens: int  # The user's latest messages stay word for word, up to this size.
    is_unanswered: bool  # The last of them awaits its answer, so it must come after the summary.

    @classmethod
    def read(cls, content: str) -> "Checkpoint | None":
        """None for content that this proxy did not write."""
        if not content.startswith(_PREFIX) or len(content) > _MAX_LENGTH:
            return None
        try:
            fields = jsonio.loads(base64.urlsafe_b64decode(content.removeprefix(_PREFIX)))
        except ValueError:
            return None
        return cls(*fields) if type(fields) is list and list(map(type, fields)) == [str, int, bool] else None

    def item(self, item_id: str) -> Json:
        packed = base64.urlsafe_b64encode(orjson.dumps([self.summary, self.kept_tokens, self.is_unanswered]))
        return {"type": "compaction", "id": item_id, "encrypted_content": _PREFIX + packed.decode()}

    def kept(self, turns: Sequence[Turn]) -> list[int]:
        """The places of the turns that stay: all instructions, and the user's latest messages."""
        room, places = self.kept_tokens, []
        for place in reversed(range(len(turns))):
            turn = turns[place]
            if turn.role == "system":
                places.append(place)
            elif turn.role == "user" and not _is_summary(turn) and (size := turn_tokens(turn)) <= room:
                room -= size
                places.append(place)
        return places[::-1]

    def apply(self, turns: Sequence[Turn]) -> list[Turn]:
        kept = [turns[place] for place in self.kept(turns)]
        asked = [place for place, turn in enumerate(kept) if turn.role == "user"]
        kept.insert(asked[-1] if asked and self.is_unanswered else len(kept), self._turn())
        return kept

    def _turn(self) -> Turn:
        return Turn("user", [_INTRODUCTION + self.summary])


def turn_tokens(turn: Turn) -> int:
    return estimate.input_tokens(Conversation([turn]))


def _is_summary(turn: Turn) -> bool:
    return len(turn.parts) == 1 and turn.text.startswith(_INTRODUCTION)
