"""A small process that renews a worker's lease while users' code keeps the worker from doing so.

The worker writes a line to it at each heartbeat: the lease's id, and when it last renewed the lease itself. Until the
companion is needed it holds no connection, and has imported next to nothing.
"""

import contextlib
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING

from ledgerflow.models.postgres.clock import elapsed

if TYPE_CHECKING:
    from subprocess import Popen

    from ledgerflow.models.postgres.database import Database
    from ledgerflow.models.stores.processes import Lease

# In leases.
CHECK_EVERY = 0.1
RENEW_AFTER = 0.25
RENEW_UNTIL = 6  # Then the lease runs out, and the worker's nodes restart elsewhere.
KILL_AFTER = 30  # Then whatever supervises the worker can replace it.


class Companion:
    """The worker's side."""

    def __init__(self, lease: "Lease") -> None:
        self._lease, self._closed = lease, False
        self._process = self._start()

    def beat(self) -> None:
        if self._closed:
            return
        if self._process.poll() is not None:
            self._process = self._start()
        assert self._process.stdin
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{self._lease.renewed} {self._lease.id}\n".encode())

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.wait()

    def _start(self) -> "Popen[bytes]":
        import subprocess

        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid()), str(self._lease.seconds)],
            stdin=subprocess.PIPE,
            env={**os.environ, "LEDGERFLOW_DATABASE_URL": self._lease.db.url},
            process_group=0,  # Ctrl-C is for the worker, which still needs its lease while it drains.
        )
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        return process


def _watch(worker: int, lease_seconds: float) -> None:
    lease_id, renewed, silent_checks = "", 0.0, 0
    db: Database | None = None
    # The pipe alone would not tell of the worker's death, since a process that it forked may hold the other end.
    while os.getppid() == worker:
        time.sleep(lease_seconds * CHECK_EVERY)
        if select.select([0], [], [], 0)[0]:
            if not (lines := os.read(0, 2**20).decode().splitlines()):
                return
            when, _, lease_id = lines[-1].partition(" ")
            renewed, silent_checks = float(when), 0
        age = (elapsed() - renewed) / lease_seconds
        if not lease_id or age < RENEW_AFTER:
            if db:
                db.close()
        elif _is_running(worker):
            silent_checks += 1  # Not by the clock, which goes on while both processes are paused.
            if silent_checks * CHECK_EVERY > KILL_AFTER:
                return _kill(worker, KILL_AFTER * lease_seconds)
            if age < RENEW_UNTIL:
                db = _renew(db, lease_id)


def _is_running(worker: int) -> bool:
    import psutil

    halted = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
    try:
        return os.getppid() == worker and psutil.Process(worker).status() not in halted
    except psutil.NoSuchProcess:
        return False


def _renew(db: "Database | None", lease_id: str) -> "Database":
    from ledgerflow.common import errors, settings
    from ledgerflow.models.postgres import database
    from ledgerflow.models.stores import processes

    db = db or database.Database(settings.database_url(), size=1)
    with contextlib.suppress(errors.LedgerUnavailable):  # The worker logs outages.
        processes.extend(db, lease_id)
    return db


def _kill(worker: int, seconds: float) -> None:
    import logging

    from ledgerflow.common import logs

    logs.configure()
    logging.getLogger("ledgerflow.worker.process.companion").error(
        "A node has held the GIL for %g s, so worker %d is killed. Give such a node a queue with --pool prefork.",
        seconds,
        worker,
    )
    os.kill(worker, signal.SIGKILL)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager sends it to every process of the service.
    _watch(int(sys.argv[1]), float(sys.argv[2]))
