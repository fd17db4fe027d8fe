"""Someone who has installed the package, and has an empty home and no checkout."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.proxy import LLAMA

WAIT = 40


class User:
    """Runs the installed `oci-proxy` in `folder`, and keeps the arguments of each run that succeeded in `ran`."""

    def __init__(self, venv, folder):
        self.venv, self.folder, self.ran = venv, folder, []
        (folder / "home").mkdir()
        variables = {"PATH": os.defpath, "HOME": str(folder / "home"), "COLUMNS": "200"}
        variables["OCI_PROXY_SYSTEM_CONFIG"] = str(folder / "absent.yaml")
        self.options = {"cwd": folder, "env": variables, "stdin": subprocess.DEVNULL, "text": True}

    def configure(self, **settings):
        path = self.folder / "oci-proxy.yaml"
        earlier = yaml.safe_load(path.read_text()) if path.exists() else {}
        path.write_text(yaml.safe_dump(earlier | settings))

    def attempt(self, line):
        command = [self.venv / "bin/oci-proxy", *line.split()]
        return subprocess.run(command, capture_output=True, timeout=WAIT, **self.options)

    def run(self, line):
        result = self.attempt(line)
        assert result.returncode == 0, result.stdout + result.stderr
        self.ran.append(line)
        return result.stdout

    def run_json(self, line):
        return json.loads(self.run(line))

    @contextmanager
    def serving(self, line, ready=r'"url":"([^"]+)".*"listening"'):
        """Yields the URL that the command prints. It must then stop cleanly."""
        with tempfile.NamedTemporaryFile() as file:
            log, command = Path(file.name), [self.venv / "bin/oci-proxy", *line.split(), "--port=0"]
            with subprocess.Popen(command, stdout=file, stderr=file, **self.options) as process:
                try:
                    deadline = time.monotonic() + WAIT
                    while not (found := re.search(ready, log.read_text())):
                        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                        time.sleep(0.05)
                    yield found[1]
                    process.terminate()
                    assert process.wait(WAIT) == 0 and "Traceback" not in log.read_text(), log.read_text()
                finally:
                    process.kill()
        self.ran.append(line)

    def emulating(self):
        return self.serving("emulate --write-config emulated", ready=r"OCI emulator on (\S+)")


def fetch(url, body=None, key="any"):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=WAIT) as reply:
        return reply.read()


def assert_answers(url, key="any"):
    body = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}]}
    assert b"This is the OCI emulator" in fetch(f"{url}/v1/chat/completions", body, key)
