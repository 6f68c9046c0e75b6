"""`loop`: steps that repeat until a condition holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building.builder import ENDS, Builder, Element, Steps
from ledgerflow.authoring.building.names import Name
from ledgerflow.authoring.chart import Chart, Exits, Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Budgets
from ledgerflow.models.graphs.graph import Spec


def loop(
    name: str, *, do: Steps, until: str | Callable[..., Any], max_rounds: int = 3, budget: Budgets | None = None
) -> Element:
    """Repeat steps until a condition holds. The output is the last round's.

    - `do`: the steps of one round.
    - `until`: a dotted path or a function, judged after each round. It can read any node of the round, and the round's
      output by the loop's name.
    - `max_rounds`: if the condition is still false after this many, the loop fails with `attempt_limit`.
    - `budget`: the most that the model calls inside it may use.
    """
    return Loop(name, do=do, until=until, max_rounds=max_rounds, budget=budget)


class Loop(NodeKind):
    kind = "loop"
    shape = Shape.BLOCK
    iterates = verifies_output = True

    def define(self, builder: Builder, spec: Spec, do: Steps, until: Any, max_rounds: int) -> Any:
        spec.options.max_rounds = options.count(max_rounds, f"max_rounds of {spec.name!r}")
        scope = builder.scope
        place = scope.place
        scope.place = replace(place, loops=(*place.loops, spec.name))
        builder.repeating += 1
        output = builder.sequence(spec, "do", do)
        builder.repeating -= 1
        last = scope.visible[builder.specs[spec.lists["do"][-1]].name]
        own = Name("node", spec.name, Any if output is ENDS else output, place)
        own = replace(own, rounds_of=last.target, round_subject=last.subject)
        # To `until`, the loop's name stands for the output of the round that it judges.
        builder.value(spec, "until", until, {spec.name: replace(own, target=last.target, certain=last.certain)})
        scope.place = replace(scope.place, loops=place.loops)
        scope.visible = {**scope.visible, spec.name: own}
        return output

    @classmethod
    def caption(cls, spec: Spec) -> list[str]:
        return ["loop", f"up to {spec.options.max_rounds} rounds"]

    @classmethod
    def draw_lists(cls, chart: Chart, spec: Spec) -> Exits:
        exits = super().draw_lists(chart, spec)
        chart.connect([(source, "not yet") for source, _ in exits], chart.id(spec), "-.->")
        return exits
