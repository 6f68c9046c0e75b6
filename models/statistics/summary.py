"""What statistics need to know of some runs, in a form that can be added up."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

# Times are counted in buckets that are 1 ms wide at first, and grow by 2%. So a percentile is out by at most that.
BUCKET_OFFSET, BUCKET_GROWTH = 0.05, 1.02
UNTIMED = -1  # The bucket of what has no time to measure.


class Group(NamedTuple):
    """Rows that are counted together. Those of the root's spec are the runs themselves."""

    version: str
    spec: str
    kind: str
    status: str
    outcome: str | None  # The branch that it took, or what a person said.


class Tally:
    """How many there are of something, and how long they took."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}  # By bucket.
        self.longest: dict[int, float] = {}
        self.spent = [0.0, 0.0, 0.0]  # Requests, tokens and cost.

    @classmethod
    def of(cls, parts: "Iterable[Tally]") -> "Tally":
        whole = cls()
        for part in parts:
            whole.add(part.counts, part.counts.values(), part.longest.values(), part.spent)
        return whole

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def add(
        self, buckets: Iterable[int], counts: Iterable[int], longest: Iterable[float], spent: Iterable[float]
    ) -> None:
        our_counts, our_longest = self.counts, self.longest
        for bucket, count, seconds in zip(buckets, counts, longest, strict=True):
            if bucket in our_counts:
                our_counts[bucket] += count
                if seconds > our_longest[bucket]:
                    our_longest[bucket] = seconds
            else:
                our_counts[bucket], our_longest[bucket] = count, seconds
        self.spent = [ours + theirs for ours, theirs in zip(self.spent, spent, strict=True)]

    def percentile(self, percent: int) -> float | None:
        """The longest time in the bucket that holds the nearest rank, so it is one that was really measured."""
        left = (self.count - self.counts.get(UNTIMED, 0)) * percent
        for bucket in sorted(self.counts.keys() - {UNTIMED}):
            if (left := left - 100 * self.counts[bucket]) <= 0:
                return self.longest[bucket]
        return None


@dataclass
class Summary:
    tallies: dict[Group, Tally] = field(default_factory=dict)
    checksum: int = 0  # The sum of a hash of each run's id and `rev`.

    @classmethod
    def of(cls, parts: "list[Summary]") -> "Summary":
        if len(parts) == 1:
            return parts[0]
        whole = cls(checksum=sum(part.checksum for part in parts))
        for part in parts:
            for group, tally in part.tallies.items():
                whole.tally(group).add(tally.counts, tally.counts.values(), tally.longest.values(), tally.spent)
        return whole

    def tally(self, group: Group) -> Tally:
        if group not in self.tallies:
            self.tallies[group] = Tally()
        return self.tallies[group]

    def dumps(self) -> str:
        rows = [
            [[*group], [*one.counts], [*one.counts.values()], [*one.longest.values()], one.spent]
            for group, one in self.tallies.items()
        ]
        return orjson.dumps(rows).decode()

    @classmethod
    def loads(cls, text: str, checksum: int) -> "Summary":
        summary = cls(checksum=checksum)
        for group, buckets, counts, longest, spent in orjson.loads(text):
            tally = summary.tally(Group(*group))
            tally.counts, tally.longest = (dict(zip(buckets, one, strict=True)) for one in (counts, longest))
            tally.spent = spent
        return summary
