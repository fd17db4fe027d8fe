"""Filters that change a reply's events to supply what a model lacks. Each filter serves one request."""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import assert_never

from oci_proxy.core import jsonio
from oci_proxy.core.events import (
    CallArguments,
    CallStart,
    Citation,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Refusal,
    Text,
    Usage,
)
from oci_proxy.core.hosted import HostedCall

Filter = Callable[[list[Event]], list[Event]]


def possible_start(text: str, markers: Collection[str]) -> int:
    """The index of the longest suffix of the text that could still grow into a marker."""
    start = len(text)
    for marker in markers:
        at = text.find(marker[0], max(0, len(text) - len(marker) + 1), start)
        while at >= 0 and not marker.startswith(text[at:]):
            at = text.find(marker[0], at + 1, start)
        if at >= 0:
            start = at
    return start


class StopSequences:
    """Ends a choice at the first stop sequence to be completed, even one that is split between chunks."""

    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._held: dict[int, str] = {}
        self._calls: dict[int, int] = defaultdict(int)  # This counts the calls that began before a match.
        self.matched: dict[int, str] = {}

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Usage):
                passed.append(event)
            elif event.choice in self.matched:
                calls = self._calls[event.choice]
                if isinstance(event, Finish):
                    passed.append(Finish("tool_calls" if calls else "stop", event.choice, self.matched[event.choice]))
                elif isinstance(event, CallArguments) and event.index < calls:
                    passed.append(event)
            elif isinstance(event, Text):
                if text := self._cut(event):
                    passed.append(Text(text, event.choice))
            else:
                if isinstance(event, Finish | CallStart | HostedCall) and (held := self._held.pop(event.choice, "")):
                    passed.append(Text(held, event.choice))
                if isinstance(event, CallStart):
                    self._calls[event.choice] += 1
                elif isinstance(event, Finish) and event.stop_sequence == "" and len(self._stops) == 1:
                    event.stop_sequence = self._stops[0]
                passed.append(event)
        return passed

    def _cut(self, event: Text) -> str:
        text = self._held.pop(event.choice, "") + event.text
        if found := [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            _, end, self.matched[event.choice] = min(found)
        else:
            end = possible_start(text, self._stops)
            self._held[event.choice] = text[end:]
        return text[:end]


class ToolCallTags:
    """Turns `<tool_call>{...}</tool_call>` text into calls. Anything but a call to an offered tool stays text."""

    OPEN, CLOSE = "<tool_call>", "</tool_call>"

    def __init__(self, offered: Collection[str], new_id: Callable[[], str]) -> None:
        self._offered, self._new_id = offered, new_id
        self._held: dict[int, list[str]] = {}  # by choice: the pieces of an unclosed call, or of what may open one
        self._calls: dict[int, int] = defaultdict(int)
        self._renumbered: dict[tuple[int, int], int] = {}

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            match event:
                case Text():
                    passed += self._scan(event)
                    continue
                case CallStart():
                    index = self._renumbered[event.choice, event.index] = self._next_index(event.choice)
                    event.index = index
                case CallArguments():
                    event.index = self._renumbered[event.choice, event.index]
                case Finish():
                    if held := "".join(self._held.pop(event.choice, ())):  # Models often omit the closing tag.
                        passed += self._call(held, event.choice) or [Text(held, event.choice)]
                    if event.reason == "stop" and self._calls[event.choice]:
                        event.reason = "tool_calls"
                case Reasoning() | Refusal() | HostedCall() | Logprobs() | Citation() | Usage():
                    pass
                case _:
                    assert_never(event)
            passed.append(event)
        return passed

    def _scan(self, event: Text) -> list[Event]:
        held = self._held.get(event.choice)
        if held and held[0].startswith(self.OPEN):
            # A long call is joined only once it closes. The tag may begin in any of the last few pieces.
            recent = "".join([piece[-len(self.CLOSE) :] for piece in held[-len(self.CLOSE) :]])
            if self.CLOSE not in recent + event.text:
                held += filter(None, [event.text])
                return []
        found: list[Event] = []
        text = "".join(self._held.pop(event.choice, ())) + event.text
        while text:
            start = text.find(self.OPEN)
            if start < 0:
                start = possible_start(text, (self.OPEN,))
            if start:
                found.append(Text(text[:start], event.choice))
            tagged, closed, text = text[start:].partition(self.CLOSE)
            if closed:
                found += self._call(tagged, event.choice) or [Text(tagged + closed, event.choice)]
            else:
                self._held[event.choice] = [tagged]
        return found

    def _call(self, tagged: str, choice: int) -> list[Event]:
        call = jsonio.as_object(tagged.removeprefix(self.OPEN)) or {}
        name = call.get("name")
        if type(name) is not str or name not in self._offered:
            return []
        arguments = call.get("arguments") or call.get("parameters") or {}
        index = self._next_index(choice)
        return [
            CallStart(index, self._new_id(), name, choice),
            CallArguments(index, arguments if type(arguments) is str else jsonio.dumps(arguments), choice),
        ]

    def _next_index(self, choice: int) -> int:
        self._calls[choice] += 1
        return self._calls[choice] - 1


class AnswerCall:
    """Turns a call to the answer tool into the text of the reply, for a model that takes no schema beside tools.

    The client parses that text as JSON, so whatever else the model says beside its calls becomes reasoning.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_answer: dict[int, list[bool]] = defaultdict(list)  # Each choice has one flag per call.
        self._held: dict[int, list[str]] = defaultdict(list)

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Text):
                self._held[event.choice].append(event.text)
                continue
            if isinstance(event, CallStart | CallArguments | Finish):
                calls = self._is_answer[event.choice]
                if isinstance(event, CallStart):
                    calls.append(event.name == self._name)
                kind = Reasoning if calls else Text
                passed += [kind(text, event.choice) for text in self._held.pop(event.choice, ())]
                if isinstance(event, Finish):
                    if event.reason == "tool_calls" and all(calls):
                        event.reason = "stop"
                elif calls[event.index]:
                    # An answer that follows a real call is dropped, since the model has not seen that call's result.
                    if isinstance(event, CallArguments) and event.index == 0:
                        passed.append(Text(event.text, event.choice))
                    continue
                else:
                    event.index -= sum(calls[: event.index])
            passed.append(event)
        return passed


def restore_tool_names(originals: dict[str, str]) -> Filter:
    def restore(events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is CallStart:
                event.name = originals.get(event.name, event.name)
        return events

    return restore
