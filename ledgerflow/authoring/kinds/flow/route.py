"""`route`: one of several branches, chosen by a value."""

from collections.abc import Callable, Mapping
from typing import Any

from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import Builder, Element, Steps
from ledgerflow.authoring.chart import Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.kinds.flow.cases import DEFAULT_CASE, build_exclusive, by_label, case_label
from ledgerflow.authoring.options import Budgets
from ledgerflow.common.errors import BuildError, suggest
from ledgerflow.models.graphs.graph import Spec


def route(
    name: str,
    *,
    on: str | Callable[..., Any],
    cases: Mapping[Any, Steps],
    default: Steps | None = None,
    budget: Budgets | None = None,
) -> Element:
    """Run the one branch that a value chooses. The output is that branch's.

    - `on`: the value, as a dotted path or a function.
    - `cases`: the steps for each value. An empty list does nothing.
    - `default`: the steps for any other value. It is required unless the cases cover a Literal, an Enum or bool.
    - `budget`: the most that the model calls inside it may use.
    """
    return Route(name, on=on, cases=cases, default=default, budget=budget)


class Route(NodeKind):
    kind = "route"
    shape = Shape.CHOICE

    def define(self, builder: Builder, spec: Spec, on: Any, cases: Mapping[Any, Steps], default: Steps | None) -> Any:
        lists = by_label(spec, cases)
        if not lists or len(lists) < len(cases) or DEFAULT_CASE in lists:
            raise BuildError(f"{spec.name!r} needs distinct cases, at least one. For all other values, use default=.")
        values = typecheck.choices(builder.value(spec, "prepare", on))
        possible = None if values is None else [case_label(value) for value in values]
        for label in lists:
            if possible is not None and label not in possible:
                raise BuildError(
                    f"{spec.name!r} has a case {label!r} that never occurs. {suggest(label, possible, 'cases')}"
                )
        if default is not None:
            lists[DEFAULT_CASE] = default
        elif possible is None and not _cover_their_type(cases):
            raise BuildError(f"{spec.name!r} needs default=[...], unless `on` returns a Literal, an Enum or a bool.")
        elif missing := [label for label in possible or () if label not in lists]:
            raise BuildError(
                f"{spec.name!r} has no case for {', '.join(map(repr, missing))}. Add it, or add default=[...]."
            )
        return build_exclusive(builder, spec, lists, may_be_empty=True)

    @classmethod
    def list_title(cls, spec: Spec, label: str) -> str:
        return "default" if label == DEFAULT_CASE else label


def _cover_their_type(cases: Mapping[Any, Steps]) -> bool:
    """For an `on` with no annotation: whether the cases are both bools, or all members of an Enum."""
    values = typecheck.choices(type(next(iter(cases))))
    return values is not None and len(values) > 1 and all(value in cases for value in values)
