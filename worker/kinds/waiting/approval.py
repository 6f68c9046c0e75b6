"""An approval: work out its subject and whether a person is needed, and check their edit."""

from ledgerflow.models.ledger.errors import Reason
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome, Prepared
from ledgerflow.worker.agents import grants
from ledgerflow.worker.execution import admission, calls, outputs
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class ApprovalExecutor(Executor):
    def prepare(self, attempt: Attempt) -> Outcome:
        subject = outputs.of_call(attempt, "prepare", calls.call(attempt, "prepare"))
        needed = calls.call(attempt, "when") if "when" in attempt.code.functions else True
        if needed is None:  # A forgotten `return` must not approve.
            return Failed(
                Reason.CONDITION_ERROR, f"when= of {attempt.node.name!r} gave None. Return True or False.", True
            )
        if attempt.spec.options.grant is not None:
            return grants.ask_unless_covered(attempt, bool(needed), subject)
        return Prepared(bool(needed), subject)

    def verify(self, attempt: Attempt) -> Outcome:
        return admission.check_offer(attempt, "The edited value", attempt.code.data, edit_of=attempt.node.data)
