"""Reads the replies that are not streams: OCI's errors, and whole JSON documents."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import UpstreamError, bad_reply, reply_too_large
from oci_proxy.formats.errors import SHAPE_ERRORS, raise_if_error, read_error
from oci_proxy.upstream.transport import Reply

T = TypeVar("T")
ERROR_BODY_BYTES = 64 * 1024
ERROR_BODY_WAIT = 2
LARGE_REPLY_BYTES = 512 * 1024  # A larger one is decoded in a thread, since a fan-out's replies arrive together.


async def require_success(reply: Reply) -> Reply:
    if reply.status == 200:
        return reply
    data = bytearray()
    try:
        with suppress(UpstreamError, TimeoutError):  # the status says enough
            async with asyncio.timeout(ERROR_BODY_WAIT):
                while len(data) < ERROR_BODY_BYTES and (chunk := await reply.read()):
                    data += chunk
    finally:
        reply.close()
    raise read_error(reply.status, bytes(data[:ERROR_BODY_BYTES]), reply.headers, time.time())


async def read_bytes(reply: Reply, limit: int) -> bytearray:
    data = bytearray()
    try:
        while chunk := await reply.read():
            data += chunk
            if len(data) > limit:
                raise reply_too_large(limit)
    finally:
        reply.close()
    return data


async def read_whole(
    reply: Reply, decode: Callable[[Json], T], limit: int, offload: Callable[..., Awaitable[T]] = asyncio.to_thread
) -> T:
    data = await read_bytes(reply, limit)
    return await offload(_decode, data, decode) if len(data) > LARGE_REPLY_BYTES else _decode(data, decode)


def _decode(data: bytearray, decode: Callable[[Json], T]) -> T:
    try:
        document = jsonio.loads(data)
        raise_if_error(document)
        return decode(document)
    except SHAPE_ERRORS:
        raise bad_reply("has an unknown shape") from None
