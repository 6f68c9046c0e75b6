"""`parallel`: branches that run side by side."""

from dataclasses import replace
from typing import Any

from typing_extensions import TypedDict

from ledgerflow.authoring.building.builder import ENDS, Builder, Element, Steps
from ledgerflow.authoring.chart import Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Budgets
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec


def parallel(*branches: Steps, name: str = "", budget: Budgets | None = None) -> Element:
    """Run branches side by side. Each branch is a node or a list of nodes.

    Later nodes can read every node in it. Its own output is a dict, with each branch's output under the name of that
    branch's last node. A failed branch does not stop the others: the block fails once all have ended.

    - `name`: needed only to read that dict. By default it is `parallel`, then `parallel_2`, and so on.
    - `budget`: the most that the model calls inside it may use.
    """
    return Parallel(name, branches=branches, budget=budget)


class Parallel(NodeKind):
    kind = "parallel"
    shape = Shape.BLOCK

    def define(self, builder: Builder, spec: Spec, branches: tuple[Steps, ...]) -> Any:
        if not branches:
            raise BuildError("parallel() needs at least one branch.")
        scope = builder.scope
        before, around, outputs = scope.visible, scope.place.branches, {}
        after = dict(before)
        for number, steps in enumerate(branches):
            scope.place = replace(scope.place, branches=(*around, (spec.id, number)))
            visible, output = builder.branch(before, spec, str(number), steps)
            for name in (visible.keys() & after.keys()) - before.keys():
                raise BuildError(
                    f'Two parallel branches both have {name!r}. Rename one, as in use({name}, name="{name}_2").'
                )
            after.update(visible)
            outputs[builder.specs[spec.lists[str(number)][-1]].name] = output
        scope.visible, scope.place = after, replace(scope.place, branches=around)
        return ENDS if ENDS in outputs.values() else TypedDict(spec.name, outputs)  # type: ignore[operator]

    @classmethod
    def list_title(cls, spec: Spec, label: str) -> str:
        return f"branch {int(label) + 1}"
