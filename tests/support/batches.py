"""Uploads, batches, and a real S3-compatible server on loopback."""

import asyncio
import io
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.proxy import LLAMA

CHAT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")
ANTHROPIC = {"anthropic-version": "2023-06-01"}


def chat(text):
    return {"model": LLAMA, "messages": [{"role": "user", "content": text}], "max_tokens": 50}


def lines(bodies, url=CHAT):
    entries = ({"custom_id": f"id-{n}", "method": "POST", "url": url, "body": body} for n, body in enumerate(bodies))
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()


def chats(count):
    return lines(chat(f"Question {number}") for number in range(count))


async def upload(proxy, content, name="input.jsonl", fields=None, **options):
    form = aiohttp.FormData(fields or {"purpose": "batch"}, quote_fields=False)
    form.add_field("file", io.BytesIO(content), filename=name)
    return await proxy.request("POST", "/v1/files", data=form, **options)


async def create(proxy, content, endpoint=CHAT, key=None):
    file = (await upload(proxy, content, key=key)).json
    body = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h"}
    return (await proxy.post("/v1/batches", body, key=key)).json


async def wait(proxy, batch, condition=lambda batch: batch["status"] in ENDED, key=None):
    async with asyncio.timeout(90):
        while not condition(batch := (await proxy.get(f"/v1/batches/{batch['id']}", key=key)).json):
            await asyncio.sleep(0.05)
    return batch


async def results(proxy, batch, kind="output", key=None):
    if not (file_id := batch[f"{kind}_file_id"]):
        return []
    return list(map(json.loads, (await proxy.get(f"/v1/files/{file_id}/content", key=key)).body.splitlines()))


@contextmanager
def s3_server():
    """Yields the `files` settings of an empty bucket on SeaweedFS, which checks signatures."""
    pytest.importorskip("obstore", reason="the s3 extra is not installed")
    program = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[2] / ".venv-s3/bin")
    if not program:
        pytest.skip("SeaweedFS's `weed` is neither on PATH nor in .venv-s3/bin")
    services = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as spare:
        ports = {
            name: spare.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in services
        }
    with tempfile.TemporaryDirectory() as folder:
        credentials = [{"accessKey": "tester", "secretKey": "not-a-real-secret"}]
        identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [program, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}", "-s3"]
        command += ["-s3.config=s3.json", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
        command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, env={"HOME": folder, "PATH": os.defpath}, **quiet)
        try:
            _make_bucket(process, ports)
            yield {
                "bucket": "files",
                "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
                "access_key_id": "tester",
                "secret_access_key": "not-a-real-secret",
            }
        finally:
            process.kill()
            process.wait()


def _make_bucket(process, ports):
    deadline, opener = time.monotonic() + 90, urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        assert process.poll() is None and time.monotonic() < deadline, "SeaweedFS did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
            url = f"http://127.0.0.1:{ports['filer.port']}/buckets/files/"
            opener.open(urllib.request.Request(url, method="POST"), timeout=10).close()
            return
        time.sleep(0.1)
