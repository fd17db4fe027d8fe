"""All that runs while there is no batch: a look into the store every few seconds, for work that others have left."""

import asyncio
from contextlib import suppress

import structlog

from oci_proxy.gateway.service import Gateway
from oci_proxy.state.batches import OPEN, due_rows
from oci_proxy.state.store import StoreError

FIRST_LOOK, IDLE_INTERVAL = 1, 5


async def watch(gateway: Gateway, wake: asyncio.Event) -> None:
    """Runs until it is cancelled. Set `wake` when this worker has added or changed a batch."""
    interval = FIRST_LOOK
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(wake.wait(), interval)
        wake.clear()
        interval = IDLE_INTERVAL
        try:
            if await gateway.state.files.db.read(lambda tx: tx.names(OPEN, limit=1) or due_rows(tx)):
                from oci_proxy.gateway.batches.scheduler import Scheduler

                await Scheduler(gateway, wake).run_until_idle()
        except StoreError:
            pass  # The executor has logged it.
        except Exception:
            structlog.get_logger().exception("batches_not_scheduled")
