"""An operator pauses or resumes one run."""

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.ledger.state import Pause
from ledgerflow.models.ledger.statuses import ENDED_RUN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.stores import pauses
from ledgerflow.orchestrator.engine import holds


def pause(view: RunView, by: str) -> None:
    run = view.run
    if run.status in ENDED_RUN:
        raise InvalidState(f"Run {run.id} has already ended ({run.status}), so there is nothing to pause.")
    if run.is_cancelling:
        raise InvalidState(f"Run {run.id} is being cancelled, and its clean-up cannot be paused.")
    if run.state.paused is not None:
        return
    run.state.paused = Pause(by=by, at=view.now)
    view.log("run.paused", by=by)
    for node in view.live():
        # One that is backing off keeps its delay, and is held if it comes due before the resume.
        if node.status == "pending" and (node.sent or (node.due_at or 0) <= view.now):
            holds.park_if_paused(view, node, None)


def resume(view: RunView, by: str) -> None:
    run = view.run
    if run.state.paused is not None:
        run.state.paused = None
        view.log("run.resumed", by=by)
        holds.release_paused(view)
    elif run.status not in ENDED_RUN and pauses.is_paused(view.conn, run.workflow):
        raise InvalidState(
            f"Run {run.id} waits because all of {run.workflow!r} is paused. "
            f"Resume that: `ledgerflow resume --workflow {run.workflow}`."
        )
