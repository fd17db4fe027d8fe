"""Ways to use the proxy through its released surface alone, so that no change inside it can touch these tests."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp

HERE = Path(__file__).parent
SURFACE = json.loads((HERE / "surface.json").read_text())
LLAMA = "meta.llama-3.3-70b-instruct"
FILES = ("chain.txt", "key.txt", "oci.txt")
"""Those that every-setting.yaml names."""
PYTHON_NAMES = {
    name: {entry[len(name) + 1 : -1] for entry in SURFACE["python"] if entry.startswith(f"{name}(")}
    for name in SURFACE["python"]
    if "(" not in name
}
"""Each public name, with the names of its arguments."""

# Budgets start afresh each month, so the program runs with its clock set to a given moment.
LAUNCHER = """
import runpy, sys, time
real_time = time.time
offset = float(sys.argv.pop(1)) - real_time()
time.time = lambda: real_time() + offset
runpy.run_module("oci_proxy", run_name="__main__")
"""


class Client:
    """Calls one running proxy."""

    def __init__(self, http, url):
        self.http, self.url = http, url

    async def call(self, method, path, key, body=None):
        """Returns the status, the headers and the body, which is parsed if it is JSON."""
        headers = {"Authorization": f"Bearer {key}"}
        async with self.http.request(method, self.url + path, headers=headers, json=body) as reply:
            read = reply.json if reply.content_type == "application/json" else reply.text
            return reply.status, reply.headers, await read()

    async def ok(self, method, path, key, body=None):
        status, _, answer = await self.call(method, path, key, body)
        assert status == 200, answer
        return answer

    async def budget_left(self, key):
        """The tokens and money that the key had left before the request that asks."""
        body = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}]}
        status, headers, answer = await self.call("POST", "/v1/chat/completions", key, body)
        assert status == 200, answer
        return int(headers["x-ratelimit-remaining-tokens"]), float(headers["x-ratelimit-remaining-cost"])


class Program:
    """The `oci-proxy` command of one Python environment, run in a folder that holds `config.yaml`."""

    def __init__(self, folder, now, python=sys.executable):
        self.command = [python, "-c", LAUNCHER, str(now)]
        self.options = {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": str(folder)}}

    def usage(self, *flags):
        return json.loads(subprocess.check_output([*self.command, "usage", *flags], **self.options))

    @asynccontextmanager
    async def serving(self):
        arguments = ["serve", "--config", "config.yaml", "--port", "0"]
        process = await asyncio.create_subprocess_exec(
            *self.command, *arguments, stderr=subprocess.PIPE, **self.options
        )
        try:
            log = b""
            while b'"listening"' not in (line := await process.stderr.readline()):
                assert line, log.decode()
                log += line
            async with aiohttp.ClientSession() as http:
                yield Client(http, json.loads(line)["url"])
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            _, log = await process.communicate()
        assert process.returncode == 0, log.decode()
