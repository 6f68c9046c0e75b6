"""A wait for a signal needs a worker only to run the payload's validators."""

from ledgerflow.orchestrator.engine.outcomes import Outcome
from ledgerflow.worker.execution import admission
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class WaitForExecutor(Executor):
    def verify(self, attempt: Attempt) -> Outcome:
        return admission.check_offer(attempt, "The payload", attempt.code.output)
