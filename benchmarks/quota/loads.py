"""The clients, and the figures that are taken from what they and OCI saw. Real and simulated runs share them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf
from random import Random

from oci_proxy.emulator import Quota
from oci_proxy.settings.quotas import Priority

RETRY_PAUSE = 0.5


@dataclass(frozen=True)
class Clients:
    """One key's traffic: so many clients that each ask again and again, or requests at a rate whatever the answers."""

    key: str
    priority: Priority = "normal"
    count: int = 0
    per_second: float = 0
    is_regular: bool = False  # Otherwise requests at a rate arrive at random.
    tokens: tuple[int, int] = (20, 20)  # the least and the most in a prompt
    worker: int | None = None  # None spreads them over all


@dataclass(frozen=True)
class Load:
    """A quota and its clients. Figures count from `settled` to `seconds`."""

    title: str
    quota: Quota
    clients: Sequence[Clients]
    seconds: float
    settled: float
    workers: int = 1


Ask = Callable[[Clients, int, int], Awaitable[bool]]
"""Sends a request of so many tokens to a worker, and says whether it was served."""


@dataclass
class Trace:
    """What happened under a load. Times count from the first call to OCI, as the quota's windows do."""

    load: Load
    began: float = inf
    calls: list[tuple[float, bool, int]] = field(default_factory=list)  # time, whether accepted, and tokens
    requests: list[tuple[str, float, float, bool]] = field(default_factory=list)  # key, start, end, whether served

    def note_call(self, now: float, accepted: bool, tokens: int) -> None:
        self.began = min(self.began, now)
        self.calls.append((now - self.began, accepted, tokens))

    def used(self, start: float | None = None, end: float | None = None) -> float:
        quota = self.load.quota
        start, end = self.load.settled if start is None else start, end or self.load.seconds
        spent = sum(tokens if quota.unit == "tokens" else 1 for _, ok, tokens in self._between(start, end) if ok)
        return spent / (quota.limit * quota.scale_at(start) * (end - start) / quota.window)

    def throttled(self, start: float | None = None, end: float | None = None) -> float:
        calls = self._between(self.load.settled if start is None else start, end or self.load.seconds)
        return sum(not ok for _, ok, _ in calls) / max(len(calls), 1)

    def served(self, key: str) -> tuple[int, int]:
        """How many of the key's requests were served, and of how many."""
        outcomes = [ok for _, ok in self._settled_requests(key)]
        return sum(outcomes), len(outcomes)

    def p95_wait(self, key: str) -> float | None:
        waits = sorted(seconds for seconds, ok in self._settled_requests(key) if ok)
        return waits[ceil(0.95 * len(waits)) - 1] if waits else None

    def smallest_share(self) -> float:
        answers = [key for key, _, end, ok in self.requests if ok and self._is_settled(end)]
        return min(answers.count(clients.key) for clients in self.load.clients) / max(len(answers), 1)

    def _between(self, start: float, end: float) -> list[tuple[float, bool, int]]:
        return [call for call in self.calls if start <= call[0] < end]

    def _settled_requests(self, key: str) -> list[tuple[float, bool]]:
        return [(end - start, ok) for name, start, end, ok in self.requests if name == key and self._is_settled(start)]

    def _is_settled(self, time: float) -> bool:
        return self.load.settled <= time - self.began < self.load.seconds


async def drive(trace: Trace, ask: Ask, chance: Random) -> None:
    """Runs the load. Regular clients get their last answers, and the others are cut off."""
    loop, load = asyncio.get_running_loop(), trace.load
    end = loop.time() + load.seconds
    tasks: dict[asyncio.Task[object], Clients] = {}

    async def request(clients: Clients, number: int) -> bool:
        worker = number % load.workers if clients.worker is None else clients.worker
        start = loop.time()
        served = await ask(clients, chance.randint(*clients.tokens), worker)
        trace.requests.append((clients.key, start, loop.time(), served))
        return served

    async def repeat(clients: Clients, number: int) -> None:
        while True:
            if not await request(clients, number):
                await asyncio.sleep(RETRY_PAUSE)

    async def arrive(clients: Clients) -> None:
        due, number = loop.time(), 0
        while due < end:
            await asyncio.sleep(due - loop.time())
            tasks[asyncio.create_task(request(clients, number))] = clients
            due += 1 / clients.per_second if clients.is_regular else chance.expovariate(clients.per_second)
            number += 1

    for clients in load.clients:
        tasks |= {asyncio.create_task(repeat(clients, number)): clients for number in range(clients.count)}
    try:
        await asyncio.gather(asyncio.sleep(load.seconds), *(arrive(one) for one in load.clients if one.per_second))
        await asyncio.gather(*(task for task, clients in tasks.items() if clients.is_regular))
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    if crash := next((outcome for outcome in outcomes if isinstance(outcome, Exception)), None):
        raise crash
