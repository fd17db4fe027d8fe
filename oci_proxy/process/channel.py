"""Messages between the supervisor and a worker, over a socket pair that only those two hold."""

import asyncio
import pickle
import socket
from dataclasses import dataclass
from typing import Any, Self


@dataclass(slots=True)
class Channel:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        if not self.writer.is_closing():
            self.writer.write(len(data).to_bytes(4) + data)

    async def receive(self) -> Any:
        """Raises EOFError once the other side has gone."""
        try:
            size = int.from_bytes(await self.reader.readexactly(4))
            return pickle.loads(await self.reader.readexactly(size))
        except OSError:
            raise EOFError from None
