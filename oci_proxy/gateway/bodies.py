"""Parses a request's body within the limits, and keeps its reservation in step with the memory that it takes."""

import orjson

from oci_proxy.core import json_size, jsonio, long_strings
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import BadRequest, ProxyError
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.fanout import CALLS_AT_ONCE
from oci_proxy.gateway.memory import Reservation
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Limits

LARGE_BYTES = 1024 * 1024
LARGE_VALUES = 20_000
LARGE_REFERENCES = 4  # Each reference in a schema can double what is inlined.
COPIES = 3  # of each byte, until the body is measured: as it arrived, parsed, and as it is sent on
WIDE_COPIES = 3  # more, since one character outside ASCII can make every other in its string take four bytes
BYTES_PER_VALUE = 300  # parsed, and again in the neutral request and in OCI's format


def reservation_of(gateway: Gateway, caller: Caller, record: RequestRecord) -> Reservation:
    if record.memory is None:
        record.memory = gateway.memory.reservation(caller.owner)
    return record.memory


async def parse_body(gateway: Gateway, caller: Caller, record: RequestRecord, data: bytes | bytearray) -> Json:
    """The body as a JSON object. It may wait for memory. A large bytearray is emptied, to free it at once."""
    limits, memory = gateway.settings.limits, reservation_of(gateway, caller, record)
    if len(data) <= LARGE_BYTES and len(data) <= limits.text_bytes:
        body, values = jsonio.parse_request(data, limits.json_depth)
        if values > limits.json_values:
            raise _too_many_values(limits)
        memory.is_large = values > LARGE_VALUES or len(data) > LARGE_BYTES // 2  # Its strings may hold JSON.
        if not memory.try_resize(needed := COPIES * len(data) + BYTES_PER_VALUE * values):
            del body  # Only the text is kept while it waits.
            await memory.resize(needed)
            body, _ = jsonio.parse_request(data, limits.json_depth)
        return body
    memory.is_large = True
    needed, values = await memory.offload(_estimate, data, limits)
    if needed > memory.size:
        await memory.resize(needed)
    body = await memory.offload(long_strings.parse_request, data, limits.json_depth)
    _, text_bytes = await memory.offload(jsonio.measure, body)
    memory.correct(bytes_held(values, max(text_bytes, len(data))))
    if isinstance(data, bytearray):
        data.clear()
    return body


async def reserve_work(memory: Reservation, conversations: list[Conversation]) -> None:
    """Allows for what makes a request more work than its body shows: references in schemas, and a fan-out."""
    first = conversations[0]
    if (first.tools or first.output) and not memory.is_large:
        schemas = [first.output and first.output.schema, *[tool.parameters for tool in first.tools]]
        memory.is_large = orjson.dumps(schemas).count(b'"$ref"') > LARGE_REFERENCES
    if (calls := len(conversations) * first.options.get("n", 1)) > 1:
        # Half of what a request holds is its call to OCI.
        await memory.add((min(calls, CALLS_AT_ONCE) - 1) * memory.size // 2)


def bytes_held(values: int, text_bytes: int) -> int:
    """What a request takes for parsed content of this size, from being decoded to being sent."""
    return 2 * text_bytes + BYTES_PER_VALUE * values


def _estimate(data: bytes | bytearray, limits: Limits) -> tuple[int, int]:
    """The memory that the body needs, and its values. Each takes many times the bytes that it does as text."""
    values = json_size.count_values(data, limits.json_values)
    if values > limits.json_values:
        raise _too_many_values(limits)
    if len(data) > limits.text_bytes and json_size.text_bytes(data) > limits.text_bytes:
        problem = f"The request body holds more than {limits.text_bytes} bytes of text (limits.text_bytes)."
        raise ProxyError(413, problem, code="request_too_large")
    wide_bytes = min(len(data), limits.text_bytes) if json_size.may_be_wide(data) else 0
    return COPIES * len(data) + WIDE_COPIES * wide_bytes + BYTES_PER_VALUE * values, values


def _too_many_values(limits: Limits) -> BadRequest:
    problem = f"The request body holds more than {limits.json_values} values (limits.json_values)."
    return BadRequest(problem, code="request_too_complex")
