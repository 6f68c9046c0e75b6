"""The database's time, kept without a round trip and without this host's wall clock."""

import functools
import sys
import time

CHECK_SECONDS = 10
WALL_STEP_SECONDS = 1

if sys.platform == "linux":
    # Like `time.monotonic`, but it also counts the time for which the host was suspended.
    elapsed = functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
else:
    elapsed = time.monotonic


class Clock:
    def __init__(self) -> None:
        self.is_set = False
        self._offset = self._wall_offset = 0.0
        self._checked = float("-inf")

    def now(self) -> float:
        return elapsed() + self._offset

    def set(self, database_time: float, asked: float) -> None:
        """The database read its clock between `asked` and now. Ours moves only if that proves it wrong."""
        answered = elapsed()
        least, most = database_time - answered, database_time - asked
        self._offset = min(max(self._offset, least), most) if self.is_set else least
        self._checked, self._wall_offset, self.is_set = answered, time.time() - answered, True

    def needs_check(self, now: float) -> bool:
        """`now` is from `elapsed`."""
        return now - self._checked > CHECK_SECONDS

    def may_have_stopped(self) -> bool:
        """True once after each jump of the wall clock. In a virtual machine, that may be the only sign of a pause."""
        wall_offset = time.time() - elapsed()
        if abs(wall_offset - self._wall_offset) < WALL_STEP_SECONDS:
            return False
        self._wall_offset, self._checked = wall_offset, float("-inf")
        return True
