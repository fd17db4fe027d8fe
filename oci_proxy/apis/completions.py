"""OpenAI's plain Completions API, served by chat models."""

from typing import assert_never

from oci_proxy.apis.base import Generation
from oci_proxy.apis.fields import filled, integer, invalid, optional, strings, unsupported
from oci_proxy.apis.openai import ChunkStream
from oci_proxy.apis.options import MAX_CHOICES, read_extension, read_options
from oci_proxy.core import sse
from oci_proxy.core.conversation import Conversation, Json, Turn
from oci_proxy.core.events import (
    Answer,
    CallArguments,
    CallStart,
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

MAX_ECHO_CHARACTERS = 8_000_000


def decode(body: Json) -> Generation:
    model, prompts, options = filled(body, "model", str), strings(body, "prompt"), read_options(body)
    if not prompts or not all(prompts):
        raise invalid("prompt", "must be text, or an array of texts, and none may be empty")
    if len(prompts) * options.get("n", 1) > MAX_CHOICES:
        raise invalid("prompt", f"times 'n' must be at most {MAX_CHOICES}")
    if optional(body, "echo", bool) and sum(map(len, prompts)) * options.get("n", 1) > MAX_ECHO_CHARACTERS:
        raise invalid("echo", f"may repeat at most {MAX_ECHO_CHARACTERS} characters, over all choices")
    if optional(body, "suffix", str):
        raise unsupported("suffix", "OCI's models cannot fill in the middle of a text")
    if (integer(body, "best_of", 0) or 1) > options.get("n", 1):
        options["best_of"] = body["best_of"]
    if (alternatives := _wanted_logprobs(body)) is not None:
        options["logprobs"] = alternatives
    wrapped = optional(body, "use_prompt_format", bool) is not False
    extension = read_extension(body)
    conversations = [
        Conversation(
            [Turn("user", [prompt])],
            options=options,
            extension=extension,
            source="completion" if wrapped else "verbatim",
        )
        for prompt in prompts
    ]
    return Generation(model, conversations, bool(optional(body, "stream", bool)))


def _wanted_logprobs(body: Json) -> int | None:
    if type(body.get("logprobs")) is bool:
        return 0 if body["logprobs"] else None
    return integer(body, "logprobs", 0, 20)


class CompletionWriter(ChunkStream):
    """Writes one reply of the plain Completions API."""

    def __init__(self, body: Json, request_id: str, created: int) -> None:
        super().__init__(body, f"cmpl-{request_id}", "text_completion", created)
        self._alternatives = _wanted_logprobs(body)
        each = integer(body, "n", 1) or 1
        prompts = [prompt for prompt in strings(body, "prompt") for _ in range(each)]
        self._offsets = [len(prompt) for prompt in prompts]  # Each choice's next token begins at this offset.
        self._echoes = dict(enumerate(prompts)) if optional(body, "echo", bool) else {}

    def whole(self, answer: Answer) -> Json:
        choices = [
            self._choice(index, choice.joined("text") + choice.joined("refusal"), choice.logprobs, choice.finish)
            for index, choice in enumerate(answer.choices)
        ]
        return self.whole_body(choices, answer.usage)

    def write(self, events: list[Event]) -> list[ClientEvent]:
        chunks = []
        for event in events:
            if isinstance(event, Usage):
                chunks += self.usage_chunk(event)
            elif choice := self._delta(event):
                chunks.append((b"", self.chunk_prefix + sse.encode(choice) + b"]}"))
        return chunks

    def keep_alive(self) -> list[ClientEvent]:
        return [(b"", self.chunk_prefix + sse.encode(self._choice(0, "")) + b"]}")]

    def _delta(self, event: ChoiceEvent) -> Json | None:
        match event:
            case Text() | Refusal():
                return self._choice(event.choice, event.text)
            case Logprobs():
                return None if self._alternatives is None else self._choice(event.choice, "", event.tokens)
            case Finish():
                return self._choice(event.choice, "", finish=event)
            case Reasoning() | CallStart() | CallArguments() | HostedCall() | Citation():
                return None  # A plain completion has no field for these.
            case _:
                assert_never(event)

    def _choice(
        self, index: int, text: str, scores: list[TokenScore] | None = None, finish: Finish | None = None
    ) -> Json:
        return {
            "index": index,
            "text": self._echoes.pop(index, "") + text,
            "logprobs": self._logprobs(index, scores) if scores and self._alternatives is not None else None,
            "finish_reason": finish and ("stop" if finish.reason == "tool_calls" else finish.reason),
        }

    def _logprobs(self, index: int, scores: list[TokenScore]) -> Json:
        offsets = []
        for score in scores:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(score.token)
        return {
            "tokens": [score.token for score in scores],
            "token_logprobs": [score.logprob for score in scores],
            "top_logprobs": [dict(score.alternatives[: self._alternatives]) for score in scores],
            "text_offset": offsets,
        }
