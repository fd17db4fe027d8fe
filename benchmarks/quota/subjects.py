"""The gateways that are measured, each with an emulator of its own and its default settings."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import aiohttp
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks import released
from benchmarks.overhead.subjects import LITELLM_HOME, LITELLM_LOCAL, ROOT, SERVE, Unavailable
from benchmarks.overhead.subjects import SUBJECTS as INSTALLABLE
from benchmarks.quota.loads import Clients, Load, Trace
from oci_proxy.emulator import Emulator, Identity, Model, Switches
from oci_proxy.emulator.errors import ApiError

LLAMA, EMBED = "meta.llama-3.3-70b-instruct", "cohere.embed-english-v3.0"
MASTER_KEY = "sk-benchmark-throwaway"
START_TIMEOUT = 180
WARM_UP = Clients("large")


@dataclass(frozen=True)
class Subject:
    """A gateway, and how it is deployed."""

    title: str
    program: Literal["ours", "released", "litellm"] = "ours"
    transport: str = "thread"
    workers: int = 1
    replicas: int = 1

    @property
    def is_single(self) -> bool:
        return self.workers == self.replicas == 1


SUBJECTS = {
    "thread": Subject("thread"),
    "asyncio": Subject("asyncio", transport="asyncio"),
    "released": Subject(f"Release {released.NAME}", "released"),
    "litellm": Subject("LiteLLM", "litellm"),
    "thread-workers": Subject("Two workers, thread", workers=2),
    "asyncio-workers": Subject("Two workers, asyncio", transport="asyncio", workers=2),
    "thread-replicas": Subject("Two replicas, thread", replicas=2),
    "asyncio-replicas": Subject("Two replicas, asyncio", transport="asyncio", replicas=2),
}


def prepare(subject: Subject) -> None:
    """Installs a peer. Raises Unavailable if the subject cannot be run here."""
    if subject.program != "ours":
        INSTALLABLE["litellm" if subject.program == "litellm" else "released-thread"].prepare()
    if subject.replicas > 1 and not _valkey():
        raise Unavailable("neither valkey-server nor redis-server is installed")


class TracingEmulator(Emulator):
    """Notes each call to a load's model in that load's trace."""

    def __init__(self, identity: Identity) -> None:
        super().__init__(identity=identity)
        self.traces: dict[str, Trace] = {}

    def _count(self, model: Model, input_tokens: int, output_tokens: int, *more: int) -> None:
        accepted = True
        try:
            super()._count(model, input_tokens, output_tokens, *more)
        except ApiError:
            accepted = False
            raise
        finally:
            if trace := self.traces.get(model.name):
                trace.note_call(asyncio.get_running_loop().time(), accepted, input_tokens + output_tokens)


class Deployment:
    """A subject while it runs. Each load has a model of its own, so that loads can run side by side."""

    def __init__(self, subject: Subject, loads: Sequence[Load], folder: Path, stack: AsyncExitStack) -> None:
        self.subject, self._folder, self._stack = subject, folder, stack
        self.models = {load.title: f"{LLAMA}-{number}" for number, load in enumerate(loads)}
        self._loads = loads
        self._ports = [_free_port() for _ in range(subject.replicas)]
        # LiteLLM parses its key for every call. A short one keeps its CPU from being what is measured.
        self.oci = TracingEmulator(
            Identity(rsa.generate_private_key(65537, 1024 if subject.program == "litellm" else 2048))
        )

    async def start(self) -> None:
        oci = await self._stack.enter_async_context(self.oci)
        oci.switches = Switches(ignore_unknown_keys=self.subject.program == "litellm")
        oci.models |= {name: replace(oci.models[LLAMA], name=name) for name in self.models.values()}
        # Making wide vectors would hold up the emulator, and with it the other loads.
        oci.models[EMBED] = replace(oci.models[EMBED], dimensions=(8,))
        oci.set_quotas(*(replace(load.quota, model=self.models[load.title]) for load in self._loads))
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._http = await self._stack.enter_async_context(session)
        self._folder.mkdir(parents=True)
        state = "state.db"
        if self.subject.replicas > 1:
            port = _free_port()
            self._spawn([_valkey() or "", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], self._folder, {})
            state = f"redis://127.0.0.1:{port}"
        await asyncio.gather(*(self._serve(replica, state) for replica in range(self.subject.replicas)))

    async def ask(self, model: str, clients: Clients, tokens: int, worker: int) -> bool:
        body = {"model": model, "messages": [{"role": "user", "content": "abc " * tokens}]}
        return await self.post("chat/completions", body, clients.key, worker)

    async def post(self, path: str, body: dict[str, Any], key: str, worker: int = 0) -> bool:
        """Whether it was served. Any refusal but a 429 or a time-out is a fault of the set-up."""
        url = f"http://127.0.0.1:{self._ports[worker % len(self._ports)]}/v1/{path}"
        headers = {"Authorization": f"Bearer {MASTER_KEY if self.subject.program == 'litellm' else f'sk-{key}'}"}
        async with self._http.post(url, json=body, headers=headers) as response:
            text = await response.text()
        if response.status not in (200, 429, 504):
            raise RuntimeError(f"{self.subject.title} answered {response.status}: {text[:500]}")
        return response.status == 200

    async def _serve(self, replica: int, state: str) -> None:
        folder, port = self._folder / str(replica), self._ports[replica]
        folder.mkdir()
        if self.subject.program == "litellm":
            config = self._litellm_config()
            options = f"--config config.yaml --host 127.0.0.1 --port {port} --num_workers 1"
            command = [str(LITELLM_HOME / "bin/litellm"), *options.split()]
            variables = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL} | {"HF_HUB_OFFLINE": "1"}
        else:
            config, is_ours = self._config(port, state), self.subject.program == "ours"
            command = [sys.executable if is_ours else str(released.PYTHON), *SERVE]
            variables = {"PYTHONPATH": str(ROOT)} if is_ours else {}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        child = self._spawn(command, folder, variables)
        async with asyncio.timeout(START_TIMEOUT):
            while child.poll() is None:
                with suppress(aiohttp.ClientConnectionError):
                    await asyncio.gather(*(self.ask(LLAMA, WARM_UP, 1, replica) for _ in range(4)))
                    return
                await asyncio.sleep(0.2)
        raise RuntimeError(f"{self.subject.title} exited; see {folder / 'log'}")

    def _config(self, port: int, state: str) -> dict[str, Any]:
        everyone = [WARM_UP, *(clients for load in self._loads for clients in load.clients)]
        priorities = {clients.key: clients.priority for clients in everyone}
        is_ours = self.subject.program == "ours"
        return {
            "port": port,
            "transport": self.subject.transport,
            "workers": self.subject.workers,
            "state": state,
            "discovery": False,
            "upstreams": [self.oci.upstream(name="oci")],
            "models": [{"name": name} for name in (LLAMA, EMBED, *self.models.values())],
            "api_keys": [
                {"name": name, "key": f"sk-{name}"} | ({"priority": priority} if is_ours else {})
                for name, priority in priorities.items()
            ],
        }

    def _litellm_config(self) -> dict[str, Any]:
        upstream = self.oci.upstream()
        sign_in = {
            f"oci_{name}": upstream[name] for name in ("region", "tenancy", "user", "fingerprint", "compartment_id")
        }
        sign_in |= {"oci_key": upstream["key_content"], "api_base": self.oci.url}
        return {
            "model_list": [
                {"model_name": name, "litellm_params": {"model": f"oci/{name}"} | sign_in}
                for name in (LLAMA, *self.models.values())
            ],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": MASTER_KEY},
        }

    def _spawn(self, command: list[str], folder: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        # None of the user's settings, proxies or credentials reach it.
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        environment = inherited | {"HOME": str(folder), "LANG": "C.UTF-8"} | variables
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        self._stack.callback(_kill, child)
        return child


def _kill(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def _valkey() -> str | None:
    return shutil.which("valkey-server") or shutil.which("redis-server")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return int(spare.getsockname()[1])
