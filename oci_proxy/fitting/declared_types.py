"""Gives values back the types that the client declared, where a model's schema had to call them text."""

import re
from dataclasses import dataclass, field

import orjson

from oci_proxy.core.events import CallArguments, CallStart, Event, Finish, Text
from oci_proxy.fitting.schema_keywords import JSON_TYPES

_STRUCTURE = re.compile(r'["{}\[\],:]')
_IN_STRING = re.compile(r'["\\]')


@dataclass(slots=True)
class Restoration:
    """The places in a JSON value where a string holds the JSON text of another value."""

    properties: dict[str, "Restoration"] = field(default_factory=dict)
    items: "Restoration | None" = None
    labels: frozenset[str] = frozenset()  # Exactly these strings are JSON text.
    types: frozenset[str] = frozenset()  # So is any string that parses to one of these types.

    def __bool__(self) -> bool:
        return bool(self.properties or self.items or self.labels or self.types)

    def restore(self, literal: str) -> str:
        """The JSON to pass on in place of a string literal."""
        try:
            text: str = orjson.loads(literal)
            kind = JSON_TYPES[type(orjson.loads(text))]
        except orjson.JSONDecodeError:
            return literal
        declared = kind in self.types or (kind == "integer" and "number" in self.types)
        return text if text in self.labels or (declared and kind != "string") else literal


class JsonRestorer:
    """Restores one JSON document as it streams by. Only a string that may have to change is held back."""

    def __init__(self, restoration: Restoration) -> None:
        self._next: Restoration | None = restoration  # This applies to the value that comes next.
        self._open: list[tuple[str, Restoration | None]] = []
        self._at_key = self._in_string = self._escaped = False
        self._string: list[str] | None = None  # This collects a key, or a value that is held back.

    def feed(self, text: str) -> str:
        passed: list[str] = []
        at = 0
        while at < len(text):
            at = self._read_string(text, at, passed) if self._in_string else self._read_structure(text, at, passed)
        return "".join(passed)

    def end(self) -> str:
        """What was held back from a document that was cut off."""
        held, self._string = self._string, None
        return "".join(held) if held and not self._at_key else ""

    def _read_structure(self, text: str, at: int, passed: list[str]) -> int:
        found = _STRUCTURE.search(text, at)
        if found is None:
            passed.append(text[at:])
            return len(text)
        mark, place = found[0], self._next
        if mark == '"':
            self._in_string = True
            if self._at_key or (place and (place.labels or place.types)):
                self._string = [mark]
        elif mark in "{[":
            self._open.append((mark, place))
        elif mark in "}]" and self._open:
            self._open.pop()
        if mark in "{[," and self._open:
            bracket, container = self._open[-1]
            self._at_key = bracket == "{"
            self._next = container.items if container and not self._at_key else None
        elif mark != '"':
            self._at_key = False
        is_held = self._string is not None and not self._at_key
        passed.append(text[at : found.start() if is_held else found.end()])
        return found.end()

    def _read_string(self, text: str, at: int, passed: list[str]) -> int:
        found = _IN_STRING.search(text, at + self._escaped)
        end = found.end() if found else len(text)
        self._escaped = found is not None and found[0] == "\\"
        self._in_string = found is None or self._escaped
        if self._string is None or self._at_key:
            passed.append(text[at:end])
        if self._string is not None:
            self._string.append(text[at:end])
            if not self._in_string:
                literal, self._string = "".join(self._string), None
                if self._at_key:
                    self._next = _property(self._open[-1][1], literal)
                elif self._next:
                    passed.append(self._next.restore(literal))
        return end


def _property(container: Restoration | None, key: str) -> Restoration | None:
    try:
        return container.properties.get(orjson.loads(key)) if container else None
    except orjson.JSONDecodeError:
        return None


class DeclaredTypes:
    """A filter that restores the arguments of the named tools, and the answer if it has an `output` restoration."""

    def __init__(self, tools: dict[str, Restoration], output: Restoration | None) -> None:
        self._tools, self._output = tools, output
        self._calls: dict[tuple[int, int], JsonRestorer] = {}
        self._answers: dict[int, JsonRestorer] = {}

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if type(event) is CallStart and event.name in self._tools:
                self._calls[event.choice, event.index] = JsonRestorer(self._tools[event.name])
            elif type(event) is Finish:
                passed += self._held_back(event.choice)
            elif isinstance(event, Text | CallArguments) and (restorer := self._restorer(event)):
                event.text = restorer.feed(event.text)
                if not event.text:
                    continue
            passed.append(event)
        return passed

    def _restorer(self, event: Text | CallArguments) -> JsonRestorer | None:
        if isinstance(event, CallArguments):
            return self._calls.get((event.choice, event.index))
        if self._output and event.choice not in self._answers:
            self._answers[event.choice] = JsonRestorer(self._output)
        return self._answers.get(event.choice)

    def _held_back(self, choice: int) -> list[Event]:
        held: list[Event] = [
            CallArguments(index, text, choice)
            for (owner, index), restorer in self._calls.items()
            if owner == choice and (text := restorer.end())
        ]
        if choice in self._answers and (text := self._answers[choice].end()):
            held.append(Text(text, choice))
        return held
