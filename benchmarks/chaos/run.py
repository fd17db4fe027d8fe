"""One transport's run: the order of its stages, and the promises that it checks."""

import asyncio
import json
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.chaos.cases import MODELS, Outcome, plain_chat, random_case
from benchmarks.chaos.faults import FAULTS, TIGHT_QUOTAS, Region
from benchmarks.chaos.process import ProxyProcess, ResourceUsage
from benchmarks.chaos.traffic import Traffic
from oci_proxy.emulator import Quota, Script
from oci_proxy.process.memory import RELEASE_AFTER
from oci_proxy.upstream.sending import IDLE_SECONDS

KEY = "sk-chaos"
CLIENTS = 48
DISCONNECT_RATE = 0.08
SILENCE_TIMEOUT = 3
# A region that has just healed is still paced by what its faults taught, for up to a minute or so.
QUOTA_WAIT = 120
EJECT_SECONDS = 0.1
RECOVERY_SECONDS = 8 * EJECT_SECONDS + 0.5  # the longest ejection, and time for its probe
FAULT_SECONDS = 2  # seconds for which two regions are faulty
RELOAD_INTERVAL = 1
MEMORY_GROWTH = 1.1  # allowed, since an allocator keeps some of what is freed
BLACKOUT_REQUESTS = 200
RETRY_BUDGET, RETRY_RESERVE = 0.2, 10
SCARCE_QUOTA = Quota(5, window=1)  # for each region
SCARCE_REQUESTS, SCARCE_SERVED = 120, 0.75
EVENTS = ("outages", "calls to a hung region", "refusals by a quota", "reloads", "refused reloads", "restarts")


@dataclass(frozen=True, slots=True)
class Plan:
    """The size of a run."""

    requests: int
    restarts: int
    waits_for_idle: bool  # else a reload closes the idle connections and threads
    clients: int = CLIENTS  # once the restarts are over


@dataclass(slots=True)
class Result:
    """What a run observed, from which broken promises are found."""

    outcomes: Counter[Outcome]
    injected: Counter[str]
    baseline: ResourceUsage
    final: ResourceUsage
    blackout_calls: int
    seconds: float = 0
    problems: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)

    def broken_promises(self) -> list[str]:
        ruled_out = (Outcome.WRONG, Outcome.ERROR_BEFORE_CONTENT)
        broken = [f"{self.outcomes[outcome]} replies: {outcome}" for outcome in ruled_out if self.outcomes[outcome]]
        broken += [f"the run had no {kind}" for kind in (*FAULTS, *EVENTS) if not self.injected[kind]]
        if not _is_at_baseline(self.final, self.baseline):
            broken.append(f"{self.final} did not return to {self.baseline}")
        if self.blackout_calls > BLACKOUT_REQUESTS * (3 + RETRY_BUDGET) + RETRY_RESERVE:
            broken.append(f"{BLACKOUT_REQUESTS} requests in a blackout made {self.blackout_calls} calls")
        return broken + self.problems


def _is_at_baseline(now: ResourceUsage, baseline: ResourceUsage) -> bool:
    counts_are_back = now.threads <= baseline.threads and now.sockets <= baseline.sockets
    return counts_are_back and now.memory_mib <= baseline.memory_mib * MEMORY_GROWTH


