"""The beat process: Celery beat, and a worker of its own for the poller, which busy workers cannot starve."""

import contextlib
import logging
import os
import socket
import threading
import time
from typing import Any

from celery.beat import EmbeddedService

from ledgerflow.models import retention, settings
from ledgerflow.models.database import Database
from ledgerflow.models.errors import LedgerUnavailable
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.processes import Lease
from ledgerflow.orchestrator import celery_app, deadlines, schedules
from ledgerflow.orchestrator.service import every, patiently
from ledgerflow.orchestrator.webhooks import Courier

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5
DUTY_SECONDS = 1
PRUNE_SECONDS, PRUNE_PAUSE = 3600, 0.05


def poll(ledger: Ledger) -> None:
    """Advance the due rows, for about one tick at most."""
    until = time.monotonic() + TICK_SECONDS
    while deadlines.fire_timers(ledger) >= deadlines.BATCH and time.monotonic() < until:
        pass


def _start_duties(database_url: str, stop: threading.Event) -> None:
    """On threads and connections of their own, so that none of them delays a timer."""
    ledger = Ledger(database_url, connections=3)
    every(DUTY_SECONDS, "firing of schedules", lambda: schedules.fire_due(ledger), stop)
    every(DUTY_SECONDS, "sending of webhooks", Courier(ledger.db).sweep, stop)
    if days := settings.retention_days():
        db = Database(database_url, size=1)
        every(PRUNE_SECONDS, "pruning", lambda: _prune(db, days, stop), stop, first=DUTY_SECONDS)


def _prune(db: Database, days: float, stop: threading.Event) -> None:
    total = 0
    for count in retention.prune(db, days):
        total += count
        if stop.wait(PRUNE_PAUSE):
            break
    if total:
        log.info("Pruned %d runs that ended over %g days ago", total, days)


def run() -> None:
    database_url = settings.database_url()
    app = celery_app.create(settings.broker_url())
    ledger, lease = Ledger(database_url, connections=4), Lease(database_url, "beat")

    @app.task(name=celery_app.POLL_TASK, send_events=False, acks_late=False)
    def poll_task() -> None:
        try:
            poll(ledger)
            if lease.is_due:
                lease.renew()  # So this process's last heartbeat tells of its last poll.
        except LedgerUnavailable as error:
            log.warning("The poll will be tried again: %s", error)

    # Ticks that piled up while no poller ran are dropped: one poll does the work of all.
    options = {"queue": celery_app.POLL_QUEUE, "expires": 10 * TICK_SECONDS}
    app.conf.beat_schedule = {"poll": {"task": celery_app.POLL_TASK, "schedule": TICK_SECONDS, "options": options}}
    patiently(lease.renew)
    beat: Any = EmbeddedService(app, thread=True, scheduler_cls=celery_app.BeatScheduler, max_interval=1)
    beat.start()
    stop = threading.Event()
    _start_duties(database_url, stop)
    log.info("The beat is ready")
    try:
        celery_app.work(app, f"beat-{os.getpid()}@{socket.gethostname()}", [celery_app.POLL_QUEUE], 1)
    finally:
        stop.set()
        with contextlib.suppress(LedgerUnavailable):
            lease.release()
