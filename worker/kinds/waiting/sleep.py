"""A sleep needs a worker only if a function or a path gives its time."""

from ledgerflow.authoring.kinds.waiting.sleep import wake_time
from ledgerflow.common.errors import BuildError
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.orchestrator.engine.outcomes import Outcome, Prepared
from ledgerflow.worker.execution import calls
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import refusal
from ledgerflow.worker.execution.executors import Executor


class SleepExecutor(Executor):
    def prepare(self, attempt: Attempt) -> Outcome:
        try:
            return Prepared(wake_time(attempt.node.name, calls.call(attempt, "prepare")))
        except BuildError as error:
            raise refusal(error, Reason.CONDITION_ERROR) from None
