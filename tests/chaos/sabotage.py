"""Takes guards out of the chaos workers, to show that the checker notices."""

from ledgerflow.models.graph import Spec
from ledgerflow.orchestrator import budgets, rollback, unsettled
from ledgerflow.worker.asking import grants

VARIABLE = "CHAOS_WITHOUT"


def _retry_actions_on_a_guess():
    Spec.unrepeatable = property(lambda spec: False)


def _debit_without_looking():
    budgets._limits = lambda view, row: {}


def _forget_unclear_attempts():
    unsettled.of = lambda node: None


def _reuse_approvals():
    grants.took_no_effect = lambda tool, call: True


def _undo_nothing():
    rollback._can_undo = lambda view, node: False


GUARDS = {
    "unknown-outcomes": _retry_actions_on_a_guess,
    "budgets": _debit_without_looking,
    "unsettled-attempts": _forget_unclear_attempts,
    "tool-approvals": _reuse_approvals,
    "compensations": _undo_nothing,
}
