"""Finds what crashes left behind: attempts of dead workers, and messages that were lost."""

import math

from ledgerflow.common import settings
from ledgerflow.common.errors import LedgerUnavailable
from ledgerflow.models.ledger import backlog, set_aside
from ledgerflow.models.ledger.ledger import Ledger
from ledgerflow.models.postgres.clock import elapsed
from ledgerflow.models.stores import processes
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.orchestrator.dispatch.dispatcher import live_queues
from ledgerflow.orchestrator.dispatch.publisher import Publisher

MOST_RESENT, MOST_BATCHES = 2000, 50  # In one sweep.
ORDER_SLACK = 1.0  # Two orchestrators may publish slightly out of order.
CLEAN_UP_SECONDS = 60


class Recovery:
    def __init__(self, ledger: Ledger, broker_url: str) -> None:
        self._ledger = ledger
        self._publisher = Publisher(broker_url, ledger.registry)
        self._longest_gap = settings.lease_seconds() / 2
        self._contact_since = self._last_contact = self._last_clean_up = -math.inf

    def sweep(self) -> None:
        try:
            self._recover_attempts()
        except LedgerUnavailable:
            self._last_contact = -math.inf
            raise
        if set_aside.exists(self._ledger.db):
            set_aside.remove_outdated(self._ledger.db)
            deadlines.record_kept_results(self._ledger)
        if elapsed() - self._last_clean_up > CLEAN_UP_SECONDS:
            processes.forget_old(self._ledger.db)
            self._last_clean_up = elapsed()
        self._resend_lost_messages()

    def _recover_attempts(self) -> None:
        # After an outage every lease looks dead, so only unbroken contact with the database counts against one.
        now = elapsed()
        if now - self._last_contact > self._longest_gap:
            self._contact_since = now
        processes.expire(self._ledger.db, now - self._contact_since)
        self._last_contact = now
        for _ in range(MOST_BATCHES):
            if deadlines.recover_abandoned(self._ledger) < deadlines.BATCH:
                break
            self._last_contact = elapsed()

    def _resend_lost_messages(self) -> None:
        db = self._ledger.db
        if not (overdue := backlog.overdue(db, "pending", db.now(), MOST_RESENT, self._ledger.locked_runs())):
            return
        oldest: dict[str | None, float] = {}
        for queue in live_queues(processes.alive(db)):
            deadline = self._publisher.oldest_deadline(queue.name) - ORDER_SLACK
            oldest.update({route: min(deadline, oldest.get(route, math.inf)) for route in queue.routes})
        deadlines.resend(self._ledger, [row for row in overdue if row.due_at < oldest.get(row.route, math.inf)])
