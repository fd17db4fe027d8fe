"""The CPU of a cache hit beside that of a miss, in one process on SQLite. Exits with 1 unless every hit is cheaper."""

import asyncio
import statistics
import sys
from collections.abc import Callable
from typing import Any

import orjson

from benchmarks.loads.bodies import MODEL
from benchmarks.loads.rig import Rig, open_rig

ROUNDS = 5
REQUESTS = 40
TEXT = "Low water at Brest is at six, and the harbour table gives two metres. " * 14


def _chat(mark: str) -> dict[str, Any]:
    return {"model": MODEL, "temperature": 0, "messages": [{"role": "user", "content": mark + TEXT}]}


def _embeddings(mark: str) -> dict[str, Any]:
    return {"model": "cohere.embed-v4.0", "input": [f"{mark} {number} {TEXT}" for number in range(16)]}


def _rerank(mark: str) -> dict[str, Any]:
    return {"model": "cohere.rerank-v4.0-fast", "query": mark, "documents": [TEXT] * 16}


CASES: dict[str, Callable[[str], dict[str, Any]]] = {
    "chat/completions": _chat,
    "embeddings": _embeddings,
    "rerank": _rerank,
}


async def _cpu_per_request(rig: Rig, path: str, bodies: list[bytes]) -> float:
    before = rig.cpu()
    for body in bodies:
        if (outcome := await rig.post(path, body)) != "served":
            raise RuntimeError(f"A request to {path} {outcome}")
    await asyncio.sleep(0.1)  # Entries are written behind the reply.
    return (rig.cpu() - before) / len(bodies)


async def main() -> bool:
    print("| Transport | Route | Miss (ms) | Hit (ms) |\n|---|---|---:|---:|")
    is_met = True
    for transport in ("thread", "asyncio"):
        async with open_rig(transport, cache={"enabled": True}) as rig:
            for path, make in CASES.items():
                misses, hits = [], []
                for turn in range(ROUNDS):
                    bodies = [orjson.dumps(make(f"{turn} {number}")) for number in range(REQUESTS)]
                    misses.append(await _cpu_per_request(rig, path, bodies))
                    hits.append(await _cpu_per_request(rig, path, bodies))
                miss, hit = statistics.median(misses), statistics.median(hits)
                print(f"| `{transport}` | `{path}` | {miss * 1000:.2f} | {hit * 1000:.2f} |")
                is_met &= hit < miss
    print(f"A hit takes less CPU than a miss: {'met' if is_met else 'missed'}.")
    return is_met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
