"""Streams a reply one block at a time, as Responses and Messages must, however the model interleaves them."""

from abc import ABC, abstractmethod

from oci_proxy.core import jsonio
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.events import Answer, Block, CallArguments, Choice, Event, Finish
from oci_proxy.core.sse import ClientEvent


class BlockStream(ABC):
    """The base of the writers that stream one block at a time.

    Events are folded into `answer`, and a cursor follows its blocks, so a stream always adds up to the whole reply.
    """

    def __init__(self) -> None:
        self.answer = Answer([Choice()])
        self.position = 0  # Every block before this one is closed.
        self.is_open = False
        self._sent = 0  # This many pieces of the open block have been sent.
        self._checked = 0  # The open call had this many pieces when its arguments were last found incomplete.
        self._closed_calls = 0

    @property
    def choice(self) -> Choice:
        return self.answer.choices[0]

    @abstractmethod
    def open_block(self, block: Block) -> list[ClientEvent]: ...

    @abstractmethod
    def extend_block(self, block: Block, text: str) -> list[ClientEvent]: ...

    @abstractmethod
    def close_block(self, block: Block) -> list[ClientEvent]: ...

    def write(self, events: list[Event]) -> list[ClientEvent]:
        if self._closed_calls:
            events = [event for event in events if type(event) is not CallArguments or self._is_wanted(event)]
        self.answer.add(events)
        finished = Finish in map(type, events)
        blocks = self.answer.choices[0].blocks
        written = []
        while self.position < len(blocks):
            block = blocks[self.position]
            if not self.is_open:
                written += self.open_block(block)
                self.is_open, self._sent, self._checked = True, 0, 0
            for piece in block.pieces[self._sent :]:
                written += self.extend_block(block, piece)
            self._sent = len(block.pieces)
            if not (finished or block.hosted) and (self.position + 1 == len(blocks) or self._may_resume(block)):
                break
            written += self.close_block(block)
            self._closed_calls += block.kind == "call"
            self.position += 1
            self.is_open = False
        return written

    def _is_wanted(self, arguments: CallArguments) -> bool:
        if arguments.index < self._closed_calls and arguments.text.strip():
            raise bad_reply("adds to a tool call whose arguments were complete")
        return arguments.index >= self._closed_calls

    def _may_resume(self, block: Block) -> bool:
        """Whether more arguments may come for this call. Later blocks wait until its arguments are a whole object."""
        if block.kind != "call":
            return False
        fresh, self._checked = block.pieces[self._checked :], len(block.pieces)
        return not any("}" in piece for piece in fresh) or jsonio.as_object(block.text) is None
