"""Dates as people type them, to ISO 8601 of the same precision."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

Order = Literal["dmy", "mdy"]

_MONTHS = "january february march april may june july august september october november december"
_TIME = re.compile(
    r"(?:t|,? +)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|[+-]\d\d:?(?:\d\d)?)?$"
)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})\b")
_FORMS = [
    re.compile(form)
    for form in (
        r"(?P<year>\d{4})(?:\.0)?",
        r"(?P<year>\d{4})[-/:](?P<month>\d\d?)(?:[-/:](?P<day>\d\d?))?",
        r"(?P<year>\d{4})\.(?P<month>\d\d?)\.(?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<month>\d\d?)[-/](?P<year>\d{4})",
        r"(?:(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ])?(?P<month>[a-z]{3,})\.?,?[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]


class Ambiguous(ValueError):
    """It can be read in two ways."""


def evident_order(texts: Iterable[str]) -> Order | None:
    """What a column's own values prove."""
    for match in filter(None, map(_YEAR_LAST.match, texts)):
        if int(match[1]) > 12:
            return "dmy"
        if int(match[3]) > 12:
            return "mdy"
    return None


def parse(text: str, order: Order | None = None) -> str:
    """Raises ValueError. A time zone is dropped: a picture's date is that on the clock there."""
    text = re.sub(r"^[a-z]+day,? ", "", " ".join(text.lower().split()))
    time = _TIME.search(text)
    year, month, day = _day(text[: time.start()] if time else text, order)
    if not 1000 <= year <= 2200 or (time and day is None):
        raise ValueError(text)
    hour, minute, second = (int(part or 0) for part in time.groups()[:3]) if time else (0, 0, 0)
    if time and time[4]:
        hour = hour % 12 + 12 * (time[4] == "pm")
    first = (1 if part is None else part for part in (month, day))
    whole = datetime(year, next(first), next(first), hour, minute, second).isoformat()
    return whole if time else whole[: 10 if day else 7 if month else 4]


def _day(text: str, order: Order | None) -> tuple[int, int | None, int | None]:
    if match := _YEAR_LAST.fullmatch(text):
        one, other, year = int(match[1]), int(match[3]), int(match[4])
        # Nobody who writes dots puts the month first.
        order = order or ("dmy" if match[2] == "." or one == other else None)
        if order is None:
            raise Ambiguous(text)
        return (year, other, one) if order == "dmy" else (year, one, other)
    for match in filter(None, (form.fullmatch(text) for form in _FORMS)):
        month, day = (match.groupdict().get(part) for part in ("month", "day"))
        return int(match["year"]), _month(month) if month else None, int(day) if day else None
    raise ValueError(text)


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return [name.startswith(text) for name in _MONTHS.split()].index(True) + 1
