"""No route shows or changes what another key has stored. The routes come from the app's own table."""

import json
import re

import pytest

from tests.support.proxy import LLAMA, until

OWNER, OTHER = "sk-owner", "sk-other"
SECRET = "walrus"


@pytest.fixture
def transport():
    return "asyncio"


async def store_one_of_each(proxy):
    """Returns the path at which the owner reads each thing, by its id."""

    async def make(path, body):
        made = (await proxy.post(path, body, key=OWNER)).json["id"]
        return {made: f"{path}/{made}"}

    chat = {"model": LLAMA, "messages": [{"role": "user", "content": SECRET}], "max_tokens": 50}
    line = {"custom_id": SECRET, "method": "POST", "url": "/v1/chat/completions", "body": chat}
    upload = ("in.jsonl", json.dumps(line).encode())
    file = await proxy.openai.with_options(api_key=OWNER).files.create(file=upload, purpose="batch")
    places = {file.id: f"/v1/files/{file.id}"}
    places |= await make("/v1/responses", {"model": LLAMA, "input": SECRET})
    places |= await make("/v1/responses", {"model": LLAMA, "input": SECRET, "background": True})
    places |= await make("/v1/conversations", {"items": [{"id": "msg_1", "role": "user", "content": SECRET}]})
    places |= await make("/v1/batches", {"input_file_id": file.id, "endpoint": line["url"], "completion_window": "24h"})
    places |= await make("/v1/messages/batches", {"requests": [{"custom_id": SECRET, "params": chat}]})
    return places


async def test_a_teammate_reaches_none_of_a_keys_data_on_any_route(start_proxy, oci):
    keys = [{"name": "owner", "key": OWNER, "team": "lab"}, {"name": "other", "key": OTHER, "team": "lab"}]
    proxy = await start_proxy(teams=[{"name": "lab"}], api_keys=keys, allow_unlisted_models=False)
    places = await store_one_of_each(proxy)
    await until(lambda: len(oci.requests) == 4)
    routes = {(route.method, route.resource.canonical) for route in proxy.app.router.routes()}
    routes = sorted(one for one in routes if one[0] != "HEAD" and not one[1].startswith(("/api/", "/openai/")))
    assert ("DELETE", "/v1/files/{id}") in routes

    for method, pattern in routes:
        for made in places if "{" in pattern else [None]:
            path = re.sub(r"\{\w+\}", "msg_1", re.sub(r"\{\w+\}", made or "", pattern, count=1))
            body = {"json": {"metadata": {}, "items": [{"role": "user", "content": "x"}]}} if method == "POST" else {}
            reply = await proxy.request(method, path, key=OTHER, allow_redirects=False, **body)
            assert SECRET.encode() not in reply.body, (method, path)
            assert reply.status >= 400 if made else not any(one.encode() in reply.body for one in places), path

    for made in places:
        content = [{"type": "input_file", "file_id": made}]
        for path, body in (
            ("/v1/responses", {"model": LLAMA, "input": "x", "previous_response_id": made}),
            ("/v1/responses", {"model": LLAMA, "input": "x", "conversation": made}),
            ("/v1/responses", {"model": LLAMA, "input": [{"role": "user", "content": content}]}),
            ("/v1/batches", {"input_file_id": made, "endpoint": "/v1/chat/completions", "completion_window": "24h"}),
        ):
            assert (await proxy.post(path, body, key=OTHER)).status in (400, 404), body
    assert len(oci.requests) == 4
    assert {(await proxy.get(path, key=OWNER)).status for path in places.values()} == {200}
