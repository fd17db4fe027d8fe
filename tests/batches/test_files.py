import base64
import json
import time

import aiohttp
import anthropic
import pytest

from oci_proxy.state.batches import due_rows, remove_due
from oci_proxy.state.store import StoreError
from tests.support.batches import ANTHROPIC, upload
from tests.support.proxy import LLAMA, LLAMA_VISION

ANN, BOB = "sk-ann-0123456789abcdef", "sk-bob-0123456789abcdef"
KEYS = [{"name": "ann", "key": ANN}, {"name": "bob", "key": BOB}]
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
DATA = {"purpose": "user_data"}


async def test_openai_uploads_pages_downloads_and_deletes(proxy, stored):
    files, content = proxy.openai.files, bytes(range(256)) * 6000
    made = [await files.create(file=(f"{n}.bin", content), purpose="vision" if n else "batch") for n in range(3)]
    assert (made[0].bytes, made[0].filename, made[1].expires_at) == (len(content), "0.bin", None)
    assert [file async for file in files.list(limit=2)] == made[::-1]
    assert [file async for file in files.list(limit=1, order="asc", purpose="vision")] == made[1:]
    assert (await files.content(made[0].id)).content == content
    for file in made:
        assert await files.retrieve(file.id) == file
        assert (await files.delete(file.id)).deleted
    assert (await proxy.get(f"/v1/files/{made[0].id}")).status == 404
    assert not stored()


async def test_anthropic_uploads_pages_downloads_and_deletes(proxy):
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="any", max_retries=0) as client:
        files = client.beta.files
        made = [await files.upload(file=("a.txt", b"text", "text/plain")) for _ in range(3)]
        assert (made[0].size_bytes, made[0].mime_type) == (4, "text/plain")
        assert [file async for file in files.list(limit=2)] == made[::-1]
        assert await (await files.download(made[0].id)).read() == b"text"
        assert (await files.delete(made[0].id)).type == "file_deleted"
        with pytest.raises(anthropic.NotFoundError):
            await files.retrieve_metadata(made[0].id)


@pytest.mark.parametrize("fails", [True, False], ids=["the store fails", "the file was cut short"])
async def test_a_download_that_breaks_off_is_recorded_as_a_failure(proxy, monkeypatch, fails):
    async def read_half(name):
        yield b"ha"
        if fails:
            raise StoreError("the bucket went away")

    file, ended = (await upload(proxy, b"half", "a.txt", DATA)).json, []
    monkeypatch.setattr(proxy.gateway.state.files.blobs, "read", read_half)
    proxy.gateway.observers.append(lambda _, record: ended.append((record.status, record.error.code)))
    with pytest.raises(aiohttp.ClientError):
        await proxy.get(f"/v1/files/{file['id']}/content")
    assert ended == [(503, "state_unavailable")]


async def test_a_name_is_only_text(proxy, stored, tmp_path):
    name = "../../é <b>.html"
    file = (await upload(proxy, b"<script>", name, DATA)).json
    assert file["filename"] == name
    assert stored() == [tmp_path / "files" / file["id"] / "content"]
    assert (await proxy.get(f"/v1/files/{file['id']}/content")).headers["Content-Type"] == "application/octet-stream"


async def test_a_file_is_its_keys_alone(start_proxy):
    proxy = await start_proxy(api_keys=KEYS)
    file_id = (await upload(proxy, b"secret", "a.txt", key=ANN)).json["id"]
    for method, path in (("GET", ""), ("GET", "/content"), ("DELETE", "")):
        assert (await proxy.request(method, f"/v1/files/{file_id}{path}", key=BOB)).status == 404
    assert (await proxy.get("/v1/files", key=BOB)).json["data"] == []
    named = [{"type": "file", "file": {"file_id": file_id}}]
    assert (await proxy.chat(named, key=BOB)).error["code"] == "file_not_found"
    assert (await proxy.chat(named, key=ANN)).status == 200


async def test_limits_are_named_and_leave_nothing_behind(start_proxy, stored):
    proxy = await start_proxy(files={"max_bytes": 100, "max_bytes_per_key": 150, "max_per_key": 2})
    first = (await upload(proxy, b"x" * 100)).json
    assert "files.max_bytes)" in (await upload(proxy, b"x" * 101)).error["message"]
    assert "files.max_bytes_per_key" in (await upload(proxy, b"x" * 51)).error["message"]
    assert (await upload(proxy, b"x")).status == 200
    assert "files.max_per_key" in (await upload(proxy, b"x")).error["message"]
    assert len(stored()) == 2
    await proxy.request("DELETE", f"/v1/files/{first['id']}")
    assert (await upload(proxy, b"x", fields={"purpose": "other"})).error["param"] == "purpose"
    assert (await upload(proxy, b"x" * 100)).status == 200


async def test_an_expired_file_is_hidden_and_then_removed(proxy, stored):
    fields = DATA | {"expires_after[anchor]": "created_at", "expires_after[seconds]": "3600"}
    file, files = (await upload(proxy, b"x", fields=fields)).json, proxy.gateway.state.files
    later = time.time() + 3601
    files.db.clock = lambda: later
    assert (await proxy.get(f"/v1/files/{file['id']}")).status == 404
    assert await files.db.read(due_rows) == []  # The clock may only have jumped.
    await files.db.write(lambda tx: tx.put("clock", [later, later]), "clock")
    await remove_due(files, await files.db.read(due_rows))
    assert not stored()
    assert await files.db.read(lambda tx: tx.names("due/") + tx.names("file/") + tx.names("storage/")) == []


async def test_an_id_works_in_chat_responses_and_messages(proxy, oci):
    image = (await upload(proxy, PNG, "dot.png", DATA)).json["id"]
    text = (await upload(proxy, b"Tides turn.", "note.txt", DATA, headers=ANTHROPIC)).json["id"]

    def source(kind, file_id):
        return {"type": kind, "source": {"type": "file", "file_id": file_id}}

    for path, field, parts in (
        ("chat/completions", "messages", [{"type": "file", "file": {"file_id": one}} for one in (image, text)]),
        ("responses", "input", [{"type": "input_image", "file_id": image}, {"type": "input_file", "file_id": text}]),
        ("messages", "messages", [source("image", image), source("document", text)]),
    ):
        body = {"model": LLAMA_VISION, field: [{"role": "user", "content": parts}]}
        assert (
            await proxy.post(f"/v1/{path}", body | {"max_tokens": 20} if path == "messages" else body)
        ).status == 200
        sent = json.dumps(oci.requests[-1].json)
        assert "Tides turn." in sent and f"data:image/png;base64,{base64.b64encode(PNG).decode()}" in sent
    body = {"model": LLAMA, "messages": [{"role": "user", "content": [source("document", text)]}]}
    assert (await proxy.post("/v1/messages/count_tokens", body)).status == 200
    await proxy.request("DELETE", f"/v1/files/{text}")
    assert "was deleted" in (await proxy.post("/v1/messages/count_tokens", body)).error["message"]
