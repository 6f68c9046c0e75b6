"""An approval: work out its subject, its evidence and whether a person is needed, and check their edit."""

from functools import partial

from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.values import payloads
from ledgerflow.models.values.redaction import redact
from ledgerflow.orchestrator.engine.kinds.waiting.approval import record_evidence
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
        evidence = _evidence(attempt) if needed and "show" in attempt.code.functions else None
        if attempt.spec.options.grant is not None:
            prepared = grants.ask_unless_covered(attempt, bool(needed), subject)
        else:
            prepared = Prepared(bool(needed), subject)
        prepared.record = partial(record_evidence, evidence)
        return prepared

    def verify(self, attempt: Attempt) -> Outcome:
        return admission.check_offer(attempt, "The edited value", attempt.code.data, edit_of=attempt.node.data)


def _evidence(attempt: Attempt) -> str:
    """Only people read it, so it is stored with its secrets masked."""
    text = outputs.of_call(attempt, "show", calls.call(attempt, "show"), attempt.code.evidence)
    shown = redact(payloads.loads(text), attempt.spec.options.evidence_schema)
    by_name = shown if isinstance(shown, dict) else {"value": shown}
    return payloads.dumps(by_name, f"The evidence of {attempt.node.name!r}", payloads.MAX_JOINED_BYTES)
