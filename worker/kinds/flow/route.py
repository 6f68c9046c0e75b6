"""A `route`: choose the case."""

from ledgerflow.authoring.kinds.flow.cases import DEFAULT_CASE, case_label
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome, Prepared
from ledgerflow.worker.execution import calls
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class RouteExecutor(Executor):
    def prepare(self, attempt: Attempt) -> Outcome:
        case, cases = case_label(calls.call(attempt, "prepare")), attempt.spec.lists
        if case not in cases and DEFAULT_CASE not in cases:
            return Failed(
                Reason.NO_ROUTE, f"{attempt.node.name!r} has no case {case[:200]!r}. Add it, or add default=.", True
            )
        return Prepared(case if case in cases else DEFAULT_CASE)
