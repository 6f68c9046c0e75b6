"""What happens when a row's deadline passes or its worker is gone. Any number of processes may do this at once."""

import logging
from collections.abc import Callable
from functools import partial

from ledgerflow.models import backlog
from ledgerflow.models.backlog import Due
from ledgerflow.models.ledger import Ledger, Transition
from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import approvals, attempts, jobs, nodes, planner, waits
from ledgerflow.orchestrator.outcomes import Crashed, TimedOut

log = logging.getLogger(__name__)
BATCH = 200
TIMEOUT_GRACE = 2.0  # A live worker reports its own timeouts sooner.


def fire_timers(ledger: Ledger) -> int:
    """Advance one batch of each kind of due row. Returns how many rows that was."""
    db, now = ledger.db, ledger.db.now()
    due = backlog.overdue(db, "waiting_human", now, BATCH) + backlog.overdue(db, "waiting", now, BATCH)
    return _apply(ledger, due + backlog.overdue(db, "running", now - TIMEOUT_GRACE, BATCH), _fall_due)


def recover_abandoned(ledger: Ledger) -> int:
    def crashed(view: RunView, node: Node) -> None:
        attempts.report(view, node.path, node.ticket, Crashed())

    return _apply(ledger, backlog.abandoned(ledger.db, BATCH), crashed)


def resend(ledger: Ledger, lost: list[Due]) -> int:
    """Void these rows' messages and offer the rows again, at the front of their lines."""

    def offer(view: RunView, node: Node) -> None:
        if node.status == "pending":
            nodes.ready(view, node, node.phase, view.run.created_at - view.now)

    return _apply(ledger, lost, offer)


def _fall_due(view: RunView, node: Node) -> None:
    if node.due_at is None or node.due_at > view.now:
        return
    if node.status == "running":
        attempts.report(view, node.path, node.ticket, TimedOut())
    elif node.status == "waiting_human":
        approvals.fall_due(view, node)
    elif node.status == "waiting":
        (jobs.wake if node.kind == "job" else waits.time_out)(view, node)


def _apply(ledger: Ledger, rows: list[Due], change: Callable[[RunView, Node], None]) -> int:
    def guarded(row: Due, view: RunView) -> None:
        node = view.find(row.path)
        if node is not None and node.ticket == row.ticket:
            change(view, node)
            planner.proceed(view)

    batch = [Transition(row.run_id, partial(guarded, row), row.path) for row in rows]
    if batch:
        ledger.apply(batch)
    for transition in batch:
        if transition.error:
            log.error("Could not advance %s of run %s", transition.path, transition.run_id, exc_info=transition.error)
    return sum(transition.error is None for transition in batch)
