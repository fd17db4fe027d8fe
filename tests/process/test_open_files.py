"""More clients than the limit on open files has room for."""

import asyncio
import os
import resource
import sys

import aiohttp
import pytest

from benchmarks.chaos import process
from tests.support.proxy import LLAMA

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")]


async def health(proxy):
    return {one["health"] for one in (await proxy.get("/console/api/overview")).json["upstreams"]}


async def test_300_clients_are_all_served_under_a_hard_limit_of_256(served, oci, start_oci, transport, monkeypatch):
    other = await start_oci(first_token_delay=0.2)
    oci.first_token_delay = 0.2
    spawn = asyncio.create_subprocess_exec
    limited = ("/bin/sh", "-c", 'ulimit -n 256 && exec "$@"', "sh")
    monkeypatch.setattr(process.asyncio, "create_subprocess_exec", lambda *args, **kw: spawn(*limited, *args, **kw))
    proxy = await served(transport=transport, upstreams=[oci.upstream(name="a"), other.upstream(name="b")]).start()
    body = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}], "stream": True}

    async def client(http):
        async with http.post(f"{proxy.url}/v1/chat/completions", json=body) as reply:
            return reply.status, (await reply.read()).endswith(b"[DONE]\n\n")

    # The clients keep their connections for as long as they are let.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=600)) as http:
        assert await asyncio.gather(*(client(http) for _ in range(300))) == [(200, True)] * 300
        assert await health(proxy) == {"healthy"}
    assert proxy.process.logged("few_open_files")[0]["limit"] == 256
    assert proxy.process.logged("connections_wait")
    assert not [event for event in proxy.process.events if event.get("failed_attempts")]
    assert not proxy.process.logged("cannot_accept")


async def test_running_out_all_the_same_is_not_blamed_on_oci(served, oci, stack, transport):
    upstreams = [oci.upstream(name="a"), oci.upstream(name="b")]
    proxy = await served(transport=transport, upstreams=upstreams, retries={"attempts": 0, "eject_after": 1}).start()
    proxy.http = await stack.enter_async_context(aiohttp.ClientSession())
    assert [(await proxy.chat()).status for _ in range(2)] == [200, 200]
    pid = proxy.process.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    await oci.stop()
    await oci.start()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    assert len(os.listdir(f"/proc/{pid}/fd")) > 3
    reply = await proxy.chat()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert (reply.status, reply.error["code"], reply.headers["retry-after"]) == (503, "proxy_overloaded", "1")
    assert await health(proxy) == {"healthy"}
