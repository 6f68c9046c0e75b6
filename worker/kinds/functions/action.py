"""An action runs as a step does. If its outcome is unknown, its `reconcile` is asked."""

from ledgerflow.authoring.values import Done, NotDone
from ledgerflow.common.service import with_retries
from ledgerflow.models.stores import processes
from ledgerflow.orchestrator.engine.outcomes import Outcome, Succeeded, Unresolved
from ledgerflow.worker.execution import calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.kinds.functions.step import StepExecutor


class ActionExecutor(StepExecutor):
    def reconcile(self, attempt: Attempt) -> Outcome:
        unclear, db = attempt.node.state.investigation, attempt.host.ledger.db
        assert unclear is not None
        # Checked before `reconcile` is called: "not done" is final only if the old attempt could no longer act by then.
        over = unclear.attempt_over or with_retries(lambda: processes.has_exited(db, unclear.worker))
        verdict = calls.call(attempt, "reconcile")
        if isinstance(verdict, Done):
            return Succeeded(outputs.returned(attempt, verdict.value))
        return Unresolved(verdict is NotDone or isinstance(verdict, NotDone), over)
