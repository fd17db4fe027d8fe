"""A reply's events as JSON, and back."""

from itertools import groupby
from typing import Any, get_args

from oci_proxy.core.events import Event, Logprobs, Reasoning, Text, TokenScore

_KINDS = {kind.__name__: kind for kind in get_args(Event)}


def dump(events: list[Event]) -> list[tuple[str, Event]]:
    """Runs of text are joined, which makes the entry small and a hit cheap. orjson writes the dataclasses."""
    joined: list[Event] = []
    for (kind, choice), run in groupby(events, lambda event: (type(event), getattr(event, "choice", 0))):
        if kind is Text or kind is Reasoning:
            joined.append(kind("".join([piece.text for piece in run if isinstance(piece, kind)]), choice))
        else:
            joined += run
    return [(type(event).__name__, event) for event in joined]


def load(dumped: list[Any]) -> list[Event]:
    events: list[Event] = []
    for kind, fields in dumped:
        event = _KINDS[kind](**fields)
        if isinstance(event, Logprobs):
            event.tokens = [TokenScore(**score) for score in fields["tokens"]]
        events.append(event)
    return events
