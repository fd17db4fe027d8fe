"""Real Prometheus scrapes two replicas, with the config that the manual gives."""

import asyncio
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.support.processes import spare_port

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


async def start_prometheus(stack, folder, key, ports):
    """Returns the URL of its API."""
    manual = (ROOT / "docs/observing.md").read_text()
    config = yaml.safe_load(re.search(r"# prometheus.yml\n(.*?)```", manual, re.DOTALL)[1])
    (job,) = config["scrape_configs"]
    job["authorization"]["credentials_file"] = str(folder / "key")
    job["static_configs"][0]["targets"] = [f"127.0.0.1:{port}" for port in ports]
    job["scrape_interval"] = "1s"
    (folder / "key").write_text(key)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(ROOT / "conf/prometheus-alerts.yaml", folder)
    address = f"127.0.0.1:{spare_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    process = await asyncio.create_subprocess_exec(shutil.which("prometheus"), *flags, cwd=folder, env={})
    stack.push_async_callback(process.wait)
    stack.callback(process.kill)
    return f"http://{address}/api/v1"


@pytest.mark.skipif(not shutil.which("prometheus"), reason="prometheus is not installed")
async def test_prometheus_scrapes_two_replicas_and_runs_the_dashboards_queries(served, stack, tmp_path):
    keys = [{"key": "sk-admin", "admin": True}]
    replicas = await asyncio.gather(*(served(name, api_keys=keys).start() for name in "ab"))
    for replica in (*replicas, replicas[0]):
        assert (await replica.chat(key="sk-admin", stream=True)).status == 200
    api = await start_prometheus(stack, tmp_path, "sk-admin", [one.port for one in replicas])

    async def ask(path, **parameters):
        async with replicas[0].http.get(f"{api}/{path}", params=parameters, raise_for_status=True) as reply:
            return (await reply.json())["data"]

    counts = {}
    while len(counts) < 2:
        await asyncio.sleep(0.2)
        with suppress(aiohttp.ClientError):  # It is still starting.
            series = (await ask("query", query="sum by (instance) (oci_proxy_requests_total)"))["result"]
            counts = {one["metric"]["instance"]: one["value"][1] for one in series}
    assert counts == {f"127.0.0.1:{replicas[0].port}": "2", f"127.0.0.1:{replicas[1].port}": "1"}

    panels = json.loads((ROOT / "conf/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += [rule["query"] for group in (await ask("rules"))["groups"] for rule in group["rules"]]
    assert 'up{job="oci-proxy"} == 0' in queries
    for query in queries:
        filled = re.sub(r"\$instance|\$model", ".*", query.replace("$__rate_interval", "1m"))
        assert (await ask("query", query=filled))["resultType"] == "vector", query
