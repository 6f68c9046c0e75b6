"""A job's polls and its cancellation. Its submission is an action, with a row of its own."""

from ledgerflow.orchestrator.engine.outcomes import Outcome, Parked, Succeeded
from ledgerflow.worker.execution import calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class JobExecutor(Executor):
    def poll(self, attempt: Attempt) -> Outcome:
        result = calls.call(attempt, "poll")
        return Parked() if result is None else Succeeded(outputs.returned(attempt, result))

    def cancel(self, attempt: Attempt) -> Outcome:
        calls.call(attempt, "cancel")
        return Parked()
