"""A proxy in a process of its own, in front of a stand-in for OCI that costs next to nothing."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import orjson
from aiohttp import web

from benchmarks.chaos.process import ProxyProcess
from benchmarks.loads.bodies import MODEL
from benchmarks.overhead.upstream import WHOLE
from oci_proxy.emulator import Emulator

KEYS = {"bulk": "sk-bulk-0123456789abcdef", "person": "sk-person-0123456789abcdef"}
COHERE_REPLY = b'{"chatResponse":{"apiFormat":"COHERE","text":"Done.","finishReason":"COMPLETE"}}'
SLICE = 256 * 1024


class StandIn:
    """Reads each call to its end, waits `delay` seconds, and answers."""

    def __init__(self) -> None:
        self.delay = 0.0
        chance = random.Random(0)
        self._vector = orjson.dumps([round(chance.uniform(-0.1, 0.1), 12) for _ in range(1536)])

    async def answer(self, request: web.Request) -> web.Response:
        action = request.match_info["action"]
        if action == "embedText":
            inputs = (await request.json(loads=orjson.loads))["inputs"]
            body = b'{"embeddings":[%b]}' % b",".join([self._vector] * len(inputs))
        else:
            head = await request.content.readany()
            await request.release()
            body = COHERE_REPLY if b'"cohere.' in head[:500] else WHOLE % b"Done."
            body = {"rerankText": b'{"documentRanks":[]}'}.get(action, body)
        await asyncio.sleep(self.delay)
        return web.Response(body=body, content_type="application/json")


class Rig:
    """Sends requests to one proxy, and reads its CPU time and memory from Linux."""

    def __init__(self, process: ProxyProcess, http: aiohttp.ClientSession, upstream: StandIn) -> None:
        self.upstream = upstream
        self._process = process
        self._http = http
        self._pid = process.process.pid

    async def post(self, path: str, body: bytes, key: str = "bulk") -> str:
        """Returns `served`, the name of the limit that refused it, or else what went wrong."""

        async def slices() -> AsyncIterator[memoryview]:
            for start in range(0, len(body), SLICE):
                yield memoryview(body)[start : start + SLICE]

        headers = {"Authorization": f"Bearer {KEYS[key]}", "Content-Length": str(len(body))}
        async with self._http.post(f"/v1/{path}", data=slices(), headers=headers) as reply:
            text = await reply.read()
        if reply.status == 200:
            return "served"
        limit = re.search(rb"limits\.\w+", text)
        return limit[0].decode() if limit and reply.status < 500 else f"failed: {reply.status} {text[:200]!r}"

    def cpu(self) -> float:
        return time.clock_gettime(~self._pid << 3 | 2)  # the clock that clock_getcpuclockid(3) returns

    def reset(self) -> None:
        """Starts the peak and the stalls afresh."""
        Path(f"/proc/{self._pid}/clear_refs").write_text("5")
        self._process.events.clear()

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    async def longest_stall(self) -> float:
        await asyncio.sleep(0.1)  # The timer has to run once more.
        return max((float(event["cpu"]) for event in self._process.logged("stall")), default=0)


@asynccontextmanager
async def open_rig(transport: str, **more_settings: object) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        folder, upstream = Path(stack.enter_context(TemporaryDirectory())), StandIn()
        app = web.Application(client_max_size=2**30)
        app.router.add_post("/20231130/actions/{action}", upstream.answer)
        runner = web.AppRunner(app)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with Emulator() as emulator:  # It only makes the credentials.
            account = emulator.upstream(endpoint=origin, control_endpoint=origin)
        settings = {"port": 0, "transport": transport, "upstreams": [account], "state": "state.db"}
        settings |= {"discovery": False, "allow_unlisted_models": True, **more_settings}
        settings["api_keys"] = [{"name": name, "key": key, "tokens_per_minute": 10**12} for name, key in KEYS.items()]
        (folder / "config.json").write_text(json.dumps(settings))
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.loads.probe", "serve", "--config=config.json"),
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), "PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        process = ProxyProcess(child)
        stack.push_async_callback(process.aclose)
        url = (await process.wait_for("listening"))["url"]
        http = await stack.enter_async_context(aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)))
        rig = Rig(process, http, upstream)
        if (outcome := await rig.post("responses", orjson.dumps({"model": MODEL, "input": "Hello"}))) != "served":
            raise RuntimeError(f"The first request {outcome}")
        yield rig
