"""The calls that OCI accepted in the last minute, which is the longest window that it counts."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

MINUTE = 60.0
MEMORY = MINUTE + 4  # A cycle of a minute is measured a little after its end.
SLOT_SECONDS = 0.1


class Volume(NamedTuple):
    """A number of calls, how many of them have a known size, and the tokens of those."""

    calls: float = 0
    sized: float = 0
    tokens: float = 0


@dataclass(slots=True)
class Slot:
    """The calls that were sent at about one time."""

    time: float
    calls: int = 0
    sized: int = 0
    tokens: float = 0


class CallHistory:
    """A call counts from when it is sent, since an answer can take minutes. A refusal takes it back."""

    def __init__(self) -> None:
        self._slots: deque[Slot] = deque()
        self._slot_ends = -inf

    def add(self, now: float) -> Slot:
        slots = self._slots
        if now >= self._slot_ends:
            self._slot_ends = now + SLOT_SECONDS
            while slots and slots[0].time < now - MEMORY:
                slots.popleft()
            slots.append(Slot(now))
        slots[-1].calls += 1
        return slots[-1]

    def end_slot(self) -> None:
        """The next call can then be told from those before it."""
        self._slot_ends = -inf

    def since(self, start: float) -> Volume:
        return total((slot.calls, slot.sized, slot.tokens) for slot in self._slots if slot.time >= start)

    def first_since(self, start: float) -> float | None:
        return next((slot.time for slot in self._slots if slot.calls and slot.time >= start), None)


def total(volumes: Iterable[Sequence[float]]) -> Volume:
    return Volume(*map(sum, zip(*volumes, strict=True)))
