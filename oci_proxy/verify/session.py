"""Sends the probes' requests to one upstream, and waits out its throttles."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import orjson

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.formats.errors import read_error
from oci_proxy.upstream.client import Upstream
from oci_proxy.upstream.compatible import compatible_call
from oci_proxy.upstream.transport import NATIVE_API, Call, Reply
from oci_proxy.verify.exchange import Exchange, Inconclusive, Request

MAX_REPLY_BYTES = 64 * 2**20
_FINISH = re.compile(rb'"finishReason"\s*:')


class Throttled(Inconclusive):
    """OCI kept throttling a model. More calls could get the tenancy blocked, so the model is left alone."""


@dataclass(frozen=True, slots=True)
class Waits:
    """How long a session waits, in seconds."""

    throttles: tuple[float, ...] = (5, 20, 65, 65)  # OCI's quotas count by the minute.
    failure: float = 2
    call: float = 300
    open_stream: float = 3


class Session:
    """Makes calls, and counts them."""

    def __init__(
        self,
        upstream: Upstream,
        waits: Waits,
        tell: Callable[[str], None],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.calls = 0
        self._upstream, self._waits, self._tell, self._sleep = upstream, waits, tell, sleep

    async def send(self, request: Request, model: str) -> Exchange:
        """A failure of OCI or of the network is tried once more, so that a passing one is not taken for a rule."""
        try:
            exchange = await self._past_throttles(request, model)
            if exchange.status < 500:
                return exchange
        except (UpstreamError, TimeoutError):
            pass
        await self._sleep(self._waits.failure)
        try:
            return await self._past_throttles(request, model)
        except UpstreamError as error:
            raise Inconclusive(error.message) from None
        except TimeoutError:
            raise Inconclusive(f"OCI did not answer within {self._waits.call:g} s.") from None

    async def _past_throttles(self, request: Request, model: str) -> Exchange:
        pauses = iter(self._waits.throttles)
        while True:
            self.calls += 1
            async with asyncio.timeout(self._waits.call):
                reply = await self._upstream.send(self._call(request))
                exchange = await self._read(request, reply)
            if exchange.status != 429 or exchange.error.fault is not Fault.THROTTLED:
                return exchange
            if (wait := next(pauses, None)) is None:
                raise Throttled("OCI kept throttling this model.")
            asked = read_error(429, b"", reply.headers, time.time()).retry_after
            wait = max(wait, min(asked or 0, self._waits.call))
            self._tell(f"OCI throttled {model}. Waiting {wait:g} s.")
            await self._sleep(wait)

    def _call(self, request: Request) -> Call:
        body = request.body or {}
        if request.base == NATIVE_API:
            return Call("POST", request.path, orjson.dumps({"compartmentId": self._upstream.compartment_id, **body}))
        if request.method == "POST":
            return compatible_call(self._upstream, request.base, request.path, body)
        call = compatible_call(self._upstream, request.base, "/responses", body)
        return replace(call, method="GET", path=request.path, body=None)

    async def _read(self, request: Request, reply: Reply) -> Exchange:
        content_type, data = reply.headers.get("content-type", ""), bytearray()
        has_finished = stayed_open = False
        try:
            while chunk := await asyncio.wait_for(reply.read(), self._waits.open_stream if has_finished else None):
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise Inconclusive(f"The reply is larger than {MAX_REPLY_BYTES} bytes.")
                if "event-stream" in content_type and not has_finished:
                    has_finished = bool(_FINISH.search(data, max(0, len(data) - len(chunk) - 32)))
        except TimeoutError:
            stayed_open = True
        finally:
            reply.close()
        return Exchange(request, reply.status, content_type, bytes(data), stayed_open)
