"""`oci-proxy state erase`, beside a running proxy."""

import asyncio
import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.state.location import make_store
from oci_proxy.state.reports import Query
from tests.support.proxy import LLAMA, until


@pytest.fixture
def transport():
    return "asyncio"


@pytest.fixture
def config(location, tmp_path):
    settings = {
        "state": location,
        "api_keys": [{"name": "shop/eu", "key": "sk-shop"}, {"name": "lab", "key": "sk-lab"}],
        "cache": {"enabled": True},
        "history": {"folder": str(tmp_path / "history")},
        "end_users": {"header": "x-person"},
    }
    (tmp_path / "config.json").write_text(json.dumps(settings))
    return settings


@pytest.fixture
def erase(tmp_path):
    def run(*arguments, status=0, **options):
        command = ["state", "erase", "--config", str(tmp_path / "config.json"), *arguments]
        result = CliRunner().invoke(main, command, catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result.output

    return run


def stored_text(location):
    with closing(make_store(location, 30)) as store, store.snapshot() as (_, rows):
        return repr([row for row in rows if not row[0].startswith("expiry/")])


async def store_everything(proxy, key, user, word):
    """Returns the paths at which it can be read back."""

    async def respond(**fields):
        body = {"model": LLAMA, "input": word, "temperature": 0} | fields
        return (await proxy.post("/v1/responses", body, key=key, headers={"x-person": user})).json["id"]

    conversation = (await proxy.post("/v1/conversations", {}, key=key)).json["id"]
    first = await respond()
    made = [first, await respond(previous_response_id=first), await respond(conversation=conversation)]
    made.append(await respond(background=True))
    await until(lambda: not proxy.gateway.unattended)
    return [(key, f"/v1/conversations/{conversation}"), *((key, f"/v1/responses/{one}") for one in made)]


async def statuses(proxy, places):
    return {(await proxy.get(path, key=key)).status for key, path in places}


@pytest.mark.parametrize(
    ("arguments", "erased"),
    [
        (["--key", "shop/eu"], {"walrus", "narwhal"}),
        (["--user", "ann.lee"], {"walrus", "beluga"}),
        (["--user", "ann.lee", "--key", "lab"], {"beluga"}),
    ],
)
async def test_only_the_subjects_data_goes_and_the_bill_stays(start_proxy, config, erase, arguments, erased):
    proxy = await start_proxy(**config)
    askers = {"walrus": ("sk-shop", "ann.lee"), "narwhal": ("sk-shop", "bo.chan"), "beluga": ("sk-lab", "ann.lee")}
    places = {word: await store_everything(proxy, *asker, word) for word, asker in askers.items()}
    bill = await proxy.gateway.state.usage(0, time.time() + 3600)
    folder = Path(config["history"]["folder"])
    await until(lambda: sum(path.read_text().count("\n") for path in folder.glob("*.jsonl")) == 12)

    assert "responses: " in await asyncio.to_thread(erase, *arguments, "--yes")

    left = stored_text(config["state"]) + "".join(path.read_text() for path in folder.glob("*.jsonl"))
    for word in askers:
        expected = ({404}, False) if word in erased else ({200}, True)
        assert (await statuses(proxy, places[word]), word in left) == expected
    assert await proxy.gateway.state.usage(0, time.time() + 3600) == bill
    users = await proxy.gateway.state.report(Query(0, time.time() + 3600, ["key", "user"]))
    kept = {user for word, (_, user) in askers.items() if word not in erased}
    assert {row["user"] for row in users} - {""} == kept | {"(erased)"}
    assert {user for _, user in askers.values() if user in left} == kept
    assert "Found nothing" in await asyncio.to_thread(erase, *arguments, "--yes")


async def test_a_turn_that_continues_an_erased_one_goes_with_it(start_proxy, config, erase):
    proxy = await start_proxy(**config)
    first = await proxy.post("/v1/responses", {"model": LLAMA, "input": "walrus", "user": "ann"}, key="sk-lab")
    body = {"model": LLAMA, "input": "Go on", "user": "bo", "previous_response_id": first.json["id"]}
    second = await proxy.post("/v1/responses", body, key="sk-lab")
    assert "responses: 2" in await asyncio.to_thread(erase, "--user", "ann", "--yes")
    assert await statuses(proxy, [("sk-lab", f"/v1/responses/{second.json['id']}")]) == {404}
    assert "'size', b'0'" in stored_text(config["state"])


async def test_a_keys_files_go_with_their_bytes(start_proxy, config, erase, tmp_path):
    config["files"] = {"folder": str(tmp_path / "files")}
    (tmp_path / "config.json").write_text(json.dumps(config))
    proxy = await start_proxy(**config)
    for key, word in (("sk-shop", b"walrus"), ("sk-lab", b"beluga")):
        await proxy.openai.with_options(api_key=key).files.create(file=("a.txt", word), purpose="user_data")
    assert "files: 1" in await asyncio.to_thread(erase, "--key", "shop/eu", "--yes")
    assert [path.read_bytes() for path in (tmp_path / "files").rglob("*") if path.is_file()] == [b"beluga"]


async def test_a_stored_keys_history_is_found_by_its_id(start_proxy, config, erase):
    config["api_keys"][1]["admin"] = True
    proxy, folder = await start_proxy(**config), Path(config["history"]["folder"])
    key = (await proxy.post("/admin/v1/keys", {"name": "temp"}, key="sk-lab")).json
    await proxy.chat("walrus", key=key["key"])
    await until(lambda: any("walrus" in path.read_text() for path in folder.glob("*.jsonl")))
    assert "history records: 1" in await asyncio.to_thread(erase, "--key", key["id"], "--yes")


async def test_a_name_in_both_the_config_and_the_store_means_both_keys(start_proxy, config, erase):
    proxy = await start_proxy(**config | {"api_keys": [{"name": "root", "key": "sk-root", "admin": True}]})
    key = (await proxy.post("/admin/v1/keys", {"name": "lab"}, key="sk-root")).json["key"]
    await proxy.post("/v1/responses", {"model": LLAMA, "input": "walrus"}, key=key)
    assert "responses: 1" in await asyncio.to_thread(erase, "--key", "lab", "--yes")


async def test_a_deleted_teams_cache_goes_and_another_teams_stays(start_proxy, config, erase):
    config["api_keys"][1]["admin"] = True
    proxy = await start_proxy(**config)
    for name in ("walrus", "beluga"):
        await proxy.post("/admin/v1/teams", {"name": name, "share_cache": True}, key="sk-lab")
        key = (await proxy.post("/admin/v1/keys", {"name": name, "team": name}, key="sk-lab")).json
        await proxy.chat(key=key["key"], temperature=0)
    await until(lambda: stored_text(config["state"]).count("('team-cache/") == 2)
    await proxy.gateway.state.usage(0, time.time() + 3600)  # The ledger is written.
    for kind in ("keys", "teams"):
        assert (await proxy.request("DELETE", f"/admin/v1/{kind}/walrus", key="sk-lab")).status == 200
    assert "cache entries: 1" in await asyncio.to_thread(erase, "--key", "walrus", "--yes")
    assert (await proxy.chat(key=key["key"], temperature=0)).headers["x-oci-proxy-cache"] == "hit"


@pytest.mark.parametrize("max_per_key", [0, 10])
async def test_a_batch_names_no_end_user_who_is_erased_or_not_recorded(start_proxy, config, erase, max_per_key):
    config["end_users"]["max_per_key"] = max_per_key
    proxy = await start_proxy(**config)
    line = {"model": LLAMA, "max_tokens": 5, "messages": [{"role": "user", "content": "Hello"}]}
    body = {"requests": [{"custom_id": "a", "params": line}]}
    made = await proxy.post("/v1/messages/batches", body, key="sk-lab", headers={"x-person": "ann.lee"})
    await until(lambda: "batch-open/" not in stored_text(config["state"]))
    await proxy.gateway.state.usage(0, time.time() + 3600)  # The ledger is written.
    if max_per_key:
        assert "in batches: 1" in await asyncio.to_thread(erase, "--user", "ann.lee", "--yes")
    assert "ann.lee" not in stored_text(config["state"])
    assert (await proxy.get(f"/v1/messages/batches/{made.json['id']}/results", key="sk-lab")).status == 200


def test_the_first_formats_responses_are_erased_after_a_question(erase, tmp_path):
    location = shutil.copy(Path(__file__).parents[1] / "release/format-1/state.db", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"state": location}))
    erase("--key", "alice", input="n\n", status=1)
    assert "Name a --key" in erase("--user", "", "--key", "alice", status=2)
    assert "responses: 3" in erase("--key", "alice", input="y\n")
    assert "body/" not in stored_text(location)
