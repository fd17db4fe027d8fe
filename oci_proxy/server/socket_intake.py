"""Counts a WebSocket's message against `limits.memory_bytes` while it arrives."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import cast

from oci_proxy.core.errors import ProxyError
from oci_proxy.gateway.bodies import COPIES, LARGE_BYTES
from oci_proxy.gateway.memory import Reservation
from oci_proxy.gateway.service import Gateway


class SocketIntake(asyncio.Protocol):
    """Stands between a connection and aiohttp, which tells of a message only once it holds all of it.

    Past `LARGE_BYTES`, reading pauses until the socket's earlier turns have ended and there is room for more.
    """

    def __init__(
        self, transport: asyncio.Transport, gateway: Gateway, owner: str, turns_ended: Callable[[], Awaitable[None]]
    ) -> None:
        self._transport = transport
        self._gateway = gateway
        self._owner = owner
        self._turns_ended = turns_ended
        self._memory: Reservation | None = None
        self._reserving: asyncio.Task[None] | None = None
        self._failure: ProxyError | None = None
        self._is_closed = False
        self._received = 0
        self._allowed = LARGE_BYTES
        self._deadline = math.inf
        self._inner = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(self)

    @property
    def problem(self) -> ProxyError | None:
        """Why the message that is arriving will not be read to its end."""
        if not self._reserving and time.monotonic() > self._deadline:
            limit = self._gateway.settings.limits.client_send_timeout
            problem = f"The message took more than {limit:g} s to arrive (limits.client_send_timeout)."
            return ProxyError(408, problem, code="request_timeout")
        return self._failure

    def take(self) -> Reservation | None:
        """Call it for each whole message. The caller must release what it returns."""
        if self._reserving:
            self._reserving.cancel()
            self._resume()
        memory, self._memory = self._memory, None
        self._received, self._allowed, self._deadline = 0, LARGE_BYTES, math.inf
        return memory

    def close(self) -> None:
        self._is_closed = True
        if self._reserving:
            self._reserving.cancel()
        if memory := self._memory:
            asyncio.get_running_loop().call_soon(memory.release)  # after its wait has been withdrawn

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._inner.data_received(data)
        if self._received > self._allowed and not self._transport.is_closing():
            self._transport.pause_reading()  # each time, since aiohttp may have resumed it
            if not self._reserving and not self._is_closed:
                self._reserving = asyncio.create_task(self._reserve())

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    async def _reserve(self) -> None:
        limits, paused = self._gateway.settings.limits, time.monotonic()
        await self._turns_ended()  # Else a turn could wait for memory that the message after it holds.
        self._memory = self._memory or self._gateway.memory.reservation(self._owner)
        allowed = min(2 * self._received, max(limits.request_bytes, self._received) + LARGE_BYTES)
        try:
            await self._memory.resize(COPIES * allowed)
        except ProxyError as failure:
            self._failure = failure
            return
        self._allowed = allowed
        # The wait is not counted as the client's.
        self._deadline = min(self._deadline, paused + limits.client_send_timeout) + time.monotonic() - paused
        self._resume()

    def _resume(self) -> None:
        self._reserving = None
        if not self._transport.is_closing():
            self._transport.resume_reading()
