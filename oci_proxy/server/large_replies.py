"""Large whole replies. Each is written in slices, and counts against `limits.memory_bytes` until it has been read."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import cast

import orjson
from aiohttp import web

from oci_proxy.core.conversation import Json
from oci_proxy.core.jsonio import SLICE_BYTES
from oci_proxy.gateway.bodies import LARGE_BYTES
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.replies import json_response, reply_headers


async def send_whole(request: web.Request, whole: web.Response) -> web.StreamResponse:
    """For a request that is settled, so the reply gets a reservation of its own."""
    body = cast(bytes, whole.body)
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    memory = request.app[GATEWAY].memory.reservation(request[CALLER].owner)
    memory.correct(len(body))
    try:
        with suppress(ConnectionError):
            await _write(request, response, [body])
    finally:
        memory.release()
    return response


async def send_list(request: web.Request, body: Json) -> web.StreamResponse:
    """A list of stored items, for which the request has reserved memory. A large one is encoded item by item."""
    record = request[RECORD]
    if not record.memory or record.memory.size <= LARGE_BYTES:
        return json_response(body)
    response = web.StreamResponse(headers={"Content-Type": "application/json"} | reply_headers(record))
    await _write(request, response, _list_parts(body))
    return response


def _list_parts(body: Json) -> Iterator[bytes]:
    part = bytearray(orjson.dumps({name: value for name, value in body.items() if name != "data"})[:-1] + b',"data":[')
    for place, item in enumerate(body["data"]):
        part += b"," if place else b""
        encoded = orjson.dumps(item)
        if len(part) + len(encoded) > SLICE_BYTES:
            yield from (bytes(part), encoded)
            part.clear()
        else:
            part += encoded
    yield bytes(part) + b"]}"


async def _write(request: web.Request, response: web.StreamResponse, parts: Iterable[bytes]) -> None:
    await response.prepare(request)
    for part in parts if request.method != "HEAD" else ():
        for start in range(0, len(part), SLICE_BYTES):
            await response.write(memoryview(part)[start : start + SLICE_BYTES])
            await asyncio.sleep(0)  # A write waits only for a slow client.
    await response.write_eof()
