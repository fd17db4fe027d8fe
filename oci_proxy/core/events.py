"""The neutral reply: a sequence of events, and the whole answer that they fold into.

A reply that succeeds ends with one Finish per choice, then one Usage. A failure is raised.
No text is empty. Calls are numbered from 0 within their choice, and their joined arguments are never empty.
Arguments usually follow their call at once, but may resume after a later call or text.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, assert_never

from oci_proxy.core.hosted import HostedCall

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]
TextKind = Literal["text", "reasoning", "refusal"]


@dataclass(slots=True)
class Text:
    """A piece of the answer's text."""

    text: str
    choice: int = 0


@dataclass(slots=True)
class Reasoning:
    """A piece of the model's reasoning."""

    text: str
    choice: int = 0


@dataclass(slots=True)
class Refusal:
    """A piece of the model's explanation of why it will not answer."""

    text: str
    choice: int = 0


@dataclass(slots=True)
class CallStart:
    """The start of a tool call."""

    index: int
    id: str
    name: str
    choice: int = 0


@dataclass(slots=True)
class CallArguments:
    """A piece of the JSON arguments of the call with this index."""

    index: int
    text: str
    choice: int = 0


@dataclass(slots=True)
class TokenScore:
    """A token's log probability, with those of the likeliest alternatives."""

    token: str
    logprob: float
    alternatives: list[tuple[str, float]]


@dataclass(slots=True)
class Logprobs:
    """The scores of some tokens of the answer."""

    tokens: list[TokenScore]
    choice: int = 0


@dataclass(slots=True)
class Citation:
    """A source for a span of the answer's text: a web page, or a file in a vector store."""

    url: str
    title: str
    start: int
    end: int
    choice: int = 0
    file_id: str = ""  # A file has no `url`, and its name is the title.


@dataclass(slots=True)
class Finish:
    """The end of one choice."""

    reason: FinishReason
    choice: int = 0
    # This is None if no stop sequence is known to have matched, and empty if one matched but OCI did not say which.
    stop_sequence: str | None = None
    service_tier: str | None = field(default=None, compare=False)  # This is the tier that served it, if known.


@dataclass(slots=True)
class Usage:
    """The tokens that a request used, over all of its choices."""

    input: int = 0  # This includes `cached`.
    output: int = 0  # This includes `reasoning`.
    cached: int = 0
    reasoning: int = 0
    accepted_prediction: int = 0
    rejected_prediction: int = 0
    estimated: bool = False  # If true, OCI reported no usage and the proxy counted characters.
    hosted_calls: tuple[str, ...] = ()  # This has the kind of tool for each call that OCI ran.
    speech_characters: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.reasoning + other.reasoning,
            self.accepted_prediction + other.accepted_prediction,
            self.rejected_prediction + other.rejected_prediction,
            self.estimated or other.estimated,
            self.hosted_calls + other.hosted_calls,
            self.speech_characters + other.speech_characters,
        )


ChoiceEvent = Text | Reasoning | Refusal | CallStart | CallArguments | HostedCall | Logprobs | Citation | Finish
Event = ChoiceEvent | Usage


@dataclass(slots=True)
class Block:
    """A run of one kind of output. For a call, the text is its arguments."""

    kind: TextKind | Literal["call", "hosted"]
    pieces: list[str] = field(default_factory=list)
    id: str = ""
    name: str = ""
    hosted: HostedCall | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class Choice:
    """One of a reply's alternative answers, folded from its events."""

    blocks: list[Block] = field(default_factory=list)  # They are in the order in which they began.
    calls: list[Block] = field(default_factory=list)  # These are the call blocks again, by call index.
    logprobs: list[TokenScore] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)
    finish: Finish = field(default_factory=lambda: Finish("stop"))

    def joined(self, kind: TextKind) -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    def extend(self, kind: TextKind, text: str) -> None:
        if not self.blocks or self.blocks[-1].kind != kind:
            self.blocks.append(Block(kind))
        self.blocks[-1].pieces.append(text)


@dataclass(slots=True)
class Answer:
    """A whole reply, folded from its events."""

    choices: list[Choice] = field(default_factory=list)
    usage: Usage | None = None

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Usage):
                self.usage = event
                continue
            while len(self.choices) <= event.choice:
                self.choices.append(Choice())
            choice = self.choices[event.choice]
            # This runs for every token, and `isinstance` is cheaper than a class pattern.
            if isinstance(event, Text):
                choice.extend("text", event.text)
            elif isinstance(event, Reasoning):
                choice.extend("reasoning", event.text)
            elif isinstance(event, Refusal):
                choice.extend("refusal", event.text)
            elif isinstance(event, CallStart):
                choice.calls.append(Block("call", id=event.id, name=event.name))
                choice.blocks.append(choice.calls[-1])
            elif isinstance(event, CallArguments):
                choice.calls[event.index].pieces.append(event.text)
            elif isinstance(event, HostedCall):
                choice.blocks.append(Block("hosted", hosted=event))
            elif isinstance(event, Logprobs):
                choice.logprobs += event.tokens
            elif isinstance(event, Citation):
                choice.citations.append(event)
            elif isinstance(event, Finish):
                choice.finish = event
            else:
                assert_never(event)
