"""Sends one line of a batch through the pipeline, and judges whether a failure is worth waiting out."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

from oci_proxy.core.bulk import Batch
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, ProxyError, UpstreamError
from oci_proxy.core.sse import ClientEvent
from oci_proxy.gateway.bodies import COPIES, parse_body, reservation_of
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.operations.decoding import Api, decode
from oci_proxy.gateway.pipeline import serve, settle
from oci_proxy.gateway.record import CLIENT_LEFT, RequestRecord
from oci_proxy.gateway.service import Gateway

APIS: dict[str, Api] = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/completions": "completions",
    "/v1/embeddings": "embeddings",
    "/v1/moderations": "moderations",
    "/v1/messages": "messages",
}
# `wait` is an outage or a throttle. `doubt` is either an outage or a request that OCI fails on every time.
Verdict = Literal["final", "wait", "doubt", "stop"]


async def call(
    gateway: Gateway, batch: Batch, record: RequestRecord, size: int, read_body: Callable[[], Awaitable[bytes]]
) -> Json | ProxyError:
    """One try, as the batch's key stands at this moment."""
    try:
        caller = _current_caller(gateway, batch)
    except ProxyError as error:
        return error
    sink = _Result()
    try:
        await reservation_of(gateway, caller, record).resize(COPIES * size)
        body = await parse_body(gateway, caller, record, await read_body())
        await serve(gateway, caller, await decode(gateway, caller, APIS[batch.endpoint], body, record), sink, record)
    except asyncio.CancelledError:
        record.status = CLIENT_LEFT
        raise
    except Exception as failure:
        return record.fail(failure, expose_internals=gateway.settings.expose_internal_errors)
    finally:
        if not record.is_settled:
            settle(gateway, caller, record)
    return sink.result


def _current_caller(gateway: Gateway, batch: Batch) -> Caller:
    caller = gateway.keys.caller_for(batch.owner)
    caller.priority, caller.method, caller.route = "low", "BATCH", batch.endpoint
    if batch.end_user and (header := gateway.settings.end_users.header):
        caller.headers = {header: batch.end_user}
    return caller


def judge(error: ProxyError, record: RequestRecord) -> Verdict:
    if isinstance(error, UpstreamError):
        if error.fault in (Fault.REQUEST, Fault.DISABLED, Fault.MISSING):
            return "final"
        return "doubt" if error.fault is Fault.SERVER and error.oci_status not in (502, 503, 504) else "wait"
    if error.code == "insufficient_quota" or error.status == 401:
        return "stop"
    if error.code == "request_timeout":
        return "doubt" if has_paid_work(record) else "wait"
    return "wait" if error.status in (429, 503) and error.headers.get("x-should-retry") != "false" else "final"


def has_paid_work(record: RequestRecord) -> bool:
    """Whether a call is with OCI or was answered. Until then, giving up wastes nothing."""
    return any(attempt.error is None for attempt in record.attempts)


class _Result:
    """The sink of a request that does not stream."""

    is_backed_up = False
    result: Json | ProxyError

    async def reply(self, body: Json) -> None:
        self.result = body

    async def refuse(self, error: ProxyError) -> None:
        self.result = error

    async def send(self, events: list[ClientEvent]) -> None:
        raise TypeError("A line of a batch never streams.")

    end = send
