"""Lets a worker ask every worker, itself included, over sockets in a folder that only they can read."""

import asyncio
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from oci_proxy.ipc.channel import Answers, Channel

ANSWER_WAIT = 2


class Peers:
    """The workers that share a folder. They need no supervisor, so any process manager can run them."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder  # None for a lone process
        self.answers: Answers = {}
        self._own = folder / f"{os.getpid()}.sock" if folder else None
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        if self._own:
            self._server = await asyncio.start_unix_server(lambda *ends: Channel(*ends).serve(self.answers), self._own)

    def close(self) -> None:
        if self._own and self._server:
            self._server.close()
            self._own.unlink(missing_ok=True)

    async def ask(self, topic: str, question: Any = None) -> list[Any]:
        """This worker's answer, then those of the others that gave one in time."""
        answers = [self.answers[topic](question)]

        async def ask_one(path: Path) -> None:
            with suppress(OSError, EOFError):  # A time-out is an OSError too.
                async with asyncio.timeout(ANSWER_WAIT):
                    with closing(Channel(*await asyncio.open_unix_connection(path))) as channel:
                        answers.append(await channel.ask(topic, question))

        if self.folder:
            await asyncio.gather(*(ask_one(path) for path in self.folder.glob("*.sock") if path != self._own))
        return answers
