"""The program that the supervisor runs for each worker.

Its first message is the settings. Later ones are new settings or None, a check that it is alive; each is answered
with None or with what went wrong. SIGTERM drains it, and SIGUSR1 ends the drain.
"""

import asyncio
import shutil
import signal
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path

import structlog

from oci_proxy.core.errors import ConfigError
from oci_proxy.process.channel import Channel
from oci_proxy.process.checks import why_refused
from oci_proxy.process.worker import Worker
from oci_proxy.telemetry.logs import configure_logging


async def main(folder: Path, slot: int, channel_end: socket.socket, listeners: list[socket.socket]) -> None:
    stopping, hurry = asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, hurry.set)
    channel = await Channel.open(channel_end)
    settings = await channel.receive()
    with closing(channel.writer), closing(configure_logging(settings)):
        worker = Worker(listeners, folder, slot)
        try:
            await worker.start(settings)
        except ConfigError as error:
            channel.send(str(error))
            return
        channel.send(None)
        obeying = asyncio.create_task(_obey(channel, worker))
        obeying.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        await worker.stop(hurry)
        if obeying.done():
            structlog.get_logger().warning("supervisor_gone", worker=slot)
            shutil.rmtree(folder, ignore_errors=True)


async def _obey(channel: Channel, worker: Worker) -> None:
    """Returns when the supervisor has gone."""
    with suppress(EOFError):
        while True:
            problem = None
            if settings := await channel.receive():
                try:
                    await worker.reload(settings)
                except Exception as error:
                    problem = why_refused(error)
            channel.send(problem)


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGINT):  # these are for the supervisor to act on
        signal.signal(number, signal.SIG_IGN)
    own_end, *shared = (socket.socket(fileno=int(text)) for text in sys.argv[3:])
    with suppress(EOFError):
        asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), own_end, shared))
