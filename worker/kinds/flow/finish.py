"""A `finish`: work out the workflow's result."""

from ledgerflow.orchestrator.engine.outcomes import Outcome, Succeeded
from ledgerflow.worker.execution import calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class FinishExecutor(Executor):
    def run(self, attempt: Attempt) -> Outcome:
        return Succeeded(outputs.of_call(attempt, "run", calls.call(attempt, "run")))
