"""What each kind of row holds. Rows are checked only after a transaction fails, to tell damage from a bug."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model

from oci_proxy.core.bulk import Batch, StoredFile

Listing = list[tuple[str | None, str]]  # items, as ids and digests

ACCOUNT = {
    "window": list[tuple[float, int, int]],
    "holds": dict[str, tuple[float, int, int] | tuple[float, int, int, float]],
    "spent": dict[str, tuple[int, float]],
}

# By the part of the name before the first slash. A dict stands for an object with exactly those fields.
SHAPES: dict[str, Any] = {
    "account": ACCOUNT,
    "team-account": ACCOUNT,
    "usage": tuple[int, int, int, int, int, int, int, float]
    | tuple[int, int, int, int, int, int, int, float, int, int, int, int, int, int],
    "users": list[str],
    "alerts": dict[str, list[float]],
    "worker": {"batch": int, "time": float},
    "head": {
        "used": float,
        "ancestors": list[str],
        "size": int,
        "children": int,
        "queued": bool,
        "deleted": bool,
        "owner": (str | None, None),
    },
    "block": Listing,
    "share": int,
    "turn": {
        "owner": str,
        "response": dict,
        "shared": dict[str, str],
        "input": Listing,
        "output": Listing,
        "user": (str, ""),
    },
    "uses": tuple[int, int],
    "item": tuple[str, str],
    "size": int,
    "clock": tuple[float, float],
    "allowance": dict[int, int],
    "conversation": {
        "created_at": int,
        "metadata": dict[str, str],
        "until": float,
        "size": int,
        "added": int,
        "items": dict[str, tuple[int, int]],
        "users": list[str],
    },
    "conversation-item": dict,
    "background": {
        "status": str,
        "is_streamed": bool,
        "until": float,
        "events": int,
        "batches": int,
        "size": int,
        "user": str,
    },
    "background-response": dict,
    "background-events": list[tuple[str, str]],
    "quota": dict[str, tuple[float, tuple[list[tuple[int, str]], float, list[list[float]], list[Any] | None]]],
    "cache-log": tuple[list[str], int],
    "cache-size": tuple[int, int, int],
    "directory": {
        "recent": Annotated[list[tuple[str, str]], Field(min_length=1)],
        "size": int,
        "is_locked": bool | None,
    },
    "audit": dict,
    "audit-count": int,
    "audit-config": list[tuple[str, str, dict[str, Any]]],
    "sessions": dict[str, float],
    "file": StoredFile,
    "storage": tuple[int, int],
    "batch": Batch,
    "batch-line": tuple[str, str, str],
    "batch-part": tuple[str, str],
    "lease": {"holder": str, "until": float},
}


def is_sound(kind: str, values: list[bytes]) -> bool:
    """A kind that has no shape here need only be JSON."""
    shape = SHAPES.get(kind, Any)
    if isinstance(shape, dict):
        shape = create_model(kind, __config__=ConfigDict(extra="forbid"), **shape)
    adapter = TypeAdapter(shape)
    try:
        for value in values:
            adapter.validate_json(value, strict=True)
    except ValidationError:
        return False
    return True
