"""What can be checked of the image and the manifest without a container engine or a cluster."""

import asyncio
import json
import re
import sys
from pathlib import Path

import yaml

from oci_proxy.process.checks import check
from oci_proxy.settings import load_settings

CONF = Path(__file__).parents[2] / "conf"


async def test_the_images_health_check_tells_up_from_down(start_worker):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .*\n\s+CMD (.*)", (CONF / "Containerfile").read_text())[1])
    worker = await start_worker(api_keys=["sk-one"])

    async def is_healthy():
        options = {"env": {"OCI_PROXY_PORT": str(worker.port)}, "stderr": asyncio.subprocess.DEVNULL}
        return await (await asyncio.create_subprocess_exec(sys.executable, *arguments, **options)).wait() == 0

    assert await is_healthy()
    await worker.drain()
    assert not await is_healthy()


def test_the_manifests_config_loads_in_the_images_environment(tmp_path, monkeypatch):
    objects = {one["kind"]: one for one in yaml.safe_load_all((CONF / "kubernetes.yaml").read_text())}
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    image = (CONF / "Containerfile").read_text()
    for name, value in [*re.findall(r"(OCI_PROXY_\w+)=(\S+)", image), ("OCI_PROXY_API_KEYS", "sk-one")]:
        monkeypatch.setenv(name, value)
    (tmp_path / "config.yaml").write_text(objects["ConfigMap"]["data"]["config.yaml"])
    settings = load_settings(tmp_path / "config.yaml")
    check(settings, [settings.host])

    [container] = pod["containers"]
    assert [port["containerPort"] for port in container["ports"]] == [settings.port, settings.metrics_port]
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pre_stop + settings.limits.drain_timeout
    assert f"\nUSER {pod['securityContext']['runAsUser']}:" in image
