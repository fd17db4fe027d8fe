"""A response, whole or as numbered events."""

import time
from collections.abc import Callable
from typing import assert_never

from oci_proxy.apis.blocks import BlockStream
from oci_proxy.apis.openai import error_body, logprob_body
from oci_proxy.apis.responses import hosted
from oci_proxy.apis.responses.client_tools import call_fields
from oci_proxy.apis.responses.request import ResponsesRequest
from oci_proxy.apis.responses.tools import custom_input
from oci_proxy.core import jsonio, sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, Block, Usage
from oci_proxy.core.sse import ClientEvent

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FAILURE_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_ID_PREFIXES = {"text": "msg", "refusal": "msg", "reasoning": "rs", "call": "fc", "custom": "ctc"}
_ID_PREFIXES |= {"apply_patch": "apc", "shell": "sh", "local_shell": "lsh", "tool_search": "tsc"}
# For each kind of item: the name of its `.delta` and `.done` events, and the field that holds its text.
_TEXT_EVENTS = {
    "text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning": ("reasoning_summary_text", "text"),  # These are the only reasoning events that every client reads.
    "call": ("function_call_arguments", "arguments"),
    "custom": ("custom_tool_call_input", "input"),
}
# For each kind whose text is in a part: the name of its events, the field that lists the parts, and the field that
# indexes that list.
_PARTS = {
    "text": ("content_part", "content", "content_index"),
    "refusal": ("content_part", "content", "content_index"),
    "reasoning": ("reasoning_summary_part", "summary", "summary_index"),
}


