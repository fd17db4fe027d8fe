"""Seeded properties of the parsers, decoders and filters."""

import json
import random
from itertools import count, pairwise

import pytest

from oci_proxy.core.events import Answer, Finish, Text
from oci_proxy.fitting.filters import StopSequences, ToolCallTags
from oci_proxy.formats import CHAT_FORMATS
from tests.fuzz.seeds import SCHEMA, SEEDS, STREAMS, WHOLES
from tests.fuzz.targets import TARGETS, decoded
from tests.support.chat import framed
from tests.support.mutations import mutations


def cut(data, chance):
    cuts = {0, len(data), *(chance.randint(0, len(data)) for _ in range(chance.randint(0, 12)))}
    return [data[start:end] for start, end in pairwise(sorted(cuts))]


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzers_seeds(name):
    for data in SEEDS[name]:
        TARGETS[name](data)


@pytest.mark.parametrize("chat_format", CHAT_FORMATS.values(), ids=CHAT_FORMATS)
def test_any_split_decodes_the_same(chat_format):
    chance = random.Random(1)
    for seed in SEEDS["decoders"]:
        for data in (seed, seed.replace(b"\n", b"\r\n"), seed.replace(b"\n\n", b"\n")):
            expected = decoded(chat_format, [seed])
            splits = [[data[:at], data[at:]] for at in range(len(data))] + [cut(data, chance) for _ in range(20)]
            assert all(decoded(chat_format, chunks) == expected for chunks in splits)


def test_a_spoiled_reply_or_schema_is_read_or_refused():
    for events in STREAMS:
        for spoiled in mutations(events):
            TARGETS["decoders"](framed(spoiled))
    for spoiled in mutations({"replies": WHOLES}):
        for whole in spoiled.get("replies") if isinstance(spoiled.get("replies"), list) else ():
            if whole not in WHOLES:
                TARGETS["decoders"](json.dumps(whole).encode())
    for spoiled in mutations(SCHEMA):
        TARGETS["schemas"](json.dumps(spoiled).encode())


def filtered(step, texts):
    answer = Answer()
    for event in [*map(Text, texts), Finish("length")]:
        answer.add(step([event]))
    return answer.choices[0]


def test_stop_sequences_match_as_if_the_text_came_a_character_at_a_time():
    chance = random.Random(2)
    for _ in range(1500):
        text, *stops = ("".join(chance.choices("abc", k=chance.randint(1, most))) for most in (14, 4, 4))
        end = next((end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))), None)
        kept = text if end is None else text[: end - max(len(stop) for stop in stops if text[:end].endswith(stop))]
        choice = filtered(StopSequences(stops), cut(text, chance))
        assert (choice.joined("text"), choice.finish.reason) == (kept, "length" if end is None else "stop")


def test_tags_are_found_wherever_the_text_is_cut():
    chance, ids = random.Random(3), count()
    call = '<tool_call>{"name":"f","arguments":{"a":1}}</tool_call>'
    for _ in range(500):
        parts = chance.choices([call, "a < b", "<tool", "<tool_call>{oops}</tool_call>", "\n"], k=4)
        choice = filtered(ToolCallTags({"f"}, lambda: str(next(ids))), cut("".join(parts), chance))
        assert [made.text for made in choice.calls] == ['{"a":1}'] * parts.count(call)
        assert choice.joined("text") == "".join(part for part in parts if part != call)
