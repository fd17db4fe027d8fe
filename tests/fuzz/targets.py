"""What must hold for any bytes. `make fuzz` looks for bytes that break it."""

from contextlib import suppress
from itertools import count

import orjson

from oci_proxy.apis.chat import ChatWriter
from oci_proxy.core.errors import BadRequest, UpstreamError
from oci_proxy.core.events import Answer, Finish
from oci_proxy.core.jsonio import parse_request
from oci_proxy.core.sse import DataLines
from oci_proxy.fitting.schema import simplify
from oci_proxy.formats import CHAT_FORMATS
from oci_proxy.formats.decoder import ReplyDecoder
from oci_proxy.formats.errors import read_error


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def data_lines(chunks):
    parser = DataLines(2**20)
    return [line for chunk in chunks for line in parser.feed(chunk)] + parser.end()


def decoded(chat_format, chunks, choices=1):
    """The events, and the message of the error that ended them, if one did."""
    ids = count()
    decoder, events = ReplyDecoder(chat_format, choices, 2**20, lambda: f"call_{next(ids)}", None), []
    for chunk in chunks:
        if not decoder.done:
            events += decoder.feed(chunk)
    try:
        return events + decoder.end() + ([decoder.collector.usage] if decoder.collector.usage else []), None
    except UpstreamError as error:
        return events, error.message


def sse(data):
    lines = data_lines([data])
    assert lines == data_lines(pieces(data, 1 + len(data) % 7))
    assert not any(b"\n" in line or b"\r" in line for line in lines)


def decoders(data):
    choices = 1 + len(data) % 2
    for chat_format in CHAT_FORMATS.values():
        events, failure = decoded(chat_format, [data], choices)
        assert (events, failure) == decoded(chat_format, pieces(data, 1 + len(data) % 61), choices)
        assert sum(type(event) is Finish for event in events) == (0 if failure else choices)
        answer, writer = Answer(), ChatWriter({"model": "m", "logprobs": True}, "id", 0)
        answer.add(events)
        writer.write(events)
        orjson.dumps(writer.whole(answer))
        assert failure or all(call.text for choice in answer.choices for call in choice.calls)
    orjson.dumps(read_error(400, data, {"retry-after": data[:40].decode("latin-1")}, 0).message)


def schemas(data):
    with suppress(BadRequest):
        schema, _ = parse_request(data, 128)
        cleaned, _ = simplify(schema, "tools[0]", drops=["title", "x-*"], depth=3, max_bytes=20_000)
        assert schema == parse_request(data, 128)[0]
        assert "$ref" not in cleaned
        assert len(orjson.dumps({"chatRequest": {"tools": [{"parameters": cleaned}]}})) < 200_000


TARGETS = {"sse": sse, "decoders": decoders, "schemas": schemas}
