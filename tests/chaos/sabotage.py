"""Takes guards out of the chaos workers, to show that the checker notices."""

from ledgerflow.models.graph import Spec
from ledgerflow.orchestrator import budgets

VARIABLE = "CHAOS_WITHOUT"


def _retry_actions_on_a_guess():
    Spec.unrepeatable = property(lambda spec: False)


def _debit_without_looking():
    budgets._limits = lambda view, row: {}


GUARDS = {"unknown-outcomes": _retry_actions_on_a_guess, "budgets": _debit_without_looking}
