"""Summarises runs before anyone asks. The figures do not depend on it, only the time that a reader waits."""

import threading
import time

from ledgerflow.models.postgres.database import Database
from ledgerflow.models.statistics import cache

SECONDS = 30  # Between passes.
RECENT_SECONDS = 2 * 86_400  # Most passes look no further back.
FULL_PASS_SECONDS = 1800
REST_FACTOR = 24  # It rests this many times as long as it has worked, so it takes at most 4% of one core.
MAX_REST_SECONDS = 60
# Postgres counts the writes to each table, some seconds late. It gives no row while there are no runs or summaries.
_WRITES = """SELECT n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables WHERE relid = 'ledgerflow.runs'::regclass
    AND (EXISTS (SELECT FROM ledgerflow.runs) OR EXISTS (SELECT FROM ledgerflow.run_summaries))"""


class _Stopped(Exception):
    pass


class Upkeep:
    def __init__(self, db: Database, stop: threading.Event) -> None:
        self._db, self._stop = db, stop
        self._woke = self._next_full_pass = 0.0
        self._writes_at_last_pass = self._writes_at_full_pass = -1

    def sweep(self) -> None:
        """While no run changes, it does nothing."""
        self._woke = time.monotonic()
        if not (found := self._db.query(_WRITES)):
            return
        writes = found[0][0]
        is_full = self._woke >= self._next_full_pass and writes != self._writes_at_full_pass
        if not is_full and writes == self._writes_at_last_pass:
            return
        try:
            cache.refresh(self._db, 0 if is_full else self._db.now() - RECENT_SECONDS, self._rest)
        except _Stopped:
            return
        self._writes_at_last_pass = writes
        if is_full:
            self._writes_at_full_pass, self._next_full_pass = writes, time.monotonic() + FULL_PASS_SECONDS

    def _rest(self) -> None:
        if self._stop.wait(min((time.monotonic() - self._woke) * REST_FACTOR, MAX_REST_SECONDS)):
            raise _Stopped
        self._woke = time.monotonic()
