"""The CPU of a cache hit beside that of a miss, in one process on SQLite. Exits with 1 unless every hit is cheaper."""

import asyncio
import statistics
from collections.abc import Callable
from typing import Any

import click
import orjson

from benchmarks.loads.bodies import MODEL
from benchmarks.loads.rig import Rig, open_rig
from benchmarks.manual import write_figures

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


async def _measure() -> list[tuple[str, str, float, float]]:
    rows = []
    for transport in ("thread", "asyncio"):
        async with open_rig(transport, cache={"enabled": True}) as rig:
            for path, make in CASES.items():
                misses, hits = [], []
                for turn in range(ROUNDS):
                    bodies = [orjson.dumps(make(f"{turn} {number}")) for number in range(REQUESTS)]
                    misses.append(await _cpu_per_request(rig, path, bodies))
                    hits.append(await _cpu_per_request(rig, path, bodies))
                rows.append((transport, path, statistics.median(misses) * 1000, statistics.median(hits) * 1000))
    return rows


@click.command()
@click.option("--write-docs", is_flag=True, help="Put the figures into docs/performance.md.")
def main(write_docs: bool) -> None:
    rows = asyncio.run(_measure())
    table = "| Transport | Route | Miss (ms) | Hit (ms) |\n|---|---|---:|---:|\n"
    table += "".join(f"| `{transport}` | `{path}` | {miss:.2f} | {hit:.2f} |\n" for transport, path, miss, hit in rows)
    is_met = all(hit < miss for *_, miss, hit in rows)
    click.echo(f"{table}\nA hit takes less CPU than a miss: {'met' if is_met else 'missed'}.")
    if write_docs:
        write_figures("performance.md", "cache", table)
    if not is_met:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
