"""Replaces the personal data that OCI Guardrails found in a conversation with the names of its kinds."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import groupby

from oci_proxy.core.conversation import Conversation, Media, Part, Thought, ToolCall
from oci_proxy.fitting.media import text_of

WINDOW = 16 * 1024  # A search holds the interpreter until it ends, so a long text is searched this much at a time.
MAX_FLAT_WORDS = 4
MAX_NESTING = 40  # `re` recurses into each group.


def masked(conversation: Conversation, texts: list[str], found: list[tuple[str, str]]) -> Conversation:
    # By text, not by offset: OCI does not say whether it counts characters or UTF-16 units.
    kinds = dict(found)
    finder = _Finder(kinds)
    alone = Counter(match[0] for text in texts for match in finder.find(text) if not _inside_word(match))
    # Where OCI found a word more often than it stands alone, it also meant a place inside a longer one.
    anywhere = Counter(text for text, _ in found) - alone

    def mask(part: Part) -> Part:
        text = _text_of(part)
        if text is None:
            return part
        pieces: list[str] = []
        end = 0
        for match in finder.find(text):
            if match[0] in anywhere or not _inside_word(match):
                pieces += text[end : match.start()], f"[{kinds[match[0]]}]"
                end = match.end()
        text = "".join([*pieces, text[end:]]) if pieces else text
        if type(part) is ToolCall:
            return replace(part, arguments=text)
        return Thought(text) if type(part) is Thought else text

    return replace(
        conversation, turns=[replace(turn, parts=list(map(mask, turn.parts))) for turn in conversation.turns]
    )


class _Finder:
    """Finds any of many words, and the longest where several begin at one place."""

    def __init__(self, words: Collection[str]) -> None:
        self._pattern = re.compile(_any_of(sorted(words)))
        self._longest = max(map(len, words))

    def find(self, text: str) -> Iterator[re.Match[str]]:
        start = 0
        while start < len(text):
            end = start + WINDOW
            match = self._pattern.search(text, start, end + self._longest)
            if match and match.start() < end:
                yield match
                end = match.end()
            start = end


def _any_of(words: list[str], nesting: int = 0) -> str:
    """A pattern for sorted words, in the shape of a prefix tree, so that a search does not try each at each place."""
    if len(words) <= MAX_FLAT_WORDS or nesting == MAX_NESTING:
        return "|".join(map(re.escape, reversed(words)))  # A word sorts after its prefixes.
    branches = [
        f"{re.escape(first)}(?:{_any_of([word[1:] for word in group], nesting + 1)})"
        for first, group in groupby(words, lambda word: word[:1])
    ]
    return "|".join(reversed(branches))


def _text_of(part: Part) -> str | None:
    match part:
        case str():
            return part
        case Thought():
            return part.text
        case ToolCall():
            return part.arguments
        case Media():
            return text_of(part)


def texts_of(conversation: Conversation, roles: tuple[str, ...]) -> list[str]:
    parts = (part for turn in conversation.turns if turn.role in roles for part in turn.parts)
    return [text for part in parts if (text := _text_of(part))]


def _inside_word(match: re.Match[str]) -> bool:
    """As "Al" is in "Also". Scripts without case may have no spaces either, so they never count."""
    text, (start, end) = match.string, match.span()
    borders = [(text[at - 1], text[at]) for at in (start, end) if 0 < at < len(text)]
    return match[0].isalpha() and any(
        (left.islower() and right.islower()) or (left.isupper() and (right.islower() or right.isupper()))
        for left, right in borders
    )
