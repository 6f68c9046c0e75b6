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

READY = "ledgerflow_ready"  # May carry the time and fair queue of a row that became ready.
SLOT_FREED = "slot:"  # On that channel, before the name of a slot in which a place was given up.
WORKERS_CHANGED = "workers"
SETTLED = "ledgerflow_settled"  # Carries the ids of runs that ended or need a person.
# The orchestrator looks again this long after any wake-up, so a second one inside it can be left out.
COALESCE_SECONDS = 0.002
IDS_PER_NOTICE = 200
POLL_WITHOUT_LISTEN = 0.05
_NOTIFY_EACH = "SELECT NULL FROM json_array_elements_text($2::json) AS notice, pg_notify($1, notice)"


class Announcer:
    """Notifies after the commit: inside a transaction, NOTIFY would serialise all commits."""

    def __init__(self) -> None:
        self._ready: tuple[float, str, int, str | None] | None = None  # The earliest row's time and fair queue.
        self._settled: list[str] = []
        self._freed: set[str] = set()
        self._last_ready = 0.0

    def note(self, view: RunView) -> None:
        if view.run.status in ENDED_RUN or view.run.status == "waiting_human":
            self._settled.append(view.run.id)
        for node in view.changed.values():
            if node.status == "pending" and not node.sent and node.route:
                row = node.due_at or 0, node.route, node.rank, node.fair_queue
                self._ready = min(self._ready or row, row)
        self._freed |= view.freed_slots

    def flush(self, conn: Connection) -> None:
        notices = []
        if row := self._ready:
            self._ready = None
            if (now := time.monotonic()) - self._last_ready > COALESCE_SECONDS:
                self._last_ready = now
                notices.append((READY, orjson.dumps(row).decode()))
        if self._freed:
            slots, self._freed = list(self._freed), set()
            with contextlib.suppress(psycopg.Error):
                call(conn, _NOTIFY_EACH, READY, orjson.dumps([SLOT_FREED + slot for slot in slots]))
        if self._settled:
            ids, self._settled = self._settled, []
            notices += [(SETTLED, ",".join(ids[i : i + IDS_PER_NOTICE])) for i in range(0, len(ids), IDS_PER_NOTICE)]
        for notice in notices:
            with contextlib.suppress(psycopg.Error):  # The write is committed; a lost hint must not undo that.
                call(conn, "SELECT NULL FROM pg_notify($1, $2)", *notice)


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
