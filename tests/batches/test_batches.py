import asyncio
import json
import signal
import time

import anthropic
import certifi
import pytest
from click.testing import CliRunner

from oci_proxy.cli import main
from oci_proxy.emulator import Script
from oci_proxy.emulator.quotas import Quota
from oci_proxy.gateway.batches import intake, part, watching
from oci_proxy.loadtest.prompts import read_prompts
from oci_proxy.settings import Settings
from oci_proxy.state.batches import erase_owner
from tests.support.batches import ANTHROPIC, chat, chats, create, lines, results, s3_server, upload, wait
from tests.support.processes import Served, settings_for
from tests.support.proxy import LLAMA, until
from tests.support.valkey import valkey_server

KEY, OTHER = "sk-ann-0123456789abcdef", "sk-bob-0123456789abcdef"


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setattr(intake, "PART_LINES", 4)
    monkeypatch.setattr(part, "FIRST_PAUSE", 0.01)


def ids(found):
    return [line["custom_id"] for line in found]


def numbered(count):
    return [f"id-{number}" for number in range(count)]


def has_done(count):
    return lambda batch: batch["request_counts"]["completed"] >= count


@pytest.mark.parametrize(
    ("endpoint", "body", "field"),
    [
        ("/v1/chat/completions", chat("Hi") | {"stream": True}, "choices"),
        ("/v1/chat/completions", chat("long " * 60_000), "choices"),
        ("/v1/responses", {"model": LLAMA, "input": "Hi"}, "output"),
        ("/v1/completions", {"model": LLAMA, "prompt": "Hi"}, "choices"),
        ("/v1/embeddings", {"model": "cohere.embed-v4.0", "input": ["a", "b", "c", "d"]}, "data"),
        ("/v1/moderations", {"input": "Hi"}, "results"),
    ],
)
async def test_each_endpoint_gives_answers_and_errors(proxy, stored, endpoint, body, field):
    created = await create(proxy, lines([body, {"input": 1, "messages": 1}, body], endpoint), endpoint)
    assert created["status"] == "validating"
    batch = await wait(proxy, created)
    assert (batch["status"], batch["request_counts"]) == ("completed", {"total": 3, "completed": 2, "failed": 1})
    answers, (error,) = await results(proxy, batch), await results(proxy, batch, "error")
    assert ids(answers) == ["id-0", "id-2"] and all(line["response"]["body"][field] for line in answers)
    assert (error["custom_id"], error["response"]["status_code"]) == ("id-1", 400)
    await until(lambda: len(stored()) == 3)


async def test_anthropic_runs_lists_and_deletes_a_batch(proxy, stored):
    requests = [{"custom_id": name, "params": chat("Hi") if name != "id-5" else {}} for name in numbered(6)]
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="any", max_retries=0) as client:
        batches = client.messages.batches
        batch = await batches.create(requests=requests)
        assert batch.request_counts.processing == 6
        while (batch := await batches.retrieve(batch.id)).processing_status != "ended":
            await asyncio.sleep(0.05)
        found = {line.custom_id: line.result.type async for line in await batches.results(batch.id)}
        assert found == dict.fromkeys(numbered(5), "succeeded") | {"id-5": "errored"}
        assert [one async for one in batches.list()] == [batch]
        assert (await proxy.get("/v1/files")).json["data"] == (await proxy.get("/v1/batches")).json["data"] == []
        with pytest.raises(anthropic.BadRequestError, match=r"requests\[1\].*same as in requests\[0\]"):
            await batches.create(requests=requests[:1] * 2)
        await batches.delete(batch.id)
    await until(lambda: not stored())


@pytest.mark.parametrize("body", [b"", b"{}", b'{"requests": [1]}', b'{"requests": [{"a": "\xff"}]}', b"[" * 9000])
async def test_a_bad_message_batch_is_refused(proxy, body):
    assert (await proxy.post("/v1/messages/batches", body, headers=ANTHROPIC)).error["type"] == "invalid_request_error"


