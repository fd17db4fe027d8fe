"""A reply from OCI's Responses endpoint, whole or streamed, as the same events that the native formats give."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import bad_reply
from oci_proxy.core.events import Citation, Reasoning, Refusal, Text
from oci_proxy.formats.body import BodyDecoder
from oci_proxy.formats.collector import Collector
from oci_proxy.formats.errors import SHAPE_ERRORS, raise_if_error
from oci_proxy.formats.responses.steps import read_step

_DELTAS: dict[str, type[Text | Reasoning | Refusal]] = {
    "response.output_text.delta": Text,
    "response.reasoning_text.delta": Reasoning,
    "response.reasoning_summary_text.delta": Reasoning,
    "response.refusal.delta": Refusal,
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_STATUSES = {
    "rate_limit_exceeded": 429,
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "external_connector_error": 424,
}
_NOT_CALLS = ("mcp_list_tools", "mcp_approval_request")


def read_delta(event: Json, out: Collector) -> None:
    out.text(event.get("delta"), _DELTAS[event["type"]])


def read_response(response: Json, out: Collector) -> None:
    _Output(out).end(response)


class ResponsesDecoder(BodyDecoder):
    """Decodes one reply of the Responses endpoint."""

    def __init__(self, max_bytes: int, new_id: Callable[[], str], piece_size: int | None) -> None:
        super().__init__(Collector(1, new_id), max_bytes, piece_size)
        self._output = _Output(self.collector)

    @property
    def hosted_calls(self) -> tuple[str, ...]:
        """The kind of each call that has succeeded so far."""
        return tuple(self._output.calls)

    def _read_whole(self, body: bytearray) -> None:
        _parse(bytes(body), self._output.end)

    def _read_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            self.done |= line.strip() == b"[DONE]"
            if line.strip() and not self.done:
                _parse(line, self._output.read)
                self.done = self.collector.finished


def _parse(data: bytes, read: Callable[[Json], None]) -> None:
    try:
        read(jsonio.loads(data))
    except SHAPE_ERRORS:
        # OCI sends some errors with single quotes, as Python prints a dictionary.
        if stated := re.search(rb"'message': (['\"])(.{1,2000}?)\1", data[:4000]):
            code = re.search(rb"'code': '?(\w+)", data[:4000])
            _fail({"message": stated[2].decode(errors="replace"), "code": code and code[1].decode()})
        raise bad_reply("is not a response, or holds an event of an unknown shape") from None


def _fail(error: Any) -> NoReturn:
    error = error if type(error) is dict else {"message": str(error or "The response failed.")}
    status = _STATUSES.get(str(error.get("code"))) or _STATUSES.get(str(error.get("type")))
    raise_if_error({"code": status or error.get("code") or 502, "error": error})
    raise bad_reply("reports an error with no cause")


class _Output:
    """Follows a response's items. Text passes on as it arrives, and everything else once its item is done."""

    def __init__(self, out: Collector) -> None:
        self.calls: list[str] = []
        self._out = out
        self._items_done = 0
        self._has_streamed = False  # Deltas have carried the text of the open item.
        self._text_length = 0  # This counts the text of the items that are done.

    def read(self, event: Json) -> None:
        kind = event.get("type")
        if kind in _DELTAS:
            self._has_streamed = True
            read_delta(event, self._out)
        elif kind == "response.output_item.done":
            self._item(event["item"])
        elif kind in _ENDINGS:
            self.end({"status": kind.removeprefix("response.")} | event["response"])
        elif kind in ("error", None) and (event.get("error") or event.get("message")):
            _fail(event.get("error") or event)

    def end(self, response: Json) -> None:
        if response.get("error") or response.get("status") == "failed" or "message" in response:
            _fail(response.get("error") or response)
        if response["status"] not in ("completed", "incomplete"):
            raise bad_reply("is a response that has not finished")
        for item in (response.get("output") or [])[self._items_done :]:
            self._item(item)
        reason = (response.get("incomplete_details") or {}).get("reason")
        cut_off = "content_filter" if reason == "content_filter" else "length"
        self._out.finish(cut_off if response["status"] == "incomplete" else "stop")
        if usage := response.get("usage"):
            self._out.read_usage(_native_usage(usage))

    def _item(self, item: Json) -> None:
        if item["type"] == "message":
            for part in item.get("content") or ():
                self._part(part)
        elif item["type"] == "reasoning":
            for part in () if self._has_streamed else item.get("content") or item.get("summary") or ():
                self._out.text(part.get("text"), Reasoning)
        elif item["type"] == "function_call":
            self._out.call(item.get("call_id"), item.get("name"), item.get("arguments") or "", whole=True)
        elif step := read_step(item):
            self._out.events.append(step)
            if not step.failed and step.kind not in _NOT_CALLS:
                self.calls.append(step.kind)
        self._items_done += 1
        self._has_streamed = False

    def _part(self, part: Json) -> None:
        text = part.get("text") or ""
        if not self._has_streamed:
            self._out.text(text)
            self._out.text(part.get("refusal"), Refusal)
        for note in part.get("annotations") or () if text else ():
            if citation := _citation(note, self._text_length, len(text)):
                self._out.events.append(citation)
        self._text_length += len(text)


def _citation(note: Json, offset: int, length: int) -> Citation | None:
    """A citation whose span counts from the start of the answer, and begins inside its own text.

    A container's files are not cited, since no caller can fetch them.
    """

    def place(key: str, last: int) -> int:
        return offset + max(0, min(int(note.get(key) or 0), last))

    if note.get("type") == "url_citation" and note.get("url"):
        start, end = place("start_index", length - 1), place("end_index", length)
        return Citation(str(note["url"]), str(note.get("title") or ""), start, max(start, end))
    if note.get("type") == "file_citation" and note.get("file_id"):
        start, end = place("index", length - 1), place("index", length)
        return Citation("", str(note.get("filename") or ""), start, end, file_id=str(note["file_id"]))
    return None


def _native_usage(usage: Json) -> Json:
    """The usage under the native API's names. The total settles whether Grok's output includes its reasoning."""
    return {
        "promptTokens": usage.get("input_tokens"),
        "completionTokens": usage.get("output_tokens"),
        "totalTokens": usage.get("total_tokens"),
        "promptTokensDetails": {"cachedTokens": (usage.get("input_tokens_details") or {}).get("cached_tokens")},
        "completionTokensDetails": {
            "reasoningTokens": (usage.get("output_tokens_details") or {}).get("reasoning_tokens")
        },
    }
