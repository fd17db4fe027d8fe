"""The neutral forms of uploaded files and of batches, as the store keeps them."""

import re
import secrets
from dataclasses import dataclass, field
from typing import Literal

from oci_proxy.core.conversation import Json

STORED_FILE = "stored-file:"  # A Media whose URL starts so names an upload, and is filled in before it is sent.
MESSAGE_RESULTS = "message_batch_results"  # the purpose of a file that only its batch gives access to

Outcome = Literal["succeeded", "errored", "unrun"]
Stop = Literal["cancelled", "expired", "failed"]


def new_id(prefix: str, now: float) -> str:
    """Ids with one prefix sort by age."""
    return f"{prefix}{int(now * 1e6):014x}{secrets.token_hex(8)}"


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"(file-|batch_|msgbatch_)[0-9a-f]{30}", text))


@dataclass(slots=True)
class StoredFile:
    """What is known of a file, apart from its bytes."""

    id: str
    filename: str
    media_type: str
    purpose: str
    size: int
    created_at: int
    expires_at: int | None = None


@dataclass(slots=True)
class Batch:
    """A batch and its progress. Its lines are divided into numbered parts, which workers take one by one."""

    id: str
    owner: str
    key_name: str
    endpoint: str
    created_at: int
    expires_at: int
    size: int  # what it counts against its key's storage while it is open
    input_file_id: str = ""
    metadata: dict[str, str] | None = None
    output_seconds: int | None = None
    end_user: str | None = None

    total: int = 0
    parts: int = 0
    open_parts: list[int] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # lines by outcome, and tokens by kind
    stop: Stop | None = None  # why no further line is to start
    errors: list[Json] = field(default_factory=list)
    in_progress_at: int | None = None
    stopped_at: int | None = None
    finalizing_at: int | None = None
    ended_at: int | None = None
    removed_at: int | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None

    @property
    def is_anthropic(self) -> bool:
        return self.id.startswith("msgbatch_")

    @property
    def status(self) -> str:
        """In OpenAI's words."""
        if self.ended_at:
            return self.stop or "completed"
        if self.stop == "cancelled":
            return "cancelling"
        if self.stop or self.finalizing_at:
            return "finalizing"
        return "in_progress" if self.in_progress_at else "validating"

    def count(self, name: str) -> int:
        return self.counts.get(name, 0)

    def add(self, counts: dict[str, int]) -> None:
        for name, number in counts.items():
            self.counts[name] = self.count(name) + number

    def halt(self, stop: Stop, now: float, errors: list[Json] | None = None) -> None:
        """The first reason stands, and a batch that has run all its lines cannot be stopped."""
        if not (self.stop or self.finalizing_at or self.ended_at):
            self.stop, self.stopped_at, self.errors = stop, int(now), errors or []
