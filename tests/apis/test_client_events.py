import json
from dataclasses import dataclass

import pytest

from oci_proxy.apis import chat, completions, messages, responses
from oci_proxy.core import sse
from oci_proxy.core.events import CallArguments, CallStart, Finish, Text, Usage

MODEL = '100%s "odd"'
WRITERS = {
    "chat": lambda: chat.ChatWriter({"model": MODEL}, "1", 7),
    "completions": lambda: completions.CompletionWriter({"model": MODEL, "prompt": "Hi"}, "1", 7),
    "messages": lambda: messages.MessagesWriter({"model": MODEL}, "1"),
    "responses": lambda: responses.ResponsesWriter(responses.decode({"model": MODEL, "input": "Hi"}), "1"),
}


def test_events_are_framed_as_sse():
    events = [sse.event({"a": 1}), sse.event("\u2028", "ping"), sse.DONE]
    assert sse.frames(events) == b'data: {"a":1}\n\nevent: ping\ndata: "\\u2028"\n\ndata: [DONE]\n\n'
    assert sse.frames([]) == b""


@pytest.mark.parametrize("api", WRITERS)
def test_each_event_is_one_line_of_json_under_its_own_type(api):
    writer = WRITERS[api]()
    reply = [Text("a\n"), Text("%d é"), CallStart(0, "c", "f"), CallArguments(0, "{}"), Finish("stop"), Usage(1, 2)]
    events = writer.start() + writer.write(reply) + writer.keep_alive() + writer.end()
    carrying = [event for event in events if event != sse.DONE]
    assert any('"%d é"'.encode() in data for _, data in carrying)
    for name, data in carrying:
        assert b"\n" not in data
        assert json.loads(data).get("type", "") == name.decode()


@pytest.mark.parametrize("api", WRITERS)
def test_an_unknown_event_cannot_vanish(api):
    @dataclass
    class Audio:
        choice: int = 0

    with pytest.raises(AssertionError, match="Audio"):
        WRITERS[api]().write([Audio()])
