"""Keeps a conversation in one place with no shared state: every worker computes the same ranking from its tag."""

from hashlib import blake2b
from math import log

TAG_LENGTH = 8  # hex digits
_SPLIT_DIGITS = 4


def tag_of(name: str) -> str:
    return blake2b(name.encode(errors="replace"), digest_size=TAG_LENGTH // 2).hexdigest()


def split_part(tag: str) -> str:
    """Only the start of a tag chooses among a split's models, so the rest is free to choose the upstream."""
    return tag[:_SPLIT_DIGITS]


def distance(tag: str, place: str, weight: float) -> float:
    """Weighted rendezvous hashing: the nearest place wins, and adding or losing one moves only its own share."""
    drawn = int.from_bytes(blake2b(f"{tag} {place}".encode(), digest_size=6).digest())
    return -log((drawn + 1) / (2**48 + 1)) / weight
