"""Spans of time, as ranges of the ids of the runs that began in them. Each whole span divides into smaller ones."""

from typing import NamedTuple

MINUTE, HOUR, DAY, WEEK = 60_000, 3_600_000, 86_400_000, 604_800_000  # In milliseconds.
SIZES = (WEEK, DAY, 6 * HOUR, HOUR, 15 * MINUTE, 5 * MINUTE, MINUTE, 10_000, 2000, 400, 80, 16)
_MONDAY = 4 * DAY  # The first after the epoch.
_TIME_SHIFT = 80  # An id is a number that begins with its millisecond.


def first_id(milliseconds: int) -> int:
    return max(0, milliseconds) << _TIME_SHIFT


def time_of(id: int) -> int:
    return id >> _TIME_SHIFT


def start_of(milliseconds: int, size: int) -> int:
    """Of the whole span of this size that holds the moment."""
    return milliseconds - (milliseconds - _MONDAY) % size


def around(first: int, last: int, size: int) -> tuple[int, int]:
    """A range that holds two ids. It ends soon after the last, so that new runs change none of the spans in it."""
    return first_id(start_of(time_of(first), size)), first_id(start_of(time_of(last), SIZES[-1]) + SIZES[-1])


class Span(NamedTuple):
    low: int
    high: int  # The first id after it.
    size: int  # Of the whole span that it is, or that it is cut from.

    @property
    def is_whole(self) -> bool:
        return self.high - self.low == first_id(self.size)

    @property
    def can_divide(self) -> bool:
        return self.size != SIZES[-1]

    def parts(self) -> "list[Span]":
        return cut(self.low, self.high, SIZES[SIZES.index(self.size) + 1])

    def whole_parts(self) -> "list[Span]":
        """The fewest spans that fill it and are whole, but for a sliver at each end."""
        if self.is_whole or not self.can_divide:
            return [self]
        return [span for part in self.parts() for span in part.whole_parts()]


def cut(low: int, high: int, size: int) -> list[Span]:
    """The spans of one size that fill a range. The first and the last may be cut short."""
    starts = range(start_of(time_of(low), size), time_of(high - 1) + 1, size) if low < high else ()
    return [Span(max(low, first_id(start)), min(high, first_id(start + size)), size) for start in starts]
