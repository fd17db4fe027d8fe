"""Runs one batch on two replicas, with a person asking beside it."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.chaos.process import ProxyProcess
from oci_proxy.emulator import Emulator
from oci_proxy.emulator.quotas import Quota

MODEL = "meta.llama-3.3-70b-instruct"
BULK, PERSON = "sk-bulk-0123456789abcdef", "sk-person-0123456789abcdef"
LINE_BYTES = 4000
ANSWER_SECONDS = 0.05
ASK_INTERVAL = 0.5
KILL_AT, RESTART_AT = 0.2, 0.5  # shares of the lines


@dataclass
class Figures:
    """What one run measured."""

    lines: int
    megabytes: float = 0
    seconds: float = 0
    quota_used: float = 0
    cpu_seconds: float = 0
    memory_mib: float = 0
    repeated: int = 0
    exactly_once: bool = False
    usual_wait: float = 0
    waits: list[float] = field(default_factory=list)
    refused: int = 0


class Replica:
    """A server, and what it has used since it was idle."""

    def __init__(self, process: ProxyProcess, url: str) -> None:
        self.process, self.url = process, url
        self._idle_cpu, self._idle_mib = self._cpu(), process.resource_usage().memory_mib

    def _cpu(self) -> float:
        fields = Path(f"/proc/{self.process.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def add_to(self, figures: Figures) -> None:
        status = Path(f"/proc/{self.process.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        figures.memory_mib = max(figures.memory_mib, peak - self._idle_mib)
        figures.cpu_seconds += self._cpu() - self._idle_cpu


def _chat(text: str) -> dict[str, Any]:
    return {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": 20}


def _write_input(path: Path, lines: int) -> None:
    with path.open("w") as file:
        for number in range(lines):
            entry = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": _chat("")}
            entry["body"] = _chat((f"{number} " + "tide " * LINE_BYTES)[: LINE_BYTES - len(json.dumps(entry)) - 1])
            file.write(json.dumps(entry) + "\n")


class Run:
    """Clients go to the newest replica, as a load balancer would send them to one that is up."""

    def __init__(self, stack: AsyncExitStack, folder: Path, lines: int) -> None:
        self._stack, self._folder = stack, folder
        self._replicas: list[Replica] = []
        self._figures = Figures(lines)
        self._is_done = False
        self._answered = 0  # the person's requests

    async def measure(self, rate: float, *, has_faults: bool) -> Figures:
        figures = self._figures
        oci = await self._stack.enter_async_context(Emulator(first_token_delay=ANSWER_SECONDS))
        self._http = await self._stack.enter_async_context(
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        )
        keys = [{"name": "bulk", "key": BULK}, {"name": "person", "key": PERSON}]
        settings = {"port": 0, "upstreams": [oci.upstream()], "state": "state.db", "api_keys": keys}
        (self._folder / "config.json").write_text(json.dumps(settings))
        await self._start()
        await self._start()
        figures.usual_wait = min([await self._ask() for _ in range(5)])
        batch = await self._create()
        asking = asyncio.create_task(self._keep_asking())
        oci.set_quotas(Quota(rate, window=1))
        await self._reach(batch, 1)
        started, served = time.monotonic(), oci.totals[MODEL].requests
        if has_faults:
            await self._reach(batch, int(KILL_AT * figures.lines))
            await self._end_oldest(signal.SIGKILL)
            await self._start()
            await self._reach(batch, int(RESTART_AT * figures.lines))
            for _ in range(2):
                await self._start()
                await self._end_oldest(signal.SIGTERM)
        await self._reach(batch, figures.lines)
        figures.seconds = time.monotonic() - started
        figures.quota_used = (oci.totals[MODEL].requests - served) / (rate * figures.seconds)
        self._is_done = True
        await asking
        figures.repeated = oci.totals[MODEL].requests - figures.lines - self._answered
        await self._check_results(batch)
        for replica in self._replicas:
            replica.add_to(figures)
        return figures

    async def _start(self) -> None:
        process = await ProxyProcess.start(["serve", "--config=config.json"], self._folder)
        self._stack.push_async_callback(process.aclose)
        self._replicas.append(Replica(process, (await process.wait_for("listening"))["url"]))

    async def _end_oldest(self, number: int) -> None:
        replica = self._replicas.pop(0)
        replica.add_to(self._figures)
        replica.process.signal(number)
        await replica.process.exit_code()

    def _request(self, method: str, path: str, key: str = BULK, **options: Any) -> Any:
        headers = {"Authorization": f"Bearer {key}"}
        url = f"{self._replicas[-1].url}/v1/{path}"
        return self._http.request(method, url, headers=headers, raise_for_status=True, **options)

    async def _call(self, method: str, path: str, key: str = BULK, **options: Any) -> Any:
        async with self._request(method, path, key, **options) as response:
            return await response.json()

    async def _create(self) -> str:
        _write_input(path := self._folder / "input.jsonl", self._figures.lines)
        self._figures.megabytes = path.stat().st_size / 1e6
        with path.open("rb") as content:
            file = await self._call("POST", "files", data={"purpose": "batch", "file": content})
        fields = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return f"batches/{(await self._call('POST', 'batches', json=fields))['id']}"

    async def _reach(self, path: str, completed: int | None) -> Any:
        """Waits for so many answers, or with None for the batch's end."""
        while True:
            batch = await self._call("GET", path)
            counts = batch["request_counts"]
            if batch["errors"] or counts["failed"] or batch["expired_at"]:
                raise RuntimeError(f"The batch did not succeed: {batch}")
            if batch["completed_at"] or (completed and counts["completed"] >= completed):
                return batch
            await asyncio.sleep(0.2)

    async def _ask(self) -> float:
        started = time.monotonic()
        try:
            await self._call("POST", "chat/completions", PERSON, json=_chat("Hello"))
            self._answered += 1
        except aiohttp.ClientError:
            self._figures.refused += 1
        return time.monotonic() - started

    async def _keep_asking(self) -> None:
        while not self._is_done:
            self._figures.waits.append(await self._ask())
            await asyncio.sleep(ASK_INTERVAL)

    async def _check_results(self, path: str) -> None:
        batch = await self._reach(path, None)
        async with self._request("GET", f"files/{batch['output_file_id']}/content") as response:
            found = Counter([json.loads(line)["custom_id"] async for line in response.content])
        self._figures.exactly_once = found == Counter(map(str, range(self._figures.lines)))
