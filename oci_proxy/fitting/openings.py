"""Filters for how a reply opens: with reasoning in tags, or with a repeat of the text that the client prefilled."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from oci_proxy.core.conversation import Conversation
from oci_proxy.core.events import CallStart, Citation, Event, Finish, Reasoning, Text, Usage
from oci_proxy.fitting.filters import Filter, possible_start
from oci_proxy.fitting.turns import prefill_of
from oci_proxy.settings import Profile


def opening_filters(conversation: Conversation, profile: Profile) -> list[Filter]:
    """These come before any other filter, which must see only the answer's own text."""
    filters: list[Filter] = []
    if profile.think_tags and conversation.source == "chat":
        filters.append(_EachChoice(_ThinkTags))
    if prefill := prefill_of(conversation.turns).lstrip():
        filters.append(_EachChoice(lambda choice: _Repeat(choice, prefill)))
    return filters


class _Opening(ABC):
    """Reads the start of one choice's text, until `is_over`."""

    def __init__(self, choice: int) -> None:
        self.choice = choice
        self.is_over = False
        self.removed = 0  # The answer's text has lost this many characters, by which its citations move.

    @abstractmethod
    def read(self, text: str) -> list[Event]: ...

    @abstractmethod
    def release(self) -> list[Event]:
        """End the opening, and give up whatever was held back."""

    def answer(self, text: str) -> list[Event]:
        self.is_over = True
        self.removed -= len(text)
        return [Text(text, self.choice)] if text else []


class _EachChoice:
    def __init__(self, start: Callable[[int], _Opening]) -> None:
        self._start = start
        self._openings: dict[int, _Opening] = {}

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if not isinstance(event, Usage):
                if (opening := self._openings.get(event.choice)) is None:
                    opening = self._openings[event.choice] = self._start(event.choice)
                if not opening.is_over:
                    if isinstance(event, Text):
                        opening.removed += len(event.text)
                        passed += opening.read(event.text)
                        continue
                    if isinstance(event, CallStart | Citation | Finish):
                        passed += opening.release()
                if type(event) is Citation:
                    event.start, event.end = (max(0, at - opening.removed) for at in (event.start, event.end))
            passed.append(event)
        return passed


class _ThinkTags(_Opening):
    """A leading `<think>` block is reasoning. The same tags later in the text are part of the answer."""

    OPEN, CLOSE = "<think>", "</think>"
    MAX_INDENT = 100  # After this much white space, the reply is taken to have no block.

    def __init__(self, choice: int) -> None:
        super().__init__(choice)
        self._held = ""
        self._has_opened = self._has_closed = self._has_reasoned = False

    def read(self, text: str) -> list[Event]:
        text, self._held = self._held + text, ""
        if not self._has_opened:
            start = text.lstrip()
            if len(text) - len(start) > self.MAX_INDENT or not self.OPEN.startswith(start[: len(self.OPEN)]):
                return self.answer(text)
            if len(start) < len(self.OPEN):
                self._held = text
                return []
            self._has_opened, text = True, start.removeprefix(self.OPEN)
        found: list[Event] = []
        if not self._has_closed:
            thought, closing, text = text.partition(self.CLOSE)
            if closing:
                self._has_closed = True
            else:
                cut = possible_start(thought, (self.CLOSE,))
                thought, self._held = thought[:cut], thought[cut:]
            found = self._reasoning(thought)
        return found + self.answer(text.lstrip()) if text.strip() else found

    def release(self) -> list[Event]:
        return self._reasoning(self._held) + self.answer("") if self._has_opened else self.answer(self._held)

    def _reasoning(self, thought: str) -> list[Event]:
        if not self._has_reasoned:  # A model that skips thinking writes a block of blank lines.
            thought = thought.lstrip()
            self._has_reasoned = bool(thought)
        return [Reasoning(thought, self.choice)] if thought else []


class _Repeat(_Opening):
    """Removes the prefill if the model writes it again, as it must under an output schema. Spacing may differ."""

    def __init__(self, choice: int, prefill: str) -> None:
        super().__init__(choice)
        self._expected = "".join(prefill.split())
        self._ends_in_space = prefill[-1].isspace()
        self._matched = 0
        self._held: list[str] = []

    def read(self, text: str) -> list[Event]:
        self._held.append(text)
        for at, character in enumerate(text):
            if self._matched == len(self._expected):
                if not (self._ends_in_space and character.isspace()):
                    return self.answer(text[at:])
            elif character == self._expected[self._matched]:
                self._matched += 1
            elif not character.isspace():
                return self.release()
        return []

    def release(self) -> list[Event]:
        held = [] if self._matched == len(self._expected) else self._held
        self.is_over = True
        return [event for piece in held for event in self.answer(piece)]
