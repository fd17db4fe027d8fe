"""The two shapes of load: whole requests one after another, and a group of streams driven in step."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.overhead.client import Call, Connection, check_stream, check_whole
from benchmarks.overhead.payloads import Payload
from benchmarks.overhead.upstream import Stream

MAX_CONCURRENT_OPENS = 20


@dataclass(frozen=True)
class Target:
    """Where requests go, and with which key and model."""

    port: int
    path: str
    key: str
    model: str
    translates: bool
    """Whether it signs requests and answers in OpenAI's format. A relay does neither."""

    @property
    def head(self) -> bytes:
        return (
            f"POST {self.path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n"
            f"Authorization: Bearer {self.key}\r\nContent-Type: application/json\r\n"
        ).encode()


class Load:
    """Numbers the requests, and shares the open streams with the upstream."""

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self._numbers = itertools.count(1)
        self._connections: list[Connection] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Drops every connection made inside it."""
        try:
            yield
        finally:
            while self._connections:
                self._connections.pop().transport.abort()
            self.streams.clear()

    async def connect(self, target: Target) -> Connection:
        _, connection = await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", target.port)
        self._connections.append(connection)
        return connection

    async def send(self, connection: Connection, target: Target, payload: Payload) -> Call:
        number = next(self._numbers)
        return await connection.send(target.head, number, payload.parts(number))

    async def requests(self, target: Target, payload: Payload, seconds: float = 0, clients: int = 1) -> int:
        """Each client sends one, and then more until the time is up. Returns how many were answered."""
        calls: list[Call] = []
        deadline = time.monotonic() + seconds

        async def client() -> None:
            connection = await self.connect(target)
            while True:
                calls.append(await self.send(connection, target, payload))
                await connection.end()
                if time.monotonic() >= deadline:
                    return

        async with asyncio.TaskGroup() as group:
            for _ in range(clients):
                group.create_task(client())
        for call in calls:
            check_whole(call, target.translates)
        return len(calls)


class Clients:
    """Connections that are kept between calls, so that opening them is no part of what is measured."""

    def __init__(self, load: Load, target: Target) -> None:
        self._load = load
        self._target = target
        self._connections: list[Connection] = []
        self._calls: list[Call] = []

    async def open(self, count: int) -> None:
        self._connections += [await self._load.connect(self._target) for _ in range(count)]

    async def send(self, payload: Payload, each: int) -> int:
        """Every client sends `each` requests, one after another. Returns how many were answered."""

        async def client(connection: Connection) -> None:
            for _ in range(each):
                self._calls.append(await self._load.send(connection, self._target, payload))
                await connection.end()

        async with asyncio.TaskGroup() as group:
            for connection in self._connections:
                group.create_task(client(connection))
        return each * len(self._connections)

    async def finish(self) -> None:
        for call in self._calls:
            check_whole(call, self._target.translates)


class Streams:
    """They stay open and silent between calls, so that CPU and memory can be read with nothing in motion."""

    def __init__(self, load: Load, target: Target) -> None:
        self._load = load
        self._target = target
        self._open: list[tuple[Connection, Call, Stream]] = []
        self.first_tokens: list[float] = []
        self.lags: list[float] = []

    async def open(self, payload: Payload, count: int) -> None:
        """Returns once each has delivered its first text."""
        waiting = iter(range(count))

        async def opener() -> None:
            for _ in waiting:
                connection = await self._load.connect(self._target)
                call = await self._load.send(connection, self._target, payload)
                await connection.events(1)
                self._open.append((connection, call, self._load.streams.pop(call.number)))

        async with asyncio.TaskGroup() as group:
            for _ in range(min(count, MAX_CONCURRENT_OPENS)):
                group.create_task(opener())

    async def pace(self, ticks: int, interval: float, burst: int = 1) -> int:
        """Sends by the clock, with the streams spread over the interval. Returns the count once all have arrived."""
        due = time.monotonic()
        for _ in range(ticks):
            for _, _, stream in self._open:
                # Yield even when behind, or arrivals would wait here and be counted as lag.
                await asyncio.sleep(due - time.monotonic())
                stream.send(burst)
                due += interval / len(self._open)
        for connection, _, stream in self._open:
            await connection.events(1 + stream.sent)
        return ticks * burst * len(self._open)

    async def finish(self) -> None:
        for _, _, stream in self._open:
            stream.finish()
        for connection, call, stream in self._open:
            await connection.end()
            first_token, lags = check_stream(call, self._target.translates, stream.sent)
            self.first_tokens.append(first_token)
            self.lags += lags
        self._open.clear()
