"""A message, whole or as events."""

from collections.abc import Sequence
from typing import assert_never

from oci_proxy.apis.blocks import BlockStream
from oci_proxy.apis.messages import hosted, signature
from oci_proxy.apis.messages.errors import error_body
from oci_proxy.apis.messages.request import thinking_display
from oci_proxy.core import estimate, jsonio, sse
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, Block, Usage
from oci_proxy.core.sse import ClientEvent

_MAX_CITED_TEXT = 150  # Anthropic quotes no more characters than this.
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_DELTA = b'{"type":"content_block_delta","index":%d,"delta":{%b:%b}}'
_DELTA_FIELDS = {
    "text": b'"type":"text_delta","text"',
    "refusal": b'"type":"text_delta","text"',
    "reasoning": b'"type":"thinking_delta","thinking"',
    "call": b'"type":"input_json_delta","partial_json"',
}


class MessagesWriter(BlockStream):
    """Writes one reply of Anthropic's Messages API."""

    def __init__(self, body: Json, request_id: str, conversations: Sequence[Conversation] = ()) -> None:
        super().__init__()
        self._head = {"id": f"msg_{request_id}", "type": "message", "role": "assistant", "model": body["model"]}
        self._unique, self._conversations = request_id, conversations
        display = thinking_display(body)
        # A client that did not ask for thinking reads its answer from the first block.
        self._hidden = "reasoning" if display == "off" else None
        self._unspoken = None if display == "shown" else "reasoning"  # The text of this kind of block is not sent.
        self._index = 0
        self._cited = 0  # This many citations have been sent.

    def whole(self, answer: Answer) -> Json:
        self.answer = answer
        content: list[Json] = []
        for block in self.choice.blocks:
            if block.hosted:
                content += hosted.content_blocks(block.hosted, f"{self._unique}_{len(content)}")
            elif block.kind != self._hidden:
                content.append(self._whole_block(block))
        if self.choice.citations and (texts := [block for block in content if block["type"] == "text"]):
            texts[-1]["citations"] = self._new_citations()
        return self._head | {"content": content, **self._ending(), "usage": _usage(answer.usage)}

    def start(self) -> list[ClientEvent]:
        # OCI counts tokens only at the end, but clients size their context from this event.
        usage = _usage(Usage(sum(map(estimate.input_tokens, self._conversations))))
        unknown: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return [_event("message_start", message=self._head | unknown)]

    def open_block(self, block: Block) -> list[ClientEvent]:
        if block.kind == self._hidden or block.hosted:
            return []
        return [_event("content_block_start", index=self._index, content_block=_content(block, ""))]

    def extend_block(self, block: Block, text: str) -> list[ClientEvent]:
        if block.kind == self._unspoken:
            return []
        return [(b"content_block_delta", _DELTA % (self._index, _DELTA_FIELDS[block.kind], sse.encode(text)))]

    def close_block(self, block: Block) -> list[ClientEvent]:
        if block.kind == self._hidden:
            return []
        if block.hosted:
            blocks = hosted.content_blocks(block.hosted, f"{self._unique}_{self._index}")
            events = [event for at, one in enumerate(blocks, self._index) for event in hosted.block_events(one, at)]
            self._index += len(blocks)
            return [sse.event(event, event["type"]) for event in events]
        deltas: list[Json] = []
        if block.kind == "reasoning":
            deltas = [{"type": "signature_delta", "signature": self._whole_block(block)["signature"]}]
        elif block.kind == "text":
            deltas = [{"type": "citations_delta", "citation": citation} for citation in self._new_citations()]
        written = [_event("content_block_delta", index=self._index, delta=delta) for delta in deltas]
        written.append(_event("content_block_stop", index=self._index))
        self._index += 1
        return written

    def keep_alive(self) -> list[ClientEvent]:
        return [_event("ping")]

    def end(self) -> list[ClientEvent]:
        return [_event("message_delta", delta=self._ending(), usage=_usage(self.answer.usage)), _event("message_stop")]

    def fail(self, error: ProxyError) -> list[ClientEvent]:
        return [sse.event(error_body(error), "error")]

    def _whole_block(self, block: Block) -> Json:
        if block.kind == self._unspoken:
            return _content(block, "") | {"signature": signature.carrying(block.text)}
        return _content(block, block.text)

    def _new_citations(self) -> list[Json]:
        fresh, self._cited = self.choice.citations[self._cited :], len(self.choice.citations)
        text = self.choice.joined("text") if fresh else ""
        return [
            {
                "type": "web_search_result_location",
                "url": citation.url,
                "title": citation.title,
                "cited_text": text[citation.start : min(citation.end, citation.start + _MAX_CITED_TEXT)],
                "encrypted_index": "",
            }
            for citation in fresh
        ]

    def _ending(self) -> Json:
        finish = self.choice.finish
        reason = _STOP_REASONS[finish.reason]
        if reason == "end_turn" and finish.stop_sequence is not None:
            reason = "stop_sequence"
        elif reason == "end_turn" and self.choice.joined("refusal"):
            reason = "refusal"
        matched = finish.stop_sequence if reason == "stop_sequence" else None
        return {"stop_reason": reason, "stop_sequence": matched or None}


def _event(kind: str, **fields: object) -> ClientEvent:
    return sse.event({"type": kind, **fields}, kind)


def _content(block: Block, text: str) -> Json:
    match block.kind:
        case "text" | "refusal":
            return {"type": "text", "text": text}
        case "reasoning":
            return {"type": "thinking", "thinking": text, "signature": signature.PLAIN if text else ""}
        case "call":
            arguments = jsonio.as_object(text or "{}")
            if arguments is None:  # `input` must be an object. The tool's own validation will tell the model.
                arguments = {"invalid_json": text}
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case "hosted":
            raise AssertionError("a server tool has blocks of its own")
        case _:
            assert_never(block.kind)


def _usage(usage: Usage | None) -> Json:
    usage = usage or Usage()
    cached = min(usage.cached, usage.input)
    body: Json = {
        "input_tokens": usage.input - cached,  # Anthropic leaves cached tokens out of this count.
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
        **hosted.tool_usage(usage),
    }
    if usage.reasoning:
        body["output_tokens_details"] = {"thinking_tokens": min(usage.reasoning, usage.output)}
    return body
