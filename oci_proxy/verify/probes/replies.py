"""The shapes of replies and streams. The proxy reads every variant, so these only tell us which are real."""

import re
from functools import partial

from oci_proxy.core import jsonio
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request, values_in
from oci_proxy.verify.probe import Probe, Subject, answered
from oci_proxy.verify.requests import QUESTION, TIDE, calling, chat, has_tools, is_chat, is_generic, result

_stream = partial(chat, stream=True)


def _streamed_call(subject: Subject) -> Request:
    return chat(subject, QUESTION, tools=[TIDE], stream=True)


def _call_events(exchange: Exchange) -> list[object]:
    if not (events := exchange.values("toolCalls")):
        raise Inconclusive("It called no tool.")
    return events


def _calls_whole(exchange: Exchange) -> bool:
    pieces = values_in(_call_events(exchange), "arguments")
    return all(jsonio.as_object(piece) is not None for piece in pieces)


def _finish_has_text(exchange: Exchange) -> bool:
    return any(values_in(event, "text") for event in exchange.documents if event.get("finishReason"))


def _counts_reasoning(exchange: Exchange) -> bool:
    usage = exchange.values("usage")[-1]
    if not values_in(usage, "reasoningTokens"):
        raise Inconclusive("It reported no reasoning tokens.")
    return bool(usage["promptTokens"] + usage.get("completionTokens", 0) == usage["totalTokens"])


PROBES = (
    Probe(
        "stream_without_done",
        "Its stream ends without [DONE].",
        is_generic,
        _stream,
        answered(lambda e: "[DONE]" not in e.data_lines),
        switch="no_done",
    ),
    Probe(
        "stream_with_done",
        "Its COHEREV2 stream ends with [DONE].",
        lambda s: is_chat(s) and s.profile.api_format == "cohere_v2",
        _stream,
        answered(lambda e: "[DONE]" in e.data_lines),
        switch="cohere_v2_done",
    ),
    Probe(
        "stream_separator",
        "One line feed separates its events.",
        is_chat,
        _stream,
        answered(lambda e: re.search(rb"(?m)^data:.*\ndata:", e.body)),
        switch="single_newline",
    ),
    Probe(
        "stream_finish",
        "Its finish event carries text.",
        is_generic,
        _stream,
        answered(_finish_has_text),
        switch="finish_carries_delta",
    ),
    Probe(
        "stream_end",
        "Its stream stays open after the last event.",
        is_chat,
        _stream,
        answered(lambda e: e.stayed_open),
        switch="cohere_stays_open",
    ),
    Probe(
        "stream_calls",
        "It streams a call's arguments in one piece.",
        has_tools,
        _streamed_call,
        answered(_calls_whole),
        switch="whole_calls",
        needs=("answers", "tools"),
    ),
    Probe(
        "stream_call_ids",
        "Its calls have ids.",
        has_tools,
        _streamed_call,
        answered(lambda e: values_in(_call_events(e), "id")),
        switch="gemini_call_ids",
        needs=("answers", "tools"),
    ),
    Probe(
        "repeated_call",
        "It calls a tool again although it has the result.",
        has_tools,
        lambda s: chat(s, QUESTION, calling("call00001"), result("call00001"), tools=[TIDE]),
        answered(lambda e: e.values("toolCalls")),
        switch="repeat_calls",
        needs=("answers", "tools"),
    ),
    Probe(
        "reasoning_count",
        "Its completionTokens include its reasoning.",
        lambda s: is_generic(s) and s.profile.reasoning and s.model.vendor in ("google", "xai"),
        chat,
        answered(_counts_reasoning),
        switch="gemini_counts_reasoning",
    ),
)
