"""`oci-proxy`, with a timer on its event loop that logs each time that the loop was held up."""

import asyncio
import json
import os
import runpy
import time
from unittest.mock import patch

from oci_proxy.process.worker import Worker
from oci_proxy.settings import Settings

INTERVAL = 0.01
REPORTED = 0.015


def _beat(before: float) -> None:
    """All threads count, since one that holds the interpreter holds the loop too. Time off the CPU does not."""
    now = time.process_time()
    if now - before > REPORTED:
        os.write(1, json.dumps({"event": "stall", "cpu": now - before}).encode() + b"\n")
    asyncio.get_running_loop().call_later(INTERVAL, _beat, now)


def main() -> None:
    start = Worker.start

    async def start_with_timer(worker: Worker, settings: Settings) -> None:
        await start(worker, settings)
        _beat(time.process_time())

    with patch.object(Worker, "start", start_with_timer):
        runpy.run_module("oci_proxy", run_name="__main__")


if __name__ == "__main__":
    main()
