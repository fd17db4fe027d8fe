"""Every command works from an install. A new command or subcommand fails here until a scenario runs it."""

import json
import subprocess
from urllib.error import HTTPError

import click
import pytest
from openapi_spec_validator import validate

from oci_proxy import __version__
from oci_proxy.cli import COMMANDS, main
from oci_proxy.server.route import ADMIN_API
from tests.cli.test_prices import ITEMS
from tests.install.user import assert_answers, fetch
from tests.support.packaging import ROOT, assert_holds_the_shipped_files
from tests.support.proxy import LLAMA

# The first test of each install also waits for pip.
pytestmark = pytest.mark.timeout(600)
BUCKET = {"bucket": "files", "endpoint": "http://127.0.0.1:1", "access_key_id": "a", "secret_access_key": "b"}


def init(user):
    user.run("init conf")
    assert_holds_the_shipped_files(user.folder / "conf")


def serve(user):
    user.configure(api_keys=[{"name": "root", "key": "sk-root", "admin": True}], workers=2, transport="asyncio")
    console = [path for path in (ROOT / "oci_proxy/server/console").iterdir() if path.is_file()]
    with user.serving("serve") as url:
        assert_answers(url, "sk-root")
        for path in console:
            if path.suffix != ".py":
                route = "/" if path.name == "index.html" else f"/console/{path.name}"
                assert fetch(url + route) == path.read_bytes()
        validate(json.loads(fetch(f"{url}{ADMIN_API}openapi.json", key="sk-root")))


def demo(user):
    with user.serving("demo", ready=r"Base URL +(\S+)/v1") as url:
        assert_answers(url)


def emulate(user):
    with user.emulating() as url:
        assert json.loads(fetch(f"{url}/_emulator/requests")) == []


def check(user):
    assert "The settings are valid" in user.run("check")
    assert LLAMA in user.run(f"check --live --model {LLAMA}")


def verify(user):
    assert "agrees" in user.run(f"verify --yes --model {LLAMA}")
    assert (user.folder / "oci-proxy-verify/captures.jsonl").read_text()


def models(user):
    assert LLAMA in user.run("models")


def usage(user):
    with user.serving("serve") as url:
        assert_answers(url)
    assert LLAMA in user.run("usage")


def prices(user):
    (user.folder / "list.json").write_text(json.dumps({"items": ITEMS}))
    assert "search_unit: 0.002" in user.run("prices list.json")


def keys(user):
    assert "sha256:" in user.run("keys new ci")
    user.run("keys teams create red")
    user.run("keys teams update red --max-concurrent 3")
    assert user.run_json("keys teams show red")["max_concurrent"] == 3
    assert [team["name"] for team in user.run_json("keys teams list")] == ["red"]
    first = user.run_json("keys create alice --team red")["key"]
    user.run("keys update alice --max-concurrent 2")
    assert user.run_json("keys show alice")["max_concurrent"] == 2
    assert user.run_json("keys rotate alice")["key"] != first
    user.run("keys delete alice")
    user.run("keys teams delete red")
    assert user.run_json("keys list") == []
    user.run("keys unlock")
    assert "alice" in user.run("keys audit")


def state(user):
    user.run("keys create alice")
    user.run("state export backup.jsonl")
    user.configure(state="restored.db")
    user.run("state import backup.jsonl")
    assert "alice" in user.run("state erase --key alice --yes")
    assert user.run_json("keys show alice")["name"] == "alice"


def batch(user):
    body = {"model": LLAMA, "messages": [{"role": "user", "content": "Hello"}]}
    (user.folder / "job.jsonl").write_text(json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body}))
    with user.serving("serve") as url:
        user.run(f"batch job.jsonl --url {url}/v1")
    assert "This is the OCI emulator" in (user.folder / "job.results.jsonl").read_text()


def bench(user):
    with user.serving("serve") as url:
        user.run(f"bench --url {url}/v1 --model {LLAMA} --requests 3 --html run.html")
    assert LLAMA in (user.folder / "run.html").read_text()


def import_(user):
    entry = {"model_name": "fast", "litellm_params": {"model": f"oci/{LLAMA}", "oci_region": "us-chicago-1"}}
    (user.folder / "litellm.yaml").write_text(json.dumps({"model_list": [entry]}))
    user.run("import litellm.yaml --output imported.yaml")
    assert LLAMA in (user.folder / "imported.yaml").read_text()


SCENARIOS = [init, serve, demo, emulate, check, verify, models, usage, prices, keys, state, batch, bench, import_]


def subcommands(command, path):
    if not isinstance(command, click.Group):
        return [path]
    return [leaf for name, inner in command.commands.items() for leaf in subcommands(inner, f"{path} {name}")]


@pytest.mark.parametrize("name", COMMANDS)
def test_command(user, name):
    for scenario in SCENARIOS:
        if scenario.__name__.rstrip("_") == name:
            scenario(user)
    wanted = subcommands(main.get_command(None, name), name)
    missed = [path for path in wanted if not any(f"{line} ".startswith(f"{path} ") for line in user.ran)]
    assert not missed, f"No scenario runs {missed}."


def test_help_and_version(user):
    listed = user.run("--help").partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(COMMANDS)
    module = [user.venv / "bin/python", "-m", "oci_proxy", "--version"]
    assert __version__ in subprocess.check_output(module, **user.options)


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ("otel", {"tracing": {"enabled": True, "endpoint": "http://127.0.0.1:1"}}),
        ("s3", {"files": BUCKET}),
        ("valkey", {"state": "redis://127.0.0.1:1"}),
    ],
)
def test_an_extra_loads_or_is_named_in_one_line(user, install, extra, settings):
    user.configure(**settings)
    if install == "extras":
        assert "The settings are valid" in user.run("check")
        return
    for line in ("check", "serve --port 0"):
        result = user.attempt(line)
        (error,) = result.stderr.splitlines()
        assert result.returncode == 1 and f"`{extra}` extra" in error


def test_single_sign_on_loads_on_any_install(user):
    """The OCI SDK depends on the one library of the `sso` extra."""
    user.configure(sso={"issuer": "http://127.0.0.1:1", "client_id": "proxy", "admin_groups": ["admins"]})
    with user.serving("serve") as url:
        assert fetch(f"{url}/ready")


def test_token_ids_name_their_extra(user, install):
    """The vocabulary is absent, so they are refused with or without the library."""
    loaded = subprocess.run([user.venv / "bin/python", "-c", "import tiktoken"], capture_output=True, **user.options)
    assert (loaded.returncode == 0) == (install == "extras")
    user.options["env"]["TIKTOKEN_CACHE_DIR"] = str(user.folder)
    with user.serving("serve") as url, pytest.raises(HTTPError) as refusal:
        fetch(f"{url}/v1/embeddings", {"model": "cohere.embed-v4.0", "input": [[1, 2]]})
    assert refusal.value.code == 400 and b"`tokens` extra" in refusal.value.read()
