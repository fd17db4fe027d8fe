"""Load I: agents resend their whole history each turn, stored and unstored."""

import asyncio
import statistics
import time
from dataclasses import dataclass, field

from benchmarks.loads.bodies import agent_items, request
from benchmarks.loads.rig import Rig, outcome_of

AGENTS, ITEMS, LONG_ITEMS = 50, 1000, 2000
NEW_ITEMS = 4
WAVE = 10  # agents; a round of all of them lasts a second, in which a shared machine's speed changes too much
TURNS_IN_WAVES = 7  # They add enough items to pass the end of a block of each size, which costs a stored turn most.
TURNS_AT_ONCE = 3


@dataclass(frozen=True)
class Round:
    """One turn of some agents at once, in seconds."""

    cpu: float  # of each turn
    wait: float  # for another key's stored turns meanwhile, on average


@dataclass
class Pairs:
    """Rounds of the same turns. The two of a pair run one after the other, so that the machine's drift cancels."""

    stored: list[Round] = field(default_factory=list)
    unstored: list[Round] = field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        return [one.cpu / other.cpu for one, other in zip(self.stored, self.unstored, strict=True)]

    async def run(self, rig: Rig, agents: range, turn: int) -> None:
        for store in (True, False) if len(self.stored) % 2 else (False, True):
            rounds = self.stored if store else self.unstored
            rounds.append(await _run_round(rig, agents, ITEMS + NEW_ITEMS * turn, store))


@dataclass(frozen=True)
class Comparison:
    """The load on one transport."""

    in_waves: Pairs
    at_once: Pairs
    long_outcome: str  # of a last stored round, in which half of each history is new


def median_of(rounds: list[Round]) -> Round:
    return Round(statistics.median(one.cpu for one in rounds), statistics.median(one.wait for one in rounds))


async def compare(rig: Rig) -> Comparison:
    everyone, in_waves, at_once = range(AGENTS), Pairs(), Pairs()
    await _run_round(rig, everyone, ITEMS, store=True)  # Every item of the first turn is new.
    for turn in range(1, TURNS_IN_WAVES + 1):
        for first in range(0, AGENTS, WAVE):
            await in_waves.run(rig, everyone[first : first + WAVE], turn)
    for turn in range(1, TURNS_AT_ONCE + 1):
        await at_once.run(rig, everyone, TURNS_IN_WAVES + turn)
    return Comparison(in_waves, at_once, await outcome_of(_run_round(rig, everyone, LONG_ITEMS, store=True)))


async def _run_round(rig: Rig, agents: range, items: int, store: bool) -> Round:
    bodies = [request(input=agent_items(agent, items), store=store) for agent in agents]
    before, waits = rig.cpu(), []
    turns = asyncio.gather(*(rig.send("responses", body) for body in bodies))
    while not turns.done():
        started = time.monotonic()
        await rig.send("responses", request(input="Hello"), key="person")
        waits.append(time.monotonic() - started)
        await asyncio.wait([turns], timeout=0.2)
    turns.result()
    return Round((rig.cpu() - before) / len(agents), statistics.mean(waits))
