"""Stores a node's `budget=` in its spec."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ledgerflow.authoring.options import Budget
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.graphs.options import Period, SharedBudget, lowest


class Owner(NamedTuple):
    """The nearest workflow. A shared budget's key and default name come from it, so they hold when it is a step too."""

    name: str
    input_path: Callable[[Any, str], str | None]  # Checks a path into its input.


def declare(spec: Spec, given: Any, owner: Owner) -> None:
    budgets = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(budget, Budget) for budget in budgets):
        raise BuildError(
            f"The budget of {spec.name!r} must be a Budget, such as Budget(requests=10), or a list of them."
        )
    if own := [budget.amounts() for budget in budgets if budget.per is None]:
        spec.options.budget = lowest(own)
    if shared := [_shared(owner, spec, budget, budget.per) for budget in budgets if budget.per is not None]:
        spec.options.shared_budgets = shared


def _shared(owner: Owner, spec: Spec, budget: Budget, per: Period) -> SharedBudget:
    key = owner.input_path(budget.key, "A Budget's key")
    parts = (owner.name, None if spec.traits.is_workflow else spec.name, budget.key, per)
    name = budget.name or ".".join(filter(None, parts))
    return SharedBudget(name=name, per=per, key=key, amounts=budget.amounts())