async def test_files_read_as_people_save_them(proxy):
    text = lines([chat("café"), chat("naïve")]).decode()
    entries = list(map(json.loads, text.splitlines()))
    for content in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode("cp1252"),
        text.encode("utf-16"),
        f"```json\n\n// Two\n{text.strip()}\n```".encode(),
        json.dumps(entries).encode(),
        json.dumps(entries, indent=2).encode(),
    ):
        found = await results(proxy, await wait(proxy, await create(proxy, content)))
        assert ids(found) == numbered(2)
        assert "café" in found[0]["response"]["body"]["choices"][0]["message"]["content"]


async def test_bad_lines_are_reported_by_number_and_nothing_runs(proxy, oci):
    content = chats(5) + b"\n{oops\n" + chats(1) + b'{"custom_id": "x", "url": "/v1/embeddings", "body": {}}'
    batch = await wait(proxy, await create(proxy, content))
    found = [(error["line"], error["code"]) for error in batch["errors"]["data"]]
    assert found == [(7, "invalid_json_line"), (8, "duplicate_custom_id"), (9, "mismatched_endpoint")]
    assert batch["status"] == "failed" and not oci.requests


@pytest.mark.parametrize("ending", ["cancelled", "expired", "revoked"])
async def test_a_stopped_batch_keeps_what_is_done(start_proxy, ending):
    keys = [{"name": "ann", "key": KEY, "requests_per_minute": 3}, {"name": "bob", "key": OTHER, "admin": True}]
    if ending == "revoked":
        keys[0] = {"name": "ann", "key": KEY, "max_concurrent": 1}
    proxy = await start_proxy(api_keys=keys)
    files = proxy.gateway.state.files
    batch = await wait(proxy, await create(proxy, chats(30), key=KEY), has_done(3), KEY)
    assert (await proxy.get(f"/v1/batches/{batch['id']}", key=OTHER)).status == 404
    if ending == "cancelled":
        assert (
            'oci_proxy_batch_lines{key="ann",state="waiting"} 27'
            in (await proxy.get("/metrics", key=OTHER)).body.decode()
        )
        assert (await proxy.post(f"/v1/batches/{batch['id']}/cancel", {}, key=KEY)).json["status"] == "cancelling"
    elif ending == "expired":
        files.db.clock = lambda: time.time() + 86401
    else:
        settings = proxy.gateway.settings
        await proxy.gateway.reload(settings.model_copy(update={"api_keys": Settings(api_keys=keys[1:]).api_keys}))
        while not (await proxy.get("/console/api/batches", key=OTHER)).json["batches"][0]["ended_at"]:
            await asyncio.sleep(0.05)
        await proxy.gateway.reload(settings)
    batch = await wait(proxy, batch, key=KEY)
    answers, errors = await results(proxy, batch, key=KEY), await results(proxy, batch, "error", KEY)
    assert batch["status"] == ending.replace("revoked", "failed") and len(answers) >= 3
    assert sorted(ids(answers + errors)) == sorted(numbered(30))
    assert {line["error"]["code"] for line in errors} == {"key_revoked" if ending == "revoked" else f"batch_{ending}"}


async def test_a_spent_budget_stops_it(start_proxy):
    keys = [{"name": "ann", "key": KEY, "budget": {"tokens": 100}}]
    proxy = await start_proxy(api_keys=keys, batches={"lines_at_once": 1})
    batch = await wait(proxy, await create(proxy, chats(40), key=KEY), key=KEY)
    assert (batch["status"], batch["errors"]["data"][0]["code"]) == ("failed", "insufficient_quota")
    assert 0 < len(await results(proxy, batch, key=KEY)) == batch["request_counts"]["completed"] < 40


async def test_an_outage_is_waited_out_at_low_priority(start_proxy, oci):
    proxy, seen = await start_proxy(retries={"attempts": 0, "eject_seconds": 0.1}), []
    proxy.gateway.observers.append(lambda _, record: record.metered and seen.append(record))
    await oci.stop()
    batch = await create(proxy, chats(3))
    await until(lambda: len(seen) >= 9)
    await oci.start()
    assert ids(await results(proxy, await wait(proxy, batch))) == numbered(3)
    assert {record.priority for record in seen} == {"low"}


