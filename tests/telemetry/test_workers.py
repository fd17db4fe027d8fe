"""Whichever worker is asked tells of them all, also once one has been killed."""

import asyncio
import json
import os
import signal
import socket
import sys

import aiohttp
from aiohttp.test_utils import TestClient, TestServer

from oci_proxy.server.app import create_app
from oci_proxy.settings import Settings
from oci_proxy.telemetry.counts import Counts
from tests.support.metrics import Scrape
from tests.support.processes import settings_for
from tests.support.proxy import LLAMA


async def test_sums_cover_all_workers_and_outlive_them(oci, tmp_path, stack):
    with socket.create_server(("127.0.0.1", 0)) as free:
        metrics_port = free.getsockname()[1]
    config = {"port": 0, "workers": 2, "metrics_port": metrics_port, "state": str(tmp_path / "state.db")}
    config |= {"upstreams": [oci.upstream()], "discovery": False, "models": [{"name": LLAMA}], "log_format": "json"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = (sys.executable, "-m", "oci_proxy", "serve", "--config", "config.json")
    server = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stderr=asyncio.subprocess.PIPE)
    stack.push_async_callback(server.communicate)
    stack.callback(server.terminate)
    http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)))

    async def logged(event):
        while (line := json.loads(await server.stderr.readline()))["event"] != event:
            pass
        return line

    async def chat(model):
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
        async with http.post(f"{url}/v1/chat/completions", json=body) as response:
            return response.headers["x-request-id"]

    async def get(address):
        async with http.get(address) as response:
            return await response.text()

    async def scrape():
        return Scrape(await get(f"http://127.0.0.1:{metrics_port}/metrics"))

    workers = [(await logged("worker_started"))["pid"] for _ in range(2)]
    url = (await logged("listening"))["url"].removesuffix("/v1")
    failed = []
    for resting in workers:  # so that the other one serves
        os.kill(resting, signal.SIGSTOP)
        try:
            await chat(LLAMA)
            failed.append(await chat("absent"))
        finally:
            os.kill(resting, signal.SIGCONT)

    for _ in range(4):
        seen = await scrape()
        assert (seen.by("status", "requests_total"), seen.sum("workers")) == ({"200": 2, "404": 2}, 2)
    overview = json.loads(await get(f"{url}/console/api/overview"))
    assert (overview["total"]["requests"], overview["total"]["errors"], len(overview["requests"])) == (4, 2, 4)
    errors = json.loads(await get(f"{url}/console/api/errors"))["errors"]
    assert [error["id"] for error in errors] == failed[::-1]

    os.kill(workers[0], signal.SIGKILL)
    await logged("worker_died")
    assert (await scrape()).by("status", "requests_total") == {"200": 2, "404": 2}
    await logged("worker_started")
    await chat(LLAMA)
    seen = await scrape()
    assert (seen.by("status", "requests_total"), seen.sum("workers")) == ({"200": 3, "404": 2}, 2)


async def test_apps_that_share_a_folder_need_no_supervisor_to_keep_their_sums(oci, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    settings = Settings(**settings_for(oci, state=str(folder / "state.db"), transport="asyncio"))
    for total in (1, 2):
        async with TestClient(TestServer(create_app(settings, folder))) as client:
            await client.post("/v1/chat/completions", json={})
            assert Scrape(await (await client.get("/metrics")).text()).sum("requests_total") == total


def test_replacements_reuse_slots_so_that_files_do_not_pile_up(tmp_path):
    steady = Counts(tmp_path)
    for _ in range(5):
        Counts(tmp_path).close()
    steady.close()
    assert sorted(file.name for file in tmp_path.glob("*.json")) == ["counts-0.json", "counts-1.json"]
