"""Runs a load on an injected clock: the proxy's own failover, pacer and sharing, against the emulator's quotas.

HTTP, signing and the store's disk are left out, so that an hour takes a second or two.
"""

import asyncio
import selectors
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar, cast

from benchmarks.quota.loads import Clients, Load, Trace, drive
from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.emulator.quotas import QuotaMeters
from oci_proxy.gateway.quota_sharing import QuotaSharing
from oci_proxy.settings import Settings
from oci_proxy.state import State
from oci_proxy.state.store import Reader, Transaction
from oci_proxy.upstream.failover import Failover
from oci_proxy.upstream.pacing.pacer import Pacer, QuotaClaim
from oci_proxy.upstream.pacing.turns import RANKS, Flow
from oci_proxy.upstream.pool import Pool

T = TypeVar("T")
ONE_WAY = (0.01, 0.03)  # the least and the most seconds between the proxy and OCI
OUTPUT_TOKENS = 20


class _SkippingSelector(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise RuntimeError("Every task waits, and no timer is set.")
        self.now += timeout
        return []


def run_on_injected_clock(main: Coroutine[Any, Any, T]) -> T:
    """Whenever every task sleeps, the loop's clock skips to the next timer."""
    selector = _SkippingSelector()

    class Loop(asyncio.SelectorEventLoop):
        def time(self) -> float:
            return selector.now

    with asyncio.Runner(loop_factory=lambda: Loop(selector)) as runner:
        return runner.run(main)


class _MemoryStore:
    """As much of `State` as sharing a quota needs."""

    def __init__(self, lag: Callable[[], float]) -> None:
        self._rows: dict[str, bytes] = {}
        self._lag = lag

    def executor(self, *_: object) -> "_MemoryStore":
        return self

    def fetch(self, names: Sequence[str]) -> dict[str, bytes]:
        return {name: self._rows[name] for name in names if name in self._rows}

    async def write(self, work: Callable[[Transaction], T], *_: str) -> T:
        await asyncio.sleep(self._lag())
        tx = Transaction(cast(Reader, self), 0)
        tx.now = asyncio.get_running_loop().time()
        result = work(tx)
        self._rows |= {name: value for name, value in tx.changes.items() if value}
        await asyncio.sleep(self._lag())
        return result


@dataclass(frozen=True)
class _Model:
    name: str = "model"
    quota_name: str = "model"
    upstreams: frozenset[str] = frozenset()


def simulate(
    load: Load, seed: int = 0, answer_time: float = 0, stray_throttles: float = 0, jitter: float = 0, **settings: Any
) -> Trace:
    """An answer takes `answer_time` on average. A share of calls, `stray_throttles`, is throttled for no reason.

    As on a busy machine, each trip to or from OCI or the store takes `jitter` longer on average, and a few far longer.
    """
    config = Settings(upstreams=[{"name": "oci", "endpoint": "http://127.0.0.1:9"}], **settings)
    return run_on_injected_clock(_simulate(load, config, Random(seed), answer_time, stray_throttles, jitter))


async def _simulate(
    load: Load, settings: Settings, chance: Random, answer_time: float, strays: float, jitter: float
) -> Trace:
    def lag() -> float:
        return jitter and jitter * chance.lognormvariate(-0.5, 1)

    clock, trace, meters = asyncio.get_running_loop().time, Trace(load), QuotaMeters()
    pool, store = Pool(settings, clock, chance.random), cast(State, _MemoryStore(lag))
    pacers = [Pacer(settings, clock) for _ in range(load.workers)]
    sharing = [QuotaSharing(pacer, store) for pacer in pacers if load.workers > 1]

    async def call_oci(tokens: int) -> bool:
        await asyncio.sleep(chance.uniform(*ONE_WAY) + lag())
        accepted = chance.random() >= strays and meters.admit([load.quota], "model", tokens, clock())
        trace.note_call(clock(), accepted, tokens)
        await asyncio.sleep(chance.uniform(*ONE_WAY) + lag() + accepted * chance.uniform(0, 2 * answer_time))
        return accepted

    async def ask(clients: Clients, tokens: int, worker: int) -> bool:
        flow = Flow(RANKS[clients.priority], clients.key)
        claim = QuotaClaim(pacers[worker], settings, flow, lambda: tokens, lambda: False)
        failover = Failover(pool, [_Model()], lambda _: (), None, claim)
        while True:
            try:
                target = await failover.next()
            except UpstreamError:
                return False
            if await call_oci(tokens + OUTPUT_TOKENS):
                failover.succeeded(target, tokens + OUTPUT_TOKENS)
                return True
            failover.failed(target, UpstreamError(429, "Throttled.", Fault.THROTTLED))

    await drive(trace, ask, chance)
    for each in sharing:
        await each.aclose()
    return trace
