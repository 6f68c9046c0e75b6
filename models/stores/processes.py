"""Every process's lease, on the database's clock."""

import contextlib
import os
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import orjson
import psutil

from ledgerflow.common import settings
from ledgerflow.models.postgres.clock import elapsed
from ledgerflow.models.postgres.core import (
    Expression,
    Query,
    compiled,
    epoch,
    json_text,
    json_value,
    param,
    sa,
    tables,
)
from ledgerflow.models.postgres.database import Database
from ledgerflow.models.record import Record, stored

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
        self.db.query("UPDATE ledgerflow.processes SET status = 'exited' WHERE id = %s", (self.id,))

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


def _lease_seconds() -> Expression:
    return sa.cast(json_text(tables.processes.c.identity, ProcessIdentity, "lease"), sa.Double)


@compiled
def _select_alive() -> Query:
    p = tables.processes.c
    silent_for = epoch(sa.func.now() - p.seen_at)
    blocking = sa.func.coalesce(json_value(p.identity, ProcessIdentity, "blocking"), "[]")
    return (
        sa.select(
            p.id, p.role, p.host, p.pid, p.concurrency, p.routes, p.status, silent_for, _lease_seconds(), blocking
        )
        .where(is_alive())
        .order_by(p.started_at)
    )


def alive(db: Database) -> list[Process]:
    return [Process(*row) for row in db.query(_select_alive())]


def _unless_locked(*conditions: Expression) -> Expression:
    id = tables.processes.c.id
    return id.in_(sa.select(id).where(*conditions).with_for_update(key_share=True, skip_locked=True).correlate(None))


@compiled
def _mark_expired() -> Query:
    # A frozen database answers late, so the silence is counted only up to when it was asked.
    until = sa.func.least(sa.func.now(), sa.func.to_timestamp(param("asked")))
    since = sa.func.greatest(tables.processes.c.seen_at, sa.func.pg_postmaster_start_time())
    ran_out = _lease_seconds() < sa.func.least(param("contact"), epoch(until - since))
    return sa.update(tables.processes).where(_unless_locked(is_alive(), ran_out)).values(status="expired")


@compiled
def _delete_long_gone() -> Query:
    silent_for_a_day = tables.processes.c.seen_at < sa.func.now() - timedelta(days=1)
    return sa.delete(tables.processes).where(_unless_locked(~is_alive(), silent_for_a_day))


def expire(db: Database, contact: float) -> None:
    """End the leases that ran out during the caller's `contact` seconds of unbroken contact with the database."""
    db.query(_mark_expired(), {"contact": contact, "asked": db.now()})


def forget_old(db: Database) -> None:
    """Delete the rows of processes that ended over a day ago."""
    db.query(_delete_long_gone())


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
