"""When a cron expression fires. Times are seconds since the epoch."""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from croniter import croniter

_FIELDS = {"minute": 60, "hour": 24, "day of month": 31, "month": 12, "day of week": 7, "second": 60}
_DAY, _WEEKDAY = 2, 4
_RANGE = re.compile(r"(\w+)-(\w+)(?:/\d+)?")


def check(expression: str) -> None:
    """Raise ValueError for a line that croniter accepts, but that would not fire when its writer expects."""
    fields = expression.lower().split()
    if len(fields) > len(_FIELDS):
        raise ValueError("it has more than six fields")
    if len(fields) == len(_FIELDS) and _may_start_with_seconds(fields):
        raise ValueError("it could have its seconds first, as in Spring and Quartz; leave them out")
    for field, (name, size) in zip(fields, _FIELDS.items(), strict=False):
        if re.search(r"(^|,)r(?![a-z])", field):
            raise ValueError(f"R would be another {name} at each tick; choose one")
        if any(int(step) > size for step in re.findall(r"/(\d+)", field)):
            raise ValueError(f"a step in the {name} starts over, so it cannot be above {size}")
    days = fields[_DAY : _WEEKDAY + 1 : 2]
    if len(days) == 2 and not {"*", "?"} & set(days) and any(field.startswith("*") for field in days):
        raise ValueError(
            "crons differ on whether both of its day fields must match; for either, write a range in place of the *"
        )


def _may_start_with_seconds(fields: list[str]) -> bool:
    """Here a sixth field gives the seconds. Elsewhere it is the day of the week, which is hardly ever a step."""
    if set(fields[:5]) == {"*"} or "/" in fields[5]:
        return False
    return croniter.is_valid(" ".join(fields), second_at_beginning=True)


def _without_empty_ranges(expression: str) -> str:
    """croniter reads 5-5 as the whole cycle, where cron reads it as 5."""

    def value(index: int, text: str) -> object:
        return croniter.expand(" ".join(text if i == index else "*" for i in range(len(_FIELDS))))[0][index]

    def mend(index: int, item: str) -> str:
        if not (found := _RANGE.fullmatch(item)):
            return item
        first, last = found.groups()
        whole_week = index == _WEEKDAY and last == "7" != first  # Sunday is both 0 and 7.
        return first if value(index, first) == value(index, last) and not whole_week else item

    fields = enumerate(expression.split())
    return " ".join(
        ",".join(mend(i, item) for item in field.split(",")) if i < len(_FIELDS) else field for i, field in fields
    )


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: str

    def after(self, time: float) -> float:
        """The first tick later than `time`.

        A job at set hours follows the wall clock: it fires once in an hour that repeats, and an hour late in one
        that is left out. A job that fires every hour keeps its rhythm through both.
        """
        zone, expression = ZoneInfo(self.zone), _without_empty_ranges(self.expression)
        start = datetime.fromtimestamp(int(time), zone)
        ticks = croniter(expression, start)
        if ticks.expanded[1] != ["*"]:
            # From a little earlier, since a tick that a clock change put off may still be to come.
            ticks = croniter(
                expression, datetime.fromtimestamp(int(time) - self._jump(time), zone).replace(tzinfo=None)
            )
        while True:
            tick = ticks.get_next(datetime)
            if (at := (tick if tick.tzinfo else tick.replace(tzinfo=zone)).timestamp()) > time:
                return at

    def latest(self, tick: float, now: float) -> float:
        """The last tick up to `now`, given an earlier one. The cost does not depend on how many lie between."""
        span = 1
        while now - span > tick and self.after(now - span) > now:
            span *= 2
        if now - span > tick:
            tick = self.after(now - span)
        while (following := self.after(tick)) <= now:
            tick = following
        return tick

    def _jump(self, time: float) -> int:
        """By how many seconds the clocks have just gone forward."""
        before, now = (datetime.fromtimestamp(at, ZoneInfo(self.zone)).utcoffset() for at in (time - 7200, time))
        assert before is not None and now is not None
        return max(0, int((now - before).total_seconds()))
