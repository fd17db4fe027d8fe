"""What a request asks of its key's and team's limits, and the answers that it can get."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from oci_proxy.core.errors import ProxyError


@dataclass(slots=True)
class Demand:
    """The most that a request may use, over all its calls."""

    prompt_tokens: int = 0  # These count against a rate until the request ends.
    tokens: int = 0  # These and the cost are held against a budget until then.
    cost: float = 0
    # Only the largest call may take a budget past its cap. This much is left without it, and has to fit.
    other_tokens: int = 0
    other_cost: float = 0


@dataclass(slots=True, eq=False)
class Ticket:
    """An admitted request whose key or team has limits."""

    accounts: Sequence[str]
    time: float
    demand: Demand
    holds_slot: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    # What was left. Other workers hear at once of a request that ends near a limit.
    spare_tokens: float = math.inf
    spare_cost: float = math.inf


@dataclass(slots=True)
class Denial:
    """Why a request is refused, and the seconds until it may be admitted."""

    message: str
    wait: float
    code: str = "rate_limit_exceeded"
    final: bool = False  # a client's own retries cannot outwait it
    transient: bool = False  # it ends as soon as a request in flight does
    headers: dict[str, str] = field(default_factory=dict)

    def error(self) -> ProxyError:
        headers = {**self.headers, "Retry-After": str(max(1, math.ceil(self.wait)))}
        if self.final:
            headers["x-should-retry"] = "false"
        return ProxyError(429, self.message, code=self.code, headers=headers)


Outcome = Ticket | Denial
