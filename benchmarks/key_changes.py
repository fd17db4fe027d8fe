"""Times how long a change to a key takes to reach every worker of two replicas. `benchmarks.usage` runs it."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.chaos.process import ProxyProcess
from oci_proxy.emulator import Emulator

MODEL = "meta.llama-3.3-70b-instruct"
ADMIN = "sk-admin-0123456789abcdef"
REPLICAS, WORKERS, KEYS = 2, 2, 8
STAGGER = 0.27  # between two changes, so that they fall on all parts of the workers' cycle of reads
ASK_INTERVAL = 0.05
PATIENCE = 30
OLD_LIMIT, NEW_LIMIT = 10_000, 5000


class Connection:
    """One that is kept alive, so that all its requests go to the same worker."""

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def admin(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"Authorization": f"Bearer {ADMIN}"}
        async with self._http.request(method, f"/admin/v1/{path}", json=body, headers=headers) as reply:
            reply.raise_for_status()
            return await reply.json()

    async def limit_of(self, secret: str) -> int | None:
        """The limit under which a chat was served, or None if the key was refused."""
        body = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        headers = {"Authorization": f"Bearer {secret}"}
        async with self._http.post("/v1/chat/completions", json=body, headers=headers) as reply:
            await reply.read()
        if reply.status == 401:
            return None
        reply.raise_for_status()
        return int(reply.headers["x-ratelimit-limit-requests"])


def _sockets(pid: int) -> set[str]:
    found = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add(os.readlink(descriptor))
    return {name for name in found if name.startswith("socket:")}


async def _connect_to_each_worker(stack: AsyncExitStack, folder: Path) -> list[Connection]:
    process = await ProxyProcess.start(["serve", "--config=config.json"], folder)
    stack.push_async_callback(process.stop)
    url = (await process.wait_for("listening"))["url"]
    await process.wait_for("worker_started", count=WORKERS)
    pids = [event["pid"] for event in process.logged("worker_started")]
    by_worker: dict[int, Connection] = {}
    async with asyncio.timeout(PATIENCE):
        while len(by_worker) < WORKERS:
            before = {pid: _sockets(pid) for pid in pids}
            connector = aiohttp.TCPConnector(limit=1, keepalive_timeout=2 * PATIENCE)
            http = await stack.enter_async_context(aiohttp.ClientSession(url, connector=connector))
            await (await http.get("/health")).read()
            if len(grown := [pid for pid in pids if _sockets(pid) - before[pid]]) == 1:
                by_worker[grown[0]] = Connection(http)
    return list(by_worker.values())


async def measure(folder: Path, state: str) -> dict[str, list[float]]:
    """For each kind of change, the seconds from its request until the last worker obeyed it."""
    async with AsyncExitStack() as stack:
        oci = await stack.enter_async_context(Emulator())
        settings = {"port": 0, "workers": WORKERS, "upstreams": [oci.upstream()], "state": state, "models": [MODEL]}
        settings["api_keys"] = [{"name": "root", "key": ADMIN, "admin": True}]
        (folder / "config.json").write_text(json.dumps(settings))
        workers = [one for _ in range(REPLICAS) for one in await _connect_to_each_worker(stack, folder)]
        secrets: dict[str, str] = {}

        async def create(name: str) -> None:
            made = await workers[0].admin("POST", "keys", {"name": name, "requests_per_minute": OLD_LIMIT})
            secrets[name] = made["key"]

        async def lower(name: str) -> None:
            await workers[0].admin("PATCH", f"keys/{name}", {"requests_per_minute": NEW_LIMIT})

        async def revoke(name: str) -> None:
            await workers[0].admin("DELETE", f"keys/{name}")

        async def timed(number: int, change: Callable[[str], Awaitable[None]], limit: int | None) -> float:
            async def obeyed(worker: Connection) -> None:
                while await worker.limit_of(secrets[name]) != limit:
                    await asyncio.sleep(ASK_INTERVAL)

            await asyncio.sleep(number * STAGGER)
            name, started = f"key-{number}", time.monotonic()
            await change(name)
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(*map(obeyed, workers))
            return time.monotonic() - started

        await timed(KEYS, create, OLD_LIMIT)  # A worker's first call to OCI loads its signer.
        changes = {
            "A new key": (create, OLD_LIMIT),
            "A lower limit": (lower, NEW_LIMIT),
            "A revoked key": (revoke, None),
        }
        return {
            title: await asyncio.gather(*(timed(number, *change) for number in range(KEYS)))
            for title, change in changes.items()
        }
