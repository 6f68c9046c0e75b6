"""The pace of requests to each model, shared by all workers.

A request takes up some seconds of its model's time. One that finds the model taken books an appointment, and comes
back then. It must still pass the gate, which keeps requests apart if many come back late, all at once.
"""

from typing import NamedTuple

from psycopg.types.json import Jsonb

from ledgerflow.models.postgres.database import Database

# Shares of the quota. Requests reach the provider less evenly than they leave, and the gate must be able to catch up.
BOOKING_PACE, GATE_PACE = 0.95, 0.98
ABANDONED_SECONDS = 2.0  # If nobody has come to the gate for this long, the bookings were those of cancelled runs.
PAUSES_SECONDS = 0.25  # How stale a worker's knowledge of another's 429 may be.

_LOCK = """INSERT INTO ledgerflow.model_limits AS l VALUES (%s, '{"gate": 0, "booked": 0}')
    ON CONFLICT (model) DO UPDATE SET state = l.state RETURNING state, set_config('synchronous_commit', 'off', true)"""
_SAVE = "UPDATE ledgerflow.model_limits SET state = %s WHERE model = %s"


class Turn(NamedTuple):
    at: float
    admitted: bool  # Send at that time. Otherwise, ask again then.


class Pacer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._pauses: dict[str, float] = {}
        self._looked = float("-inf")

    def take(self, model: str, seconds: float, *, booked: bool, patience: float) -> Turn:
        """Admit a request that can go within `patience` seconds, or else book it an appointment."""
        with self._db.transaction() as conn:
            state, now = conn.execute(_LOCK, (model,)).fetchall()[0][0], self._db.now()
            start = max(now, state["gate"], state.get("paused", 0))
            if max(state["gate"], state.get("paused", 0)) + ABANDONED_SECONDS + seconds < now:
                state["booked"] = now
            if not booked or start > now + patience:
                start = max(start, state["booked"])
                state["booked"] = start + seconds / BOOKING_PACE
            if admitted := start <= now + patience:
                state["gate"] = start + seconds / GATE_PACE
            conn.execute(_SAVE, (Jsonb(state), model))
        return Turn(start, admitted)

    def correct(self, model: str, seconds: float) -> None:
        """A request used this much more of the model's time than was estimated, or less."""
        with self._db.transaction() as conn:
            state = conn.execute(_LOCK, (model,)).fetchall()[0][0]
            state.update(gate=state["gate"] + seconds / GATE_PACE, booked=state["booked"] + seconds / BOOKING_PACE)
            conn.execute(_SAVE, (Jsonb(state), model))

    def pause(self, model: str, seconds: float) -> None:
        with self._db.transaction() as conn:
            state = conn.execute(_LOCK, (model,)).fetchall()[0][0]
            state["paused"] = self._pauses[model] = max(state.get("paused", 0), self._db.now() + seconds)
            conn.execute(_SAVE, (Jsonb(state), model))

    def paused_for(self, model: str) -> float:
        """For a model with no stated limits, which must not pay a query for each request."""
        now = self._db.now()
        if abs(now - self._looked) > PAUSES_SECONDS:
            self._looked = now
            sql = "SELECT model, (state->>'paused')::float8 FROM ledgerflow.model_limits WHERE state ? 'paused'"
            self._pauses = dict(self._db.query(sql))
        return max(0, self._pauses.get(model, 0) - now)
