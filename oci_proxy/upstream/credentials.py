"""Keeps an upstream signed in: one renewal at a time, off the loop, shared by all who wait for it."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

import structlog

from oci_proxy.core.errors import ConfigError, Fault, UpstreamError
from oci_proxy.upstream.sending import Timings

if TYPE_CHECKING:
    from oci_proxy.upstream.signers import Identity


class Credentials:
    """An upstream's current identity. `problem` says why the last sign-in failed, if it did."""

    def __init__(
        self, name: str, sign_in: Callable[[], "Identity"], clock: Callable[[], float], timings: Timings
    ) -> None:
        self.identity: Identity | None = None
        self._name = name
        self._sign_in = sign_in
        self._clock = clock
        self._timings = timings
        self._renewal: asyncio.Task[None] | None = None
        self.problem: str | None = None
        self._paused_until = -math.inf

    async def current(self) -> "Identity":
        """An identity that is due for renewal but still valid is used, while the next is fetched."""
        identity, now = self.identity, self._clock()
        if identity and now < identity.expires_at:
            if now >= identity.renew_at and not (self.problem and now < self._paused_until):
                self._start_renewal()
            return identity
        return await self._renew(may_start=not self.problem or now >= self._paused_until)

    async def replace(self, refused: "Identity") -> "Identity":
        """Renew after a 401, unless another request already has."""
        if self.identity and self.identity.sign is not refused.sign:
            return self.identity
        return await self._renew(may_start=self._clock() >= self._paused_until)

    def pause(self) -> None:
        now = self._clock()
        if now >= self._paused_until:
            self._paused_until = now + self._timings.sign_in_pause

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    async def _renew(self, may_start: bool) -> "Identity":
        if may_start:
            self._start_renewal()
        if self._renewal:
            limit = self._timings.sign_in_wait
            _, pending = await asyncio.wait([self._renewal], timeout=limit)
            if pending:
                raise _failure(f"Signing in has taken over {limit:g} s. Check the way to the token service.")
        if self.problem or not self.identity:
            raise _failure(self.problem or "The upstream was closed.")
        return self.identity

    def _start_renewal(self) -> None:
        if self._renewal is None:
            self._renewal = asyncio.create_task(self._run_renewal())

    async def _run_renewal(self) -> None:
        # Not the loop's executor, whose threads hold up a stop for as long as the SDK waits.
        outcome: Future[Identity] = Future()
        outcome.set_running_or_notify_cancel()
        try:
            threading.Thread(target=self._sign_in_to, args=[outcome], name="oci-sign-in", daemon=True).start()
            self.identity = await asyncio.wrap_future(outcome)
            self.problem = None
        except Exception as error:
            # Any other error's text might hold a secret.
            problem = str(error) if isinstance(error, ConfigError) else f"Signing in raised {type(error).__name__}."
            if self.identity and problem != self.problem:  # no request may be waiting to report it
                structlog.get_logger().warning("credentials_not_renewed", upstream=self._name, cause=problem)
            self.problem = problem
            self._paused_until = self._clock() + self._timings.sign_in_pause
        finally:
            self._renewal = None

    def _sign_in_to(self, outcome: "Future[Identity]") -> None:
        try:
            outcome.set_result(self._sign_in())
        except Exception as error:
            outcome.set_exception(error)


def _failure(cause: str) -> UpstreamError:
    message = "The proxy could not sign in to OCI. Your API key is not at fault; the proxy's log has the cause."
    error = UpstreamError(502, message, Fault.CREDENTIALS, code="upstream_credentials")
    error.cause = cause
    return error
