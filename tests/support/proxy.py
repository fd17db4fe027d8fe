"""A proxy running in the test's own loop, and plain ways to call it."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

import aiohttp
from aiohttp import web

from oci_proxy.server.app import create_app, create_runner
from oci_proxy.server.context import GATEWAY
from oci_proxy.settings import Settings

LLAMA = "meta.llama-3.3-70b-instruct"
LLAMA_VISION = "meta.llama-4-scout-17b-16e-instruct"
GROK = "xai.grok-4.3"
GEMINI = "google.gemini-2.5-flash"
GPT_OSS = "openai.gpt-oss-120b"
GPT_5 = "openai.gpt-5"
COHERE = "cohere.command-a-03-2025"
COHERE_VISION = "cohere.command-a-vision"


@dataclass
class Result:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def data(self):
        """A stream's data lines, parsed but for `[DONE]`."""
        lines = [line[6:] for line in self.body.decode().split("\n") if line.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]


class Proxy:
    def __init__(self, runner, http):
        app, port = runner.app, runner.addresses[0][1]
        self.server = runner.server
        self.app, self.gateway, self.port, self.http = app, app[GATEWAY], port, http
        self.url = f"http://127.0.0.1:{port}"

    async def request(self, method, path, *, key=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        async with self.http.request(method, self.url + path, headers=headers, **options) as response:
            return Result(response.status, response.headers, await response.read())

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, body, **options):
        return await self.request("POST", path, **{"data" if isinstance(body, bytes) else "json": body}, **options)

    async def chat(self, text="Hello", *, key=None, headers=None, **fields):
        body = {"model": LLAMA, "messages": [{"role": "user", "content": text}]} | fields
        return await self.post("/v1/chat/completions", body, key=key, headers=headers)

    @cached_property
    def openai(self):
        import openai

        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="EMPTY", max_retries=0)


@asynccontextmanager
async def running_proxy(settings):
    app = create_app(Settings(**settings))
    runner = create_runner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            proxy = Proxy(runner, http)
            yield proxy
            if "openai" in vars(proxy):
                await proxy.openai.close()
    finally:
        await runner.cleanup()


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.005)
