"""`finish`: an early end of the workflow."""

import difflib
from typing import Any

from ledgerflow.authoring.building.builder import ENDS, Builder, Element
from ledgerflow.authoring.building.functions import Codec, Function
from ledgerflow.authoring.chart import Chart, Exits, Shape
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.common.errors import BuildError, suggest
from ledgerflow.models.graphs.graph import Spec


def finish(name: str, output: Any = None) -> Element:
    """End the workflow early, as completed. Work that runs beside it is stopped. A sub-workflow's caller goes on.

    `output` is the workflow's result: a function, the dotted path of an earlier value, or a constant.
    """
    return Finish(name, output=output)


class Finish(NodeKind):
    kind = "finish"
    shape = Shape.END

    def define(self, builder: Builder, spec: Spec, output: Any) -> Any:
        visible = [name for scope in builder.scope.chain() for name in scope.visible]
        head = output.partition(".")[0] if isinstance(output, str) else None
        if callable(output) or isinstance(output, Element) or head in visible:
            type_ = builder.value(spec, "run", output, passes_on=True)
        elif head and difflib.get_close_matches(head, visible, cutoff=0.88):
            hint = f"{suggest(head, visible)} For this text itself, pass output=lambda: {output!r}."
            raise BuildError(f"{spec.name!r} gives {output!r}, which is nearly the name of an earlier value. {hint}")
        else:
            type_ = type(output)
            builder.function(spec, "run", Function(lambda: output, []))
        builder.exits.append(type_)
        code = builder.code[spec.id]
        code.data = code.output = Codec(type_, f"The output of {spec.name!r}")
        return ENDS

    @classmethod
    def draw_lists(cls, chart: Chart, spec: Spec) -> Exits:
        chart.finishes += chart.exit(spec)
        return []
