"""Counts what is held of a generated reply against `limits.memory_bytes`."""

from oci_proxy.core.errors import reply_too_large
from oci_proxy.formats.collector import Collector
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.settings import Limits

COUNT_EVERY_BYTES = 64 * 1024  # of OCI's reply, so a shorter one is never counted


def count_reply(
    record: RequestRecord, collector: Collector, received: int, counted: int, limits: Limits, is_stream: bool
) -> int:
    """Replaces `counted` in the reservation with what one call holds by now, and returns that.

    An answer that is being paid for never waits. If it takes more than was free, new requests do.
    """
    held = collector.held_bytes
    if not is_stream:
        held += received
    elif copies := _copies_of_stream(record):
        if collector.characters > limits.reply_bytes:
            raise reply_too_large(limits.reply_bytes)
        # A string takes its characters, and about half of what OCI sends around them.
        held += copies * (received + collector.characters) // 2
    if record.memory and not record.is_settled:
        record.memory.correct(record.memory.size + held - counted)
    return held


def _copies_of_stream(record: RequestRecord) -> int:
    # The filters for an output schema and for hosted tools may hold events back.
    is_filtered = any(one.output or one.hosted for one in record.conversations[:1])
    if record.cache == "miss" or is_filtered:
        return 2  # An event is as large again as its string.
    return int(record.keeps_reply or record.answer is not None)
