"""The neutral request: ordered turns of typed parts."""

from dataclasses import dataclass, field
from typing import Any, Literal

from oci_proxy.core.hosted import HostedTool

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
MediaKind = Literal["image", "audio", "video", "document"]
EFFORTS = ("none", "minimal", "low", "medium", "high")


@dataclass(slots=True)
class Media:
    """An image, a sound, a video or a document in a turn."""

    kind: MediaKind
    url: str  # This is a data: URI or a web address, which the proxy never fetches.
    detail: str | None = None
    text: str | None = None  # This is what the proxy read from a PDF, for a model that takes no documents.


@dataclass(slots=True)
class Thought:
    """Reasoning from an earlier assistant turn."""

    text: str


@dataclass(slots=True)
class ToolCall:
    """A call that the assistant made in an earlier turn."""

    id: str
    name: str
    arguments: str  # JSON text


Part = str | Media | Thought | ToolCall


@dataclass(slots=True)
class Turn:
    """One message of a conversation.

    A tool turn answers one call. It may hold media, which fitting moves to a user turn.
    """

    role: Role
    parts: list[Part]
    name: str | None = None
    call_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join([part for part in self.parts if type(part) is str])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if type(part) is ToolCall]


@dataclass(slots=True)
class Tool:
    """A function that the model may call."""

    name: str  # Any text is allowed: fitting renames the tool for the model, and restores the name in the reply.
    description: str
    parameters: Json
    strict: bool = False
    # The client has not loaded it yet, so it is left out when there are more tools than OCI takes.
    deferred: bool = field(default=False, compare=False)
    custom: bool = field(default=False, compare=False)  # Its one argument stands for a custom tool's free text.


@dataclass(slots=True)
class ToolChoice:
    """Whether the model may, must or must not call a tool."""

    mode: Literal["auto", "none", "required"] = "auto"
    name: str | None = None  # With `required`, this names the one tool to call.


@dataclass(slots=True)
class OutputFormat:
    """The answer must be JSON, and must fit `schema` if there is one."""

    schema: Json | None = None
    name: str = "response"
    description: str | None = None
    strict: bool = False


@dataclass(slots=True)
class Conversation:
    """A generation request, in a form that belongs to no client API and no OCI format.

    `options` holds only what the client set, already validated, under these names:

    max_tokens, n, seed, top_k, thinking_budget             int
    temperature, top_p, frequency_penalty, presence_penalty float
    logprobs                                                int: how many alternatives per token; 0 for none
    stop                                                    list of str
    logit_bias                                              token id -> number
    parallel_tool_calls                                     bool
    reasoning_effort                                        none, minimal, low, medium or high
    verbosity, service_tier, prediction                     str
    web_search_options                                      {"size": str or None, "place": {...}}

    Any other name is dropped with notice.
    """

    turns: list[Turn]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: ToolChoice = field(default_factory=ToolChoice)
    output: OutputFormat | None = None
    options: Json = field(default_factory=dict)
    extension: Json = field(default_factory=dict)  # These fields of OCI's chatRequest are sent unchanged.
    # A plain completion's prompt is one user turn. "verbatim" is one that no prompt format may wrap.
    source: Literal["chat", "completion", "verbatim"] = "chat"
    # The client must be told which stop sequence matched. OCI does not say, so the proxy has to find it.
    needs_matched_stop: bool = False
    raw_prompt: bool = False  # If true, the one user turn is the model's whole prompt.
    hosted: tuple[HostedTool, ...] = ()
