"""`team`: agents that hand the work to each other."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from ledgerflow.authoring import options
from ledgerflow.authoring.building import typecheck
from ledgerflow.authoring.building.builder import Builder, Element
from ledgerflow.authoring.chart import Shape
from ledgerflow.authoring.kinds.ai.agent import Agent
from ledgerflow.authoring.kinds.ai.tools import TRANSFER_PREFIX, OfferedTool, arguments_codec, offer_tool
from ledgerflow.authoring.kinds.base import NodeKind
from ledgerflow.authoring.options import Budgets
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import Spec


def team(
    name: str,
    *,
    agents: Sequence[Agent[..., Any]],
    start: str | Element | None = None,
    max_handoffs: int = 5,
    budget: Budgets | None = None,
) -> Element:
    """Let agents hand the work to each other. The output is that of the one that answers.

    Each member gets a `transfer_to_NAME` tool for each of the others.

    - `agents`: the members, which are `@agent` functions.
    - `start`: the member that begins, or its name. By default, the first.
    - `max_handoffs`: after this many, the team fails with `handoff_limit`.
    - `budget`: the most that the model calls inside it may use.
    """
    return Team(name, agents=agents, start=start, max_handoffs=max_handoffs, budget=budget)


class Team(NodeKind):
    kind = "team"
    shape = Shape.MODEL
    iterates = replaceable = True

    def define(self, builder: Builder, spec: Spec, agents: Sequence[Any], start: Any, max_handoffs: int) -> Any:
        names = [member.name for member in agents if isinstance(member, Agent)] if isinstance(agents, Iterable) else []
        if not names or len(set(names)) != len(agents):
            raise BuildError(f"Team {spec.name!r} needs a list of @agent functions, each with a name of its own.")
        first = getattr(start, "name", start) or names[0]
        if first not in names:
            raise BuildError(f"start= of team {spec.name!r} must be one of {', '.join(names)}.")
        spec.options.start = first
        spec.options.max_handoffs = options.count(max_handoffs, "max_handoffs", 0)
        outputs = []
        for member in agents:
            own = builder.attach(spec, member.name, member)
            outputs.append(builder.set_output(own, member.build(builder, own)))
            for other in agents:
                if other is not member:
                    about = f"Hand the work to {other.name}, with a brief. {inspect.getdoc(other.function) or ''}"
                    offer_tool(
                        builder,
                        own,
                        TRANSFER_PREFIX + other.name,
                        OfferedTool(about, arguments_codec("handoff", {"brief": (str, ...)})),
                    )
        return typecheck.union(outputs)
