"""Every process's lease, on the database's clock."""

import contextlib
import os
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson
import psutil

from ledgerflow.common import settings
from ledgerflow.models.postgres.clock import elapsed
from ledgerflow.models.postgres.core import (
    Expression,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import Record, json_key, stored

_ALIVE_STATUSES = ("alive", "draining")
ALIVE = f"status IN {_ALIVE_STATUSES}"  # `is_alive`, for raw SQL.
BEATS_PER_LEASE = 10


class ProcessIdentity(Record):
    """What a process stores about itself in its row's `identity` column."""

    machine: str | None = stored(None, always=True)  # Processes that agree on this see each other's pids.
    started: str | None = stored(None, always=True)  # Tells it from a later process with the same pid.
    lease: float = 0  # Seconds.
    schedules: Sequence[str] = stored((), always=True)  # The digests of those that it declares.
    blocking: Sequence[str] = stored((), always=True)  # See `Process.blocking`.


_LEASE = f"(identity->>'{json_key(ProcessIdentity, 'lease')}')::float8"
# Of a process that is not alive: when it ceased to be.
GONE_AT = f"CASE status WHEN 'exited' THEN seen_at ELSE seen_at + make_interval(secs => {_LEASE}) END"
_BLOCKING = f"identity->'{json_key(ProcessIdentity, 'blocking')}'"


@dataclass(frozen=True)
class Process:
    id: str
    role: str
    host: str
    pid: int
    concurrency: int
    routes: dict[str, str]
    status: str
    silent_for: float
    lease: float
    blocking: list[str]  # The async functions that a worker has caught blocking its event loop.

    @property
    def healthy(self) -> bool:
        """Only an orchestrator ends leases, so one may be on record long after it ran out."""
        return self.silent_for < self.lease


class Lease:
    """This process's row. It has a connection of its own, so that no other work can delay it."""

    def __init__(
        self,
        url: str,
        role: str,
        *,
        concurrency: int = 0,
        routes: dict[str, str] | None = None,
        schedules: Sequence[str] = (),
    ) -> None:
        self._schedules = list(schedules)
        self.db = Database(url, size=1, lookups=True)
        self.seconds = settings.lease_seconds()
        self.status = "alive"
        self.id = ""
        self._row = {"role": role, "concurrency": concurrency, "routes": orjson.dumps(routes or {}).decode()}
        self.renewed = float("-inf")

    @property
    def holds(self) -> bool:
        """True only while no orchestrator can have taken this process for dead."""
        return elapsed() - self.renewed < self.seconds * 0.8

    @property
    def is_due(self) -> bool:
        return elapsed() - self.renewed > self.seconds / BEATS_PER_LEASE

    def renew(self, blocking: Collection[str] = ()) -> None:
        """A lease that ran out is never revived: the process goes on under a new id."""
        asked = elapsed()
        rows = self.db.query(
            "UPDATE ledgerflow.processes SET seen_at = now(), status = %s, identity = identity || %s::jsonb"
            f" WHERE id = %s AND {ALIVE} RETURNING id",
            (self.status, orjson.dumps(ProcessIdentity(blocking=sorted(blocking))).decode(), self.id),
        )
        if not rows:
            self._register()
        self.renewed = asked

    def release(self) -> None:
        """Record that this process has stopped all its work."""
        self.db.query("UPDATE ledgerflow.processes SET status = 'exited', seen_at = now() WHERE id = %s", (self.id,))

    def _register(self) -> None:
        host, pid = socket.gethostname(), os.getpid()
        row = {"id": f"{host[:40]}-{pid}-{os.urandom(3).hex()}", "host": host, "pid": pid, "status": self.status}
        identity = ProcessIdentity(
            machine=_machine(), started=_start_ticks(pid), lease=self.seconds, schedules=self._schedules
        )
        self.db.query(
            """INSERT INTO ledgerflow.processes
                   (id, role, host, pid, concurrency, identity, routes, started_at, seen_at, status)
               VALUES (%(id)s, %(role)s, %(host)s, %(pid)s, %(concurrency)s, %(identity)s, %(routes)s,
                       now(), now(), %(status)s) ON CONFLICT DO NOTHING""",
            {**self._row, **row, "identity": orjson.dumps(identity).decode()},
        )
        self.id = str(row["id"])


def extend(db: Database, process_id: str) -> None:
    """Renew another process's lease, unless it has run out."""
    db.query(f"UPDATE ledgerflow.processes SET seen_at = now() WHERE id = %s AND {ALIVE}", (process_id,))


def is_alive() -> Expression:
    return tables.processes.c.status.in_(_ALIVE_STATUSES)


def alive(db: Database) -> list[Process]:
    rows = db.query(
        "SELECT id, role, host, pid, concurrency, routes, status, date_part('epoch', now() - seen_at),"
        f" {_LEASE}, coalesce({_BLOCKING}, '[]') FROM ledgerflow.processes WHERE {ALIVE} ORDER BY started_at"
    )
    return [Process(*row) for row in rows]


def _unless_locked(condition: str) -> str:
    return f"id IN (SELECT id FROM ledgerflow.processes WHERE {condition} FOR NO KEY UPDATE SKIP LOCKED)"


def expire(db: Database, contact: float) -> None:
    """End the leases that ran out during the caller's `contact` seconds of unbroken contact with the database."""
    # A frozen database answers late, so the silence is counted only up to when it was asked.
    ran_out = f"""{ALIVE} AND {_LEASE} < least(%(contact)s, date_part('epoch',
        least(now(), to_timestamp(%(asked)s)) - greatest(seen_at, pg_postmaster_start_time())))"""
    sql = f"UPDATE ledgerflow.processes SET status = 'expired' WHERE {_unless_locked(ran_out)}"
    db.query(sql, {"contact": contact, "asked": db.now()})


def forget_old(db: Database) -> None:
    """Delete the rows of processes that ended over a day ago."""
    long_gone = f"NOT {ALIVE} AND seen_at < now() - interval '1 day'"
    db.query(f"DELETE FROM ledgerflow.processes WHERE {_unless_locked(long_gone)}")


def has_exited(db: Database, process_id: str | None) -> bool:
    """Whether it is certain that a process can no longer act. Silence proves nothing: it may be paused."""
    rows = db.query("SELECT status, pid, identity FROM ledgerflow.processes WHERE id = %s", (process_id,))
    if not rows:
        return False
    status, pid, data = rows[0]
    identity = ProcessIdentity.load(data)
    same_machine = identity.machine is not None and identity.machine == _machine()
    return bool(status == "exited" or (same_machine and _start_ticks(pid) != identity.started))


def _machine() -> str | None:
    """Processes that agree on this see each other's pids."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}/{os.geteuid()}"
    return None


def _start_ticks(pid: int) -> str | None:
    """Tells a process from a later one with the same pid, whatever happens to the wall clock."""
    with contextlib.suppress(OSError, psutil.Error):
        if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return None
