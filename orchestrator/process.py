"""The orchestrator process: dispatch on the main thread, recovery beside it."""

import contextlib
import logging
import signal
import threading

from ledgerflow.models import settings
from ledgerflow.models.errors import LedgerUnavailable
from ledgerflow.models.ledger import Ledger
from ledgerflow.models.processes import BEATS_PER_LEASE, Lease
from ledgerflow.orchestrator.dispatcher import Dispatcher
from ledgerflow.orchestrator.recovery import Recovery
from ledgerflow.orchestrator.service import every, patiently

log = logging.getLogger(__name__)


def run() -> None:
    database_url, broker_url = settings.database_url(), settings.broker_url()
    ledger, lease = Ledger(database_url, connections=2), Lease(database_url, "orchestrator")
    dispatcher = Dispatcher(database_url, broker_url, ledger.registry)
    patiently(lease.renew)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    beat = lease.seconds / BEATS_PER_LEASE
    every(beat, "heartbeat", lease.renew, stop)
    every(beat, "recovery", Recovery(ledger, broker_url).sweep, stop)
    log.info("The orchestrator is ready")
    dispatcher.run(stop)
    with contextlib.suppress(LedgerUnavailable):
        lease.release()
