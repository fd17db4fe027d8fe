"""Puts an output schema inside an object, for a model that needs one at the top, and takes the answer out again."""

import re
from typing import Any

from oci_proxy.core.conversation import Json
from oci_proxy.core.events import Event, Finish, Text
from oci_proxy.fitting.schema import follow
from oci_proxy.fitting.schema_keywords import LISTS, MAPS, SINGLES

KEY = "value"
_OPENING = f'{{"{KEY}":'
_MAX_OPENING = 200  # After this much white space, the answer is taken to have no wrapper.
_AT_THE_TOP = ("$defs", "definitions", "$schema", "$id")
_MARK = re.compile(r'["\\{}\[\],]')


def needs_wrapper(schema: Json) -> bool:
    target = follow(schema, schema["$ref"]) if type(schema.get("$ref")) is str else None
    top = target | schema if type(target) is dict else schema
    if "anyOf" in top or "oneOf" in top:
        return True
    return bool(top["type"] != "object") if "type" in top else bool(top.keys() & {"enum", "const", "items"})


def wrap(schema: Json) -> Json:
    moved = _repointed(schema)
    top = {key: moved.pop(key) for key in _AT_THE_TOP if key in moved}
    return {"type": "object", "properties": {KEY: moved}, "required": [KEY], "additionalProperties": False} | top


def _repointed(schema: Json) -> Json:
    """A copy whose references follow the schema to its new place. Definitions stay at the top."""
    root = dict(schema)
    pending = [root]

    def copied(child: Any) -> Any:
        if type(child) is not dict:
            return child
        pending.append(dict(child))
        return pending[-1]

    while pending:
        node = pending.pop()
        for key, value in node.items():
            if key == "$ref" and type(value) is str and re.match(r"#(?:$|/(?!\$defs/|definitions/))", value):
                node[key] = f"#/properties/{KEY}{value[1:]}"
            elif (key in MAPS or key in _AT_THE_TOP) and type(value) is dict:
                node[key] = {name: copied(child) for name, child in value.items()}
            elif key in LISTS or key in SINGLES or key == "items":
                node[key] = list(map(copied, value)) if type(value) is list else copied(value)
    return root


class _Unwrapper:
    """Reads one answer as it streams by. An answer that does not open with the wrapper passes unchanged."""

    def __init__(self) -> None:
        self._held: str | None = ""  # This is None once the opening has been judged.
        self._is_wrapped = self._has_begun = self._has_ended = self._in_string = self._escaped = False
        self._depth = 0

    def feed(self, text: str) -> str:
        if self._held is not None:
            text, self._held = self._held + text, None
            if opening := re.match(rf'\s*\{{\s*"{KEY}"\s*:', text):
                self._is_wrapped, text = True, text[opening.end() :]
            elif len(text) < _MAX_OPENING and _OPENING.startswith("".join(text.split())):
                self._held = text
                return ""
        return self._value(text) if self._is_wrapped else text

    def end(self) -> str:
        held, self._held = self._held, None
        return held or ""

    def _value(self, text: str) -> str:
        if not self._has_begun:
            text = text.lstrip()
            self._has_begun = bool(text)
        if self._has_ended or not text:
            return ""
        at = int(self._escaped)
        while found := _MARK.search(text, at):
            mark, at = found[0], found.end()
            if mark == "\\":
                at += 1
            elif mark == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                if self._depth == 0 and mark in ",}":
                    self._has_ended = True
                    return text[: found.start()].rstrip()
                self._depth += (mark in "{[") - (mark in "}]")
        self._escaped = at > len(text)
        return text


class UnwrappedOutput:
    """A filter that gives the client the value that its schema declared."""

    def __init__(self) -> None:
        self._answers: dict[int, _Unwrapper] = {}

    def __call__(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if type(event) is Text:
                if event.choice not in self._answers:
                    self._answers[event.choice] = _Unwrapper()
                event.text = self._answers[event.choice].feed(event.text)
                if not event.text:
                    continue
            elif type(event) is Finish and event.choice in self._answers:
                passed += [Text(held, event.choice) for held in [self._answers[event.choice].end()] if held]
            passed.append(event)
        return passed
