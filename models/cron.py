"""When a cron expression fires. Times are seconds since the epoch."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from croniter import croniter


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: str

    def after(self, time: float) -> float:
        """The first tick later than `time`.

        A job at set hours follows the wall clock: it fires once in an hour that repeats, and an hour late in one
        that is left out. A job that fires every hour keeps its rhythm through both.
        """
        zone = ZoneInfo(self.zone)
        start = datetime.fromtimestamp(int(time), zone)
        ticks = croniter(self.expression, start)
        if ticks.expanded[1] != ["*"]:
            # From a little earlier, since a tick that a clock change put off may still be to come.
            ticks = croniter(
                self.expression, datetime.fromtimestamp(int(time) - self._jump(time), zone).replace(tzinfo=None)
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
