"""A chat completion, whole or as chunks."""

from typing import assert_never

import orjson

from oci_proxy.apis.chat.request import uses_old_functions, wanted_logprobs
from oci_proxy.apis.openai import ChunkStream, citation_body, logprob_body
from oci_proxy.core import sse
from oci_proxy.core.conversation import Json
from oci_proxy.core.events import (
    Answer,
    CallArguments,
    CallStart,
    Choice,
    ChoiceEvent,
    Citation,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Refusal,
    Text,
    TokenScore,
    Usage,
)
from oci_proxy.core.hosted import HostedCall
from oci_proxy.core.sse import ClientEvent

_TEXT_CHOICE = b'{"index":%d,"delta":{"content":%%b},"logprobs":null,"finish_reason":null}]}'


class ChatWriter(ChunkStream):
    """Writes one reply of the Chat Completions API."""

    user_agent = ""

    def __init__(self, body: Json, request_id: str, created: int) -> None:
        super().__init__(body, f"chatcmpl-{request_id}", "chat.completion.chunk", created)
        self._alternatives = wanted_logprobs(body)
        self._old_functions = uses_old_functions(body)
        # Nearly every event is text, so each open choice has its chunk encoded once, with a hole for the text.
        self._text_templates: dict[int, bytes] = {}

    def whole(self, answer: Answer) -> Json:
        choices = [self._whole_choice(index, choice) for index, choice in enumerate(answer.choices)]
        if answer.choices and (tier := answer.choices[0].finish.service_tier):
            self.head["service_tier"] = tier
        return self.whole_body(choices, answer.usage) | {"object": "chat.completion"}

    def write(self, events: list[Event]) -> list[ClientEvent]:
        chunks = []
        for event in events:
            if type(event) is Text and event.choice in self._text_templates:
                text = orjson.dumps(event.text) if event.text.isascii() else sse.encode(event.text)  # It saves a call.
                chunks.append((b"", self._text_templates[event.choice] % text))
            elif isinstance(event, Usage):
                chunks += self.usage_chunk(event)
            else:
                chunks += self._open_choice(event.choice) + self._choice_chunk(event)
        return chunks

    def keep_alive(self) -> list[ClientEvent]:
        # This is a chunk that adds nothing, because an SSE comment ends the stream in openai-go.
        return self._open_choice(0) or self._chunk(0, {})

    def _open_choice(self, index: int) -> list[ClientEvent]:
        if index in self._text_templates:
            return []
        self._text_templates[index] = self.chunk_prefix.replace(b"%", b"%%") + _TEXT_CHOICE % index
        return self._chunk(index, {"role": "assistant", "content": ""})

    def _choice_chunk(self, event: ChoiceEvent) -> list[ClientEvent]:
        match event:
            case Text():
                return self._chunk(event.choice, {"content": event.text})
            case Reasoning():
                # Clients read one name or the other, but OpenAI's Agents SDK reports a piece for each that it finds.
                other_name = {} if self.user_agent.startswith("Agents/") else {"reasoning": event.text}
                return self._chunk(event.choice, {"reasoning_content": event.text, **other_name})
            case Refusal():
                return self._chunk(event.choice, {"refusal": event.text})
            case CallStart():
                return self._call_chunk(event, {"name": event.name, "arguments": ""}, id=event.id, type="function")
            case CallArguments():
                return self._call_chunk(event, {"arguments": event.text})
            case Logprobs():
                if self._alternatives is None:
                    return []
                return self._chunk(event.choice, {}, logprobs=_logprobs(event.tokens, self._alternatives))
            case HostedCall():
                return []  # Chat shows a search only through its citations.
            case Citation():
                return self._chunk(event.choice, {"annotations": [_annotation(event)]})
            case Finish():
                if event.service_tier:
                    self.head["service_tier"] = event.service_tier
                return self._chunk(event.choice, {}, finish_reason=self._finish_reason(event))
            case _:
                assert_never(event)

    def _chunk(
        self, index: int, delta: Json, logprobs: Json | None = None, finish_reason: str | None = None
    ) -> list[ClientEvent]:
        choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
        return [sse.event(self.head | {"choices": [choice]})]

    def _call_chunk(self, event: CallStart | CallArguments, function: Json, **opening: str) -> list[ClientEvent]:
        if self._old_functions:
            return self._chunk(event.choice, {"function_call": function}) if event.index == 0 else []
        return self._chunk(event.choice, {"tool_calls": [{"index": event.index, **opening, "function": function}]})

    def _whole_choice(self, index: int, choice: Choice) -> Json:
        body = choice_body(index, choice, self._alternatives)
        if self._old_functions and choice.calls:
            body["message"]["function_call"] = body["message"].pop("tool_calls")[0]["function"]
        return body | {"finish_reason": self._finish_reason(choice.finish)}

    def _finish_reason(self, finish: Finish) -> str:
        return "function_call" if self._old_functions and finish.reason == "tool_calls" else finish.reason


def choice_body(index: int, choice: Choice, alternatives: int | None) -> Json:
    refusal = choice.joined("refusal") or None
    content = choice.joined("text") or (None if choice.calls or refusal else "")
    message: Json = {"role": "assistant", "content": content, "refusal": refusal}
    if reasoning := choice.joined("reasoning"):
        message["reasoning_content"] = message["reasoning"] = reasoning
    if choice.citations:
        message["annotations"] = [_annotation(citation) for citation in choice.citations]
    if choice.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
            for call in choice.calls
        ]
    logprobs = _logprobs(choice.logprobs, alternatives) if choice.logprobs and alternatives is not None else None
    return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": choice.finish.reason}


def _logprobs(scores: list[TokenScore], alternatives: int) -> Json:
    return {"content": [logprob_body(score, alternatives) for score in scores], "refusal": None}


def _annotation(citation: Citation) -> Json:
    return {"type": "url_citation", "url_citation": citation_body(citation)}
