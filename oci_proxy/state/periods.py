"""The periods that usage is reported for, all in UTC."""

import re
from datetime import UTC, datetime, timedelta

PERIODS = ("today", "yesterday", "month", "last-month", "all")
DEFAULT_DAYS = 30
EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class PeriodError(ValueError):
    """A period that cannot be read, in words for whoever asked for it."""


def choose(period: str | None, since: str | None, until: str | None, moment: float) -> tuple[datetime, datetime]:
    """The start and the end, as seen at `moment`. With none of the three, the last 30 days."""
    now = datetime.fromtimestamp(moment, UTC)
    if period:
        if since or until:
            raise PeriodError("Give a period, or its start and end, but not both.")
        return _named(period.strip().lower(), now)
    end = _moment(until, now, is_end=True) if until else now
    start = _moment(since, now, is_end=False) if since else max(end - timedelta(days=DEFAULT_DAYS), EPOCH)
    if start >= end:
        raise PeriodError(f"The period would start at {start:%Y-%m-%d %H:%M} UTC, which is not before its end.")
    return start, end


def _named(period: str, now: datetime) -> tuple[datetime, datetime]:
    today, day = now.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(days=1)
    month = today.replace(day=1)
    named = {
        "today": (today, now),
        "yesterday": (today - day, today),
        "month": (month, now),
        "last-month": ((month - day).replace(day=1), month),
        "all": (EPOCH, now),
    }
    if period in named:
        return named[period]
    try:
        if date := re.fullmatch(r"(\d{4})-(\d\d?)(?:-(\d\d?))?", period):
            start = datetime(int(date[1]), int(date[2]), int(date[3] or 1), tzinfo=UTC)
            return start, start + day if date[3] else (start + 31 * day).replace(day=1)
    except (ValueError, OverflowError):
        pass
    raise PeriodError(f"{period!r} is not a month (2026-11), a day (2026-11-30) or one of {', '.join(PERIODS)}.")


def _moment(text: str, now: datetime, *, is_end: bool) -> datetime:
    text = text.strip()
    try:
        if age := re.fullmatch(r"(\d+) ?([hdw])", text.lower()):
            return max(now - timedelta(**{_UNITS[age[2]]: int(age[1])}), EPOCH)
        moment = datetime.fromisoformat(text.upper())
        if is_end and len(text) <= len("2026-12-25"):
            moment += timedelta(days=1)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC), EPOCH)
    except (ValueError, OverflowError):
        problem = f"{text!r} is not a date (2026-12-25), a time (2026-12-25T14:00) or an age (24h, 7d, 2w)."
        raise PeriodError(problem) from None
