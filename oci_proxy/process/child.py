"""The program that the supervisor runs for each worker.

The supervisor's first message is `start`. Then come `reload`, `refused` (a reload was), `ping`, `drain` and `hurry`,
which ends the drain. Each is answered with None, or with what went wrong.
"""

import asyncio
import pickle
import shutil
import signal
import socket
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import structlog

from oci_proxy.core.errors import ConfigError
from oci_proxy.ipc.channel import Answers, Channel
from oci_proxy.process.checks import why_refused
from oci_proxy.process.worker import Worker
from oci_proxy.telemetry.logs import configure_logging


async def main(folder: Path, slot: int, channel_end: socket.socket, listeners: list[socket.socket]) -> None:
    stopping, hurry = asyncio.Event(), asyncio.Event()
    # systemd and operators may signal a worker directly.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    channel = Channel(*await asyncio.open_connection(sock=channel_end))
    _, pickled = await channel.receive()
    settings = pickle.loads(bytes.fromhex(pickled))
    with closing(channel), closing(configure_logging(settings)):
        worker = Worker(listeners, folder, slot)
        try:
            await worker.start(settings)
        except ConfigError as error:
            channel.send(str(error))
            return
        channel.send(None)
        answers: Answers = {
            "reload": partial(_reload, worker),
            "refused": lambda _: worker.note_refused_reload(),
            "ping": lambda _: None,
            "drain": lambda _: stopping.set(),
            "hurry": lambda _: hurry.set(),
        }
        serving = asyncio.create_task(channel.serve(answers))
        serving.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        await worker.stop(hurry)
        if serving.done():
            structlog.get_logger().warning("supervisor_gone", worker=slot)
            shutil.rmtree(folder, ignore_errors=True)


async def _reload(worker: Worker, pickled: str) -> str | None:
    try:
        await worker.reload(pickle.loads(bytes.fromhex(pickled)))
    except Exception as error:
        return why_refused(error)
    return None


if __name__ == "__main__":
    for number in (signal.SIGHUP, signal.SIGINT):  # The supervisor acts on these.
        signal.signal(number, signal.SIG_IGN)
    own_end, *shared = (socket.socket(fileno=int(text)) for text in sys.argv[3:])
    with suppress(EOFError):
        asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), own_end, shared))
