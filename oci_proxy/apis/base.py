"""The contract between a client API that generates text and the pipeline."""

from dataclasses import dataclass, field
from typing import Protocol

from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, Event
from oci_proxy.core.sse import ClientEvent


@dataclass(slots=True)
class Generation:
    """A decoded request."""

    model: str
    conversations: list[Conversation]  # There is one per prompt, and their choices are numbered in sequence.
    stream: bool
    # These go into x-oci-proxy-adjusted, such as {"typical_p": "dropped"}.
    adjusted: dict[str, str] = field(default_factory=dict)


class Writer(Protocol):
    """Encodes one reply: either `whole`, or `start`, then `write` and `keep_alive`, then `end` or `fail`."""

    def whole(self, answer: Answer) -> Json: ...

    def start(self) -> list[ClientEvent]: ...

    def write(self, events: list[Event]) -> list[ClientEvent]: ...

    def keep_alive(self) -> list[ClientEvent]: ...

    def end(self) -> list[ClientEvent]: ...

    def fail(self, error: ProxyError) -> list[ClientEvent]: ...
