"""An approval of a tool call covers one execution.

If that took no effect, the approval is unused again. The outermost agent or team keeps those, from round to round.
"""

from collections.abc import Callable
from typing import Any, TypedDict

from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries.model_calls import Ending
from ledgerflow.models.values import payloads
from ledgerflow.orchestrator.engine.outcomes import Prepared
from ledgerflow.worker.execution.attempt import Attempt


class Grant(TypedDict):
    call: str  # A digest of the tool and its arguments.
    agents: list[str]
    until: float


def ask_unless_covered(attempt: Attempt, needed: bool, subject: str) -> Prepared:
    call = payloads.loads(subject, reveal=True)
    terms = attempt.spec.options["grant"]
    digest = payloads.digest([call["tool"], terms["function"], call["arguments"]])

    def take_unused(view: RunView, node: Node) -> bool:
        node.state["call"] = digest
        view.save(node)
        if "grant" in node.state:  # An earlier attempt took it.
            return True
        for row in view.rounds(_keeper(view, node).base):
            for grant in row.state.get("unused", ()):
                if grant["call"] == digest and terms["agent"] in grant["agents"] and grant["until"] > view.now:
                    row.state["unused"].remove(grant)
                    node.state["grant"] = grant
                    view.save(row)
                    return True
        return False

    return Prepared(needed and not attempt.transact(take_unused), subject)


def given(verdict: Ending, terms: dict[str, Any]) -> Grant | None:
    """The person's approval behind a verdict, if the call needed one."""
    if payloads.loads(verdict.output).get("auto"):
        return verdict.state.get("grant")
    return Grant(call=verdict.state["call"], agents=terms["agents"], until=verdict.at + terms["seconds"])


def took_no_effect(tool: Spec, call: Ending) -> bool:
    """Only an action that is not harmless fails on proof. An attempt that a person wrote off may yet wake."""
    proven = tool.kind == "action" and not tool.options.get("harmless") and "denied" not in call.state
    return proven and call.status == "failed"


def give_back(grant: Grant, path: str) -> Callable[[RunView, Node], None]:
    def record(view: RunView, node: Node) -> None:
        call, keeper = view.node(path), _keeper(view, node)
        if "gave_back" not in call.state:  # An agent reads a turn's results each time that it resumes.
            call.state["gave_back"] = True
            keeper.state.setdefault("unused", []).append(grant)
            view.save(call)
            view.save(keeper)

    return record


def _keeper(view: RunView, node: Node) -> Node:
    return [row for row in (node, *view.ancestors(node)) if row.kind in ("agent", "team")][-1]
