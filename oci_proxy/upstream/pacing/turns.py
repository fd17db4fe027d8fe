"""Who goes next, when quota or places in flight run short."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

HIGH, NORMAL, LOW = range(3)
RANKS = {"high": HIGH, "normal": NORMAL, "low": LOW}
MAX_PASSED_OVER = 19  # A priority that waits gets at least one turn in twenty.

T = TypeVar("T", bound=Hashable)


class Flow(NamedTuple):
    """One key's requests at one priority. A lower rank goes first."""

    rank: int
    owner: str


class FairQueue(Generic[T]):
    """Higher priorities go first, and within one, the key that has had least. Each key's items keep their order."""

    def __init__(self) -> None:
        self.waiting: dict[Flow, OrderedDict[T, None]] = {}
        self._size = 0
        # This is start-time fair queuing. A flow that was idle joins at its rank's clock, so it saves nothing up.
        self._starts: dict[Flow, float] = {}
        self._clocks = [0.0] * len(RANKS)
        self._passed_over = [0] * len(RANKS)

    def __len__(self) -> int:
        return self._size

    def add(self, flow: Flow, item: T, *, first: bool = False) -> None:
        if flow not in self.waiting:
            self.waiting[flow] = OrderedDict()
            self._starts[flow] = max(self._starts.get(flow, 0), self._clocks[flow.rank])
        self._size += item not in self.waiting[flow]
        self.waiting[flow][item] = None
        self.waiting[flow].move_to_end(item, last=not first)

    def discard(self, flow: Flow, item: T) -> None:
        if item in (items := self.waiting.get(flow, OrderedDict())):
            del items[item]
            self._size -= 1
            if not items:
                del self.waiting[flow]

    def peek(self, may_go: Callable[[Flow], bool] | None = None) -> tuple[Flow, T] | None:
        """The item whose turn it is, among the flows that may go."""
        flow = min(filter(may_go, self.waiting), key=self._order, default=None)
        return (flow, next(iter(self.waiting[flow]))) if flow else None

    def took_turn(self, flow: Flow, cost: float) -> None:
        """Call this for the flow that `peek` gave."""
        self._clocks[flow.rank] = max(self._clocks[flow.rank], self._starts[flow])
        self._starts[flow] += cost
        self._passed_over[flow.rank] = 0
        for rank in {other.rank for other in self.waiting if other.rank > flow.rank}:
            self._passed_over[rank] += 1
        self._starts = {
            other: start
            for other, start in self._starts.items()
            if other in self.waiting or start > self._clocks[other.rank]
        }

    def ahead_of(self, flow: Flow) -> int:
        """About how many items would go before one more of this flow."""
        rounds = len(self.waiting.get(flow, ())) + 1
        return sum(
            len(items) if other.rank < flow.rank else min(len(items), rounds)
            for other, items in self.waiting.items()
            if other.rank <= flow.rank
        )

    def _order(self, flow: Flow) -> tuple[bool, int, float]:
        return self._passed_over[flow.rank] < MAX_PASSED_OVER, flow.rank, self._starts[flow]
