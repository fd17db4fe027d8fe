"""What both transports share, so that they behave alike: the request, the one resend, the time-outs and the errors."""

import asyncio
import errno
import math
import random
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from urllib.parse import quote

from oci_proxy import __version__
from oci_proxy.core.errors import Fault, UpstreamError, bad_reply
from oci_proxy.settings.sections import Limits
from oci_proxy.upstream.origins import Origin, Origins
from oci_proxy.upstream.transport import Call, Reply

IDLE_SECONDS = 45  # an unused connection is closed before a load balancer's usual minute is up
BUFFER_BYTES = 128 * 1024  # unread bytes at which reading from OCI pauses
SLICE_BYTES = 64 * 1024  # a larger request body is sent in slices
SIGN_INLINE_BYTES = 1024 * 1024  # hashing more than this would hold up the loop
_PLAIN_PATH = re.compile(r"[\w/.-]*", re.ASCII)  # one that needs no quoting


@dataclass(frozen=True, slots=True)
class Timings:
    """The waits that are not settings, in seconds."""

    idle: float = IDLE_SECONDS  # how long an unused connection or reader thread is kept
    linger: float = 0.5  # how long a released reply may take to end
    round_trip: float = 0.5  # a kept connection that fails within this was dead when the request arrived
    sign_in_pause: float = 5  # after a sign-in that failed, or that OCI went on refusing
    sign_in_wait: float = 30  # a request gives up on a slower sign-in, which carries on without it


@dataclass(slots=True)
class Request:
    """A call as it goes on the wire. Header names are lower case."""

    method: str
    url: str
    path_url: str
    headers: dict[str, str]
    body: bytes | None


Sign = Callable[[Request], object]


class Transport(ABC):
    """Signs calls and sends them. A subclass supplies the HTTP client, as a kind of reply."""

    def __init__(self, origins: Origins, sign: Sign, limits: Limits, timings: Timings) -> None:
        self.limits = limits
        self.timings = timings
        self.open_replies: set[BaseReply] = set()
        self.untimed_replies: set[BaseReply] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._origins = origins
        self._sign = sign

    async def send(self, call: Call) -> Reply:
        """Send one request and wait for its headers. Cancelling drops the connection."""
        origin = self._origins[call.service]
        request = _prepare(call, origin)
        if len(call.body or b"") > SIGN_INLINE_BYTES:
            await asyncio.to_thread(self._sign, request)
        else:
            self._sign(request)
        reply = self._new_reply(origin, may_reuse=True)
        started = monotonic()
        try:
            return await reply.start(request)
        except UpstreamError as error:
            # After longer than a round trip OCI may have run the request, so the retry policy must decide.
            was_dead_on_arrival = reply.was_stale and monotonic() - started <= self.timings.round_trip
            if not was_dead_on_arrival or error.code == "upstream_timeout":
                raise
        return await self._new_reply(origin, may_reuse=False).start(request)

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for reply in list(self.open_replies):
            reply.abort()

    def watch(self, reply: "BaseReply") -> None:
        """New replies share one timer until the earliest moment at which one could time out. Most end before that."""
        self.open_replies.add(reply)
        self.untimed_replies.add(reply)
        if not self._timer:
            delay = min(self.limits.connect_timeout, self.limits.silence_timeout)
            self._timer = reply.loop.call_later(delay, self._start_timers)

    def _start_timers(self) -> None:
        self._timer = None
        while self.untimed_replies:
            self.untimed_replies.pop().check_deadline()

    @abstractmethod
    def _new_reply(self, origin: Origin, may_reuse: bool) -> "BaseReply": ...


def _prepare(call: Call, origin: Origin) -> Request:
    headers = {
        "host": origin.authority,
        "user-agent": f"oci-proxy/{__version__}",
        "accept": "application/json, text/event-stream" if call.path == "/actions/chat" else "application/json",
        "accept-encoding": "identity",
        "content-type": call.content_type,
        "opc-request-id": f"{random.getrandbits(128):032X}",
    }
    if call.method == "POST":
        headers["content-length"] = str(len(call.body or b""))
    for name, value in call.headers.items():
        is_plain = value.isascii() and value.isprintable()
        headers[name.lower()] = value if is_plain else quote(value, errors="replace")
    path = call.base_path + call.path
    if not _PLAIN_PATH.fullmatch(path):
        path = quote(path, safe="%/?&=:@,+")
    return Request(call.method, origin.url + path, path, headers, call.body)


