"""Lets held rows go once their workflow is resumed or their budget is raised. Any number of processes may do this."""

from functools import partial

from ledgerflow.models.ledger.holds import released
from ledgerflow.models.ledger.ledger import Ledger, Transition
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.beat import deadlines
from ledgerflow.orchestrator.engine import holds, planner

SWEEP_SECONDS = 0.5


def release_batch(ledger: Ledger) -> bool:
    """True if there may be more."""
    rows = released(ledger.db, deadlines.BATCH, ledger.locked_runs())
    if batch := [Transition(run_id, partial(_release, path), path) for run_id, path in rows]:
        ledger.apply(batch)
        deadlines.set_aside_failures(ledger, batch, "let it go on")
    return len(batch) >= deadlines.BATCH


def sweep(ledger: Ledger) -> None:
    while release_batch(ledger):
        pass


def _release(path: str, view: RunView) -> None:
    holds.release(view, filter(None, [view.find(path)]))
    planner.proceed(view)
