"""The seam between the proxy and the network. Everything above it is written once.

Network trouble is raised as an UpstreamError with Fault.NETWORK: 504 for a time-out, else 502.
Any HTTP status is a Reply, not an error.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

NATIVE_API = "/20231130"

Service = Literal["inference", "control"]


@dataclass(slots=True)
class Call:
    """One request to OCI. Its `headers` are added to the usual ones, and replace any of the same name."""

    method: Literal["GET", "POST", "DELETE"]
    path: str  # after the base path, with its query: "/actions/chat"
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    service: Service = "inference"
    base_path: str = NATIVE_API
    content_type: str = "application/json"


class Reply(Protocol):
    """The caller ends every reply with `release` or `close`. Both may be called again, to no effect."""

    status: int
    headers: Mapping[str, str]  # look names up in lower case

    async def read(self) -> bytes:
        """Return the decompressed bytes that have arrived, waiting for some; b"" at a clean end."""

    def release(self) -> None:
        """Stop reading. The connection is kept if the body ends within a moment, and dropped otherwise."""

    def close(self) -> None:
        """Drop the connection at once, unless the body has already ended."""
