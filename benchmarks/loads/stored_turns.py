"""Load I: agents resend their whole history each turn, stored and unstored."""

import asyncio
import statistics
import time
from dataclasses import dataclass

from benchmarks.loads.bodies import agent_items, request
from benchmarks.loads.rig import Rig, outcome_of

AGENTS, ITEMS, LONG_ITEMS = 50, 1000, 2000
ROUNDS = 7  # They add enough items to pass the end of a block of each size, which costs a stored turn most.
NEW_ITEMS = 4


@dataclass(frozen=True)
class Round:
    """One turn of every agent, in seconds."""

    cpu: float  # of each turn
    wait: float  # for another key's stored turns meanwhile, on average


@dataclass(frozen=True)
class Comparison:
    """Pairs of rounds. The two of a pair run one after the other, so that the machine's drift cancels."""

    stored: list[Round]
    unstored: list[Round]
    long_outcome: str  # of a last stored round, in which half of each history is new

    @property
    def ratios(self) -> list[float]:
        return [one.cpu / other.cpu for one, other in zip(self.stored, self.unstored, strict=True)]


def median_of(rounds: list[Round]) -> Round:
    return Round(statistics.median(one.cpu for one in rounds), statistics.median(one.wait for one in rounds))


async def compare(rig: Rig) -> Comparison:
    for store in (True, False):  # Every item of the first turn is new, and the process has yet to grow.
        await _run_round(rig, ITEMS, store)
    rounds: dict[bool, list[Round]] = {True: [], False: []}
    for turn in range(1, ROUNDS + 1):
        for store in (False, True) if turn % 2 else (True, False):
            rounds[store].append(await _run_round(rig, ITEMS + NEW_ITEMS * turn, store))
    return Comparison(rounds[True], rounds[False], await outcome_of(_run_round(rig, LONG_ITEMS, store=True)))


async def _run_round(rig: Rig, items: int, store: bool) -> Round:
    bodies = [request(input=agent_items(agent, items), store=store) for agent in range(AGENTS)]
    before, waits = rig.cpu(), []
    turns = asyncio.gather(*(rig.send("responses", body) for body in bodies))
    while not turns.done():
        started = time.monotonic()
        await rig.send("responses", request(input="Hello"), key="person")
        waits.append(time.monotonic() - started)
        await asyncio.wait([turns], timeout=0.2)
    turns.result()
    return Round((rig.cpu() - before) / AGENTS, statistics.mean(waits))
