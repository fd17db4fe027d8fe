"""A request's calls to OCI. Every operation fails over through the one loop here."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import orjson

from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Json
from oci_proxy.core.errors import ProxyError, UpstreamError, is_upstreams_fault
from oci_proxy.gateway.caller import Caller
from oci_proxy.gateway.hedging import Race, Races
from oci_proxy.gateway.in_flight import Places
from oci_proxy.gateway.record import Attempt, RequestRecord
from oci_proxy.gateway.residency import residency_of
from oci_proxy.gateway.snapshot import ConfigSnapshot
from oci_proxy.upstream.compatible import compatible_call
from oci_proxy.upstream.failover import Failover, Target
from oci_proxy.upstream.latency import Outcome
from oci_proxy.upstream.pacing.pacer import Pacer, QuotaClaim
from oci_proxy.upstream.replies import read_whole, require_success
from oci_proxy.upstream.transport import NATIVE_API, Call, Reply

T = TypeVar("T")


class Dispatcher:
    """Sends the calls of one request, and notes each in its record."""

    def __init__(
        self, config: ConfigSnapshot, caller: Caller, record: RequestRecord, pacer: Pacer, places: Places
    ) -> None:
        self.settings = config.settings
        self.keeps_content = config.keeps_content
        self.schemas = config.schemas
        self.record = record
        self._config, self._pacer, self._places = config, pacer, places
        self._paced_tokens = 0  # those of the record's usage that the pacer has been told of
        self._residency = residency_of(caller)
        self._races: Races = {}

    async def fail_over(
        self,
        models: Sequence[ServedModel],
        try_target: Callable[[Target[ServedModel], bool], Awaitable[T]],
        has_delivered: Callable[[], bool] = lambda: False,
        *,
        may_hedge: bool = False,
        input_tokens: Callable[[], int] = lambda: 0,
    ) -> T:
        """Try each model on each of its upstreams until one answers. `try_target` is told whether it is a retry.

        Once the client has content, a failure is final, since nothing can be replayed. With `may_hedge`, two tries
        can run at once, so `try_target` must call `delivering` before it passes anything on. `input_tokens`
        estimates the size of the call, and is asked only while a quota is short.
        """
        claim = QuotaClaim(self._pacer, self.settings, self._places.flow, input_tokens, partial(self._has_paid, models))
        if not self._places.try_begin_call():
            await self._places.begin_call()
        try:
            failover = Failover(self._config.pool, models, self._reach, self.record.conversation, claim)
            return await self._try_each(failover, models, try_target, has_delivered, may_hedge)
        finally:
            self._places.end_call()
            if claim.waited:
                self.record.quota_wait = max(self.record.quota_wait, claim.waited)

    async def _try_each(
        self,
        failover: Failover[ServedModel],
        models: Sequence[ServedModel],
        try_target: Callable[[Target[ServedModel], bool], Awaitable[T]],
        has_delivered: Callable[[], bool],
        may_hedge: bool,
    ) -> T:
        is_retry = False
        while True:
            target = await failover.next()
            try:
                if may_hedge and (delay := self._hedge_delay(target)):
                    race = Race(self._races, self._places, try_target)
                    target, ended = await race.run(failover, target, delay, is_retry=is_retry)
                    result = ended.result()
                else:
                    result = await try_target(target, is_retry)
            except ProxyError as error:
                if is_upstreams_fault(error):
                    failover.failed(target, error)
                else:
                    failover.unused(target)
                    if target.model is models[0]:
                        raise  # The request itself is at fault.
                    failover.skip(target.model)  # This fallback cannot take it.
                if has_delivered():
                    raise
                is_retry = True
            else:
                failover.succeeded(target, self._new_tokens())
                return result

    def _has_paid(self, models: Sequence[ServedModel]) -> bool:
        """Whether another call of this request to these models has been served, or is being served."""
        names = {model.name for model in models}
        return any(not attempt.error and attempt.model in names for attempt in self.record.attempts)

    def _new_tokens(self) -> int:
        """The tokens of the call that has just ended."""
        usage, before = self.record.usage, self._paced_tokens
        self._paced_tokens = usage.input + usage.output if usage else 0
        return self._paced_tokens - before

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
                    offload = self.record.memory.offload if self.record.memory else asyncio.to_thread
                    result: T = await read_whole(reply, decode, self.settings.limits.reply_bytes, offload)
                except asyncio.CancelledError:
                    if charge:
                        self.record.add_charge(replace(charge), attempt)  # A hedge shares the original.
                    raise
                self.delivering(attempt)
            if charge:
                self.record.add_charge(charge, attempt)
            if serves_client:
                self.record.served_by = attempt
            return result

        return await self.fail_over(
            models, try_target, may_hedge=True, input_tokens=lambda: charge.usage.input if charge else 0
        )

    @contextmanager
    def attempting(self, target: Target[ServedModel], *, is_retry: bool) -> Iterator[Attempt]:
        """Encloses one call to OCI, from sending it to the end of its reply. None gets past the key's residency."""
        if self._residency:
            self._residency.require(target.model, target.member.name)
        attempt = Attempt(target.member.name, target.model.name, time.monotonic(), is_retry)
        self.record.attempts.append(attempt)
        target.member.busy += 1
        self._config.pool.began(target.member, attempt, self.record.streamed)
        if self._races and (race := self._races.get(asyncio.current_task())):
            race.entered(attempt)
        outcome: Outcome = "failed"
        try:
            yield attempt
            outcome = "answered"
        except asyncio.CancelledError:
            outcome = "abandoned"
            raise
        except UpstreamError as error:
            attempt.error = error
            error.oci_request_id = error.oci_request_id or attempt.oci_request_id
            raise
        finally:
            attempt.ended = time.monotonic()
            target.member.busy -= 1
            self._config.pool.ended(target.member, attempt, self.record.streamed, attempt.ended, outcome)

    def delivering(self, attempt: Attempt) -> None:
        """This call has content, so any that races it is dropped."""
        attempt.first_content = attempt.first_content or time.monotonic()
        if self._races and (race := self._races.get(asyncio.current_task())):
            race.won()

    def _reach(self, model: ServedModel) -> Collection[str]:
        return self._residency.narrow(model.upstreams) if self._residency else model.upstreams

    def _hedge_delay(self, target: Target[ServedModel]) -> float | None:
        health, delay = target.member.health, self.settings.retries.hedge_after
        if not health.is_lagging(target.model.name):
            return delay
        patience = self._config.pool.latency.patience(health, target.model.name, self.record.streamed)
        return min(patience, delay or patience)

    async def post(
        self, target: Target[ServedModel], attempt: Attempt, path: str, body: Json, *, base_path: str = NATIVE_API
    ) -> Reply:
        """Send an action, and return its reply if that is a 200."""
        upstream = target.member.upstream
        await upstream.sign_in()
        if base_path == NATIVE_API:
            call = Call("POST", path, orjson.dumps({"compartmentId": upstream.compartment_id, **body}))
        else:
            call = compatible_call(upstream, base_path, path, body)
        if self.record.sent is not None:
            self.record.sent.append(call.body or b"")
        reply = await upstream.send(call)
        attempt.oci_request_id = reply.headers.get("opc-request-id")
        if notice := reply.headers.get("model-deprecation-info") or reply.headers.get("model-retirement-info"):
            self._config.note_deprecation(target.model.name, notice)
        return await require_success(reply)
