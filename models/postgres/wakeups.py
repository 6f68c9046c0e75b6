"""Wake-ups by LISTEN and NOTIFY. They are hints that save latency: everyone who waits also polls."""

import contextlib
import time

import orjson
import psycopg

from ledgerflow.common import settings
from ledgerflow.common.errors import LedgerUnavailable
from ledgerflow.models.ledger.statuses import ENDED_RUN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.postgres.database import Connection, Database, call, connect

READY = "ledgerflow_ready"  # May carry the time and fair queue of a row that became ready, and a quiet time.
SLOT_FREED = "slot:"  # On that channel, before the name of a slot in which a place was given up.
WORKERS_CHANGED = "workers"
SETTLED = "ledgerflow_settled"  # Carries the ids of runs that ended or need a person.
# A notice of ready rows says for how long its sender will send no other, and the orchestrator looks again after that.
# A client that starts run after run takes longer, so that its runs reach the workers, and the ledger, in batches.
QUIET_SECONDS, QUIET_SECONDS_IN_A_BURST = 0.002, 0.02
BURST_STARTS, BURST_GAP = 10, 0.01  # This many starts with no wait for a run, each at most this long after the last.
IDS_PER_NOTICE = 200
POLL_WITHOUT_LISTEN = 0.05
_NOTIFY = "SELECT NULL FROM pg_notify($1, $2)"
_NOTIFY_EACH = "SELECT NULL FROM json_array_elements_text($2::json) AS notice, pg_notify($1, notice)"


class Announcer:
    """Notifies after the commit: inside a transaction, NOTIFY would serialise all commits."""

    def __init__(self) -> None:
        self._ready: tuple[float, str, int, str | None] | None = None  # The earliest row's time and fair queue.
        self._settled: list[str] = []
        self._freed: set[str] = set()
        self._quiet_until = self._last_start = 0.0
        self._starts_in_a_row = 0

    def note(self, view: RunView) -> None:
        if view.run.status in ENDED_RUN or view.run.status == "waiting_human":
            self._settled.append(view.run.id)
        for node in view.changed.values():
            if node.status == "pending" and not node.sent and node.route:
                row = node.due_at or 0, node.route, node.rank, node.fair_queue
                self._ready = min(self._ready or row, row)
        self._freed |= view.freed_slots

    def end_burst(self, db: Database) -> None:
        """For a client that turns to waiting for a run, which must not wait out the quiet time as well."""
        starts, self._starts_in_a_row = self._starts_in_a_row, 0
        if starts >= BURST_STARTS and time.monotonic() < self._quiet_until:
            self._quiet_until = 0.0
            with contextlib.suppress(LedgerUnavailable, psycopg.Error):
                db.call(_NOTIFY, READY, "")

    def flush(self, conn: Connection, *, started: bool = False) -> None:
        """`started` says that the write was of new runs."""
        now = time.monotonic()
        if started:
            self._starts_in_a_row = self._starts_in_a_row + 1 if now - self._last_start < BURST_GAP else 1
            self._last_start = now
        notices = []
        if row := self._ready:
            self._ready = None
            if now > self._quiet_until:
                in_burst = started and self._starts_in_a_row >= BURST_STARTS
                quiet = QUIET_SECONDS_IN_A_BURST if in_burst else QUIET_SECONDS
                self._quiet_until = now + quiet
                notices.append((READY, orjson.dumps([*row, quiet]).decode()))
        if self._freed:
            slots, self._freed = list(self._freed), set()
            with contextlib.suppress(psycopg.Error):
                call(conn, _NOTIFY_EACH, READY, orjson.dumps([SLOT_FREED + slot for slot in slots]))
        if self._settled:
            ids, self._settled = self._settled, []
            notices += [(SETTLED, ",".join(ids[i : i + IDS_PER_NOTICE])) for i in range(0, len(ids), IDS_PER_NOTICE)]
        for notice in notices:
            with contextlib.suppress(psycopg.Error):  # The write is committed; a lost hint must not undo that.
                call(conn, _NOTIFY, *notice)


def announce_workers(db: Database) -> None:
    db.query("SELECT pg_notify(%s, %s)", (READY, WORKERS_CHANGED))


class Listener:
    """One connection that listens on a channel, and reconnects by itself."""

    def __init__(self, db: Database, channel: str) -> None:
        self._db, self._channel = db, channel
        self._direct_url = settings.get("LISTEN_URL")
        self._conn: Connection | None = None

    def wait(self, seconds: float) -> list[str] | None:
        """The payloads that arrive within `seconds`, or None if some may have been missed."""
        try:
            if self._conn is not None:
                return [notice.payload for notice in self._conn.notifies(timeout=seconds, stop_after=1)]
            if self._direct_url or not self._db.pooled:  # A pooler in transaction mode delivers no notices.
                self._conn = connect(self._direct_url or self._db.url)
                self._conn.execute(f"LISTEN {self._channel}")
                return None
        except (psycopg.Error, LedgerUnavailable):
            self.close()
        time.sleep(min(seconds, POLL_WITHOUT_LISTEN))
        return None

    def close(self) -> None:
        if self._conn is not None:
            self._conn.close()
            self._conn = None
