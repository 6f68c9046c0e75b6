"""Which fair queues have rows to send, and where their first rows are.

Reading that from the start in every round is slow behind many fair queues, and while a long transaction keeps vacuum
from removing the index entries of rows that have gone. So the dispatcher remembers it, and a round reads only what
changed. What it remembers is a hint: a sweep, which gets a small share of the time, finds whatever was missed.
"""

import itertools
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from ledgerflow.models.ledger import backlog
from ledgerflow.models.ledger.backlog import FairQueue
from ledgerflow.models.postgres.database import Connection

STRETCH = 200  # The fair queues of one route that a sweep reads, and of one priority that a round weighs.
FRONT = 10  # A route's most urgent fair queues, which every sweep reads.
SWEEP_SHARE = 0.05
COMMIT_SECONDS = 0.1  # A row is stamped with its time before it is committed, usually by less than this.
LONGEST_LOOK_BACK = 10.0

Heads = dict[FairQueue, float]  # For each fair queue, a time before which none of its rows is due.


@dataclass
class _Route:
    by_rank: dict[int, Heads] = field(default_factory=dict)  # Each in the order of their turns.
    by_full_slot: dict[str, Heads] = field(default_factory=lambda: defaultdict(dict))
    cursor: FairQueue | None = None  # Where the next sweep goes on, if one could not read the whole route.
    seen_full: set[str] = field(default_factory=set)  # Since the cursor was last at the start.


class Waiting:
    def __init__(self) -> None:
        self.next_due = math.inf  # Of the rows that are not due yet.
        self._routes: dict[str, _Route] = {}
        self._to_reread: Heads = {}  # Those that may have a later head by now, or no rows.
        self._looked = math.inf
        self._next_sweep = -math.inf

    @property
    def is_mid_sweep(self) -> bool:
        return any(route.cursor for route in self._routes.values())

    def serve(self, conn: Connection, routes: set[str], now: float) -> None:
        """Forgets the other routes, and reads the new ones whole."""
        self._looked = min(self._looked, now)
        unread = routes - self._routes.keys()
        self._routes = {name: route for name, route in self._routes.items() if name in routes}
        self._routes.update((name, _Route()) for name in unread)
        while unread:
            self._read_stretch(conn, unread, now)
            unread = {name for name in unread if self._routes[name].cursor}

    def due(self) -> list[FairQueue]:
        ranks = (heads for route in self._routes.values() for heads in route.by_rank.values())
        return [fair for heads in ranks for fair in itertools.islice(heads, STRETCH)]

    def is_due(self, fair: FairQueue) -> bool:
        route = self._routes.get(fair.route)
        return route is not None and fair in route.by_rank.get(fair.rank, ())

    def head(self, fair: FairQueue) -> float:
        return self._routes[fair.route].by_rank[fair.rank][fair]

    def announced(self, fair: FairQueue, due_at: float, now: float) -> None:
        """A notice named the earliest ready row of a write. The next look finds that write's other rows."""
        self._looked = min(self._looked, max(due_at, now - LONGEST_LOOK_BACK))
        self._add(fair, due_at, now)

    def freed(self, slot: str) -> None:
        for route in self._routes.values():
            for fair, due_at in list(itertools.islice(route.by_full_slot.get(slot, {}).items(), STRETCH)):
                self._add(fair, due_at, now=math.inf)
                self._to_reread[fair] = self.head(fair)  # Its last row may have been the one that filled the limit.

    def took(self, fair: FairQueue, *, whole_share: bool) -> None:
        """Sends it to the back of its turn. One whose limit held it back is left alone until a place is freed."""
        due_at = self._remove(fair)
        if fair.limit and not whole_share:
            self._to_reread.pop(fair, None)
            self._hold(fair, due_at)
        else:
            self._add(fair, due_at, now=math.inf)
            self._to_reread[fair] = due_at

    def look(self, conn: Connection, now: float) -> None:
        """Reads the rows that fell due since the last look, and the heads that may have moved."""
        found = backlog.changes(conn, self._to_reread, self._looked - COMMIT_SECONDS, now)
        for fair in self._to_reread:
            self._remove(fair)
        self._to_reread, self._looked, self.next_due = {}, now, math.inf
        for fair, due_at in found:
            self._add(fair, due_at, now)
        if len(found) > STRETCH:  # More than a round tries, so those that cannot go would hold up the others.
            for fair in backlog.at_their_limits(conn, dict(found)):
                if (due_at := self._remove(fair)) < math.inf:
                    self._hold(fair, due_at)

    def sweep(self, conn: Connection, now: float, *, overdue_by: float = 0) -> None:
        """Reads the next stretch of every route, unless sweeps have had their share of the time."""
        if (start := time.monotonic()) < self._next_sweep + overdue_by:
            return
        if behind := [backlog.start_of(name) for name, route in self._routes.items() if route.cursor]:
            self._note(conn, backlog.fair_queues(conn, behind, FRONT), now)
        self._read_stretch(conn, set(self._routes), now)
        self._next_sweep = start + (time.monotonic() - start) / SWEEP_SHARE

    def _read_stretch(self, conn: Connection, names: set[str], now: float) -> None:
        starts = [self._routes[name].cursor or backlog.start_of(name) for name in names]
        heads = backlog.fair_queues(conn, starts, STRETCH)
        self._note(conn, heads, now)
        for name in names:
            route, stretch = self._routes[name], [fair for fair in heads if fair.route == name]
            route.cursor = max(stretch) if len(stretch) == STRETCH else None
            if route.cursor is None:
                for slot in route.by_full_slot.keys() - route.seen_full:  # Its rows have gone.
                    del route.by_full_slot[slot]
                route.seen_full = set()

    def _note(self, conn: Connection, heads: Heads, now: float) -> None:
        full = backlog.at_their_limits(conn, heads)
        for fair, due_at in heads.items():
            if fair in full:
                self._remove(fair)
                self._to_reread.pop(fair, None)
                self._hold(fair, due_at)
            else:
                self._add(fair, due_at, now)

    def _add(self, fair: FairQueue, due_at: float, now: float) -> None:
        if due_at > now:
            self.next_due = min(self.next_due, due_at)
        elif route := self._routes.get(fair.route):
            if (limit := fair.limit) and (held := route.by_full_slot.get(limit[0])):
                due_at = min(due_at, held.pop(fair, math.inf))
            heads = route.by_rank.setdefault(fair.rank, {})
            heads[fair] = min(due_at, heads.get(fair, math.inf))
            if fair in self._to_reread:
                self._to_reread[fair] = heads[fair]

    def _hold(self, fair: FairQueue, due_at: float) -> None:
        assert fair.limit
        route, slot = self._routes[fair.route], fair.limit[0]
        route.by_full_slot[slot][fair] = due_at
        route.seen_full.add(slot)

    def _remove(self, fair: FairQueue) -> float:
        """Returns its head, or infinity if it was not there."""
        if not self.is_due(fair):
            return math.inf
        route = self._routes[fair.route]
        due_at = route.by_rank[fair.rank].pop(fair)
        if not route.by_rank[fair.rank]:
            del route.by_rank[fair.rank]
        return due_at
