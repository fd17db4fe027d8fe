"""Lengths of time in seconds, and moments as the APIs write them."""

from datetime import UTC, datetime

HOUR = 3600
DAY = 24 * HOUR


def rfc3339(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
