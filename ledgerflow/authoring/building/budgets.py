"""Stores a node's `budget=` in its spec."""

from typing import TYPE_CHECKING, Any

from ledgerflow.authoring.options import Budget
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.graphs.options import Period, SharedBudget, lowest

if TYPE_CHECKING:
    from ledgerflow.authoring.building.builder import Builder


def declare(builder: "Builder", spec: Spec, given: Any) -> None:
    budgets = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(budget, Budget) for budget in budgets):
        raise BuildError(
            f"The budget of {spec.name!r} must be a Budget, such as Budget(requests=10), or a list of them."
        )
    if own := [budget.amounts() for budget in budgets if budget.per is None]:
        spec.options.budget = lowest(own)
    if shared := [_shared(builder, spec, budget, budget.per) for budget in budgets if budget.per is not None]:
        spec.options.shared_budgets = shared


def _shared(builder: "Builder", spec: Spec, budget: Budget, per: Period) -> SharedBudget:
    """Its key and its default name come from the nearest workflow, so they are the same when that is used as a step."""
    owner = spec
    while not owner.traits.is_workflow:
        owner = builder.specs[owner.parent or ""]
    workflow: Any = builder.code[owner.id].element
    key = type(builder)(workflow.own_name, workflow.input).input_path(budget.key, "A Budget's key")
    parts = (workflow.own_name, None if owner is spec else spec.name, budget.key, per)
    name = budget.name or ".".join(filter(None, parts))
    return SharedBudget(name=name, per=per, key=key, amounts=budget.amounts())
