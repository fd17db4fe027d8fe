"""Checks a batch's requests, and divides them into parts that can be read and run on their own."""

import asyncio
import hashlib
import io
from collections.abc import Iterator
from typing import Any

import orjson

from oci_proxy.apis.batches.lines import Line, json_lines, read_line
from oci_proxy.apis.batches.shapes import MAX_LINES, batch_error
from oci_proxy.core.bulk import Batch
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.gateway.bodies import COPIES, WIDE_COPIES
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import change_batch
from oci_proxy.state.blobs import Blobs, read_whole
from oci_proxy.state.files import content_of

PART_LINES = 250
PART_BYTES = 1024 * 1024
INLINE_BYTES = 256 * 1024  # A larger body is stored apart, and read only once there is memory for it.
MAX_ERRORS = 100

Entries = Iterator[tuple[int, Any]]


def body_blob(batch: Batch, part: int, index: int) -> str:
    return f"{batch.id}/body-{part}-{index}"


async def read_part(blobs: Blobs, batch: Batch, part: int) -> list[tuple[Line, int]]:
    """Each line with the size of its body, which is empty if it is stored apart."""
    rows = (await read_whole(blobs, f"{batch.id}/input-{part}")).split(b"\n")
    heads = map(orjson.loads, rows[::2])
    return [(Line(custom_id, body), size) for (custom_id, size), body in zip(heads, rows[1::2], strict=True)]


async def validate(gateway: Gateway, batch: Batch) -> None:
    """Takes one of OpenAI's batches from `validating` to `in_progress`, or stops it."""
    files = gateway.state.files
    if not await files.find(batch.owner, batch.input_file_id):
        errors = [batch_error(BadRequest("The input file was deleted.", "input_file_id", "file_not_found"))]
    else:
        with files.spool() as spool:
            await spool.copy(files.blobs, content_of(batch.input_file_id))
            errors = await divide(gateway, batch, json_lines(spool.file, gateway.settings.limits))

    def note(current: Batch, now: float) -> None:
        if errors:
            current.halt("failed", now, errors)
        elif current.status == "validating":
            current.total, current.parts, current.open_parts = batch.total, batch.parts, batch.open_parts
            current.in_progress_at = int(now)

    await change_batch(files, batch, note)


async def divide(gateway: Gateway, batch: Batch, entries: Entries) -> list[Json]:
    """Stores the parts and notes them in `batch`, or returns what is wrong. A repeat stores the same bytes."""
    checker = _Checker(entries, batch)
    memory = gateway.memory.reservation(batch.owner)
    try:
        while True:
            await memory.resize(COPIES * PART_BYTES)
            lines = await asyncio.to_thread(checker.next_part)
            memory.correct((COPIES + WIDE_COPIES) * sum(len(line.body) for line in lines))
            if not lines:
                break
            await _store_part(gateway.state.files.blobs, batch, lines)
            batch.total, batch.parts = batch.total + len(lines), batch.parts + 1
    finally:
        memory.release()
    batch.open_parts = list(range(batch.parts))
    if not (batch.total or checker.errors):
        return [batch_error(BadRequest("The batch holds no requests.", code="empty_file"))]
    return checker.errors


async def _store_part(blobs: Blobs, batch: Batch, lines: list[Line]) -> None:
    rows = []
    for index, line in enumerate(lines):
        if is_apart := len(line.body) > INLINE_BYTES:
            await blobs.put(body_blob(batch, batch.parts, index), io.BytesIO(line.body))
        rows += [orjson.dumps([line.custom_id, len(line.body)]), b"" if is_apart else line.body]
    await blobs.put(f"{batch.id}/input-{batch.parts}", io.BytesIO(b"\n".join(rows)))


class _Checker:
    """Reads in a thread. After a bad line it only looks for more of them."""

    def __init__(self, entries: Entries, batch: Batch) -> None:
        self.errors: list[Json] = []
        self._entries, self._endpoint = entries, batch.endpoint
        self._place = "requests[{}]" if batch.is_anthropic else "line {}"
        self._seen: dict[bytes, int] = {}  # by digest, since ids may be long

    def next_part(self) -> list[Line]:
        lines: list[Line] = []
        size = 0
        for number, entry in self._entries:
            try:
                line = self._check(number, entry)
            except BadRequest as error:
                self.errors.append(batch_error(error, number))
                if len(self.errors) == MAX_ERRORS or len(self._seen) >= MAX_LINES:
                    break
            if not self.errors:
                lines.append(line)
                size += len(line.body)
                if len(lines) == PART_LINES or size >= PART_BYTES:
                    break
        return [] if self.errors else lines

    def _check(self, number: int, entry: Any) -> Line:
        if len(self._seen) >= MAX_LINES:
            raise BadRequest(f"A batch may hold {MAX_LINES} requests.", code="too_many_tasks")
        line = read_line(entry, self._endpoint)
        digest = hashlib.blake2b(line.custom_id.encode(), digest_size=16).digest()
        if digest in self._seen:
            problem = f"'custom_id' is the same as in {self._place.format(self._seen[digest])}."
            raise BadRequest(problem, "custom_id", "duplicate_custom_id")
        self._seen[digest] = number
        return line
