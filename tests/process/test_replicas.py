"""Two replicas on one Valkey, behind real nginx with the shipped config."""

import asyncio
import re
import shutil
import socket
import ssl
from pathlib import Path
from random import Random

import aiohttp
import pytest

from benchmarks.chaos.cases import MODELS, Outcome, random_case
from benchmarks.chaos.traffic import Traffic
from tests.support.processes import spare_port, write_certificate
from tests.support.proxy import LLAMA, until
from tests.support.valkey import valkey_server

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
SHIPPED = Path(__file__).parents[2] / "conf/nginx.conf"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NGINX, reason="nginx is not installed")]


async def start_nginx(stack, folder, replica_ports, certificate=None):
    """Only the ports and the certificate of the shipped config are changed. Returns the one that nginx listens on."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    port, site = listener.getsockname()[1], SHIPPED.read_text()
    for shipped, actual in zip((8080, 8081, 8082), (port, *replica_ports), strict=True):
        assert site.count(f"127.0.0.1:{shipped}") == 1
        site = site.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{actual}")
    if certificate:
        site, uncommented = re.subn(r"# (?=listen|server_name|ssl_)", "", site.replace(f"listen 127.0.0.1:{port};", ""))
        assert uncommented == 5
        site = re.sub(r"/etc/ssl/\S+pem", certificate, site).replace("listen 443", f"listen 127.0.0.1:{port}")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    listener.close()
    nginx = await asyncio.create_subprocess_exec(NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log", env={})
    stack.push_async_callback(nginx.wait)
    stack.callback(nginx.kill)
    await until((folder / "nginx.pid").exists)
    return port


async def test_replicas_share_a_limit_and_responses_and_restart_in_turn(served, stack, oci, tmp_path):
    keys = [
        "sk-free",
        {"key": "sk-admin", "admin": True},
        {"name": "capped", "key": "sk-capped", "requests_per_minute": 4},
    ]
    common = {"state": stack.enter_context(valkey_server()), "api_keys": keys, "models": MODELS, "discovery": True}
    replicas = await asyncio.gather(served("a", **common).start(), served("b", **common).start())
    front = served("front")
    front.url = f"http://127.0.0.1:{await start_nginx(stack, front.folder, [one.port for one in replicas])}"
    front.http = replicas[0].http

    async def served_by(result):
        def holders():
            ids = [{event["id"] for event in one.process.logged("request")} for one in replicas]
            return [at for at, known in enumerate(ids) if result.headers["x-request-id"] in known]

        await until(holders)
        return holders()[0]

    results = [await front.chat(key="sk-capped") for _ in range(6)]
    assert [result.status for result in results] == [200] * 4 + [429] * 2
    assert {await served_by(result) for result in results[:4]} == {0, 1}

    views = [(await front.get("/console/api/overview", key="sk-admin")).json for _ in range(4)]
    assert len({view["requests"][0]["id"] for view in views}) == 1  # the console stays on one replica
    assert views[0]["replica"] == socket.gethostname()

    previous, turns = None, []
    for text in ("one", "two", "three"):
        body = {"model": LLAMA, "input": text, "previous_response_id": previous}
        turns.append(await front.post("/v1/responses", body, key="sk-free"))
        previous = turns[-1].json["id"]
    sent = oci.requests[-1].json["chatRequest"]["messages"]
    assert [message["content"][0]["text"] for message in sent[::2]] == ["one", "two", "three"]
    assert [await served_by(turn) for turn in turns] in ([0, 1, 0], [1, 0, 1])

    async def restart_in_turn():
        for replica in replicas:
            await replica.process.wait_for("request", count=30, since=len(replica.process.events))
            assert await replica.process.stop() == 0
            replica.configure(port=replica.port)
            await replica.start()
        await replica.process.wait_for("request", count=30)

    oci.token_interval = 0.005
    traffic = Traffic(f"{front.url}/v1", "sk-free", random_case, Random(1), clients=16)
    await traffic.drive(0, until=asyncio.create_task(restart_in_turn()))
    assert set(traffic.outcomes) == {Outcome.COMPLETE}, traffic.examples
    assert (await front.get(f"/v1/responses/{previous}", key="sk-free")).status == 200


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_stream_and_a_websocket_pass_through_nginx(start_worker, served, stack, tmp_path, scheme):
    replicas = [await start_worker(api_keys=["sk-one"]) for _ in range(2)]
    pem = write_certificate(tmp_path / "localhost.pem") if scheme == "https" else None
    front = served("front")
    front.url = f"{scheme}://localhost:{await start_nginx(stack, front.folder, [one.port for one in replicas], pem)}"
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=pem))
    front.http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))

    streamed = await front.chat(key="sk-one", stream=True)
    assert streamed.status == 200 and streamed.body.endswith(b"data: [DONE]\n\n")

    previous = None
    async with front.http.ws_connect(f"{front.url}/v1/responses", headers={"Authorization": "Bearer sk-one"}) as turns:
        for text in ("one", "two"):
            turn = {"model": LLAMA, "input": text, "store": False, "previous_response_id": previous}
            await turns.send_json({"type": "response.create"} | turn)
            while (event := await turns.receive_json())["type"] != "response.completed":
                assert event["type"] not in ("error", "response.failed"), event
            assert event["response"]["previous_response_id"] == previous
            previous = event["response"]["id"]


async def test_replicas_share_a_limit_over_tls_as_an_acl_user_with_a_client_certificate(served, stack, tmp_path):
    pem, port = write_certificate(tmp_path / "localhost.pem"), spare_port()
    tls = ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", pem]
    user = ["--user", "proxy", "on", ">p@ss", "~oci-proxy:*", "+@all", "-@dangerous"]
    stack.enter_context(valkey_server(*tls, "--tls-auth-clients", "yes", "--requirepass", "another", *user))
    state = f"rediss://proxy:p%40ss@localhost:{port}/0?ssl_ca_certs={pem}&ssl_certfile={pem}&ssl_keyfile={pem}"
    keys = [{"name": "capped", "key": "sk-capped", "requests_per_minute": 2}]
    replicas = await asyncio.gather(*(served(name, state=state, api_keys=keys).start() for name in "ab"))
    assert [(await one.chat(key="sk-capped")).status for one in replicas * 2] == [200, 200, 429, 429]
