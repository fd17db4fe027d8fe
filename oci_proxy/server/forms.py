"""Reads a multipart form that holds one file, within the limits."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from oci_proxy.apis.audio import Upload
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.bodies import LARGE_BYTES, reservation_of
from oci_proxy.server.body import too_slow
from oci_proxy.server.context import CALLER, GATEWAY, RECORD

MAX_FIELDS = 256
MAX_FIELD_BYTES = 16 * 1024
COPIES = 5  # of each byte of the file: as it arrived, and in base64 in the request and in the call to OCI
_READ_BYTES = 256 * 1024

Form = dict[str, list[str]]


async def read_form(request: web.Request, max_file_bytes: int) -> tuple[Form, Upload | None]:
    """The fields that are not empty, by their names without brackets, and the one that is called `file`."""
    gateway = request.app[GATEWAY]
    limits, memory = gateway.settings.limits, reservation_of(gateway, request[CALLER], request[RECORD])
    limit = min(max_file_bytes, limits.request_bytes)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if request.content_type != "multipart/form-data" or encoding != "identity":
        raise ProxyError(415, "The request must be multipart/form-data, not compressed.", code="unsupported_encoding")
    if (length := request.content_length or limit) > limit + MAX_FIELDS * MAX_FIELD_BYTES:
        raise _too_large("file", limit)
    await memory.resize(COPIES * length)
    memory.is_large = length > LARGE_BYTES
    try:
        with refusing_flawed_form():
            async with asyncio.timeout(limits.client_send_timeout):
                return await _read_parts(request, limit)
    except TimeoutError:
        raise too_slow(limits) from None


async def _read_parts(request: web.Request, limit: int) -> tuple[Form, Upload | None]:
    form: Form = {}
    file = None
    async for part in form_parts(request):
        if (name := _plain_name(part)) == "file":
            content = await read_field(part, name, limit)
            file = Upload(part.filename or "", part.headers.get("Content-Type", ""), content)
        elif value := (await read_field(part, name, MAX_FIELD_BYTES)).decode().strip():
            form.setdefault(name, []).append(value)
    return form, file


@contextmanager
def refusing_flawed_form() -> Iterator[None]:
    try:
        yield
    # aiohttp reports some flaws of a form with an assertion.
    except (web.RequestPayloadError, HttpProcessingError, ValueError, AssertionError, RuntimeError):
        raise BadRequest("The request body is not a valid multipart form with its text in UTF-8.") from None


async def form_parts(request: web.Request) -> AsyncIterator[BodyPartReader]:
    """The parts of a flat form that has at most `MAX_FIELDS`, and at most one `file`."""
    reader, has_file = await request.multipart(), False
    for _ in range(MAX_FIELDS + 1):
        part = await reader.next()
        if part is None:
            return
        if not isinstance(part, BodyPartReader):
            raise BadRequest("The form holds another form.")
        if _plain_name(part) == "file":
            if has_file:
                raise BadRequest("'file' may be sent only once.", "file")
            has_file = True
        yield part
    raise BadRequest(f"The form has more than {MAX_FIELDS} fields.", code="request_too_complex")


def _plain_name(part: BodyPartReader) -> str:
    return (part.name or "").partition("[")[0]


async def read_field(part: BodyPartReader, name: str, limit: int) -> bytearray:
    data = bytearray()
    while not part.at_eof():
        data += await part.read_chunk(_READ_BYTES)
        if len(data) > limit:
            raise _too_large(name, limit)
    return data


def _too_large(name: str, limit: int) -> ProxyError:
    return ProxyError(413, f"{name[:80]!a} is larger than {limit} bytes.", code="request_too_large")
