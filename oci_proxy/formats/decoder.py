"""Decodes the bytes of an OCI chat reply into events. A whole reply and a stream give the same events."""

import codecs
from collections.abc import Callable
from typing import Any

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, UpstreamError, bad_reply, reply_too_large
from oci_proxy.core.events import Event, Reasoning
from oci_proxy.core.sse import DataLines
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.formats.base import ChatFormat
from oci_proxy.formats.collector import MAX_PIECE_LENGTH, Collector
from oci_proxy.formats.errors import SHAPE_ERRORS, raise_if_error

_EVENT_KEYS = frozenset(
    {"message", "text", "toolCalls", "finishReason", "usage", "error"}
    | {"apiFormat", "index", "pad", "chatResponse", "choices"}
)
_LEADING = b" \t\r\n" + codecs.BOM_UTF8


class ReplyDecoder:
    """Decodes one reply.

    Call `feed` until the body ends or `done` is true, and then `end`, which raises if the reply failed.
    A failure waits for `end`, so that the events before it are delivered however the bytes were split.
    """

    def __init__(
        self, chat_format: ChatFormat, choices: int, max_bytes: int, new_id: Callable[[], str], piece_size: int | None
    ) -> None:
        self.done = False
        self._format, self._max_bytes = chat_format, max_bytes
        self._whole_piece_size = min(piece_size or MAX_PIECE_LENGTH, MAX_PIECE_LENGTH)
        self.collector = Collector(choices, new_id)
        self._lines = DataLines(max_bytes)
        self._whole: bytearray | None = None
        self._streaming = False
        self._saw_json = False
        self._needs_finish = True  # Plain text, wrapped and OpenAI-shaped streams may have no finish event.
        self._failure: UpstreamError | None = None

    def feed(self, data: bytes) -> list[Event]:
        try:
            if not self._streaming and self._whole is None:
                # The content type does not always match the body, so the first byte decides.
                data = data.lstrip(_LEADING)
                self._whole = bytearray() if data[:1] == b"{" else None
                self._streaming = bool(data) and self._whole is None
            if self._whole is None:
                self._read_lines(self._lines.feed(data))
            elif len(self._whole) + len(data) > self._max_bytes:
                raise reply_too_large(self._max_bytes)
            else:
                self._whole += data
        except UpstreamError as failure:
            self._failure, self.done = failure, True
        return self._take()

    def end(self, *, cut_short: bool = False) -> list[Event]:
        """`cut_short` says that the proxy has all it wants and stopped reading."""
        if self._failure:
            raise self._failure
        if self._whole is not None:
            self._read_whole(self._whole)
        elif not cut_short:
            self._read_lines(self._lines.end())
            # One finish may stand for several choices, but only in a stream that went on to its proper end.
            complete = self.collector.finished or (self.collector.has_finish and (self.done or self.collector.usage))
            if self._needs_finish and not complete:
                problem = "OCI's stream ended before the answer was finished."
                raise UpstreamError(502, problem, Fault.NETWORK, code="upstream_incomplete")
        self.collector.close(cut_short=cut_short)
        return self._take()

    def _take(self) -> list[Event]:
        events, self.collector.events = self.collector.events, []
        return events

    def _follow_format(self, reply: Json) -> None:
        """Switch to the format that the reply names. If it were read in another format, it would seem empty."""
        self._format = next((one for one in CHAT_FORMATS.values() if one.name == reply.get("apiFormat")), self._format)

    def _read_whole(self, body: bytearray) -> None:
        self.collector.piece_size = self._whole_piece_size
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
