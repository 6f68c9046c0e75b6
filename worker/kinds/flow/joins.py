"""The end of a fan-out. Stored outputs are joined as text, so that none is parsed."""

from ledgerflow.common.errors import PayloadTooLarge
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine.outcomes import Succeeded
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.ending import refusal


def joined(attempt: Attempt, text: str) -> Succeeded:
    try:
        payloads.check_size(text, f"The joined output of {attempt.node.name!r}", payloads.MAX_JOINED_BYTES)
    except PayloadTooLarge as error:
        raise refusal(error, Reason.OUTPUT_TOO_LARGE) from None
    return Succeeded(text)
