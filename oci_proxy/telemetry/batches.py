"""The open batches of all replicas, for a scrape."""

from collections import Counter

from oci_proxy.core.conversation import Json
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import open_batches
from oci_proxy.state.store import StoreError


async def read_batches(gateway: Gateway) -> Json:
    """By gauge, the label values and the value of each series. There are none while the store is down."""
    try:
        batches = [] if gateway.state.problem else await gateway.state.files.db.read(open_batches)
    except StoreError:
        batches = []
    statuses = Counter((batch.key_name, batch.status) for batch in batches)
    lines: Counter[tuple[str, str]] = Counter()
    for batch in batches:
        ended = {outcome: batch.count(outcome) for outcome in ("succeeded", "errored", "unrun")}
        for state, count in (ended | {"waiting": batch.total - sum(ended.values())}).items():
            lines[batch.key_name, state] += count
    return {"batches_open": statuses, "batch_lines": lines}
