"""What the calls that were sent still owe to a quota."""

from dataclasses import dataclass, field
from math import inf

from oci_proxy.upstream.pacing.turns import RANKS


@dataclass(slots=True)
class Meter:
    """A leaky bucket, in seconds of one quota. A call goes when nothing is owed, and pays afterwards.

    Each priority owes only for its own calls and those above it, so that it never waits for a lower one to pay.
    """

    per_call: float
    per_token: float
    max_tokens: float = inf  # the most that one call is charged for
    owed: list[float] = field(default_factory=lambda: [0.0] * len(RANKS))

    def cost(self, tokens: float) -> float:
        return self.per_call + self.per_token * min(tokens, self.max_tokens)

    def charge(self, rank: int, seconds: float) -> None:
        self.owed[rank:] = [owed + seconds for owed in self.owed[rank:]]

    def drain(self, seconds: float, credit: float) -> None:
        self.owed = [max(owed - seconds, -credit) for owed in self.owed]
