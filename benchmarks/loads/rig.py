"""A proxy in a process of its own, in front of a stand-in for OCI that costs next to nothing."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import orjson
from aiohttp import web

from benchmarks.chaos.process import ProxyProcess
from benchmarks.loads.bodies import BOUNDARY, MASKED, MODEL, PEOPLE
from benchmarks.overhead.upstream import WHOLE
from oci_proxy.emulator import Emulator

KEYS = {"bulk": "sk-bulk-0123456789abcdef", "person": "sk-person-0123456789abcdef"}
COHERE_REPLY = b'{"chatResponse":{"apiFormat":"COHERE","text":"Done.","finishReason":"COMPLETE"}}'
SLICE = 256 * 1024
SOCKET_SLICE = 2 * 1024 * 1024
SPEECH_BYTES = 48_000_000  # The longest text takes 1,000 s to read aloud.


class StandIn:
    """Reads each call to its end, waits `delay` seconds, and answers."""

    def __init__(self) -> None:
        self.delay = 0.0
        chance = random.Random(0)
        self._vector = orjson.dumps([round(chance.uniform(-0.1, 0.1), 12) for _ in range(1536)])
        people = [{"text": name, "label": "PERSON"} for name in PEOPLE]
        self._replies = {
            "rerankText": b'{"documentRanks":[]}',
            "applyGuardrails": orjson.dumps({"results": {"personallyIdentifiableInformation": people}}),
        }

    async def answer(self, request: web.Request) -> web.Response:
        action = request.match_info["action"]
        if action == "embedText":
            inputs = (await request.json(loads=orjson.loads))["inputs"]
            body = b'{"embeddings":[%b]}' % b",".join([self._vector] * len(inputs))
        else:
            head = await request.content.readany()
            await request.release()
            body = COHERE_REPLY if b'"cohere.' in head[:500] else WHOLE % b"Done."
            body = self._replies.get(action, body)
        await asyncio.sleep(self.delay)
        return web.Response(body=body, content_type="application/json")

    async def speak(self, request: web.Request) -> web.Response:
        await request.release()
        return web.Response(body=bytes(SPEECH_BYTES), content_type="audio/pcm")


class NotServed(Exception):
    """Its text is the name of the limit that refused a request, or else what went wrong."""

    def __init__(self, status: int, text: bytes) -> None:
        limit = re.search(rb"limits\.\w+", text)
        super().__init__(limit[0].decode() if limit and status < 500 else f"failed: {status} {text[:200]!r}")


async def outcome_of(sending: Awaitable[object]) -> str:
    try:
        await sending
    except NotServed as refusal:
        return str(refusal)
    return "served"


class Rig:
    """Sends requests to one proxy, and reads its CPU time and memory from Linux."""

    def __init__(self, process: ProxyProcess, http: aiohttp.ClientSession, upstream: StandIn) -> None:
        self.upstream = upstream
        self._process = process
        self._http = http
        self._pid = process.process.pid

    async def post(self, path: str, body: bytes, key: str = "bulk") -> str:
        """Returns `served`, the name of the limit that refused it, or else what went wrong."""
        return await outcome_of(self.send(path, body, key))

    async def send(self, path: str, body: bytes, key: str = "bulk") -> bytes:
        async def slices() -> AsyncIterator[memoryview]:
            for start in range(0, len(body), SLICE):
                yield memoryview(body)[start : start + SLICE]

        headers = {"Authorization": f"Bearer {KEYS[key]}", "Content-Length": str(len(body))}
        if body.startswith(b"--"):
            headers["Content-Type"] = f"multipart/form-data; boundary={BOUNDARY}"
        return await self._request("POST", path, data=slices(), headers=headers)

    async def get(self, path: str) -> bytes:
        return await self._request("GET", path, headers={"Authorization": f"Bearer {KEYS['bulk']}"})

    async def socket_turn(self, message: bytes) -> None:
        """One turn of Responses, on a socket of its own."""
        headers = {"Authorization": f"Bearer {KEYS['bulk']}"}
        async with self._http.ws_connect("/v1/responses", headers=headers, max_msg_size=0) as socket:
            # aiohttp would make two copies for each socket. A mask of zeros lets them all share one.
            transport = socket._writer.transport
            transport.write(b"\x81\xff" + len(message).to_bytes(8) + bytes(4))
            for start in range(0, len(message), SOCKET_SLICE):
                transport.write(memoryview(message)[start : start + SOCKET_SLICE])
                while transport.get_write_buffer_size() and not transport.is_closing():
                    await asyncio.sleep(0.005)
            async for received in socket:
                event = orjson.loads(received.data)
                if event["type"] == "response.completed":
                    return
                if event["type"] in ("error", "response.failed"):
                    raise NotServed(event.get("status", 500), received.data.encode())
        raise NotServed(500, b"the socket closed")

    async def _request(self, method: str, path: str, **options: Any) -> bytes:
        async with self._http.request(method, f"/v1/{path}", **options) as reply:
            text = await reply.read()
        if reply.status != 200:
            raise NotServed(reply.status, text)
        return text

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
        app.router.add_post("/openai/v1/audio/speech", upstream.speak)
        runner = web.AppRunner(app)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with Emulator() as emulator:  # It only makes the credentials.
            account = emulator.upstream(endpoint=origin, control_endpoint=origin)
        settings = {"port": 0, "transport": transport, "upstreams": [account], "state": "state.db"}
        settings |= {"discovery": False, "allow_unlisted_models": True, **more_settings}
        settings["models"] = [{"name": MASKED, "model_id": MODEL, "guardrails": {"personal_data": "mask"}}]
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
