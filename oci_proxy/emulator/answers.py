"""Composes the emulated model's answer, which depends on the request and not on its format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import cycle, islice
from typing import Literal, NamedTuple

from oci_proxy.emulator.errors import Json
from oci_proxy.emulator.examples import example
from oci_proxy.emulator.models import Model, Switches
from oci_proxy.emulator.prompt import Prompt, Turn, dump

TINY_DEFAULT_LIMIT = 20
QUOTED_CHARACTERS = 80
QUOTED_RESULT_CHARACTERS = 200
TOKEN = re.compile(r"\s*(?:\w[\w.'-]{0,47}|\S)|\s+")
THOUGHT = (" The", " emulator", " is", " thinking", " it", " over.")
FILLER = (" The", " emulator", " adds", " these", " words", " to", " fill", " the", " answer.")


class Call(NamedTuple):
    """A tool call in an answer, with its arguments as tokens."""

    digest: str
    """Each vendor makes its kind of id from this."""
    name: str
    arguments: list[str]


class Says(NamedTuple):
    """What a test has the model say: text, and each call's name and arguments."""

    text: str = ""
    calls: Sequence[tuple[str, Json]] = ()


Responder = Callable[[Prompt], Says | None]


@dataclass(slots=True)
class Answer:
    """What the emulated model says. Text is kept as tokens, since each token is one stream event."""

    prompt_tokens: int
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    finish: Literal["stop", "stop_sequence", "length", "tool_calls"] = "stop"

    @property
    def visible_tokens(self) -> int:
        return len(self.text) + sum(len(call.arguments) for call in self.calls)


def compose(
    prompt: Prompt, model: Model, switches: Switches, min_tokens: int, responder: Responder | None = None
) -> Answer:
    answer = Answer(prompt.tokens, _reasoning(prompt, model, switches))
    asked_at = max((index for index, turn in enumerate(prompt.turns) if turn.role == "USER"), default=-1)
    question = prompt.turns[asked_at] if asked_at >= 0 else Turn("USER")
    since = prompt.turns[asked_at + 1 :]
    results = [turn.text for turn in since if turn.role == "TOOL"]

    answered = bool(results) and not (switches.repeat_calls and model.vendor == "meta")
    if not responder or (says := responder(prompt)) is None:
        names = _choose_tools(prompt, question.text, since, answered)
        says = Says(calls=[(name, example({"type": "object"} | prompt.tools[name])) for name in names])
    calls, answer.text = says.calls, TOKEN.findall(says.text)
    if calls and model.tools_as_text:
        tagged = (f"<tool_call>\n{dump({'name': name, 'arguments': value})}\n</tool_call>" for name, value in calls)
        answer.text += TOKEN.findall("\n".join(tagged))
    elif calls:
        answer.finish = "tool_calls"
        for index, (name, value) in enumerate(calls):
            repeats = "+" * sum(earlier == name for earlier, _ in calls[:index])
            seed = f"{len(prompt.turns)} {name}{repeats} {question.text[-QUOTED_CHARACTERS:]}"
            answer.calls.append(Call(sha256(seed.encode()).hexdigest(), name, TOKEN.findall(dump(value))))
        if model.vendor == "cohere" and not says.text:
            answer.text = TOKEN.findall(f"The emulator will call {' and '.join(name for name, _ in calls)}.")
    elif not says.text and prompt.schema is not None:
        free = prompt.schema in ({}, {"type": "object"})
        value = {"answer": _sentence(model, question, results)} if free else example(prompt.schema)
        answer.text = TOKEN.findall(dump(value))
    elif not says.text:
        answer.text = TOKEN.findall(_sentence(model, question, results))
        words = re.search(r"\b(\d{1,5}) words\b", question.text[-1000:])
        missing = max(min_tokens, int(words[1]) if words else 0) - len(answer.text)
        answer.text += islice(cycle(FILLER), max(missing, 0))

    _apply_stops(answer, prompt.request.get("stop") or prompt.request.get("stopSequences", []))
    tiny = prompt.format == "COHERE" or switches.tiny_default_limit
    _apply_limit(answer, prompt.limit or (TINY_DEFAULT_LIMIT if tiny else model.max_output), model)
    return answer


def _reasoning(prompt: Prompt, model: Model, switches: Switches) -> list[str]:
    effort = prompt.request.get("reasoningEffort", "NONE" if model.reasoning == "on_request" else "MEDIUM")
    if model.reasoning == "none" or effort == "NONE" or prompt.request.get("thinking", {}).get("type") == "DISABLED":
        return []
    first, *rest = islice(cycle(THOUGHT), 600 if switches.long_thinking else len(THOUGHT))
    return [first.lstrip(), *rest]


def _choose_tools(prompt: Prompt, question: str, since: list[Turn], answered: bool) -> list[str]:
    mode = prompt.tool_choice["type"]
    if mode == "FUNCTION":
        return [prompt.tool_choice["name"]]
    if mode == "NONE" or not prompt.tools or (answered and mode == "AUTO"):
        return []
    called = {name for turn in since for name, _ in turn.calls} if answered else set()
    fresh = [name for name in prompt.tools if name not in called] or list(prompt.tools)
    words = set(re.findall(r"[\w-]+", question.lower()))
    if named := [name for name in fresh if name.lower() in words]:
        return named if prompt.request.get("isParallelToolCalls", True) else named[:1]
    closing = [name for name in fresh if answered and "final" in name.lower()]
    return (closing or fresh)[:1]


def _sentence(model: Model, question: Turn, results: list[str]) -> str:
    opening = f"This is the OCI emulator, answering as {model.name}."
    if results:
        return f"{opening} The tools said: {'; '.join(result[:QUOTED_RESULT_CHARACTERS] for result in results)}"
    attached = f" You attached: {', '.join(kind.lower() for kind, _ in question.media)}." if question.media else ""
    return f'{opening}{attached} You said: "{question.text[:QUOTED_CHARACTERS]}"'


def _apply_stops(answer: Answer, stops: list[str]) -> None:
    text = "".join(answer.text)
    if not answer.calls and (found := [text.index(stop) for stop in stops if stop and stop in text]):
        answer.text, answer.finish = TOKEN.findall(text[: min(found)]), "stop_sequence"


def _apply_limit(answer: Answer, limit: int, model: Model) -> None:
    spending = [answer.text, *(call.arguments for call in answer.calls)]
    for tokens in spending if model.vendor == "xai" else [answer.reasoning, *spending]:
        if len(tokens) > limit:
            del tokens[limit:]
            answer.finish = "length"
        limit -= len(tokens)
    # Only vendors that stream fragments can leave a call half written.
    whole_only = model.vendor in ("cohere", "google", "xai") and answer.finish == "length"
    answer.calls = [call for call in answer.calls if call.arguments and not whole_only]
