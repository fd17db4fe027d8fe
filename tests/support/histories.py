"""Seeded histories with every flaw that clients produce, written out for chat, Responses and Messages."""

import json
from dataclasses import dataclass, field
from itertools import count

from tests.support.chat import PNG

CALL_IDS = ["call_0", "call_0", "call_1", "x" * 277, "fc|a b", "functions.stock:0", "\u5009", "y" * 41]
TOOL_NAMES = ["stock", "get-stock", "1st.look"]
SPEAKERS = [None, None, None, "ada", "Ada King"]


@dataclass
class Step:
    """One message. Each text, name and call holds a word that is found nowhere else in the history."""

    role: str
    text: str = ""
    name: str | None = None
    thought: str = ""
    image: bool = False
    calls: list = field(default_factory=list)  # (id, name, arguments, word)
    call_id: str = ""
    is_late: bool = False  # This result does not directly follow its call or that call's other results.

    @property
    def words(self):
        return [word for word in (self.text, *(call[3] for call in self.calls)) if word]


def history(chance, length):
    words = (f"w{number}w" for number in count())
    steps, unanswered = [], []  # (id, the index of its step)

    def text():
        return next(words) if chance.random() < 0.9 else ""

    def call():
        word = next(words)
        shapes = [{"item": word}, {"item": word}, [word], json.dumps({"item": word})]
        arguments = chance.choice([*map(json.dumps, shapes), f'{{"item": "{word}', word])
        call_id = chance.choice(CALL_IDS) if chance.random() < 0.4 else f"id{len(steps)}_{chance.randrange(99)}"
        return call_id, chance.choice(TOOL_NAMES), arguments, word

    while len(steps) < length:
        kind = chance.choice(["user", "user", "assistant", "calls", "calls", "system", "stray"])
        if unanswered and chance.random() < 0.65:
            call_id, made_at = unanswered.pop(chance.randrange(len(unanswered)))
            is_late = any(step.role != "tool" or step.is_late for step in steps[made_at + 1 :])
            steps.append(Step("tool", text(), image=chance.random() < 0.2, call_id=call_id, is_late=is_late))
        elif kind == "stray":
            steps.append(Step("tool", text(), call_id="lost", is_late=True))
        elif kind in ("assistant", "calls"):
            calls = [call() for _ in range(chance.randint(1, 3))] if kind == "calls" else []
            unanswered += [(made[0], len(steps)) for made in calls]
            said = "" if calls and chance.random() < 0.6 else text()
            steps.append(Step("assistant", said, chance.choice(SPEAKERS), chance.choice(["", "Hm."]), calls=calls))
        else:
            image = kind == "user" and chance.random() < 0.15
            steps.append(Step(kind, text(), chance.choice(SPEAKERS), image=image))
    return steps


def as_chat(steps):
    messages = []
    for step in steps:
        parts = [{"type": "text", "text": step.text}, {"type": "image_url", "image_url": {"url": PNG}}]
        calls = [{"id": id, "function": {"name": name, "arguments": args}} for id, name, args, _ in step.calls]
        more = {"name": step.name, "reasoning": step.thought, "tool_calls": calls, "tool_call_id": step.call_id}
        content = parts if step.image else step.text
        messages.append({"role": step.role, "content": content} | {key: one for key, one in more.items() if one})
    return {"messages": messages}


def as_responses(steps):
    items = []
    for step in steps:
        parts = [{"type": "input_text", "text": step.text}, {"type": "input_image", "image_url": PNG}]
        content = parts if step.image else step.text
        if step.thought:
            items.append({"type": "reasoning", "content": [{"type": "reasoning_text", "text": step.thought}]})
        if step.role == "tool":
            items.append({"type": "function_call_output", "call_id": step.call_id, "output": content})
        else:
            items.append({"role": step.role.replace("system", "developer"), "content": content})
        for call_id, name, arguments, _ in step.calls:
            items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
    return {"input": items, "store": False}


def as_messages(steps):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG.partition(",")[2]}}
    messages = []
    for step in steps:
        blocks = [{"type": "thinking", "thinking": step.thought, "signature": "s"}] if step.thought else []
        blocks += [{"type": "text", "text": step.text}, *[picture] * step.image]
        blocks += [{"type": "tool_use", "id": id, "name": name, "input": {"a": w}} for id, name, _, w in step.calls]
        if step.role == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": step.call_id, "content": blocks}]
        messages.append({"role": step.role.replace("tool", "user"), "content": blocks})
    return {"messages": messages, "max_tokens": 500}


WRITERS = {"chat/completions": as_chat, "responses": as_responses, "messages": as_messages}
