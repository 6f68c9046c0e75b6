"""Errors that reach users. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class LedgerflowError(Exception):
    """The base of every error that ledgerflow raises on purpose. `code` is stable."""

    code = "error"


class BuildError(LedgerflowError):
    """A workflow's definition is wrong."""

    code = "invalid_workflow"


class LedgerUnavailable(LedgerflowError):
    """The database is not configured, not reachable, not migrated, or cannot take the work just now."""

    code = "ledger_unavailable"


class PendingMigration(LedgerUnavailable):
    pass


class RunLocked(LedgerUnavailable):
    """Another transaction holds one of the run's rows. Nothing was changed."""


class NotFound(LedgerflowError):
    code = "not_found"


class UnknownWorkflow(NotFound):
    code = "unknown_workflow"


class InvalidInput(LedgerflowError, ValueError):
    code = "invalid_input"


class PayloadTooLarge(InvalidInput):
    code = "payload_too_large"


class InvalidState(LedgerflowError):
    """The run or node is not in a state that allows this."""

    code = "invalid_state"


class KeyConflict(InvalidState):
    code = "key_conflict"


class AlreadyDecided(InvalidState):
    code = "already_decided"


class NotAllowed(LedgerflowError):
    code = "not_allowed"


class RunFailed(LedgerflowError):
    """Raised by `run.result()` for a run that failed or was cancelled."""

    code = "run_failed"

    def __init__(self, message: str, *, run_id: str, status: str, reason: str | None) -> None:
        super().__init__(message)
        self.run_id, self.status, self.reason = run_id, status, reason


def suggest(name: str, choices: Iterable[str], noun: str = "names") -> str:
    """A sentence that offers the nearest valid name, or lists the valid ones."""
    known = sorted(set(choices))
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return f"There are no {noun} to choose from."
    return f"Valid {noun}: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."
