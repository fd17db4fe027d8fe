"""The release itself, installed from git history, writes state that today's code must open whole."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from benchmarks import released
from oci_proxy.emulator import Emulator
from tests.release.public import FILES, HERE, LLAMA, PYTHON_NAMES, Program
from tests.support.valkey import valkey_server

ALICE, BOB = "sk-upgrade-alice", "sk-upgrade-bob"
BUDGET = {"tokens": 100_000, "cost": 50}
USAGE = ("--config", "config.yaml", "--period", "all", "--by-hour", "--format", "json")
WEATHER = {"type": "function", "name": "get_weather", "parameters": {"type": "object", "properties": {}}}
# Noon keeps the whole test inside one day of the daily budget.
NOON = datetime.now(UTC).replace(hour=12, minute=0).timestamp()

PRINT_SIGNATURES = """
import inspect, json, pkgutil, sys
def describe(parameter):
    plain = isinstance(parameter.default, (str, int, float, tuple, type(None)))
    default = repr(parameter.default) if plain else "required" if parameter.default is parameter.empty else "optional"
    return {"name": parameter.name, "kind": parameter.kind.name, "default": default}
signatures = {name: inspect.signature(pkgutil.resolve_name(name)) for name in sys.argv[1:]}
print(json.dumps({name: list(map(describe, found.parameters.values())) for name, found in signatures.items()}))
"""


@pytest.fixture(params=["sqlite", "redis"])
def state(request):
    with ExitStack() as stack:
        try:
            location = stack.enter_context(valkey_server()) if request.param == "redis" else "state.db"
        except pytest.skip.Exception as reason:
            pytest.fail(f"The promise cannot be checked on Redis: {reason}")
        yield location


def config_for(oci, state):
    # A bearer key needs no signed date, which the programs' shifted clocks would get wrong.
    upstream = {"auth": "genai_key", "genai_key": "sk-emulator", "region": oci.region}
    upstream |= {"compartment_id": oci.compartment_id, "endpoint": oci.url, "control_endpoint": oci.url}
    return {
        "state": state,
        "discovery": False,
        "upstreams": [upstream],
        "models": [LLAMA],
        "api_keys": [
            {"name": "alice", "key": ALICE, "budget": BUDGET | {"period": "monthly"}},
            {"name": "bob", "key": BOB, "budget": BUDGET | {"period": "daily"}},
        ],
        "prices": {LLAMA: {"input": 1000, "output": 2000}},
    }


async def respond(proxy, key=ALICE, **fields):
    return await proxy.ok("POST", "/v1/responses", key, {"model": LLAMA} | fields)


async def write_chain(proxy):
    """A tool call, its result and two branches from there, of which one is deleted. Returns the ids and that one."""
    call = await respond(proxy, input="Use get_weather for Zürich.", tools=[WEATHER], instructions="Be brief.")
    result = {"type": "function_call_output", "call_id": call["output"][-1]["call_id"], "output": "snow"}
    answer = await respond(proxy, input=[result], tools=[WEATHER], previous_response_id=call["id"])
    kept = await respond(proxy, input="Grüße, 你好!", previous_response_id=answer["id"], metadata={"a": "b"})
    deleted = await respond(proxy, input="Forget this.", previous_response_id=answer["id"])
    await proxy.ok("DELETE", f"/v1/responses/{deleted['id']}", ALICE)
    return [call["id"], answer["id"], kept["id"]], deleted["id"]


async def read_chain(proxy, ids):
    paths = [f"/v1/responses/{one}{suffix}" for one in ids for suffix in ("", "/input_items?order=asc&limit=100")]
    return [await proxy.ok("GET", path, ALICE) for path in paths]


async def test_state_written_by_the_release_opens_whole(state, tmp_path, identity):
    release, today = Program(tmp_path, NOON, released.PYTHON), Program(tmp_path, NOON + 600)
    async with Emulator(identity=identity) as oci:
        (tmp_path / "config.yaml").write_text(json.dumps(config_for(oci, state)))
        async with release.serving() as proxy:
            ids, deleted = await write_chain(proxy)
            await respond(proxy, BOB, input="Hello")
            chain = await read_chain(proxy, ids)
        usage = Program(tmp_path, NOON + 600, released.PYTHON).usage(*USAGE)
        assert [(row["key"], row["requests"]) for row in usage] == [("alice", 4), ("bob", 1)]

        async with today.serving() as proxy:
            assert today.usage(*USAGE) == usage
            assert await read_chain(proxy, ids) == chain
            for key, missing in ((ALICE, deleted), (BOB, ids[0])):
                status, _, _ = await proxy.call("GET", f"/v1/responses/{missing}", key)
                assert status == 404
            for key, row in zip((ALICE, BOB), usage, strict=True):
                left = (BUDGET["tokens"] - row["input_tokens"] - row["output_tokens"], BUDGET["cost"] - row["cost"])
                assert row["cost"] > 0
                assert await proxy.budget_left(key) == pytest.approx(left)

            await respond(proxy, input="Go on.", previous_response_id=ids[-1])
            sent = json.dumps(json.loads(oci.requests[-1].body), ensure_ascii=False)
            assert all(text in sent for text in ("Zürich", "snow", "Grüße, 你好!", "Go on."))
            assert "Forget this." not in sent
    assert [(row["key"], row["requests"]) for row in today.usage(*USAGE)] == [("alice", 6), ("bob", 2)]


def test_arguments_keep_their_positions_and_defaults(tmp_path):
    names = [name for name, arguments in PYTHON_NAMES.items() if arguments]
    before, after = (
        json.loads(subprocess.check_output([python, "-c", PRINT_SIGNATURES, *names], cwd=tmp_path))
        for python in (released.PYTHON, sys.executable)
    )
    for name in names:
        by_name = {parameter["name"]: parameter for parameter in after[name]}
        for position, old in enumerate(before[name]):
            new = by_name[old["name"]]
            if old["kind"] == "POSITIONAL_OR_KEYWORD":
                assert (after[name].index(new), new["kind"]) == (position, old["kind"]), (name, old)
            assert old["default"] in ("required", new["default"]), (name, old)


def test_the_release_loads_the_config_with_every_setting(tmp_path):
    for name in FILES:
        (tmp_path / name).touch()
    shutil.copy(HERE / "every-setting.yaml", tmp_path / "oci-proxy.yaml")
    code = "from oci_proxy.settings import load_settings; print(load_settings().port)"
    assert subprocess.check_output([released.PYTHON, "-c", code], cwd=tmp_path) == b"8081\n"


def test_the_release_runs_its_own_code(tmp_path):
    command = [released.PYTHON, "-c", "import oci_proxy; print(oci_proxy.__file__)"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith(str(released.ENVIRONMENT))
