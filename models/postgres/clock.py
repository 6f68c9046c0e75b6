"""The database's time, kept without a round trip and without this host's wall clock."""

import sys
import time

CHECK_SECONDS = 10
WALL_STEP_SECONDS = 1

if sys.platform == "linux":

    def elapsed() -> float:
        """Like `time.monotonic`, but it also counts the time for which the host was suspended."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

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

    @property
    def needs_check(self) -> bool:
        return elapsed() - self._checked > CHECK_SECONDS

    def may_have_stopped(self) -> bool:
        """True once after each step of the wall clock, which is the only trace that a paused virtual machine keeps."""
        wall_offset = time.time() - elapsed()
        if abs(wall_offset - self._wall_offset) < WALL_STEP_SECONDS:
            return False
        self._wall_offset, self._checked = wall_offset, float("-inf")
        return True
