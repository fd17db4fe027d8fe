"""What a request records on its way, for the reply's headers, the ledger and telemetry."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from oci_proxy.apis.chat.reply import choice_body
from oci_proxy.catalog.model import ServedModel
from oci_proxy.core.billing import Charge
from oci_proxy.core.conversation import Conversation, Json
from oci_proxy.core.errors import ProxyError, UpstreamError
from oci_proxy.core.events import Answer, Usage
from oci_proxy.formats.errors import scrub
from oci_proxy.gateway.memory import Reservation
from oci_proxy.settings.quotas import Priority

CLIENT_LEFT = 499  # nginx's number; it appears in logs and metrics, and is never sent


@dataclass(slots=True)
class Attempt:
    """One call to OCI. Times are on the monotonic clock."""

    upstream: str
    model: str
    started: float
    is_retry: bool
    is_hedge: bool = False
    is_outrun: bool = False  # Its hedge, or the call that it hedged, had content first.
    first_content: float | None = None
    ended: float | None = None
    oci_request_id: str | None = None
    error: UpstreamError | None = None


@dataclass(slots=True, eq=False)
class RequestRecord:
    """The facts of one request, from its arrival until it is settled."""

    api: str  # its label in logs and metrics, such as "chat"
    metered: bool = True  # it calls OCI, so it counts in the ledger
    id: str = field(default_factory=lambda: f"req_{os.urandom(12).hex()}")
    created: float = field(default_factory=time.time)
    started: float = field(default_factory=time.monotonic)
    headers: dict[str, str] = field(default_factory=dict)  # for the reply
    adjusted: dict[str, str] = field(default_factory=dict)  # what the proxy changed in the request

    model: ServedModel | None = None  # the one asked for
    memory: Reservation | None = None  # its part of `limits.memory_bytes`
    conversation: str | None = None  # the tag of the one that it belongs to, if that names itself
    opening: str | None = None  # else a tag from its first turns, which only a split uses
    trace: str | None = None
    streamed: bool = False
    keeps_reply: bool = False  # Its API's writer holds all of a stream until it ends.
    conversations: Sequence[Conversation] = ()
    finish_reasons: Sequence[str] = ()
    attempts: list[Attempt] = field(default_factory=list)
    served_by: Attempt | None = None
    priority: Priority = "normal"
    quota_wait: float = 0  # seconds; the longest that one of its calls waited
    first_token: float | None = None
    usage: Usage | None = None
    charges: list[Charge] = field(default_factory=list)  # one for each call that OCI bills
    counts_characters: bool = False  # of a chat's prompt, which is worth the time only if a price needs them
    address: str | None = None  # the client's, kept only if its key was refused
    refused_key: str | None = None  # that key's name, if it is known
    end_user: str | None = None  # as the body names them
    cache: str | None = None  # what the cache did, such as "hit"
    cached_model: str | None = None  # the one whose reply the cache gave

    # Content is kept only where the operator asked for it.
    body: Json | None = None
    answer: Answer | None = None
    sent: list[bytes] | None = None  # the bodies sent to OCI

    # A stream that fails has already sent 200, but `status` is its error's.
    status: int = 200
    error: ProxyError | None = None
    crash: BaseException | None = None
    duration: float = 0
    is_settled: bool = False

    @property
    def model_name(self) -> str | None:
        """The model that served it, else the one asked for."""
        if self.served_by:
            return self.served_by.model
        return self.model.name if self.model else None

    @property
    def cache_hit(self) -> bool:
        """Whether it was answered with no call of its own to OCI."""
        return self.cache in ("hit", "shared") and self.status == 200

    @property
    def reported_attempt(self) -> Attempt | None:
        """The call that the headers and the log name: the one that served it, else the last."""
        return self.served_by or (self.attempts[-1] if self.attempts else None)

    def add_charge(self, charge: Charge, attempt: Attempt | None = None) -> None:
        """Call it also for a call that was abandoned, since OCI has begun the work."""
        if attempt:
            charge.model, charge.upstream = attempt.model, attempt.upstream
        self.charges.append(charge)
        if not (charge.counts_no_tokens or (attempt and attempt.is_outrun)):  # Clients size their context by this.
            self.usage = self.usage + charge.usage if self.usage else charge.usage

    def fail(self, failure: Exception, *, expose_internals: bool) -> ProxyError:
        """Record why the request failed, and return the error to tell its client."""
        if isinstance(failure, ProxyError):
            error = failure.copy()  # all who waited for a failed sign-in share one error, and each adds its own id
        else:
            self.crash = failure
            detail = f": {scrub(repr(failure))}" if expose_internals else ""
            error = ProxyError(500, f"The proxy had an internal error{detail}.", code="internal_error")
        error.message = f"{error.message} Request id: {self.id}"
        self.error, self.status = error, error.status
        return error

    def reply_choices(self) -> list[Json]:
        """The reply as chat's choices, whichever API the client spoke. One that did not end has no finish reason."""
        choices = self.answer.choices if self.answer else []
        unfinished = {} if self.status == 200 else {"finish_reason": None}
        return [choice_body(index, choice, alternatives=20) | unfinished for index, choice in enumerate(choices)]

    def release(self) -> None:
        """Lets go of the request's content, since a kept-alive connection holds on to its last record."""
        self.conversations, self.body = (), None
        # Tracebacks lead back to the request, whose content would otherwise wait for the garbage collector.
        for attempt in self.attempts:
            if attempt.error:
                attempt.error.__traceback__ = attempt.error.__context__ = None
        self.crash = None
        if self.memory:
            self.memory.release()
