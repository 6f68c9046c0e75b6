"""`guard`: a workflow's try, except and finally."""

from dataclasses import replace
from typing import Any

from ledgerflow.authoring.building.builder import Builder, Element, Steps
from ledgerflow.authoring.building.names import Name, Visible
from ledgerflow.authoring.chart import Chart, Exits, Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Budgets
from ledgerflow.authoring.values import Failure
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec


def guard(
    name: str, *, do: Steps, fallback: Steps | None = None, always: Steps | None = None, budget: Budgets | None = None
) -> Element:
    """Handle a failure, or clean up afterwards. The output is that of `do`, or else of `fallback`.

    - `do`: the steps to try.
    - `fallback`: steps that run if those fail. They can read `failure: Failure`. An empty list just goes on.
    - `always`: steps that run last whatever happened, also after a cancel or a `finish`.
    - `budget`: the most that the model calls inside it may use.
    """
    return Guard(name, do=do, fallback=fallback, always=always, budget=budget)


class Guard(NodeKind):
    kind = "guard"
    shape = Shape.BLOCK

    def define(self, builder: Builder, spec: Spec, do: Steps, fallback: Steps | None, always: Steps | None) -> Any:
        if fallback is None and not always:
            raise BuildError(
                f"{spec.name!r} needs fallback=[...] or always=[...]. To go on after a failure, use fallback=[]."
            )
        scope, failure = builder.scope, Name("failure", spec.name, Failure)
        before = scope.visible

        def without_failure(visible: Visible) -> Visible:
            return {name: known for name, known in visible.items() if known.source != "failure"} | before

        def perhaps(visible: Visible) -> Visible:
            return {name: replace(known, certain=False, shareable=True) for name, known in visible.items()} | before

        builder.repeating += 1
        branches = [builder.branch(before, spec, "do", do)]
        if fallback is not None:
            seen = perhaps(branches[0][0]) | {"failure": failure}
            visible, output = builder.branch(seen, spec, "fallback", fallback, may_be_empty=True)
            branches.append((without_failure(visible), output))
        output = builder.rejoin(before, branches)
        after = {name: replace(known, shareable=False) for name, known in scope.visible.items()} | before
        if always:
            seen = {name: replace(known, certain=False, since=spec.name) for name, known in after.items()} | before
            exits = len(builder.exits)
            visible, _ = builder.branch(seen | {"failure": replace(failure, certain=False)}, spec, "always", always)
            if len(builder.exits) > exits:
                raise BuildError(
                    f"always= of {spec.name!r} is clean-up, so it cannot finish. Put finish after the guard."
                )
            after = without_failure(visible) | after
        builder.repeating -= 1
        scope.visible = after
        return output

    @classmethod
    def draw_lists(cls, chart: Chart, spec: Spec) -> Exits:
        exits = chart.sequence(spec.lists["do"], chart.exit(spec))
        if "fallback" in spec.lists:
            exits += chart.sequence(spec.lists["fallback"], chart.exit(spec, "on failure"))
        return chart.sequence(spec.lists.get("always", []), exits)
