"""The errors that a client or an operator is told about."""

from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any, Self, TypeGuard


class ConfigError(Exception):
    """A file or a setting is wrong. The message gives the place and the fix."""


def needs_extra(name: str) -> str:
    """Ends a message that begins with a setting's name."""
    return f"needs the `{name}` extra. Install again with pip install '.[{name}]', or with the wheel in place of `.`"


@dataclass(eq=False, repr=False)
class ProxyError(Exception):
    """A request failed. Each client API renders the error in its own shape."""

    status: int
    message: str
    _: KW_ONLY
    code: str | None = None
    param: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] | None = None
    cause: str | None = None  # Only the operator sees it. It never holds a prompt or a secret.

    def __post_init__(self) -> None:
        super().__init__(self.message)

    def copy(self) -> Self:
        """The same error, with no traceback."""
        duplicate = type(self).__new__(type(self), self.message)
        duplicate.__dict__.update(self.__dict__)
        return duplicate


class BadRequest(ProxyError):
    """The request is wrong, and never reaches OCI."""

    def __init__(self, message: str, param: str | None = None, code: str = "invalid_request") -> None:
        super().__init__(400, message, code=code, param=param)


class Fault(StrEnum):
    """Why an attempt on OCI failed, which decides whether the pool retries it and where."""

    REQUEST = "request"  # Every upstream would refuse this request.
    THROTTLED = "throttled"
    DISABLED = "disabled"  # The tenancy's limit is zero, so waiting does not cure this 429.
    MISSING = "missing"  # This upstream lacks the model, or may not use it.
    CREDENTIALS = "credentials"
    SERVER = "server"  # OCI sent a 5xx, or a reply that cannot be read.
    NETWORK = "network"  # The connection was refused, was reset or timed out.
    PROXY = "proxy"  # This machine has run out of open files or threads, which is not OCI's fault.


class UpstreamError(ProxyError):
    """An attempt on OCI failed.

    The `message` is safe to show to the client. It may quote the prompt, so it is logged only if the operator asks.
    """

    def __init__(
        self, status: int, message: str, fault: Fault, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(status, message, code=code, param=param)
        self.fault = fault
        self.oci_status: int | None = None
        self.oci_code: str | None = None
        self.oci_request_id: str | None = None
        self.retry_after: float | None = None


def is_upstreams_fault(error: BaseException | None) -> TypeGuard[UpstreamError]:
    """Whether another upstream might serve the request that failed so."""
    return isinstance(error, UpstreamError) and error.fault is not Fault.REQUEST


def bad_reply(problem: str, code: str = "upstream_bad_reply") -> UpstreamError:
    return UpstreamError(502, f"OCI's reply {problem}.", Fault.SERVER, code=code)


def reply_too_large(limit: int) -> UpstreamError:
    problem = f"is larger than {limit} bytes, or holds an event that is (limits.reply_bytes)"
    return bad_reply(problem, "upstream_reply_too_large")
