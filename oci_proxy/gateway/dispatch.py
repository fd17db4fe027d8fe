"""A request's calls to OCI. Every operation fails over through the one loop here."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import orjson

from oci_proxy.catalog.catalog import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import Fault, ProxyError, UpstreamError
from oci_proxy.gateway.record import Attempt, RequestRecord
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.upstream.failover import Failover, Target
from oci_proxy.upstream.replies import read_whole, require_success
from oci_proxy.upstream.transport import Call, Reply

T = TypeVar("T")


class Dispatcher:
    """Sends the calls of one request, and notes each in its record."""

    def __init__(self, config: ConfigSnapshot, record: RequestRecord) -> None:
        self.settings = config.settings
        self.keeps_content = config.keeps_content
        self.schemas = config.schemas
        self.record = record
        self._config = config

    async def fail_over(
        self,
        models: Sequence[ServedModel],
        try_target: Callable[[Target[ServedModel], bool], Awaitable[T]],
        has_delivered: Callable[[], bool] = lambda: False,
    ) -> T:
        """Try each model on each of its upstreams until one answers. `try_target` is told whether it is a retry.

        Once the client has content, a failure is final, since nothing can be replayed.
        """
        failover = Failover(self._config.pool, models)
        is_retry = False
        while True:
            target = await failover.next()
            try:
                result = await try_target(target, is_retry)
            except ProxyError as error:
                if isinstance(error, UpstreamError) and error.fault is not Fault.REQUEST:
                    failover.failed(target, error)
                elif target.model is models[0]:
                    raise  # the request itself is at fault
                else:
                    failover.skip(target.model)  # this fallback cannot take it
                if has_delivered():
                    raise
                is_retry = True
            else:
                failover.succeeded(target)
                return result

    async def call(
        self,
        models: Sequence[ServedModel],
        path: str,
        encode: Callable[[ServedModel], Json],
        decode: Callable[[Json], T],
        *,
        serves_client: bool = True,
        charge: Charge | None = None,
    ) -> T:
        """Run an action whose reply is one JSON document. `encode` gives the body but for its compartment.

        `charge` is billed unless OCI fails the call. It starts as an estimate, which `decode` may correct.
        """

        async def try_target(target: Target[ServedModel], is_retry: bool) -> T:
            body = encode(target.model)
            with self.attempting(target, is_retry=is_retry) as attempt:
                try:
                    reply = await self.post(target, attempt, path, body)
                    result = await read_whole(reply, decode, self.settings.limits.reply_bytes)
                except asyncio.CancelledError:
                    if charge:
                        self.record.add_charge(charge, attempt)
                    raise
            if charge:
                self.record.add_charge(charge, attempt)
            if serves_client:
                self.record.served_by = attempt
            return result

        return await self.fail_over(models, try_target)

    @contextmanager
    def attempting(self, target: Target[ServedModel], *, is_retry: bool) -> Iterator[Attempt]:
        """Encloses one call to OCI, from sending it to the end of its reply."""
        attempt = Attempt(target.member.name, target.model.name, time.monotonic(), is_retry)
        self.record.attempts.append(attempt)
        target.member.busy += 1
        try:
            yield attempt
        except UpstreamError as error:
            attempt.error = error
            error.oci_request_id = error.oci_request_id or attempt.oci_request_id
            raise
        finally:
            attempt.ended = time.monotonic()
            target.member.busy -= 1

    async def post(self, target: Target[ServedModel], attempt: Attempt, path: str, body: Json) -> Reply:
        """Send an action, and return its reply if that is a 200."""
        upstream = target.member.upstream
        await upstream.sign_in()
        payload = orjson.dumps({"compartmentId": upstream.compartment_id, **body})
        if self.record.sent is not None:
            self.record.sent.append(payload)
        reply = await upstream.send(Call("POST", path, payload))
        attempt.oci_request_id = reply.headers.get("opc-request-id")
        if notice := reply.headers.get("model-deprecation-info") or reply.headers.get("model-retirement-info"):
            self._config.note_deprecation(target.model.name, notice)
        return await require_success(reply)
