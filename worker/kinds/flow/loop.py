"""A `loop`: test its condition after a round."""

from ledgerflow.orchestrator.engine.outcomes import Outcome, Prepared
from ledgerflow.worker.execution import calls
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class LoopExecutor(Executor):
    def until(self, attempt: Attempt) -> Outcome:
        return Prepared(bool(calls.call(attempt, "until")))
