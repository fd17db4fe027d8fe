"""The limits on a Responses request. What it brings in from the store is held to the same ones as its body."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import orjson

from oci_proxy.core import jsonio
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import BadRequest
from oci_proxy.gateway.bodies import LARGE_BYTES, LARGE_VALUES, bytes_held, reservation_of
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.settings import Limits
from oci_proxy.state.bounded_reads import too_many_bytes, too_many_values

T = TypeVar("T")
MAX_ECHO_BYTES = 8_000_000


def check_item_count(body: Json, limits: Limits) -> None:
    if type(items := body.get("input")) is list and len(items) > limits.input_items:
        problem = f"'input' holds more than {limits.input_items} items (limits.input_items)."
        raise BadRequest(problem, "input", "request_too_complex")


def check_echo_size(body: Json) -> None:
    """A response repeats its request's settings, and a stream does so several times."""
    if len(orjson.dumps([value for name, value in body.items() if name != "input"])) > MAX_ECHO_BYTES:
        problem = f"The fields other than 'input' take more than {MAX_ECHO_BYTES} bytes. Send long text in 'input'."
        raise BadRequest(problem, code="request_too_large")


async def load_stored(
    gateway: Gateway,
    caller: Caller,
    record: RequestRecord,
    load: Callable[[], Awaitable[T]],
    measure: Callable[[T], tuple[int, int]] = jsonio.measure,
) -> T:
    """Runs `load`, and reserves memory for its result. If it must wait for that, it loads again afterwards."""
    if not (loaded := await load()):
        return loaded
    values, text_bytes = await asyncio.to_thread(measure, loaded)
    limits, memory = gateway.settings.limits, reservation_of(gateway, caller, record)
    if text_bytes > limits.request_bytes:
        raise too_many_bytes(limits)
    if values > limits.json_values:
        raise too_many_values(limits)
    memory.is_large |= text_bytes > LARGE_BYTES or values > LARGE_VALUES
    if memory.try_resize(needed := memory.size + bytes_held(values, text_bytes)):
        return loaded
    del loaded
    await memory.resize(needed)
    return await load()


def measure_references(ids: list[str], items: Mapping[str, Json]) -> tuple[int, int]:
    """An item counts each time that it is named, since it is sent to OCI each time."""
    sizes = [(jsonio.measure(items[name]), times) for name, times in Counter(ids).items() if name in items]
    return sum(values * times for (values, _), times in sizes), sum(size * times for (_, size), times in sizes)