class ResponsesWriter(BlockStream):
    """Writes one reply of the Responses API."""

    def __init__(self, request: ResponsesRequest, unique: str, clock: Callable[[], float] = time.time) -> None:
        super().__init__()
        self.request, self._unique, self._clock = request, unique, clock
        self._created = int(clock())
        self._sequence = 0
        self._delta_name = self._delta_prefix = b""
        self._first_text: Block | None = None
        self._final: Json | None = None

    @property
    def response(self) -> Json:
        """The finished response: what the client is sent and what is stored."""
        if self._final is None:
            output = [self._closed_item(index) for index in range(len(self.choice.blocks))]
            if reason := _INCOMPLETE.get(self.choice.finish.reason):
                self._final = self._snapshot("incomplete", output) | {"incomplete_details": {"reason": reason}}
            else:
                self._final = self._snapshot("completed", output) | {"completed_at": int(self._clock())}
            self._final["service_tier"] = self.choice.finish.service_tier or "default"
        return self._final

    def whole(self, answer: Answer) -> Json:
        self.answer = answer
        return self.response

    def start(self) -> list[ClientEvent]:
        return [self._event("response.created", response=self._snapshot("in_progress", [])), *self.keep_alive()]

    def keep_alive(self) -> list[ClientEvent]:
        # Codex's idle timer ignores SSE comments, so this is a real event. An SDK may replace its snapshot of the
        # response with it, so it holds the output so far.
        snapshot = self._snapshot("in_progress", self._so_far("in_progress"))
        return [self._event("response.in_progress", response=snapshot)]

    def end(self) -> list[ClientEvent]:
        return [self._event(f"response.{self.response['status']}", response=self.response), sse.DONE]

    def fail(self, error: ProxyError) -> list[ClientEvent]:
        written = [] if self._sequence else self.start()
        written.append(self._event("error", **error_fields(error)))  # SDKs raise at this; Codex reads the next.
        overflow = error.code == "context_length_exceeded"
        code = error.code if overflow else _FAILURE_CODES.get(error.status, "server_error")
        failed = self._snapshot("failed", self._so_far("incomplete")) | {
            "error": {"code": code, "message": error.message}
        }
        return [*written, self._event("response.failed", response=failed), sse.DONE]

    def open_block(self, block: Block) -> list[ClientEvent]:
        kind, item = self._kind(block), self._item(self.position, "in_progress", "")
        if kind not in _TEXT_EVENTS:
            return [self._event("response.output_item.added", output_index=self.position, item=item)]
        # Nearly every event is a delta, so the fields that deltas share are encoded once for each block.
        name = f"response.{_TEXT_EVENTS[kind][0]}.delta"
        fixed: Json = {"type": name, **self._place(kind)} | ({"logprobs": []} if kind == "text" else {})
        self._delta_name, self._delta_prefix = name.encode(), sse.encode(fixed).removesuffix(b"}")
        if kind not in _PARTS:
            return [self._event("response.output_item.added", output_index=self.position, item=item)]
        events, field, _ = _PARTS[kind]
        added = self._event("response.output_item.added", output_index=self.position, item=item | {field: []})
        return [added, self._event(f"response.{events}.added", **self._place(kind), part=item[field][0])]

    def extend_block(self, block: Block, text: str) -> list[ClientEvent]:
        if block.kind == "call" and self._kind(block) != "call":
            return []  # Only a function's arguments are passed on as they are. The others must be whole to be read.
        return [self._delta(text)]

    def close_block(self, block: Block) -> list[ClientEvent]:
        kind, item = self._kind(block), self._closed_item(self.position)
        if kind not in _TEXT_EVENTS:
            steps = hosted.progress(block.hosted) if block.hosted else []
            at = {"item_id": item["id"], "output_index": self.position}
            written = [self._event(f"response.{name}", **at, **fields) for name, fields in steps]
            return [*written, self._event("response.output_item.done", output_index=self.position, item=item)]
        events, field = _TEXT_EVENTS[kind]
        place = self._place(kind)
        part = item[_PARTS[kind][1]][0] if kind in _PARTS else item
        done = {name: part[name] for name in (field, "name", "logprobs") if name in part}
        written = [self._delta(part[field])] if kind == "custom" and part[field] else []
        written += [
            self._event("response.output_text.annotation.added", **place, annotation_index=index, annotation=annotation)
            for index, annotation in enumerate(part.get("annotations", ()))
        ]
        written.append(self._event(f"response.{events}.done", **place, **done))
        if kind in _PARTS:
            written.append(self._event(f"response.{_PARTS[kind][0]}.done", **place, part=part))
        written.append(self._event("response.output_item.done", output_index=self.position, item=item))
        return written

    def _event(self, kind: str, **fields: object) -> ClientEvent:
        self._sequence += 1
        return sse.event({"type": kind, "sequence_number": self._sequence - 1, **fields}, kind)

    def _delta(self, text: str) -> ClientEvent:
        self._sequence += 1
        data = b'%b,"sequence_number":%d,"delta":%b}' % (self._delta_prefix, self._sequence - 1, sse.encode(text))
        return self._delta_name, data

    def _kind(self, block: Block) -> str:
        if block.kind == "call" and (kind := self.request.toolbox.origin(block.name).kind) != "function":
            return kind
        return block.kind

    def _id(self, kind: str, index: int) -> str:
        return f"{_ID_PREFIXES[kind]}_{self._unique}_{index}"

    def _place(self, kind: str) -> Json:
        place = {"item_id": self._id(kind, self.position), "output_index": self.position}
        return place | {_PARTS[kind][2]: 0} if kind in _PARTS else place

    def _so_far(self, open_status: str) -> list[Json]:
        output = [self._closed_item(index) for index in range(self.position)]
        if self.is_open:
            block = self.choice.blocks[self.position]
            output.append(self._item(self.position, open_status, block.text if self._kind(block) == block.kind else ""))
        return output

    def _closed_item(self, index: int) -> Json:
        block, cut_off = self.choice.blocks[index], self.choice.finish.reason in _INCOMPLETE
        if cut_off:
            cut_off = jsonio.as_object(block.text) is None if block.kind == "call" else block is self.choice.blocks[-1]
        return self._item(index, "incomplete" if cut_off else "completed", block.text)

    def _item(self, index: int, status: str, text: str) -> Json:
        block = self.choice.blocks[index]
        if block.kind == "hosted":
            assert block.hosted
            return hosted.output_item(block.hosted, f"{self._unique}_{index}", is_done=status != "in_progress")
        item: Json = {"id": self._id(self._kind(block), index), "status": status}
        match block.kind:
            case "reasoning":
                item |= {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}]}
                # A client that asks for a summary reads that, and some would show the content as well.
                if status != "in_progress" and not self.request.echo["reasoning"]["summary"]:
                    item["content"] = [{"type": "reasoning_text", "text": text}]
                return item
            case "call":
                if status == "incomplete" and self._kind(block) == "apply_patch":
                    item["status"] = "in_progress"  # This item has no other word for it.
                return item | self._call_fields(block, text)
            case "refusal":
                part = {"type": "refusal", "refusal": text}
            case "text":
                part = self._text_part(block, text, status)
            case _:
                assert_never(block.kind)
        return item | {"type": "message", "role": "assistant", "content": [part]}

    def _call_fields(self, block: Block, text: str) -> Json:
        origin = self.request.toolbox.origin(block.name)
        if origin.kind not in ("function", "custom"):
            return {"call_id": block.id} | call_fields(origin.kind, text)
        item: Json = {"call_id": block.id, "name": origin.name}
        if origin.namespace:
            item["namespace"] = origin.namespace
        if origin.expects_encryption:
            item["encrypted_function_args"] = []  # Without this, Codex takes the arguments for ciphertext.
        if origin.kind == "custom":
            return item | {"type": "custom_tool_call", "input": custom_input(text)}
        return item | {"type": "function_call", "arguments": text}

    def _text_part(self, block: Block, text: str, status: str) -> Json:
        part: Json = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        if self.choice.citations and status != "in_progress":
            part["annotations"] = hosted.annotations(self.choice, block)
        self._first_text = self._first_text or block
        # OCI does not say which block log probabilities belong to, so the first text block gets them.
        if block is self._first_text and status != "in_progress":
            alternatives = self.request.echo["top_logprobs"]
            part["logprobs"] = [logprob_body(score, alternatives) for score in self.choice.logprobs]
        return part

    def _snapshot(self, status: str, output: list[Json]) -> Json:
        return {
            "id": f"resp_{self._unique}",
            "object": "response",
            "created_at": self._created,
            "completed_at": None,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": output,
            "usage": _usage(self.answer.usage or Usage()),
            **self.request.echo,
        }


def error_fields(error: ProxyError) -> Json:
    """The fields of an `error` event, which some SDKs read flat and some nested."""
    return {"type": "error", "code": error.code, "message": error.message, "param": error.param, **error_body(error)}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
