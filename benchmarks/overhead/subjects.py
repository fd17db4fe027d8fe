"""What is measured, and how each is set up."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import yaml

from benchmarks import released
from benchmarks.overhead.overrides import Override, apply_overrides
from benchmarks.overhead.rig import Rig
from oci_proxy import __version__

ROOT = Path(__file__).parents[2]
LITELLM_VERSION = "1.108.22"
LITELLM_HOME = ROOT / ".venv-litellm"
LITELLM_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
KEY, LIMITED_KEY = "sk-benchmark-throwaway", "sk-benchmark-throwaway-limited"
MEMBER_KEY = "sk-benchmark-throwaway-member"
"""Its team has limits. The release has no teams, so there the key has the same limits itself."""
SERVE = ("-m", "oci_proxy", "serve", "--config", "config.yaml")
MODEL_ID = "meta.llama-4-maverick-17b-128e-instruct-fp8"
IDENTITY = {
    "region": "us-chicago-1",
    "tenancy": "ocid1.tenancy.oc1..benchmark",
    "user": "ocid1.user.oc1..benchmark",
    "compartment_id": "ocid1.compartment.oc1..benchmark",
    "fingerprint": ":".join(["ab"] * 16),
}

RELEASED = {"thread": "released-thread", "asyncio": "released-asyncio"}
"""For each transport, the subject that runs the released commit on it."""

Launch = tuple[list[str], dict[str, str]]
"""A command and its environment."""


class Unavailable(Exception):
    """A peer cannot be run here, so the benchmark goes on without it."""


@dataclass(frozen=True)
class Subject:
    """A program that is measured."""

    title: str
    prepare: Callable[[], str]
    """Returns its version, or raises `Unavailable`."""
    launch: Callable[[Rig, Path, int], Launch]
    """Writes its config into the folder, for the port."""
    translates: bool = True
    ours: bool = False
    """Whether it is the working tree's code."""


def _write_config(
    transport: str, rig: Rig, folder: Path, port: int, overrides: Sequence[Override] = (), has_teams: bool = True
) -> None:
    def hashed(name: str, key: str) -> dict[str, str]:
        return {"name": name, "key_hash": f"sha256:{hashlib.sha256(key.encode()).hexdigest()}"}

    limits = {"requests_per_minute": 10**7, "tokens_per_minute": 10**11, "budget": {"tokens": 10**12, "cost": 10**9}}
    member = hashed("member", MEMBER_KEY) | ({"team": "limited"} if has_teams else limits)
    sign_in = IDENTITY | {"key_file": str(rig.key_file), "ca_file": str(rig.certificate)}
    config = {
        "port": port,
        "transport": transport,
        "api_keys": [hashed("team", KEY), hashed("limited", LIMITED_KEY) | limits, member],
        **({"teams": [{"name": "limited"} | limits]} if has_teams else {}),
        "log_format": "json",
        "state": str(folder / "state.db"),
        "metrics_port": 0,
        "discovery": False,
        "limits": {"in_flight": 4096},
        "prices": {"*": {"input": 1, "output": 2}},
        "upstreams": [{"name": name, "endpoint": origin} | sign_in for name, origin in rig.origins.items()],
        "models": [{"name": name, "model_id": MODEL_ID, "upstreams": [name]} for name in rig.origins],
    }
    apply_overrides(config, overrides)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def _oci_proxy(transport: str, overrides: Sequence[Override], rig: Rig, folder: Path, port: int) -> Launch:
    _write_config(transport, rig, folder, port, overrides)
    return [sys.executable, *SERVE], {"PYTHONPATH": str(ROOT)}


def _released(transport: str, rig: Rig, folder: Path, port: int) -> Launch:
    _write_config(transport, rig, folder, port, has_teams=False)
    return [str(released.PYTHON), *SERVE], {}


