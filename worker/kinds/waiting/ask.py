"""A question: work out what the person is shown, and check their answer."""

from ledgerflow.orchestrator.engine.outcomes import Outcome, Prepared
from ledgerflow.worker.execution import admission, calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class AskExecutor(Executor):
    def prepare(self, attempt: Attempt) -> Outcome:
        return Prepared(True, outputs.of_call(attempt, "prepare", calls.call(attempt, "prepare")))

    def verify(self, attempt: Attempt) -> Outcome:
        return admission.check_offer(attempt, "The answer", attempt.code.output)
