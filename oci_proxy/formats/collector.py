"""Turns what a format finds in OCI's reply into well-formed events, whatever the vendor's habits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.events import CallArguments, CallStart, Event, Finish, FinishReason, Reasoning, Refusal, Text, Usage
from oci_proxy.formats.citations import AnswerText, Sources
from oci_proxy.formats.errors import TOO_FEW_CHOICES, generation_failed

# Open WebUI fails on a stream line above 128 KiB, and a character can take six bytes in JSON.
MAX_PIECE_LENGTH = 16_384
_PIECE_OVERHEAD = 64  # A string in a list takes about this many bytes beside its characters.

_CUT_OFF = ("length", "max_tokens", "error_limit", "model_length")
_FILTERED = ("content_filter", "error_toxic", "safety", "recitation", "blocklist", "prohibited_content", "spii")
_FAILED = ("error", "user_cancel", "abort", "malformed_function_call")


@dataclass(slots=True)
class _Call:
    start: CallStart
    received: list[str] = field(default_factory=list)  # The arguments so far are kept to detect a repeated call.
    announced: bool = False
    streaming: bool = False  # The arguments are known to be an object, so each piece is sent as it arrives.

    @property
    def arguments(self) -> Json | None:
        """None until they are a whole object."""
        return jsonio.as_object("".join(self.received))


class Collector:
    """Gathers the text, calls, finishes and usage of one reply, and appends them to `events` in a valid order.

    Only Gemini's sources need the answer's text again, so it is kept only with `keeps_text`.
    """

    def __init__(self, choices: int, new_id: Callable[[], str], keeps_text: bool = False) -> None:
        self.events: list[Event] = []
        self.piece_size = MAX_PIECE_LENGTH
        self.usage: Usage | None = None
        self.said = AnswerText(keeps_text)  # This is the text of the choice that is being read.
        self.in_plan: bool | None = None  # This says whether a COHEREV2 reply's latest text is a tool plan.
        self.service_tier: str | None = None
        self.characters = 0  # This gives an estimate if OCI never reports the usage.
        self.choice = 0  # This is the index of the choice that is being read.
        self.choices = choices
        self._new_id = new_id
        self._keeps_text = keeps_text
        self._argument_bytes = 0
        self._calls: dict[int, list[_Call]] = {}
        self._open_call: dict[int, _Call] = {}
        self._reasons: dict[int, str] = {}
        self._seen = {0: self.said}
        self._sources: dict[int, Sources] = {}

    @property
    def finished(self) -> bool:
        """The answer is complete, and only its usage may still come."""
        return len(self._reasons) == self.choices

    @property
    def has_finish(self) -> bool:
        return bool(self._reasons)

    @property
    def held_bytes(self) -> int:
        """About the memory that it keeps until the reply ends."""
        return self._argument_bytes + sum(len(said.utf8 or b"") for said in self._seen.values())

    @property
    def opened_calls(self) -> list[tuple[str, Any]]:
        return [(call.start.name, call.arguments) for call in self._calls.get(self.choice, ())]

    @property
    def sources(self) -> Sources:
        return self._sources.setdefault(self.choice, Sources(self.choice))

    def select(self, index: Any) -> None:
        if type(index) is not int or not 0 <= index < self.choices:
            raise bad_reply("holds a choice that was not asked for")
        self.choice = index
        self.said = self._seen.setdefault(index, AnswerText(self._keeps_text))

    def text(self, text: Any, kind: type[Text | Reasoning | Refusal] = Text) -> None:
        if not text:
            return
        if type(text) is not str:
            raise bad_reply("holds text that is not a string")
        self.characters += (length := len(text))
        if kind is Text:
            said = self.said
            said.length += length
            if said.utf8 is not None:
                said.utf8 += text.encode()
        if length <= self.piece_size:
            self.events.append(kind(text, self.choice))
        else:
            self.events += [kind(piece, self.choice) for piece in self._pieces(text)]

    def call(self, call_id: Any, name: Any, arguments: Any, *, whole: bool = False) -> None:
        """Add a fragment of a tool call.

        A new id, or a name with no id, opens a call. A known id resumes its call, and any other fragment extends the
        latest call.
        """
        calls = self._calls.setdefault(self.choice, [])
        call = next((call for call in calls if call.start.id == call_id), None) if call_id else None
        if arguments is not None and type(arguments) is not str:
            arguments = jsonio.dumps(arguments)
        if call and name and not whole:
            stated = jsonio.as_object(arguments or "")
            if stated is not None and (known := call.arguments) is not None:
                if (name, stated) == (call.start.name, known):
                    return  # OCI repeated a call that is already complete.
                whole = True  # This is a different call that reuses the id.
        if whole or (call is None and (call_id or name)):
            if not name or type(name) is not str:
                raise bad_reply("holds a tool call with no name")
            usable_id = call_id and type(call_id) is str and call is None
            call = _Call(CallStart(len(calls), call_id if usable_id else self._new_id(), name, self.choice))
            # Clients parse a call's arguments when the next call starts. So a new call is held back while the arguments
            # of the one before may still need repair.
            if not calls or calls[-1].streaming:
                self._announce(call)
            calls.append(call)
        call = call or self._open_call.get(self.choice)
        if call is None:
            raise bad_reply("holds arguments for no tool call")
        self._open_call[self.choice] = call
        if arguments is not None:
            self._extend(call, arguments)

    def finish(self, reason: Any, message: Any = None, *, indexed: bool = True) -> None:
        reason = str(reason or "stop").lower()
        if reason in _FAILED:
            raise generation_failed(reason, message)
        choice = self.choice
        if not indexed and choice in self._reasons:  # OCI's finish events do not say which choice they end.
            choice = next((other for other in range(self.choices) if other not in self._reasons), choice)
        self._reasons.setdefault(choice, reason)

    def read_usage(self, usage: Json) -> None:
        if "prompt_tokens" in usage:  # A stream of chunks in OpenAI's shape ends with usage in that shape.
            usage = {"promptTokens": usage["prompt_tokens"], "completionTokens": usage.get("completion_tokens")}
        prompt = _count(usage, "promptTokens")
        # Grok leaves reasoning out of completionTokens, and Gemini may omit that count.
        self.usage = Usage(prompt, max(_count(usage, "completionTokens"), _count(usage, "totalTokens") - prompt))
        if details := usage.get("promptTokensDetails"):
            self.usage.cached = _count(details, "cachedTokens")
        if details := usage.get("completionTokensDetails"):
            self.usage.reasoning = _count(details, "reasoningTokens")
            self.usage.accepted_prediction = _count(details, "acceptedPredictionTokens")
            self.usage.rejected_prediction = _count(details, "rejectedPredictionTokens")

    def close(self, *, cut_short: bool) -> None:
        """Send what was held back, then each choice's finish."""
        if len(self._seen) < self.choices and not cut_short:
            raise bad_reply("holds fewer choices than were asked for; try again", TOO_FEW_CHOICES)
        for calls in self._calls.values():
            for call in calls:
                if not call.announced:
                    self._announce(call)
                if not call.streaming:
                    self._send_arguments(call, _repaired("".join(call.received)))
        for sources in self._sources.values():
            self.events += sources.citations()
        fallback = next(iter(self._reasons.values()), "stop")
        for choice in range(self.choices):
            reason = self._reasons.get(choice, fallback)
            self.events.append(
                Finish(
                    self._reason(reason, choice), choice, "" if reason == "stop_sequence" else None, self.service_tier
                )
            )

    def _reason(self, reason: str, choice: int) -> FinishReason:
        if reason in _CUT_OFF:
            return "length"
        if reason in _FILTERED:
            return "content_filter"
        return "tool_calls" if self._calls.get(choice) else "stop"

    def _announce(self, call: _Call) -> None:
        call.announced = True
        self.events.append(replace(call.start))  # Later stages rename and renumber events in place, so they get a copy.

    def _extend(self, call: _Call, text: str) -> None:
        call.received.append(text)
        self._argument_bytes += _PIECE_OVERHEAD + len(text)
        if not call.streaming:
            if not call.announced or next(filter(None, map(str.lstrip, call.received)), '"').startswith('"'):
                return
            call.streaming, text = True, "".join(call.received)
        self._send_arguments(call, text)

    def _send_arguments(self, call: _Call, text: str) -> None:
        self.characters += len(text)
        self.events += [CallArguments(call.start.index, piece, call.start.choice) for piece in self._pieces(text)]

    def _pieces(self, text: str) -> list[str]:
        return [text[at : at + self.piece_size] for at in range(0, len(text), self.piece_size)]


def _repaired(arguments: str) -> str:
    """Repair arguments that are empty or encoded twice, as some models send them. Other broken JSON is kept."""
    if arguments.lstrip().startswith('"'):
        try:
            inner: str = orjson.loads(arguments)
        except orjson.JSONDecodeError:
            return arguments
        if not inner.strip() or jsonio.as_object(inner) is not None:
            arguments = inner
    return arguments if arguments.strip() else "{}"


def _count(source: Any, key: str) -> int:
    value = source.get(key) if type(source) is dict else None
    return value if type(value) is int and 0 < value < 2**40 else 0
