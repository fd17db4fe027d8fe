"""The workloads. Each returns its figures by name, in seconds, bytes or plain ratios."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.overhead import payloads
from benchmarks.overhead.load import Streams, Target
from benchmarks.overhead.process import Process
from benchmarks.overhead.subjects import KEY, LIMITED_KEY
from oci_proxy.loadtest.summary import percentile

Figures = dict[str, float]

CLIENTS = 8
SECONDS = 1.0
WARM_UP_SECONDS = 0.2
SETTLE_SECONDS = 0.05
"""For the logging and counting that follow a reply."""


@dataclass(frozen=True)
class Workload:
    """A load, and the conditions under which it runs."""

    run: Callable[[Process], Awaitable[Figures]]
    fresh: bool = False
    """Needs a new process: one that has been busy reuses freed memory, which hides growth."""
    ours_only: bool = False


async def _settled_cpu(process: Process) -> float:
    await asyncio.sleep(SETTLE_SECONDS)
    return process.cpu()


async def _cpu_per_request(process: Process, target: Target, payload: payloads.Payload, clients: int) -> float:
    await process.rig.load.requests(target, payload, WARM_UP_SECONDS, clients)
    before = await _settled_cpu(process)
    count = await process.rig.load.requests(target, payload, SECONDS, clients)
    return (await _settled_cpu(process) - before) / count


async def open_streams(process: Process, target: Target, count: int) -> Streams:
    streams = Streams(process.rig.load, target)
    await streams.open(payloads.small(target.model, stream=True), count)
    return streams


async def _warm_streams(process: Process, target: Target) -> None:
    streams = await open_streams(process, target, 2)
    await streams.pace(10, 0.002)
    await streams.finish()


async def start_up(process: Process) -> Figures:
    await asyncio.sleep(0.2)
    return {"seconds": process.start_up, "memory": process.memory()}


async def small(process: Process, tls: bool = False, key: str = KEY) -> Figures:
    target = process.target(tls, key)
    cpu = await _cpu_per_request(process, target, payloads.small(target.model), CLIENTS)
    return {"cpu": cpu, "signature": process.rig.signature_cost()}


async def agent(process: Process) -> Figures:
    target = process.target()
    return {"cpu": await _cpu_per_request(process, target, payloads.agent(target.model), CLIENTS // 2)}


async def first_token(process: Process) -> Figures:
    """One stream at a time, in turn through the subject and straight to the upstream."""
    through = process.target()
    direct = replace(through, port=process.rig.plain_port, translates=False)
    times: dict[Target, list[float]] = {through: [], direct: []}
    for _ in range(21):
        for target in times:
            streams = await open_streams(process, target, 1)
            await streams.finish()
            times[target] += streams.first_tokens
            await asyncio.sleep(0.002)
    return {"added": statistics.median(times[through]) - statistics.median(times[direct])}


async def paced(
    process: Process, count: int, ticks: int, interval: float, burst: int = 1, tls: bool = False
) -> Figures:
    target = process.target(tls)
    await _warm_streams(process, target)
    resting = process.memory()
    streams = await open_streams(process, target, count)
    before = await _settled_cpu(process)
    events = await streams.pace(ticks, interval, burst)
    cpu, loaded = process.cpu() - before, process.memory()
    await streams.finish()
    lags = sorted(streams.lags)
    return {
        "cpu": cpu / events,
        "lag_p50": percentile(lags, 50),
        "lag_p99": percentile(lags, 99),
        "memory": loaded,
        "memory_per_stream": (loaded - resting) / count,
    }


async def image(process: Process) -> Figures:
    """The worst lag of 20 streams, alone and then while one 20 MB request passes."""
    target = process.target()
    payload = payloads.image(target.model)
    alone = await open_streams(process, target, 20)
    await alone.pace(20, 0.02)
    await alone.finish()
    beside = await open_streams(process, target, 20)
    async with asyncio.TaskGroup() as group:
        upload = group.create_task(process.rig.load.requests(target, payload))
        while not upload.done():
            await beside.pace(20, 0.02)
    await beside.finish()
    return {"lag_alone": max(alone.lags), "lag_beside": max(beside.lags)}


async def more_messages(process: Process) -> Figures:
    target = process.target()
    few, many = [await _cpu_per_request(process, target, payloads.agent(target.model, n), 1) for n in (200, 2000)]
    return {"growth": many / few}


async def _flood(streams: Streams, events: int) -> None:
    """In steps of 100 that each arrive before the next leaves, so that no buffer fills."""
    for _ in range(events // 100):
        await streams.pace(1, 0, 100)


async def more_events(process: Process) -> Figures:
    target, costs = process.target(), []
    await _warm_streams(process, target)
    for events in (2_000, 20_000):
        before = await _settled_cpu(process)
        streams = await open_streams(process, target, 4)
        await _flood(streams, events)
        await streams.finish()
        costs.append(await _settled_cpu(process) - before)
    return {"growth": costs[1] / costs[0]}


async def length(process: Process) -> Figures:
    count, more = 4, 45_000
    streams = await open_streams(process, process.target(), count)
    await _flood(streams, 5_000)
    short = process.memory()
    await _flood(streams, more)
    grown = process.memory() - short
    await streams.finish()
    return {"memory_per_event": grown / (count * more)}


WORKLOADS = {
    "startup": Workload(start_up, fresh=True),
    "small": Workload(small),
    "small-limits": Workload(partial(small, key=LIMITED_KEY), ours_only=True),
    "small-tls": Workload(partial(small, tls=True)),
    "agent": Workload(agent),
    "first-token": Workload(first_token),
    "streams-50": Workload(partial(paced, count=50, ticks=60, interval=0.02)),
    "streams-tls": Workload(partial(paced, count=50, ticks=60, interval=0.02, tls=True)),
    "bursts": Workload(partial(paced, count=10, ticks=10, interval=0.05, burst=25)),
    "image": Workload(image),
    "messages-x10": Workload(more_messages, ours_only=True),
    "events-x10": Workload(more_events, ours_only=True),
    "length": Workload(length, fresh=True, ours_only=True),
    "streams-400": Workload(partial(paced, count=400, ticks=15, interval=0.2), fresh=True),
    "streams-400-tls": Workload(partial(paced, count=400, ticks=2, interval=0.2, tls=True), fresh=True),
    "streams-1000": Workload(partial(paced, count=1000, ticks=15, interval=0.2), fresh=True),
}
