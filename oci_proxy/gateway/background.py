"""Runs responses that outlive the request that asked for them, and replays their events."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import orjson
import structlog

from oci_proxy.apis.fields import optional
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError
from oci_proxy.core.sse import ClientEvent
from oci_proxy.core.times import DAY
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.end_users import end_user_of
from oci_proxy.gateway.keys import KeyRefused
from oci_proxy.gateway.operations.base import Operation
from oci_proxy.gateway.operations.decoding import decode
from oci_proxy.gateway.operations.generation import Generate
from oci_proxy.gateway.pipeline import serve, settle
from oci_proxy.gateway.record import RequestRecord
from oci_proxy.gateway.service import Gateway
from oci_proxy.state.background import BackgroundResponse
from oci_proxy.state.store import StoreError

MARK = "bg"  # An id that starts so is a background response's. No other id makes a reader look for one.
STREAM_INTERVAL = 0.1  # how often events are written to the store, and looked for in it
CANCEL_INTERVAL = 0.5  # how often a response with no stream looks whether it was cancelled
LAST_WRITE_ATTEMPTS = 5


def find(gateway: Gateway, caller: Caller, response_id: str) -> BackgroundResponse | None:
    if not response_id.startswith(f"resp_{MARK}"):
        return None
    return BackgroundResponse(gateway.state.executor("background"), caller.owner, response_id)


async def start(gateway: Gateway, caller: Caller, body: Json, asking: RequestRecord) -> Json:
    """Returns the response once it is admitted and in the store, or raises what refused it.

    The response has a record of its own, which takes over the memory and the accounting of the request that asks.
    """
    is_streamed = bool(optional(body, "stream", bool))
    record = replace(asking, id=f"req_{MARK}{secrets.token_hex(12)}", attempts=[])
    operation = await decode(gateway, caller, "responses", body | {"stream": True}, record)
    run = _Run(gateway, caller, record, is_streamed)
    assert isinstance(operation, Generate) and operation.before_end
    operation.before_end = partial(run.save_if_wanted, operation.before_end)
    asking.metered, asking.memory, asking.api = False, None, "responses_background"
    task = asyncio.create_task(run.run(operation))
    gateway.unattended.add(task)
    task.add_done_callback(gateway.unattended.discard)
    outcome = await asyncio.shield(run.outcome)
    if isinstance(outcome, ProxyError):
        raise outcome
    return outcome


async def replay(stored: BackgroundResponse, after: int) -> AsyncGenerator[list[ClientEvent], None]:
    """The events that follow the one with this number, as they come, until the response ends or is deleted."""
    batches = events_read = 0
    while progress := await stored.progress():
        if batches < progress.batches:
            read = await stored.events(batches, progress)
            events = [event for batch in read for event in batch]
            yield events[max(after + 1 - events_read, 0) :]
            batches, events_read = batches + len(read), events_read + len(events)
            if read and batches < progress.batches:
                continue
        if progress.has_ended:
            return
        await asyncio.sleep(STREAM_INTERVAL)


class _Run:
    """The sink of one background response. Events gather here, so that a slow store never holds up the model."""

    is_backed_up = False

    def __init__(self, gateway: Gateway, caller: Caller, record: RequestRecord, is_streamed: bool) -> None:
        self.outcome: asyncio.Future[Json | ProxyError] = asyncio.get_running_loop().create_future()
        self._gateway, self._caller, self._record = gateway, caller, record
        self._id = f"resp_{record.id.removeprefix('req_')}"
        self._stored = BackgroundResponse(gateway.state.executor("background"), caller.owner, self._id)
        self._is_streamed = is_streamed
        self._unwritten: list[ClientEvent] = []
        self._written = 0
        self._final: Json | None = None

    async def run(self, operation: Operation) -> None:
        failure: Exception = StoreError("it lost the lease of a background response")
        try:
            await self._stored.lease().run(lambda: self._supervise(operation))
        except StoreError as error:  # If the response has begun, its next reader will find it lost.
            failure = error
        except Exception as error:
            failure = error
            structlog.get_logger().exception("background_response_crashed", id=self._record.id)
        finally:
            if not self._record.is_settled:
                await self.refuse(self._record.fail(failure, expose_internals=False))
                settle(self._gateway, self._caller, self._record)
            if not self.outcome.done():
                self.outcome.set_result(StoreError("it lost the lease of a background response"))

    async def save_if_wanted(self, save: Callable[[], Awaitable[None]]) -> None:
        """An answer that ends just after its cancellation must not join its conversation."""
        if not await self._stored.append([], self._written):
            raise ConnectionAbortedError
        await save()

    async def reply(self, body: Json) -> None:
        raise TypeError("A background response always runs as a stream.")

    async def refuse(self, error: ProxyError) -> None:
        if not self.outcome.done():
            # The request that asked adds its own id.
            error = error.copy()
            error.message = error.message.removesuffix(f" Request id: {self._record.id}")
            self.outcome.set_result(error)

    async def send(self, events: list[ClientEvent]) -> None:
        if not self.outcome.done():
            response, settings = orjson.loads(events[0][1])["response"], self._gateway.settings.responses
            user = end_user_of(self._gateway.settings.end_users, self._caller, self._record)
            retention = settings.retention_days * DAY
            await self._stored.begin(response, self._is_streamed, settings.max_bytes, retention, user)
            self.outcome.set_result(response | {"status": "queued"})
        if self._is_streamed:
            self._unwritten += events

    async def end(self, events: list[ClientEvent]) -> None:
        if not self.outcome.done():  # It could not be begun in the store.
            await self.refuse(self._record.error or StoreError("it took no background response"))
            return
        events = [event for event in events if event[0]]
        await self.send(events)
        self._final = orjson.loads(events[-1][1])["response"]

    async def _supervise(self, operation: Operation) -> None:
        serving = asyncio.create_task(serve(self._gateway, self._caller, operation, self, self._record))
        try:
            while not (await asyncio.wait([serving], timeout=self._interval))[0]:
                with suppress(StoreError):
                    await self._cancel_if_revoked()
                    if self.outcome.done() and not await self._write(None):
                        return
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
        if self._final:
            await self._finish(self._final)

    async def _cancel_if_revoked(self) -> None:
        if self._caller.key:
            try:
                self._gateway.keys.caller_for(self._caller.owner)
            except KeyRefused:
                await self._stored.cancel()

    @property
    def _interval(self) -> float:
        return STREAM_INTERVAL if self._is_streamed else CANCEL_INTERVAL

    async def _write(self, final: Json | None) -> bool:
        """False if the response was cancelled or deleted. The last events are written only with the ending."""
        count = 0 if self._final and not final else len(self._unwritten)
        is_wanted = await self._stored.append(self._unwritten[:count], self._written, final)
        del self._unwritten[:count]
        self._written += count
        if not is_wanted:  # It may have been saved just before.
            await self._gateway.state.responses.delete(self._caller.owner, self._id)
        return is_wanted

    async def _finish(self, final: Json) -> None:
        for _ in range(LAST_WRITE_ATTEMPTS):
            with suppress(StoreError):
                await self._write(final)
                return
            await asyncio.sleep(CANCEL_INTERVAL)
