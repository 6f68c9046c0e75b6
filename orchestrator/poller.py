"""The beat process: Celery beat, and a worker of its own for the poller, which busy workers cannot starve."""

import contextlib
import logging
import os
import socket
import time
from typing import Any

from celery.beat import EmbeddedService, Scheduler

from ledgerflow.models import settings
from ledgerflow.models.errors import LedgerUnavailable
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.processes import Lease
from ledgerflow.orchestrator import celery_app, deadlines
from ledgerflow.orchestrator.service import patiently

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5


def poll(ledger: Ledger) -> None:
    """Advance the due rows, for about one tick at most."""
    until = time.monotonic() + TICK_SECONDS
    while deadlines.fire_timers(ledger) >= deadlines.BATCH and time.monotonic() < until:
        pass


def run() -> None:
    database_url = settings.database_url()
    app = celery_app.create(settings.broker_url())
    ledger, lease = Ledger(database_url, connections=4), Lease(database_url, "beat")

    @app.task(name=celery_app.POLL_TASK, send_events=False, acks_late=False)
    def poll_task() -> None:
        try:
            poll(ledger)
            lease.renew()  # So this process's last heartbeat is its last poll.
        except LedgerUnavailable as error:
            log.warning("The poll will be tried again: %s", error)

    # Ticks that piled up while no poller ran are dropped: one poll does the work of all.
    options = {"queue": celery_app.POLL_QUEUE, "expires": 10 * TICK_SECONDS}
    app.conf.beat_schedule = {"poll": {"task": celery_app.POLL_TASK, "schedule": TICK_SECONDS, "options": options}}
    patiently(lease.renew)
    beat: Any = EmbeddedService(app, thread=True, scheduler_cls=Scheduler, max_interval=1)
    beat.start()
    log.info("The beat is ready")
    try:
        celery_app.work(app, f"beat-{os.getpid()}@{socket.gethostname()}", [celery_app.POLL_QUEUE], 1)
    finally:
        with contextlib.suppress(LedgerUnavailable):
            lease.release()
