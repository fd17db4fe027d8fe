"""Puts the content of uploaded files into a request that names them."""

import base64

from oci_proxy.core.bulk import STORED_FILE, StoredFile
from oci_proxy.core.conversation import Media
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.core.media_types import kind_of_type
from oci_proxy.gateway.bodies import LARGE_BYTES
from oci_proxy.gateway.offload import offload
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.settings import Limits
from oci_proxy.state.blobs import read_whole
from oci_proxy.state.files import FileStore, content_of

COPIES = 5  # of each byte: as it was read, and in base64 in the request and in the call to OCI
MAX_FILES = 500


async def fill_in(files: FileStore, owner: str, record: RequestRecord, attached: list[Media], limits: Limits) -> None:
    """Together they are held to the limit on a body. A file counts each time that it is named."""
    named = [(media, media.url.removeprefix(STORED_FILE)) for media in attached if media.url.startswith(STORED_FILE)]
    if not named:
        return
    if len(named) > MAX_FILES:
        raise BadRequest(f"A request may name {MAX_FILES} files.", code="request_too_complex")
    found = {file_id: await _find(files, owner, file_id) for file_id in {file_id for _, file_id in named}}
    size = sum(found[file_id].size for _, file_id in named)
    if size * 4 // 3 > limits.request_bytes:
        problem = f"In base64, the request's files take more than {limits.request_bytes} bytes (limits.request_bytes)."
        raise ProxyError(413, problem, code="request_too_large")
    if record.memory:
        await record.memory.add(COPIES * size)
        record.memory.is_large |= size > LARGE_BYTES
    urls = {}
    for file in found.values():
        urls[file.id] = await offload(record, _data_url, file, await read_whole(files.blobs, content_of(file.id)))
    for media, file_id in named:
        media.url = urls[file_id]
        media.kind = kind_of_type(found[file_id].media_type) or media.kind


async def _find(files: FileStore, owner: str, file_id: str) -> StoredFile:
    if file := await files.find(owner, file_id):
        return file
    raise BadRequest(why_missing(file_id), "file_id", "file_not_found")


def why_missing(file_id: str) -> str:
    return f"File {file_id[:80]!a} was not found: it has expired, was deleted, or belongs to another key."


def _data_url(file: StoredFile, content: bytes) -> str:
    return f"data:{file.media_type};base64,{base64.b64encode(content).decode()}"
