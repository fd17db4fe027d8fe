"""Reads stored items only up to the limits on a request, since parsed JSON can take twenty times its bytes."""

from collections.abc import Iterator, Mapping
from typing import Any

from oci_proxy.core import jsonio
from oci_proxy.core.errors import BadRequest
from oci_proxy.settings import Limits
from oci_proxy.state.store import Transaction

BATCH_BYTES = 512 * 1024


def get_within(tx: Transaction, sizes: Mapping[str, int], limits: Limits) -> dict[str, Any]:
    """Like `get_many`, for rows whose sizes are known. It raises at the first batch that passes a limit."""
    if sum(sizes.values()) > limits.request_bytes:
        raise too_many_bytes(limits)
    rows: dict[str, Any] = {}
    values = 0
    for names in _batches(sizes):
        batch = tx.get_many(names)
        if (values := values + jsonio.count_values(batch) - len(batch)) > limits.json_values:
            raise too_many_values(limits)
        rows |= batch
    return rows


def too_many_bytes(limits: Limits) -> BadRequest:
    return _too_much(f"{limits.request_bytes} bytes (limits.request_bytes)")


def too_many_values(limits: Limits) -> BadRequest:
    return _too_much(f"{limits.json_values} values (limits.json_values)")


def _too_much(limit: str) -> BadRequest:
    return BadRequest(f"The stored items that this request uses hold more than {limit}.", code="request_too_large")


def _batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    room = BATCH_BYTES
    for name, size in sizes.items():
        if batch and size > room:
            yield batch
            batch, room = [], BATCH_BYTES
        batch.append(name)
        room -= size
    yield batch
