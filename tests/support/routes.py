"""A good request for each route that calls OCI, for tests that walk the app's own table of routes."""

import io
import re

import aiohttp

from tests.support.batches import CHAT, lines, upload
from tests.support.proxy import GEMINI, GROK, LLAMA, until

MESSAGES = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20}
INPUT = {"model": "chat", "input": "Hello"}
# By method and path, without the prefix. A model called `chat` must be defined.
REQUESTS = {
    "POST /chat/completions": [MESSAGES | {"stream": True, "prompt_cache_key": "a"}, MESSAGES | {"model": LLAMA}],
    "POST /completions": [{"model": "chat", "prompt": ["One", "Two"]}],
    "POST /messages": [MESSAGES],
    "POST /responses": [
        INPUT,
        INPUT | {"background": True, "stream": True},
        INPUT | {"model": GROK, "tools": [{"type": "web_search"}]},
    ],
    "POST /audio/speech": [{"model": "xai.grok-tts", "input": "Hello", "voice": "alloy"}],
    "POST /audio/transcriptions": [{"model": GEMINI, "file": b"sound"}],
    "POST /audio/translations": [{"model": GEMINI, "file": b"sound"}],
    "GET /responses": [INPUT | {"type": "response.create"}],
    "POST /responses/compact": [INPUT],
    "POST /alpha/search": [{"model": GROK, "commands": {"search_query": [{"q": "tides"}]}}],
    "POST /embeddings": [{"model": "cohere.embed-v4.0", "input": "Hello", "dimensions": 256}],
    "POST /rerank": [{"model": "cohere.rerank-v4.0-fast", "query": "nut", "documents": ["nut"]}],
    "POST /moderations": [{"input": "Hello"}],
    "POST /batches": [MESSAGES],
    "POST /messages/batches": [MESSAGES],
    "POST /console/api/playground": [MESSAGES],
}
# The other routes that a key which is not an admin's can POST to.
CALLS_NO_MODEL = (
    r"POST /(messages/count_tokens|responses/input_tokens|responses/\{id\}/cancel|conversations.*|me/.*|auth/.*"
    r"|files|(messages/)?batches/\{id\}/cancel)"
)
PREFIXES = r"^(/api|/openai|/v1|/v2|/deployments/\{.*?\})+(?=/)"


def name_of(method, path):
    return f"{method} {re.sub(PREFIXES, '', path)}"


async def send(proxy, method, path, key):
    """The statuses of the route's good requests. A route that has none gets a made-up one, and returns none."""
    bodies = REQUESTS.get(name_of(method, path))
    if bodies is None:
        await proxy.request(method, re.sub(r"\{.*?\}", "x", path), key=key, json=INPUT if method == "POST" else None)
        return []
    if path.endswith("/batches"):
        return [await _in_a_batch(proxy, path, body, key) for body in bodies]
    ask = _over_socket if method == "GET" else _post
    return [await ask(proxy, re.sub(r"\{.*?\}", body.get("model", "x"), path), body, key) for body in bodies]


async def _post(proxy, path, body, key):
    if "file" not in body:
        return (await proxy.post(path, body, key=key)).status
    form = aiohttp.FormData({"model": body["model"]})
    form.add_field("file", io.BytesIO(body["file"]), filename="sound.mp3")
    return (await proxy.request("POST", path, data=form, key=key)).status


async def _in_a_batch(proxy, path, body, key):
    """The status of the line's first try. The batch is then cancelled, since it would wait a fault out."""
    statuses = []
    proxy.gateway.observers.append(lambda caller, record: caller.method == "BATCH" and statuses.append(record.status))
    if path.endswith("/messages/batches"):
        request = {"requests": [{"custom_id": "one", "params": body}]}
    else:
        request = {"input_file_id": (await upload(proxy, lines([body]), key=key)).json["id"], "endpoint": CHAT}
    batch = (await proxy.post(path, request, key=key)).json
    await until(lambda: statuses)
    await proxy.post(f"{path}/{batch['id']}/cancel", {}, key=key)
    await until(lambda: not proxy.gateway.unattended)
    return statuses[0]


async def _over_socket(proxy, path, body, key):
    async with proxy.http.ws_connect(proxy.url + path, headers={"Authorization": f"Bearer {key}"}) as socket:
        await socket.send_json(body)
        while (kind := (await socket.receive_json())["type"]) not in ("response.completed", "response.failed", "error"):
            pass
    return 200 if kind == "response.completed" else 500