async def test_a_line_that_oci_always_fails_on_does_not_hold_its_batch(start_proxy, oci, monkeypatch):
    monkeypatch.setattr(part, "MAX_DOUBT", 0.1)
    proxy = await start_proxy(retries={"attempts": 0, "eject_after": 1000})
    oci.script(Script(500, times=None))
    (error,) = await results(proxy, await wait(proxy, await create(proxy, chats(1))), "error")
    assert error["response"]["status_code"] >= 500 and len(oci.requests) > 1


async def test_erasing_an_owner_leaves_nothing(start_proxy, stored):
    proxy = await start_proxy(api_keys=[{"name": "ann", "key": KEY, "requests_per_minute": 7}])
    files = proxy.gateway.state.files
    await wait(proxy, await create(proxy, chats(2), key=KEY), key=KEY)
    await wait(proxy, await create(proxy, chats(20), key=KEY), has_done(5), KEY)
    assert await erase_owner(files, "ann") == (3, 2)
    await until(lambda: not proxy.gateway.unattended)
    names = await files.db.read(lambda tx: tx.names(""))
    assert not [name for name in names if name.startswith(("batch", "file", "storage"))]
    assert not [path for path in stored() if path.name == "content" or path.name.startswith("input")]


async def test_the_command_writes_results_and_picks_its_batch_up(proxy, oci, tmp_path):
    (path := tmp_path / "job.jsonl").write_bytes(chats(3))
    for word in ("Started", "Picking up"):
        run = await asyncio.to_thread(CliRunner().invoke, main, ["batch", str(path), "--url", f"{proxy.url}/v1"])
        assert run.exit_code == 0 and word in run.output
        assert ids(map(json.loads, (tmp_path / "job.results.jsonl").read_text().splitlines())) == numbered(3)
    assert len(oci.requests) == 3


def test_bench_reads_a_batch_file(tmp_path):
    parts = [{"role": "user", "content": [{"type": "input_text", "text": "c"}]}]
    (path := tmp_path / "job.jsonl").write_bytes(lines([chat("a"), {"input": "b"}, {"input": parts}]))
    assert [prompt.text for prompt in read_prompts(path)] == ["a", "b", "c"]


@pytest.mark.slow
async def test_a_batch_outlives_a_kill_and_a_restart(stack, oci, tmp_path):
    oci.quotas = [Quota(100, window=1, burst=20)]
    served = Served(stack, tmp_path / "proxy", settings_for(oci))
    batch = await create(await served.start(), chats(600))
    for done, number in ((100, signal.SIGKILL), (300, signal.SIGTERM)):
        await wait(served, batch, has_done(done))
        served.process.signal(number)
        await served.process.exit_code()
        await served.start()
    assert ids(await results(served, await wait(served, batch))) == numbered(600)
    answered = sum(request.status == 200 for request in oci.requests)
    assert 600 <= answered <= 600 + 32


@pytest.mark.slow
async def test_replicas_share_a_batch_through_valkey_and_a_bucket(stack, start_proxy, oci, monkeypatch):
    monkeypatch.setattr(watching, "IDLE_INTERVAL", 0.1)
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())  # The bucket's client wants authorities even for plain HTTP.
    shared = {"files": stack.enter_context(s3_server()), "state": stack.enter_context(valkey_server())}
    replicas, busy = [await start_proxy(**shared, batches={"lines_at_once": 2}) for _ in range(2)], set()
    for replica in replicas:
        replica.gateway.observers.append(lambda _, record, port=replica.port: record.metered and busy.add(port))
    content = bytes(range(256)) * 80_000  # It takes several parts to upload.
    file_id = (await upload(replicas[0], content)).json["id"]
    assert (await replicas[1].get(f"/v1/files/{file_id}/content")).body == content
    oci.first_token_delay = 0.05
    batch = await wait(replicas[1], await create(replicas[0], chats(60)))
    assert ids(await results(replicas[0], batch)) == numbered(60)
    assert len(busy) == 2 and len(oci.requests) == 60
    files = replicas[0].gateway.state.files
    assert await erase_owner(files, "anonymous") == (3, 1)
    assert await files.blobs._store.list().collect_async() == []
    wrong = await start_proxy(files=shared["files"] | {"secret_access_key": "wrong"})
    assert "files.bucket" in (await upload(wrong, b"x")).error["message"]
