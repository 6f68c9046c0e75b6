"""Takes guards out of the chaos workers, to show that the checker notices."""

from ledgerflow.models.graphs.graph import Spec
from ledgerflow.orchestrator.engine import budgets, unsettled
from ledgerflow.orchestrator.engine.kinds import rollback
from ledgerflow.worker.agents import grants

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
