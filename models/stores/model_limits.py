"""The pace of requests to each model, shared by all workers.

Each request uses up some seconds of its model's quota. If the quota is taken, the request books a later start time,
and asks again then. Even with a booking it must wait for `next_start`, which keeps requests apart if many return late
and all at once.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import Record, json_key, stored

# Shares of the quota. Both leave room for uneven delivery, and starts go faster than bookings so that they catch up.
BOOKING_PACE, START_PACE = 0.95, 0.98
ABANDONED_SECONDS = 2.0  # If no request has started for this long, the bookings were those of cancelled runs.
PAUSES_SECONDS = 0.25  # How stale a worker's knowledge of another's 429 may be.


class _Pace(Record):
    """A model's row. Times are seconds since the epoch."""

    next_start: float = stored(0, key="gate", always=True)  # No request starts before this.
    booked_until: float = stored(0, key="booked", always=True)  # The end of the last booking.
    paused_until: float = stored(0, key="paused")  # After a 429.


class Admission(NamedTuple):
    at: float
    admitted: bool  # Send at that time. Otherwise, ask again then.


_LOCK = """INSERT INTO ledgerflow.model_limits AS l VALUES (%s, %s)
    ON CONFLICT (model) DO UPDATE SET state = l.state RETURNING state, set_config('synchronous_commit', 'off', true)"""
_SAVE = "UPDATE ledgerflow.model_limits SET state = %s WHERE model = %s"
_PAUSED = json_key(_Pace, "paused_until")
_PAUSES = f"SELECT model, (state->>'{_PAUSED}')::float8 FROM ledgerflow.model_limits WHERE state ? '{_PAUSED}'"
_UNUSED = orjson.dumps(_Pace(next_start=0, booked_until=0)).decode()


class Pacer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pauses: dict[str, float] = {}
        self._looked = float("-inf")

    @contextlib.contextmanager
    def _changing(self, model: str) -> Iterator[_Pace]:
        with self._db.transaction() as conn:
            pace = _Pace.load(conn.execute(_LOCK, (model, _UNUSED)).fetchall()[0][0])
            yield pace
            conn.execute(_SAVE, (orjson.dumps(pace).decode(), model))

    def take(self, model: str, seconds: float, *, booked: bool, patience: float) -> Admission:
        """Admit a request that can start within `patience` seconds, or else book it a later time."""
        with self._changing(model) as pace:
            now, earliest = self._db.now(), max(pace.next_start, pace.paused_until)
            start = max(now, earliest)
            if earliest + ABANDONED_SECONDS + seconds < now:
                pace.booked_until = now
            if not booked or start > now + patience:
                start = max(start, pace.booked_until)
                pace.booked_until = start + seconds / BOOKING_PACE
            if admitted := start <= now + patience:
                pace.next_start = start + seconds / START_PACE
        return Admission(start, admitted)

    def correct(self, model: str, seconds: float) -> None:
        """A request used this many more seconds of the quota than was estimated, or fewer if negative."""
        with self._changing(model) as pace:
            pace.next_start += seconds / START_PACE
            pace.booked_until += seconds / BOOKING_PACE

    def pause(self, model: str, seconds: float) -> None:
        with self._changing(model) as pace:
            pace.paused_until = self._pauses[model] = max(pace.paused_until, self._db.now() + seconds)

    def paused_for(self, model: str) -> float:
        """For a model with no stated limits, which must not pay a query for each request."""
        now = self._db.now()
        if abs(now - self._looked) > PAUSES_SECONDS:
            self._looked = now
            self._pauses = dict(self._db.query(_PAUSES))
        return max(0, self._pauses.get(model, 0) - now)
