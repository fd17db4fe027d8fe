"""Decodes the bytes of an OCI chat reply into events. A whole reply and a stream give the same events."""

from collections.abc import Callable
from typing import Any

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.events import Reasoning
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.formats.base import ChatFormat
from oci_proxy.formats.body import BodyDecoder
from oci_proxy.formats.collector import Collector
from oci_proxy.formats.errors import SHAPE_ERRORS, raise_if_error

_EVENT_KEYS = frozenset(
    {"message", "text", "toolCalls", "finishReason", "usage", "error"}
    | {"apiFormat", "index", "pad", "chatResponse", "choices"}
)


class ReplyDecoder(BodyDecoder):
    """Decodes one reply of the native API."""

    def __init__(
        self,
        chat_format: ChatFormat,
        choices: int,
        max_bytes: int,
        new_id: Callable[[], str],
        piece_size: int | None,
        keeps_text: bool = True,
    ) -> None:
        super().__init__(Collector(choices, new_id, keeps_text), max_bytes, piece_size)
        self._format = chat_format
        self._saw_json = False
        self._needs_finish = True  # Plain text, wrapped and OpenAI-shaped streams may have no finish event.

    def _may_end_unfinished(self) -> bool:
        # One finish may stand for several choices, but only in a stream that went on to its proper end.
        has_ended = self.done or self.collector.usage is not None
        return not self._needs_finish or (self.collector.has_finish and has_ended)

    def _follow_format(self, reply: Json) -> None:
        """Switch to the format that the reply names. If it were read in another format, it would seem empty."""
        self._format = next((one for one in CHAT_FORMATS.values() if one.name == reply.get("apiFormat")), self._format)

    def _read_whole(self, body: bytearray) -> None:
        try:
            reply = jsonio.loads(body)
            raise_if_error(reply)
            response = reply["chatResponse"]
            self._follow_format(response)
            self._format.read_whole(response, self.collector)
            if usage := response.get("usage"):
                self.collector.read_usage(usage)
        except SHAPE_ERRORS:
            raise bad_reply("is not a chat reply") from None

    def _read_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            if self.done:
                return
            try:
                event = jsonio.loads(line)
            except orjson.JSONDecodeError:
                self._read_plain(line, broken_json=line.lstrip().startswith(b"{"))
                continue
            if type(event) is dict and (self._saw_json or not _EVENT_KEYS.isdisjoint(event)):
                if not self._saw_json:
                    self._saw_json = True
                    self._follow_format(event)
                try:
                    self._read_event(event)
                except SHAPE_ERRORS:
                    raise bad_reply("holds an event of an unknown shape") from None
            else:
                self._read_plain(line, broken_json=False)

    def _read_plain(self, line: bytes, *, broken_json: bool) -> None:
        if line.strip() == b"[DONE]":
            self.done = True
        elif broken_json or (self._saw_json and line.strip()):
            raise bad_reply("holds an event that is not valid JSON")
        elif line and not self._saw_json:
            self._needs_finish = False
            self.collector.text(line.decode(errors="replace"))

    def _read_event(self, event: Json) -> None:
        out = self.collector
        if "error" in event or type(event.get("message")) is str:
            raise_if_error(event)
        if "chatResponse" in event:
            self._needs_finish = False
            event = event["chatResponse"] | {key: event[key] for key in ("finishReason", "usage") if key in event}
            self._read_wrapped(event)
        elif "choices" in event:
            self._needs_finish = False
            self._read_choices(event["choices"])
        else:
            self._format.read_event(event, out)
        if usage := event.get("usage"):
            out.read_usage(usage)
            self.done = out.finished

    def _read_wrapped(self, response: Json) -> None:
        if "choices" in response:
            self._read_choices(response["choices"])
        elif "text" in response and "chatHistory" not in response and "toolCalls" not in response:
            self.collector.text(response["text"])
            if reason := response.get("finishReason"):
                self.collector.finish(reason, response.get("errorMessage"))
        else:
            self._format.read_event(response, self.collector)

    def _read_choices(self, choices: Any) -> None:
        """Chunks in OpenAI's shape."""
        out = self.collector
        for choice in choices or ():
            if "message" in choice:
                self._format.read_event(choice, out)
                continue
            out.select(choice.get("index") or 0)
            delta = choice.get("delta") or {}
            out.text(delta.get("reasoning_content") or delta.get("reasoningContent"), Reasoning)
            content = delta.get("content")
            for text in [part.get("text") for part in content] if type(content) is list else [content]:
                out.text(text)
            for call in delta.get("tool_calls") or delta.get("toolCalls") or ():
                function = call.get("function") or call
                out.call(call.get("id"), function.get("name"), function.get("arguments"))
            if reason := choice.get("finish_reason") or choice.get("finishReason"):
                out.finish(reason)
