"""Streams large bodies to and from the disk, so that their size costs no memory."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from urllib.parse import quote

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from oci_proxy.core.bulk import StoredFile
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.bodies import reservation_of
from oci_proxy.gateway.pipeline import settle
from oci_proxy.server.context import CALLER, GATEWAY, RECORD
from oci_proxy.server.forms import MAX_FIELD_BYTES, form_parts, read_field, refusing_flawed_form
from oci_proxy.server.replies import reply_headers
from oci_proxy.state.blobs import PIECE_BYTES, Spool
from oci_proxy.state.files import content_of
from oci_proxy.state.store import StoreError

T = TypeVar("T")
BUFFER_BYTES = 3 * PIECE_BYTES


@dataclass(slots=True)
class FileForm:
    """A form whose file has gone to a spool."""

    fields: dict[str, str] = field(default_factory=dict)
    filename: str | None = None
    media_type: str = ""


async def receive_body(request: web.Request, spool: Spool, limit: int, setting: str) -> None:
    await _begin(request, limit, setting, 0)
    try:
        await _receive(request, partial(request.content.read, PIECE_BYTES), spool, limit, setting)
    except (web.RequestPayloadError, HttpProcessingError):
        raise BadRequest("The request body is damaged.") from None


async def receive_form(request: web.Request, spool: Spool) -> FileForm:
    if request.content_type != "multipart/form-data":
        raise ProxyError(415, "The request must be multipart/form-data.", code="unsupported_encoding")
    limit = request.app[GATEWAY].settings.files.max_bytes
    await _begin(request, limit, "files.max_bytes", MAX_FIELD_BYTES)
    with refusing_flawed_form():
        return await _receive_parts(request, spool, limit)


async def _begin(request: web.Request, limit: int, setting: str, framing: int) -> None:
    """Refuses what cannot be kept before any of it is read."""
    gateway, caller = request.app[GATEWAY], request[CALLER]
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise ProxyError(415, "The request must not be compressed.", code="unsupported_encoding")
    if (size := max((request.content_length or 0) - framing, 0)) > limit:
        raise _too_large(limit, setting)
    await gateway.state.files.check_room(caller.owner, size)
    await reservation_of(gateway, caller, request[RECORD]).resize(BUFFER_BYTES)


async def _receive_parts(request: web.Request, spool: Spool, limit: int) -> FileForm:
    form, parts = FileForm(), form_parts(request)
    while part := await _in_time(request, anext(parts, None)):
        if (name := part.name or "") == "file":
            form.filename, form.media_type = part.filename or "", part.headers.get("Content-Type", "")
            await _receive(request, partial(_next_piece, part), spool, limit, "files.max_bytes")
        else:
            form.fields[name] = (await _in_time(request, read_field(part, name, MAX_FIELD_BYTES))).decode().strip()
    return form


async def _next_piece(part: BodyPartReader) -> bytes:
    while not part.at_eof():
        if piece := await part.read_chunk(PIECE_BYTES):
            return piece
    return b""


async def _receive(
    request: web.Request, read: Callable[[], Awaitable[bytes]], spool: Spool, limit: int, setting: str
) -> None:
    while piece := await _in_time(request, read()):
        if spool.size + len(piece) > limit:
            raise _too_large(limit, setting)
        await spool.write(piece)


async def _in_time(request: web.Request, reading: Awaitable[T]) -> T:
    """The limit is on each piece, since a large file may rightly take long."""
    patience = request.app[GATEWAY].settings.limits.client_send_timeout
    try:
        async with asyncio.timeout(patience):
            return await reading
    except TimeoutError:
        problem = f"The upload stalled for {patience:g} s (limits.client_send_timeout)."
        raise ProxyError(408, problem, code="request_timeout") from None


def _too_large(limit: int, setting: str) -> ProxyError:
    return ProxyError(413, f"The upload is larger than {limit} bytes ({setting}).", code="request_too_large")


async def send_file(request: web.Request, file: StoredFile) -> web.StreamResponse:
    """It is always a download, so that no upload can run as a page of this origin."""
    gateway, record = request.app[GATEWAY], request[RECORD]
    await reservation_of(gateway, request[CALLER], record).resize(BUFFER_BYTES)
    pieces = gateway.state.files.blobs.read(content_of(file.id))
    first = await anext(pieces, b"")  # A failure up to here still gets its status.
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    response = web.StreamResponse(headers=headers | reply_headers(record))
    await response.prepare(request)
    if request.method != "HEAD":
        await response.write(first)
        unsent = file.size - len(first)
        try:
            async for piece in pieces:
                await response.write(piece)
                unsent -= len(piece)
            if unsent > 0:
                raise StoreError("it holds only a part of this file")
        except StoreError as error:
            # The 200 has been sent, so the client learns of it from a body that is shorter than its length.
            record.fail(error, expose_internals=False)
            settle(gateway, request[CALLER], record)
            if request.transport:
                request.transport.abort()
    return response
