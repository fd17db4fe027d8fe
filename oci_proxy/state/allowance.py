"""Bounds what a key keeps in conversations and background responses, whose rows expire by themselves.

allowance/OWNER   the bytes that the owner holds, by the time at which they expire
"""

from urllib.parse import quote, unquote

from oci_proxy.core.errors import BadRequest
from oci_proxy.state.store import Transaction


def owned(kind: str, owner: str, *parts: str | int) -> str:
    """The name of an owner's row. No part can reach past its own place in the name."""
    return "/".join([kind, *(quote(str(part), safe="", errors="replace") for part in (owner, *parts))])


def owner_in(name: str) -> str:
    return unquote(name.split("/")[1])


def guard_of(owner: str) -> str:
    return owned("allowance", owner)


def charge(tx: Transaction, owner: str, size: int, until: float) -> None:
    """Counts bytes until they expire. A negative size gives them back. Guard `guard_of(owner)`."""
    held = _held(tx, owner)
    hour = str(int(until + -until % 3600))
    held[hour] = max(held.get(hour, 0) + size, 0)
    tx.put(guard_of(owner), held, expires=max(map(int, held)))


def require_room(tx: Transaction, owner: str, size: int, max_bytes: int) -> None:
    if sum(_held(tx, owner).values()) + size > max_bytes:
        problem = f"This key's conversations and background responses may take {max_bytes} bytes (responses.max_bytes)."
        raise BadRequest(f"{problem} Delete some, or wait until they expire.", code="storage_limit_reached")


def _held(tx: Transaction, owner: str) -> dict[str, int]:
    return {hour: size for hour, size in (tx.get(guard_of(owner)) or {}).items() if size and int(hour) > tx.now}
