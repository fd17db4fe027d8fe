"""Numbers and dates as they are written in different countries. An ambiguous one is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime

DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%d-%b-%Y")
GROUPED = r"([1-9][0-9]{0,2}([,.'’\s])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"


def parse_number(text: str, whole: bool) -> str | float:
    """Removes thousands separators and decimal commas. What is no number is returned for pydantic to refuse."""
    if found := re.fullmatch(r"([1-9][0-9]{0,2})([.,])([0-9]{3})", text):
        if found[2] == ("." if whole else ","):
            small = float(f"{found[1]}.{found[3]}")
            other = "" if whole and not small.is_integer() else f" or {small:g}"
            raise ValueError(f"{text} could hold a thousands separator or decimals. Write {found[1]}{found[3]}{other}")
        return text.replace(",", "")
    if found := re.fullmatch(GROUPED, text):
        return found[1].replace(found[2], "") + (f".{found[3]}" if found[3] else "")
    if re.fullmatch(r"[0-9]+,[0-9]+", text):
        return text.replace(",", ".")
    return float(text) if re.fullmatch(r"[0-9]+\.?[0-9]*[eE]\+?[0-9]{1,2}|\.[0-9]+[eE]\+?[0-9]{1,2}", text) else text


def parse_moment(text: str) -> datetime:
    """A date or a time, in UTC unless it names a zone."""
    text = text.strip()
    for spelling in DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, spelling).replace(tzinfo=UTC)
    if found := re.fullmatch(r"([0-9]{1,2})[/.-]([0-9]{1,2})[/.-]([0-9]{4})( .*)?", text):
        month, day = sorted((int(found[1]), int(found[2])))
        if 0 < month < day <= 12:
            raise ValueError(f"write a date as 2030-01-31, since {found[1]} and {found[2]} could each be the month")
        text = f"{found[3]}-{month:02}-{day:02}{found[4] or ''}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write a date as 2030-01-31, or a time as 2030-01-31T18:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
