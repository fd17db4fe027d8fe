"""One configured way to OCI: its credentials and its transport."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, assert_never

from oci_proxy.core.errors import Fault, UpstreamError
from oci_proxy.settings.sections import Limits, UpstreamSettings
from oci_proxy.upstream.credentials import Credentials
from oci_proxy.upstream.origins import find_origins
from oci_proxy.upstream.sending import Request, Timings, Transport
from oci_proxy.upstream.transport import Call, Reply

if TYPE_CHECKING:
    from oci_proxy.upstream.signers import Identity


class Upstream:
    """Sends calls to OCI. `compartment_id`, `region` and `can_list_models` are final once `sign_in` has succeeded."""

    def __init__(
        self,
        settings: UpstreamSettings,
        transport: Literal["thread", "asyncio"],
        limits: Limits,
        max_connections: int,
        *,
        clock: Callable[[], float] = time.time,
        timings: Timings | None = None,
    ) -> None:
        self.settings = settings
        self.name = settings.name or settings.region or settings.profile
        self.region = settings.region or ""
        self.compartment_id = settings.compartment_id or ""
        self.can_list_models = settings.auth != "genai_key"
        self._kind = transport
        self._limits = limits
        self._max_connections = max_connections
        self._clock = clock
        self._timings = timings or Timings()
        self._credentials = Credentials(self.name, self._sign_in_blocking, clock, self._timings)
        self._transport: Transport | None = None

    @property
    def sign_in_problem(self) -> str | None:
        return None if self._credentials.identity else self._credentials.problem

    async def sign_in(self) -> None:
        await self._credentials.current()

    async def send(self, call: Call) -> Reply:
        """Any status is a Reply. A 401 has first had one renewal of the credentials and one retry."""
        identity = await self._credentials.current()
        assert self._transport
        if call.service == "control" and not self.can_list_models:
            raise UpstreamError(502, "This upstream cannot list models.", Fault.MISSING, code="upstream_cannot_list")
        reply = await self._transport.send(call)
        if reply.status == 401:
            reply.release()
            await self._credentials.replace(identity)
            reply = await self._transport.send(call)
            if reply.status == 401:
                self._credentials.pause()
        return reply

    async def aclose(self) -> None:
        self._credentials.close()
        if self._transport:
            await self._transport.aclose()

    def _sign(self, request: Request) -> None:
        identity = self._credentials.identity
        assert identity
        identity.sign(request)

    def _sign_in_blocking(self) -> "Identity":
        # The SDK is slow to import, so that too happens here, off the loop.
        from oci_proxy.upstream.signers import sign_in

        identity = sign_in(self.settings, self._credentials.identity, self._clock())
        if self._transport is None:
            self._transport = self._make_transport(identity.region)
            self.region, self.compartment_id = identity.region, identity.compartment_id
        return identity

    def _make_transport(self, region: str) -> Transport:
        origins = find_origins(self.settings, region)
        self.can_list_models &= "control" in origins
        match self._kind:
            case "asyncio":
                from oci_proxy.upstream.asyncio_transport import AsyncioTransport

                return AsyncioTransport(origins, self._sign, self._limits, self._timings)
            case "thread":
                from oci_proxy.upstream.thread_transport import ThreadTransport

                return ThreadTransport(origins, self._sign, self._limits, self._timings, self._max_connections)
            case _:
                assert_never(self._kind)
