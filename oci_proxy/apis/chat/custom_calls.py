"""Calls to custom tools, which take free text. The model calls each as a function of one string."""

from oci_proxy.apis.base import Generation
from oci_proxy.apis.chat.reply import ChatWriter
from oci_proxy.apis.responses.tools import custom_input
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Answer, CallArguments, CallStart, ChoiceEvent, Finish
from oci_proxy.core.sse import ClientEvent

_PIECE_LENGTH = 16_384  # Some clients fail on very long stream lines.


def writer_for(generation: Generation, body: Json, request_id: str, created: int) -> ChatWriter:
    if custom := {tool.name for tool in generation.conversations[0].tools if tool.custom}:
        return CustomCallWriter(body, request_id, created, custom)
    return ChatWriter(body, request_id, created)


class CustomCallWriter(ChatWriter):
    """Writes a chat reply in which calls to the named tools are custom calls."""

    def __init__(self, body: Json, request_id: str, created: int, custom: set[str]) -> None:
        super().__init__(body, request_id, created)
        self._custom = custom
        self._arguments: dict[int, dict[int, list[str]]] = {}  # The text is known only once a call is complete.

    def whole(self, answer: Answer) -> Json:
        body = super().whole(answer)
        for choice in body["choices"]:
            for call in choice["message"].get("tool_calls", ()):
                if call["function"]["name"] in self._custom:
                    function = call.pop("function")
                    custom = {"name": function["name"], "input": custom_input(function["arguments"])}
                    call |= {"type": "custom", "custom": custom}
        return body

    def _choice_chunk(self, event: ChoiceEvent) -> list[ClientEvent]:
        held = self._arguments.setdefault(event.choice, {})
        if isinstance(event, CallStart) and event.name in self._custom:
            held[event.index] = []
            opening = {"index": event.index, "id": event.id, "type": "custom"}
            return self._chunk(event.choice, {"tool_calls": [opening | {"custom": {"name": event.name, "input": ""}}]})
        if isinstance(event, CallArguments) and event.index in held:
            held[event.index].append(event.text)
            return []
        chunks = []
        for index, pieces in held.items() if isinstance(event, Finish) else ():
            text = custom_input("".join(pieces))
            for at in range(0, len(text), _PIECE_LENGTH):
                delta = {"index": index, "custom": {"input": text[at : at + _PIECE_LENGTH]}}
                chunks += self._chunk(event.choice, {"tool_calls": [delta]})
        return chunks + super()._choice_chunk(event)