def _install_litellm() -> str:
    python = LITELLM_HOME / "bin/python"
    if not list(LITELLM_HOME.glob(f"lib/*/site-packages/litellm-{LITELLM_VERSION}.dist-info")):
        print(f"Installing LiteLLM {LITELLM_VERSION} in {LITELLM_HOME.name}, once.", file=sys.stderr)
        try:
            subprocess.run([sys.executable, "-m", "venv", LITELLM_HOME], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", f"litellm[proxy]=={LITELLM_VERSION}"], check=True)
        except subprocess.CalledProcessError:
            raise Unavailable("it could not be installed") from None
    return LITELLM_VERSION


def _litellm(rig: Rig, folder: Path, port: int) -> Launch:
    sign_in = {f"oci_{name}": value for name, value in (IDENTITY | {"key_file": str(rig.key_file)}).items()}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": {"model": f"oci/{MODEL_ID}", "api_base": origin} | sign_in}
            for name, origin in rig.origins.items()
        ],
        "litellm_settings": {"telemetry": False, "num_retries": 0},
        "general_settings": {"master_key": KEY},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LOCAL} | {"HF_HUB_OFFLINE": "1"}
    options = f"--config config.yaml --host 127.0.0.1 --port {port} --num_workers 1"
    return [str(LITELLM_HOME / "bin/litellm"), *options.split()], offline | {"SSL_CERT_FILE": str(rig.certificate)}


def _nginx_program() -> str:
    program = shutil.which("nginx", path=os.environ.get("PATH", "") + ":/usr/sbin:/usr/local/sbin")
    if program is None:
        raise Unavailable("it is not installed")
    return program


def _nginx_version() -> str:
    banner = subprocess.run([_nginx_program(), "-v"], capture_output=True, text=True).stderr
    return banner.strip().rpartition("nginx/")[2]


def _nginx(rig: Rig, folder: Path, port: int) -> Launch:
    scratch = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 8192; }}
        http {{
            {scratch}
            access_log off; client_max_body_size 0; client_body_buffer_size 512k; keepalive_requests 1000000;
            proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; proxy_request_buffering off;
            upstream plain {{ server 127.0.0.1:{rig.plain_port}; keepalive 64; }}
            upstream tls {{ server 127.0.0.1:{rig.tls_port}; keepalive 64; }}
            server {{
                listen 127.0.0.1:{port};
                location /v1/ {{ proxy_pass http://plain; }}
                location /tls/ {{ proxy_pass https://tls; }}
            }}
        }}""")
    return [_nginx_program(), "-p", str(folder), "-c", "nginx.conf"], {}


def _passthrough(rig: Rig, folder: Path, port: int) -> Launch:
    arguments = map(str, (port, rig.plain_port, rig.tls_port, rig.certificate))
    return [sys.executable, "-m", "benchmarks.overhead.passthrough", *arguments], {"PYTHONPATH": str(ROOT)}


SUBJECTS = {
    "thread": Subject("oci-proxy thread", lambda: __version__, partial(_oci_proxy, "thread", ()), ours=True),
    "released-thread": Subject("Released thread", released.install, partial(_released, "thread")),
    "asyncio": Subject("oci-proxy asyncio", lambda: __version__, partial(_oci_proxy, "asyncio", ()), ours=True),
    "released-asyncio": Subject("Released asyncio", released.install, partial(_released, "asyncio")),
    "litellm": Subject("LiteLLM", _install_litellm, _litellm),
    "passthrough": Subject("aiohttp pass-through", partial(version, "aiohttp"), _passthrough, translates=False),
    "nginx": Subject("nginx", _nginx_version, _nginx, translates=False),
}


def with_overrides(name: str, overrides: Sequence[Override]) -> Subject:
    """Only the working tree's subjects take extra settings, since the release may not know them."""
    subject = SUBJECTS[name]
    return replace(subject, launch=partial(_oci_proxy, name, overrides)) if subject.ours else subject
