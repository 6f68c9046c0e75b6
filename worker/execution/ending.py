"""How code deep inside an attempt ends it."""

from ledgerflow.common.errors import LedgerflowError
from ledgerflow.orchestrator.engine.outcomes import Failed, Outcome


class Ended(BaseException):
    """Ends an attempt with this outcome. Not an `Exception`, so that no handler on the way swallows it."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def refusal(error: LedgerflowError, code: str | None = None) -> Ended:
    """A failure that no retry can mend."""
    return Ended(Failed(code or error.code, str(error), definite=True))
