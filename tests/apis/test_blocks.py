"""However a model interleaves its output, both APIs stream well-formed blocks that add up to the whole reply."""

import json
import random

import pytest

from oci_proxy.apis import messages, responses
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.events import Answer, CallArguments, CallStart, Finish, Reasoning, Refusal, Text, Usage
from oci_proxy.core.sse import frames
from tests.support.agent_streams import named_events, response_events, streamed_message

TOOLS = [{"type": "function", "name": "stock"}, {"type": "custom", "name": "patch"}]
TEXTS = ["Nine.", " 100%d ", 'a "b"\n', "倉庫\u2028", "}"]


def responses_writer():
    request = responses.decode({"model": "m%s", "input": "Nuts?", "tools": TOOLS})
    return responses.ResponsesWriter(request, "1", lambda: 7)


def messages_writer(thinking="adaptive"):
    return messages.MessagesWriter({"model": "m", "thinking": {"type": thinking}}, "1")


def tangled_events(chance):
    events, unsent = [], {}
    while chance.random() < 0.9 or any(unsent.values()):
        step = chance.random()
        if step < 0.3:
            events.append(chance.choice([Text, Text, Reasoning, Refusal])(chance.choice(TEXTS)))
        elif step < 0.45 and len(unsent) < 4:
            events.append(CallStart(len(unsent), f"call_{len(unsent)}", chance.choice(["stock", "patch"])))
            unsent[len(unsent)] = json.dumps(chance.choice([{}, {"input": chance.choice(TEXTS)}, {"a": {"b": {}}}]))
        elif waiting := [index for index, rest in unsent.items() if rest]:
            index, size = chance.choice(waiting), chance.randint(1, 9)
            events.append(CallArguments(index, unsent[index][:size]))
            unsent[index] = unsent[index][size:]
    return [*events, Finish("tool_calls" if unsent else "stop"), Usage(21, 5, 8, 2)]


def streamed(writer, events, chance):
    stream = writer.start()
    while events:
        size = chance.randint(1, 4)
        stream += writer.write(events[:size]) + (writer.keep_alive() if chance.random() < 0.2 else [])
        events = events[size:]
    return frames(stream + writer.end())


def folded(events):
    answer = Answer()
    answer.add(events)
    return answer


def test_a_stream_adds_up_to_the_whole_reply():
    for seed in range(40):
        chance = random.Random(seed)
        events = tangled_events(chance)
        final = response_events(streamed(responses_writer(), events, chance))[-1]["response"]
        assert final == responses_writer().whole(folded(events))
        for thinking in ("adaptive", "disabled"):
            message = streamed_message(streamed(messages_writer(thinking), events, chance))
            assert message == messages_writer(thinking).whole(folded(events))


def test_only_what_follows_an_unfinished_call_waits():
    writer = messages_writer()

    def sent(*events):
        stream = frames(writer.write(list(events)))
        return [(event["type"].rpartition("_")[2], event["index"]) for event in named_events(stream)] if stream else []

    assert sent(CallStart(0, "a", "stock"), CallArguments(0, '{"a":{}')) == [("start", 0), ("delta", 0)]
    assert sent(CallStart(1, "b", "stock"), CallArguments(1, "{}"), Text("Done.")) == []
    assert sent(CallArguments(0, "}")) == [
        *[("delta", 0), ("stop", 0)],
        *[("start", 1), ("delta", 1), ("stop", 1)],
        *[("start", 2), ("delta", 2)],
    ]


def test_arguments_for_a_closed_call_are_an_error_unless_blank():
    writer = responses_writer()
    stream = writer.start() + writer.write([CallStart(0, "a", "stock"), CallArguments(0, "{}"), Text("Done.")])
    stream += writer.write([CallArguments(0, "\n")]) + writer.keep_alive()
    with pytest.raises(ProxyError, match="were complete") as caught:
        writer.write([CallArguments(0, '{"item":"nut"}')])
    assert response_events(frames(stream + writer.fail(caught.value)))[-1]["type"] == "response.failed"