class BaseReply(ABC):
    """A reply's life on either transport: its time-outs, and the ways in which it ends.

    A wait for OCI only moves a deadline, which any thread may do. One timer checks it, so an event costs no timer.
    """

    def __init__(self, transport: Transport, origin: Origin) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.origin = origin
        self.was_stale = False  # a kept connection closed without a byte of reply
        self._transport = transport
        self.loop = asyncio.get_running_loop()
        self._error: Exception | None = None
        self._is_wanted = True
        self._is_connecting = False
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None
        transport.watch(self)

    async def start(self, request: Request) -> Reply:
        try:
            await self._send(request)
            if self.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate"):
                raise undecodable()
        except BaseException:
            self.close()
            raise
        self._deadline = math.inf
        return self

    @abstractmethod
    async def read(self) -> bytes: ...

    def release(self) -> None:
        if self._stop_reading() and not self._has_ended():
            self._discard_rest()
            self._transport.open_replies.add(self)
            self.loop.call_later(self._transport.timings.linger, self.abort)

    def close(self) -> None:
        if self._stop_reading():
            self.abort()

    def abort(self, error: UpstreamError | None = None) -> None:
        """Drop the connection unless the body has ended. Whoever waits for the reply gets the error."""
        self._transport.open_replies.discard(self)
        if not self._error and not self._has_ended():
            self._error = error or broken(self.origin, "the proxy closed it")
            self._disconnect()

    def expect_connection(self) -> None:
        self._is_connecting = True
        self._deadline = monotonic() + self._transport.limits.connect_timeout

    def expect_bytes(self) -> None:
        self._deadline = monotonic() + self._transport.limits.silence_timeout
        self._is_connecting = False

    def check_deadline(self) -> None:
        limits, left = self._transport.limits, self._deadline - monotonic()
        if left <= 0:
            self.abort(timed_out(self.origin, limits, self._is_connecting))
        else:
            delay = min(left, limits.connect_timeout, limits.silence_timeout)
            self._timer = self.loop.call_later(delay, self.check_deadline)

    @abstractmethod
    async def _send(self, request: Request) -> None:
        """Send the request, and set `status` and `headers`."""

    @abstractmethod
    def _has_ended(self) -> bool: ...

    @abstractmethod
    def _discard_rest(self) -> None:
        """Let the body run to its end unread, so that the HTTP client keeps the connection."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _stop_reading(self) -> bool:
        was_wanted, self._is_wanted = self._is_wanted, False
        if was_wanted:
            if self._timer:
                self._timer.cancel()
            self._transport.untimed_replies.discard(self)
            self._transport.open_replies.discard(self)
        return was_wanted


def timed_out(origin: Origin, limits: Limits, is_connecting: bool) -> UpstreamError:
    if is_connecting:
        message = f"OCI could not be reached within {limits.connect_timeout:g} s (limits.connect_timeout)."
    else:
        message = f"OCI sent nothing for {limits.silence_timeout:g} s (limits.silence_timeout)."
    error = UpstreamError(504, message, Fault.NETWORK, code="upstream_timeout")
    error.cause = f"{origin}: {message}"
    return error


def unreachable(origin: Origin, reason: BaseException | str) -> UpstreamError:
    if isinstance(reason, OSError) and reason.errno in (errno.EMFILE, errno.ENFILE):
        return exhausted("open files", "Raise the limit on open files.")
    error = UpstreamError(502, "OCI could not be reached.", Fault.NETWORK, code="upstream_unreachable")
    error.cause = f"{origin}: {_describe(reason)}"
    if isinstance(reason, ssl.SSLCertVerificationError):
        error.cause += ". If its certificate is from a private authority, set `ca_file`."
    return error


def exhausted(resource: str, fix: str) -> UpstreamError:
    error = UpstreamError(503, f"The proxy has run out of {resource}.", Fault.PROXY, code="proxy_overloaded")
    error.cause, error.retry_after = f"{error.message} {fix}", 1
    return error


def broken(origin: Origin, reason: BaseException | str) -> UpstreamError:
    message = "The connection to OCI broke before its reply was complete."
    error = UpstreamError(502, message, Fault.NETWORK, code="upstream_disconnected")
    error.cause = f"{origin}: {_describe(reason)}"
    return error


def undecodable() -> UpstreamError:
    return bad_reply("has compressed data that cannot be read")


def _describe(reason: BaseException | str) -> str:
    if isinstance(reason, str):
        return reason
    # A parser's error quotes the bytes that it met, and they may be part of a reply.
    return f"{type(reason).__name__}: {reason}" if isinstance(reason, OSError) else type(reason).__name__