class Run:
    """Drives one proxy through the stages of faults, reloads and restarts."""

    def __init__(self, transport: str, plan: Plan, seed: int) -> None:
        self._transport, self._plan, self._rng = transport, plan, Random(seed)
        self._injected: Counter[str] = Counter()
        self._regions = [Region(name, self._rng, self._injected) for name in ("east", "west", "north")]
        self._processes: list[ProxyProcess] = []
        self._problems: list[str] = []
        self._healthy = self._regions[0]
        self._is_scarce = False
        self._ailments = cycle(("outage", "hang", "quota", "faults"))

    @property
    def _proxy(self) -> ProxyProcess:
        return self._processes[-1]

    @property
    def progress(self) -> str:
        outcomes = self._traffic.outcomes
        failed = outcomes[Outcome.WRONG] + outcomes[Outcome.ERROR_BEFORE_CONTENT]
        return f"{self._transport}: {outcomes.total():,} requests, {failed:,} failed"

    async def run(self) -> Result:
        started, requests = time.monotonic(), self._plan.requests
        async with AsyncExitStack() as self._stack:
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="oci-proxy-chaos-")))
            self._listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            self._url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
            self._traffic = Traffic(self._url, KEY, random_case, self._rng, CLIENTS, DISCONNECT_RATE)
            for region in self._regions:
                await self._stack.enter_async_context(region)
            await self._start_proxy(workers=2)
            # A restart would hide a leak, and so could a reload: the last stages have none.
            await self._stage(requests // 8, self._restart_often())
            # Starting processes take much CPU, so more clients beside them could stall the healthy region.
            self._traffic.clients = self._plan.clients
            await self._stage(requests * 3 // 8, self._reload_often(2))
            baseline = await self._baseline()
            await self._stage(requests // 4, self._reload_often(min(20, requests // 1000)))
            await self._stage(requests // 4, asyncio.sleep(0))
            final = await self._settle(baseline)
            blackout_calls = await self._blackout()
            await self._scarcity()
            await self._stop_proxy()
        self._check_logs()
        self._injected["refusals by a quota"] = sum(region.throttled.total() for region in self._regions)
        outcomes, seconds = self._traffic.outcomes, time.monotonic() - started
        return Result(
            outcomes, self._injected, baseline, final, blackout_calls, seconds, self._problems, self._traffic.examples
        )

    async def _stage(self, requests: int, operator: Coroutine[Any, Any, None]) -> None:
        ending = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._rotate_faults(ending))
            await self._traffic.drive(requests, until=group.create_task(operator))
            ending.set()

    async def _rotate_faults(self, ending: asyncio.Event) -> None:
        """Some region is healthy throughout each request's life."""
        while not ending.is_set():
            others = self._rng.sample([region for region in self._regions if region is not self._healthy], 2)
            for region in others:
                region.is_faulty = True
            await self._afflict(others[0])
            if await _is_set_within(ending, FAULT_SECONDS):
                return
            successor = self._rng.choice(others)
            await successor.heal()
            # Only a request can probe it, so with none left to send it may still be ejected.
            if await _is_set_within(ending, RECOVERY_SECONDS) or self._traffic.has_sent_all:
                return
            begun = set(self._traffic.in_flight)
            while begun & self._traffic.in_flight:
                await asyncio.sleep(0.05)
            self._healthy = successor
            await others[others[0] is successor].heal()

    async def _afflict(self, region: Region) -> None:
        """One of the two sick regions takes the lasting kinds of trouble in turn."""
        match next(self._ailments):
            case "outage":
                self._injected["outages"] += 1
                await region.stop()
            case "hang":
                region.is_hung = True
            case "quota":
                region.is_faulty = False
                region.set_quotas(self._rng.choice(TIGHT_QUOTAS))

    def _write_config(self, workers: int = 1, discovery: bool = True) -> None:
        wait = {} if self._is_scarce else {"quota_wait": QUOTA_WAIT}
        keys = [{"name": "chaos", "key": KEY, "requests_per_minute": 10**6}, f"sk-{self._rng.random()}"]
        settings = {
            "api_keys": keys,
            "transport": self._transport,
            "workers": workers,
            "state": "state.db",
            "upstreams": [region.upstream(name=region.name) for region in self._regions],
            "discovery": discovery,
            "discovery_wait": 30,  # on a loaded machine, importing the SDK alone can outlast the default
            "models": MODELS if discovery else [],
            "keepalive_interval": 1,
            "limits": {"silence_timeout": SILENCE_TIMEOUT} | wait,
            "retries": {"eject_seconds": EJECT_SECONDS, "budget": RETRY_BUDGET},
        }
        (self._folder / "config.json").write_text(json.dumps(settings))

    async def _start_proxy(self, workers: int) -> None:
        self._write_config(workers)
        self._processes.append(
            await ProxyProcess.start(["serve", "--config=config.json"], self._folder, self._listener)
        )
        self._proxy.keeps_successes = False
        self._stack.push_async_callback(self._proxy.aclose)
        await self._proxy.wait_for("listening")

    async def _stop_proxy(self) -> None:
        if code := await self._proxy.stop():
            self._problems.append(f"a stop exited with {code}")

    async def _restart_often(self) -> None:
        """The socket stays open, as under systemd. The last process has one worker, which is the one measured."""
        for left in reversed(range(self._plan.restarts)):
            await self._reload_often(1)
            await self._stop_proxy()
            await self._start_proxy(workers=1 + left % 2)
            self._injected["restarts"] += 1

    async def _reload_often(self, times: int) -> None:
        for _ in range(times):
            await asyncio.sleep(RELOAD_INTERVAL)
            is_bad = self._injected["reloads"] > 2 * self._injected["refused reloads"]
            await self._reload(is_bad)
            self._injected["refused reloads" if is_bad else "reloads"] += 1

    async def _reload(self, is_bad: bool = False, discovery: bool = True) -> None:
        self._write_config(self._proxy.logged("listening")[0]["workers"], discovery)
        if is_bad:
            (self._folder / "config.json").write_text('{"api_keys": [')
        verdict = await self._proxy.reload()
        if is_bad != (verdict["event"] == "reload_refused"):
            self._problems.append(f"a {'bad' if is_bad else 'good'} file gave {verdict}")

    async def _heal_all(self) -> None:
        for region in self._regions:
            await region.heal()

    async def _baseline(self) -> ResourceUsage:
        """After warm-up. A reload closes idle connections and threads, and without discovery opens none."""
        await self._heal_all()
        await self._reload(discovery=False)
        # The full run's end is measured after freed memory has been given back, so its baseline must be too.
        await asyncio.sleep(RELEASE_AFTER[0] + 3 if self._plan.waits_for_idle else 1)
        baseline = self._proxy.resource_usage()
        await self._reload()
        return baseline

    async def _settle(self, baseline: ResourceUsage) -> ResourceUsage:
        await self._heal_all()
        if not self._plan.waits_for_idle:
            await self._reload(discovery=False)
        deadline = time.monotonic() + (2 * IDLE_SECONDS + 10 if self._plan.waits_for_idle else 15)
        while not _is_at_baseline(usage := self._proxy.resource_usage(), baseline) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        await self._reload()
        return usage

    async def _scarcity(self) -> None:
        """With more demand than all the regions' quotas allow, requests wait, and most are served."""
        for region in self._regions:
            region.scripts.clear()
            region.set_quotas(SCARCE_QUOTA)
        # A fresh process has none of the blackout's ejections, and has learned nothing from the faults.
        self._is_scarce = True
        await self._stop_proxy()
        await self._start_proxy(workers=1)
        traffic = Traffic(self._url, KEY, plain_chat, self._rng, CLIENTS, is_scarce=True)
        await traffic.drive(SCARCE_REQUESTS)
        if traffic.outcomes[Outcome.COMPLETE] < SCARCE_SERVED * SCARCE_REQUESTS:
            self._problems.append(f"scarcity gave {dict(traffic.outcomes)}")
        self._traffic.outcomes += traffic.outcomes
        self._traffic.examples += traffic.examples
        await self._heal_all()

    async def _blackout(self) -> int:
        """With every region failing, each request gets an error, and retries stay within their budget."""
        for region in self._regions:
            region.requests.clear()
            region.script(Script(503, times=None))
        traffic = Traffic(self._url, KEY, plain_chat, self._rng, CLIENTS)
        await traffic.drive(BLACKOUT_REQUESTS)
        if traffic.outcomes != {Outcome.ERROR_BEFORE_CONTENT: BLACKOUT_REQUESTS}:
            self._problems.append(f"a blackout gave {dict(traffic.outcomes)}")
        return sum(record.method == "POST" for region in self._regions for record in region.requests)

    def _check_logs(self) -> None:
        events = [event for process in self._processes for event in process.events]
        unexpected = ("text", "library", "worker_died", "drain_cut_short")
        found = [event for event in events if event["event"] in unexpected or "exception" in event]
        self._problems += [f"the log has {event}" for event in found[:10]]
        examples = " ".join(self._traffic.examples)
        self._traffic.examples += [
            f"logged as {event}" for event in events if "id" in event and event["id"] in examples
        ]


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
