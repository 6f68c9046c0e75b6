"""Reads dates, times and durations as people and spreadsheets write them, and gives them in ISO 8601."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, time, timedelta
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from ledgerflow.batches.records import DateOrder
from ledgerflow.common.phrases import phrase

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_TIME = r"(\d\d?)(?::(\d\d)(?::(\d\d)([.,]\d{1,6}0*)?)?)? ?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DATE_AND_TIME = re.compile(r"(.{6,}?)(?:,? |t)(\d\d?(?::\d\d| ?[ap]\.?m|\d\d(?:\d\d)?(?:z|[+-])).*|(?<=t)\d+)")
_DAYS_AND_CLOCK = re.compile(r"(?:([+-]?\d+) ?(?:d|days?),? ?)?(?:([+-]?)(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?))?")
_durations = SchemaValidator(core_schema.timedelta_schema())


def read_date(cell: str, order: DateOrder | None) -> str:
    day, _, clock = read_datetime(cell, order).partition("T")
    if clock != "00:00:00":
        raise ValueError("has a time of day, but must be a date alone, such as 2031-12-24")
    return day


def read_datetime(cell: str, order: DateOrder | None) -> str:
    text = _WEEKDAY.sub("", _plain(cell))
    if both := _DATE_AND_TIME.fullmatch(text):
        clock = re.sub(r"^(\d\d)(\d\d)(\d\d)?", lambda found: ":".join(filter(None, found.groups())), both[2])
        return f"{_day(both[1], order)}T{read_time(clock)}"
    return f"{_day(text, order)}T00:00:00"


@lru_cache(maxsize=4096)
def read_time(cell: str) -> str:
    if found := re.fullmatch(_TIME, _plain(cell)):
        hour, minute, second, fraction, half, zone = found.groups("")
        if (1 <= int(hour) <= 12) if half else minute:
            hours = int(hour) % 12 + (12 if half == "p" else 0) if half else int(hour)
            offset = "Z" if zone.isalpha() else zone
            with suppress(ValueError):
                return time.fromisoformat(f"{hours:02}:{minute:0>2}:{second:0>2}{fraction}{offset}").isoformat()
    raise ValueError("must have a time such as 09:00, 9:00:30 PM or 09:00+01:00")


def read_duration(cell: str) -> str:
    text = _plain(cell)
    if re.fullmatch(r"-?\d+:\d\d", text):
        raise ValueError("is ambiguous: it may be hours and minutes, or minutes and seconds. Write 1:30:00 or 0:01:30")
    with suppress(ValueError, OverflowError):
        if text.lstrip("+-").startswith("p"):
            return str(to_jsonable_python(_durations.validate_python(text.upper())))
        if found := _DAYS_AND_CLOCK.fullmatch(text):
            days, sign, hours, minutes, seconds = (part or "0" for part in found.groups())
            clock = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
            # As Python and pandas write them, "-1 day, 23:00:00" is an hour back.
            return str(to_jsonable_python(timedelta(days=int(days)) + (-clock if sign == "-" else clock)))
    raise ValueError("must be a duration such as 26:30:00, 2 days or PT90M. In a workbook, format it as [h]:mm:ss")


def _plain(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).lower().split())


@lru_cache(maxsize=4096)
def _day(text: str, order: DateOrder | None) -> str:
    days = set()
    for year, month, day in _readings(text, order):
        with suppress(ValueError, OverflowError):
            if len(year) == 4:
                days.add(date(int(year), _MONTH.get(month) or int(month), int(day)))
    if len(days) > 1:
        raise ValueError(
            "is ambiguous: the day or the month may come first. "
            "Write the year first, as in 2031-12-24, or give --date-order dmy or --date-order mdy"
        )
    if not days:
        in_order = phrase(" or in the order {order}", order=order) if order else ""
        raise ValueError(
            phrase("must be a real date with a four-digit year, written as 2031-12-24{in_order}", in_order=in_order)
        )
    return days.pop().isoformat()


def _readings(text: str, order: DateOrder | None) -> list[tuple[str, str, str]]:
    """Each year, month and day that the text may mean."""
    if re.fullmatch(r"\d{8}", text):
        return [(text[:4], text[4:6], text[6:])]
    parts = re.sub(r"[-/.,年月日]|(?<=\d)(st|nd|rd|th)\b", " ", text).split()
    if len(parts) != 3:
        return []
    first, second, last = parts
    if len(first) == 4 and first.isdigit():
        return [(first, second, last)]
    orders = {"dmy": (last, second, first), "mdy": (last, first, second)}
    return [orders[order]] if order and (first + second).isdigit() else list(orders.values())
