"""What happens when a row's deadline passes or its worker is gone. Any number of processes may do this at once."""

from collections.abc import Callable
from functools import partial

from ledgerflow.common import outages
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger import backlog, set_aside
from ledgerflow.models.ledger.backlog import Due
from ledgerflow.models.ledger.ledger import Ledger, Transition
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import attempts, holds, nodes, planner
from ledgerflow.orchestrator.engine.kinds import kind_of
from ledgerflow.orchestrator.engine.outcomes import Crashed, Succeeded, TimedOut

BATCH = 200
TIMEOUT_GRACE = 2.0  # A live worker reports its own timeouts sooner.
OUTAGE_GRACE = 4.0  # After an outage, workers first get the time to hand in the results that they kept.
RESULTS = 10  # Kept results may be large.


def fire_timers(ledger: Ledger) -> int:
    """Advance one batch of each kind of due row. Returns how many rows that was."""
    db, now, locked = ledger.db, ledger.db.now(), ledger.locked_runs()
    due = backlog.overdue(db, "waiting_human", now, BATCH, locked) + backlog.overdue(db, "waiting", now, BATCH, locked)
    if db.seconds_since_outage > OUTAGE_GRACE:
        due += backlog.overdue(db, "running", now - TIMEOUT_GRACE, BATCH, locked)
    else:
        backlog.check_writable(db)  # So that the grace begins when the outage ends, not when it was last met.
    return _apply(ledger, due, _fall_due, "act on its deadline")


def recover_abandoned(ledger: Ledger) -> int:
    def crashed(view: RunView, node: Node) -> None:
        attempts.report(view, node.path, node.ticket, Crashed())

    return _apply(ledger, backlog.abandoned(ledger.db, BATCH, ledger.locked_runs()), crashed, "recover it")


def resend(ledger: Ledger, lost: list[Due]) -> int:
    """Void these rows' messages and offer the rows again, at the front of their fair queues."""

    def offer(view: RunView, node: Node) -> None:
        if node.status == "pending":
            nodes.ready(view, node, node.phase, view.run.created_at - view.now)

    return _apply(ledger, lost, offer, "send it again")


def record_kept_results(ledger: Ledger) -> None:
    """Try again to give runs the results that were set aside."""
    for run_id, path, result in set_aside.due_results(ledger.db, RESULTS):
        report = partial(attempts.report, path=path, ticket=result.ticket, outcome=Succeeded(result.payload))
        ledger.apply([transition := Transition(run_id, report, path)])
        if transition.error is None:
            set_aside.remove(ledger.db, run_id, path)
        set_aside_failures(ledger, [transition], "record its result")


def set_aside_failures(ledger: Ledger, batch: list[Transition], doing: str) -> None:
    for transition in batch:
        if (error := transition.error) and not outages.passes(error):
            set_aside.add(ledger.db, transition.run_id, transition.path or ROOT, doing, error)


def _fall_due(view: RunView, node: Node) -> None:
    kind = kind_of(node)
    kind.drop_removed_deadlines(view, node)
    if node.due_at is None or node.due_at > view.now:
        return
    if node.status == "running":
        attempts.report(view, node.path, node.ticket, TimedOut())
    elif node.is_held:
        holds.release(view, [node])
    elif node.status in ("waiting", "waiting_human"):
        kind.fall_due(view, node)


def _apply(ledger: Ledger, rows: list[Due], change: Callable[[RunView, Node], None], doing: str = "advance it") -> int:
    def guarded(row: Due, view: RunView) -> None:
        node = view.find(row.path)
        if node is not None and node.ticket == row.ticket:
            change(view, node)
            planner.proceed(view)

    batch = [Transition(row.run_id, partial(guarded, row), row.path) for row in rows]
    if batch:
        ledger.apply(batch)
    set_aside_failures(ledger, batch, doing)
    return len(batch)
