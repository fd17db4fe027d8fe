"""Accepts JSON and pasted text that a YAML parser would refuse. Line numbers stay the same."""

import json
import re

import yaml

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MAX_DEPTH = 100
# A line's indentation and its key, where a paste from a web page has no-break spaces.
LINE_START = re.compile(r"(?m)^[ \xa0-]*([\w-]+:?\xa0)?")


def as_yaml(text: str) -> str:
    """YAML that is valid as written is returned unchanged, so prompt templates keep every space."""
    if fenced := re.fullmatch(r"(\s*)```\w* *(\n.*\n)```\s*", text, re.DOTALL):
        text = fenced[1] + fenced[2]
    if re.match(r"(\s*//.*\n)*\s*[\[{]", text):
        text = _json_as_yaml(text)
    for repair in (_drop_stray_tabs, _replace_no_break_spaces, _drop_stray_tabs):
        if _is_valid(text):
            return text
        text = repair(text)
    _is_valid(text)  # the repaired text must pass the depth limit too
    return text


def _is_valid(text: str) -> bool:
    """Raises RecursionError past MAX_DEPTH, since libyaml's composer would overflow the C stack."""
    matches = enumerate(map(LINE_START.match, text.splitlines()))
    pasted = {number for number, found in matches if found and "\xa0" in found[0]}
    depth = 0
    try:
        for event in yaml.parse(text, LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise RecursionError
            # YAML takes a no-break space for a letter, so outside quotes and blocks it joins the key to its value.
            is_plain = isinstance(event, yaml.ScalarEvent) and event.value and not event.style
            start, end = event.start_mark, event.end_mark
            if is_plain and start and end and not pasted.isdisjoint(range(start.line, end.line + 1)):
                return False
    except yaml.YAMLError:
        return False
    return True


def _drop_stray_tabs(text: str) -> str:
    return re.sub(r"(?m)^ *\t[ \t]*(?=#|$)", "", text)


def _replace_no_break_spaces(text: str) -> str:
    return LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text)


def _json_as_yaml(text: str) -> str:
    """A JSON string never spans lines, so comments and indentation can go without touching one."""
    text = re.sub(r"(?m)^[^\S\n]*//.*|^[^\S\n]+", " ", text)
    text = re.sub(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", text)
    surrogate_pair = r"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})"
    return re.sub(surrogate_pair, lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)
