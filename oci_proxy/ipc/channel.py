"""Questions and answers between two processes, as length-prefixed JSON."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import orjson

Answers = dict[str, Callable[[Any], Any]]  # by topic


@dataclass(slots=True)
class Channel:
    """One end of a connection. One end asks, a question at a time, and the other serves."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(self, message: object) -> None:
        data = orjson.dumps(message)
        if not self.writer.is_closing():
            self.writer.write(len(data).to_bytes(4) + data)

    async def receive(self) -> Any:
        """Raises EOFError once the other end has gone."""
        try:
            size = int.from_bytes(await self.reader.readexactly(4))
            return orjson.loads(await self.reader.readexactly(size))
        except OSError:
            raise EOFError from None

    async def ask(self, topic: str, question: object = None) -> Any:
        self.send([topic, question])
        return await self.receive()

    async def serve(self, answers: Answers) -> None:
        """Answer until the other end has gone. A slow answer does not keep the next message from being acted on."""
        async with asyncio.TaskGroup() as replies:
            with closing(self), suppress(EOFError):
                while True:
                    topic, question = await self.receive()
                    replies.create_task(self._reply(answers[topic](question)))

    def close(self) -> None:
        self.writer.close()

    async def _reply(self, answer: Any) -> None:
        self.send(await answer if inspect.isawaitable(answer) else answer)
