"""Lets a worker ask every worker, itself included, over sockets in a folder that only they can read."""

import asyncio
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson

ANSWER_WAIT = 2


class Peers:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder  # None for a lone process
        self.answers: dict[str, Callable[[Any], Any]] = {}  # by topic; questions and answers are JSON
        self._own = folder / f"{os.getpid()}.sock" if folder else None
        self._server: asyncio.Server | None = None

    async def start(self) -> None:
        if self._own:
            self._server = await asyncio.start_unix_server(self._answer, self._own)

    def close(self) -> None:
        if self._own and self._server:
            self._server.close()
            self._own.unlink(missing_ok=True)

    async def ask(self, topic: str, question: Any = None) -> list[Any]:
        """This worker's answer, then those of the others that gave one in time."""
        answers = [self.answers[topic](question)]
        others = [path for path in self.folder.glob("*.sock") if path != self._own] if self.folder else []
        for reply in await asyncio.gather(*(_ask_one(path, orjson.dumps([topic, question])) for path in others)):
            answers += reply
        return answers

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, orjson.JSONDecodeError):
            topic, question = orjson.loads(await reader.read())
            writer.write(orjson.dumps([self.answers[topic](question)]))
            await writer.drain()


async def _ask_one(path: Path, message: bytes) -> list[Any]:
    with suppress(OSError, orjson.JSONDecodeError):  # a time-out is an OSError too
        async with asyncio.timeout(ANSWER_WAIT):
            reader, writer = await asyncio.open_unix_connection(path)
            with closing(writer):
                writer.write(message)
                writer.write_eof()
                return list(orjson.loads(await reader.read()))
    return []
