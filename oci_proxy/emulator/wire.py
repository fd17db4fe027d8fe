"""An answer in each vendor's shapes: as one reply, or as stream events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate

import orjson

from oci_proxy.emulator.answers import Answer, Call
from oci_proxy.emulator.errors import Json
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt, cohere_history

Events = Iterator[tuple[int, Json | str]]
"""Each event, after the number of new tokens that it carries."""

FINISHES: dict[str, dict[str, str | None]] = {
    "GENERIC": {"stop": "stop", "stop_sequence": "stop", "length": "length", "tool_calls": "tool_calls"},
    "GEMINI": {"stop": "stop", "stop_sequence": "stop", "length": "max_tokens", "tool_calls": "stop"},
    "COHERE": {"stop": "COMPLETE", "stop_sequence": None, "length": "MAX_TOKENS", "tool_calls": "COMPLETE"},
    "COHEREV2": {
        "stop": "COMPLETE",
        "stop_sequence": "STOP_SEQUENCE",
        "length": "MAX_TOKENS",
        "tool_calls": "TOOL_CALL",
    },
}


def _text(text: str) -> list[Json]:
    return [{"type": "TEXT", "text": text}]


def _assistant(**members: object) -> Json:
    return {"role": "ASSISTANT", **members}


@dataclass
class ReplyEncoder:
    """Encodes one answer in the shapes of its model's vendor."""

    prompt: Prompt
    model: Model
    answer: Answer
    switches: Switches
    now: float

    def __post_init__(self) -> None:
        self.choices: int = self.prompt.request.get("numGenerations", 1)
        self.text = "".join(self.answer.text)
        self.shown_reasoning = self.answer.reasoning if self.model.reasoning == "shown" else []
        self.gemini = self.model.vendor == "google"
        self.gpt = self.model.vendor == "openai" and self.model.reasoning != "shown"
        self.finish = FINISHES["GEMINI" if self.gemini else self.prompt.format][self.answer.finish]
        self.output_tokens = self.choices * (self.answer.visible_tokens + len(self.answer.reasoning))
        self.wants_usage = self.prompt.request.get("streamOptions", {}).get("isIncludeUsage", False)

    def whole(self) -> Json:
        response = {"GENERIC": self._generic, "COHERE": self._cohere, "COHEREV2": self._cohere_v2}[self.prompt.format]()
        return {
            "modelId": self.model.name,
            "modelVersion": self.model.version,
            "chatResponse": {"apiFormat": self.prompt.format, **response, "usage": self._usage()},
        }

    def events(self) -> Events:
        if self.prompt.format == "GENERIC":
            yield from self._generic_events()
            return
        for tokens, event in self._cohere_events() if self.prompt.format == "COHERE" else self._cohere_v2_events():
            usage = {"usage": self._usage()} if self.wants_usage and "finishReason" in event else {}
            yield tokens, {"apiFormat": self.prompt.format, **event, **usage}
        if self.prompt.format == "COHEREV2" and self.switches.cohere_v2_done:
            yield 0, "[DONE]"

    def _usage(self) -> Json:
        prompt, reasoning = self.answer.prompt_tokens, self.choices * len(self.answer.reasoning)
        apart = self.model.vendor == "xai" or (self.gemini and not self.switches.gemini_counts_reasoning)
        usage: Json = {
            "completionTokens": self.output_tokens - (reasoning if apart else 0),
            "promptTokens": prompt,
            "totalTokens": prompt + self.output_tokens,
        }
        if self.gpt or self.gemini or self.model.vendor == "xai":
            usage["completionTokensDetails"] = {"acceptedPredictionTokens": 0, "reasoningTokens": reasoning}
            usage["promptTokensDetails"] = {"cachedTokens": 0}
        if self.gemini and not usage["completionTokens"]:
            del usage["completionTokens"]
        return usage

    def _call(self, call: Call, choice: int = 0) -> Json:
        digest = call.digest[choice:]
        if self.model.vendor == "xai":
            call_id = f"call_{int(digest[:16], 16) % 10**8:08}"
        else:
            call_id = f"call_{digest[:24]}" if self.gpt or self.gemini else f"chatcmpl-tool-{digest[:16]}"
        identity = {} if self.gemini and not self.switches.gemini_call_ids else {"id": call_id}
        return {"type": "FUNCTION", **identity, "name": call.name, "arguments": "".join(call.arguments)}

    def _logprobs(self, tokens: list[str], offset: int = 0) -> Json:
        count = self.prompt.request.get("logProbs")
        if count is None or not tokens:
            return {}
        return {
            "textOffset": list(accumulate(map(len, tokens[:-1]), initial=offset)),
            "tokenLogprobs": [-0.25] * len(tokens),
            "tokens": tokens,
            "topLogprobs": [{f"{token}{n or ''}": str(-0.25 - 2 * n) for n in range(count)} for token in tokens],
        }

    def _generic(self) -> Json:
        choices = []
        for index in range(self.choices):
            message = _assistant(content=_text(self.text)) if self.text else _assistant()
            # Gemini splits an answer over several parts, and sends a part with no text beside tool calls.
            if self.gemini:
                head = "".join(self.answer.text[:4])
                parts = [{"type": "TEXT", "text": text} for text in (head, self.text[len(head) :]) if text]
                message["content"] = parts or [{"type": "TEXT"}]
            if self.answer.calls or self.model.vendor == "meta":
                message["toolCalls"] = [self._call(call, index) for call in self.answer.calls]
            if self.shown_reasoning:
                message["reasoningContent"] = "".join(self.shown_reasoning)
            if self.gpt:
                message["annotations"] = []
            said = {} if self.gemini and not self.answer.visible_tokens else {"message": message}
            logprobs = self._logprobs(self.answer.text)
            choices.append({"index": index, **said, "finishReason": self.finish, "logprobs": logprobs})
        created = datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {
            "timeCreated": created,
            "choices": choices,
            **(
                {"serviceTier": self.prompt.request.get("serviceTier", "AUTO").replace("AUTO", "DEFAULT")}
                if self.gpt
                else {}
            ),
        }

    def _generic_events(self) -> Events:
        meta = self.model.vendor == "meta"
        for index in range(self.choices):
            deltas = list(self._generic_deltas(index))
            last: Json = {}
            if self.switches.finish_carries_delta and deltas:
                last = deltas.pop()[1]
            elif meta and self.answer.calls:
                last = {"message": _assistant(toolCalls=[{"type": "FUNCTION", "arguments": ""}])}
            elif not self.answer.calls and self.model.vendor != "xai":
                last = {"message": _assistant(content=_text("")) if meta else _assistant()}
            yield from ((tokens, {"index": index, **delta}) for tokens, delta in deltas)
            yield 0, {**({"index": index} if self.choices > 1 else {}), **last, "finishReason": self.finish}
        if self.wants_usage:
            yield 0, {"usage": self._usage()}
        if not self.switches.no_done:
            yield 0, "[DONE]"

    def _generic_deltas(self, choice: int) -> Iterator[tuple[int, Json]]:
        if self.model.vendor in ("meta", "openai"):
            yield 0, {"message": _assistant(content=_text(""))}
        for token in self.shown_reasoning:
            yield 1, {"message": _assistant(reasoningContent=token)}
        offset = 0
        for token in self.answer.text:
            logprobs = self._logprobs([token], offset)
            yield 1, {"message": _assistant(content=_text(token)), **({"logprobs": logprobs} if logprobs else {})}
            offset += len(token)
        calls = [self._call(call, choice) for call in self.answer.calls]
        if self.gemini:
            for batch in [calls] if calls and self.switches.gemini_call_ids else [[call] for call in calls]:
                yield 1, {"message": _assistant(content=[{"type": "TEXT"}], toolCalls=batch)}
            return
        for call, whole in zip(self.answer.calls, calls, strict=True):
            pieces = [whole]
            if self.model.vendor != "xai" and not self.switches.whole_calls:
                del whole["arguments"]
                opener = whole if self.model.vendor == "meta" else whole | {"arguments": ""}
                blanks = {"id": "", "name": ""} if self.gpt else {}
                pieces = [opener, *({"type": "FUNCTION", **blanks, "arguments": token} for token in call.arguments)]
            yield from ((1, {"message": _assistant(toolCalls=[piece])}) for piece in pieces)

    def _cohere_calls(self) -> Json:
        calls = [{"name": name, "parameters": orjson.loads("".join(tokens))} for _, name, tokens in self.answer.calls]
        return {"toolCalls": calls} if calls else {}

    def _cohere(self) -> Json:
        calls = self._cohere_calls()
        history = [*cohere_history(self.prompt.request), {"role": "CHATBOT", "message": self.text, **calls}]
        return {"text": self.text, "chatHistory": history, **calls, "finishReason": self.finish}

    def _cohere_events(self) -> Iterator[tuple[int, Json]]:
        yield from ((1, {"text": token}) for token in self.answer.text)
        if self.answer.calls:
            yield 1, {"text": self.text, **self._cohere_calls()}
        yield 0, self._cohere()

    def _cohere_v2_call(self, call: Call, arguments: str) -> Json:
        function = {"name": call.name, "arguments": arguments}
        return {"id": f"{call.name}_{call.digest[:12]}", "type": "FUNCTION", "function": function}

    def _cohere_v2_logprobs(self, tokens: list[str]) -> Json:
        entries = [{"tokenIds": [sum(token.encode())], "text": token, "logProbabilities": [-0.25]} for token in tokens]
        return {"logProbabilities": entries} if self.prompt.request.get("isLogProbsEnabled") else {}

    def _cohere_v2(self) -> Json:
        thinking = [{"type": "THINKING", "thinking": "".join(self.shown_reasoning)}] if self.shown_reasoning else []
        if calls := [self._cohere_v2_call(call, "".join(call.arguments)) for call in self.answer.calls]:
            message = _assistant(toolPlan=self.text, toolCalls=calls, **({"content": thinking} if thinking else {}))
        else:
            message = _assistant(content=thinking + _text(self.text))
        logprobs = self._cohere_v2_logprobs([] if calls else self.answer.text)
        return {"id": "emulator", "message": message, "finishReason": self.finish, **logprobs}

    def _cohere_v2_events(self) -> Iterator[tuple[int, Json]]:
        for token in self.shown_reasoning:
            yield 1, {"message": _assistant(content=[{"type": "THINKING", "thinking": token}])}
        for token in self.answer.text:
            if self.answer.calls:
                yield 1, {"message": _assistant(toolPlan=token)}
            else:
                yield 1, {"message": _assistant(content=_text(token)), **self._cohere_v2_logprobs([token])}
        for call in self.answer.calls:
            first, *rest = ["".join(call.arguments)] if self.switches.whole_calls else ["", *call.arguments]
            for piece in [self._cohere_v2_call(call, first), *({"function": {"arguments": token}} for token in rest)]:
                yield 1, {"message": _assistant(toolCalls=[piece])}
        yield 0, {"message": _assistant(), "finishReason": self.finish}
