"""Goes on with a row once a worker has checked the value that was offered to it."""

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, offers
from ledgerflow.orchestrator.engine.controls import repairs
from ledgerflow.orchestrator.engine.kinds import approvals, waits
from ledgerflow.orchestrator.engine.outcomes import Checked


def apply(view: RunView, node: Node, outcome: Checked) -> None:
    if "held" in node.state["offer"]:
        _of_output(view, node, outcome)
    elif node.base == ROOT:
        _of_input(view, node, outcome)
    elif node.kind == "wait_for":
        waits.verified(view, node, outcome)
    else:
        approvals.verified(view, node, outcome)


def _of_input(view: RunView, root: Node, outcome: Checked) -> None:
    offer = root.state.pop("offer")
    if outcome.payload is not None:
        root.data = offers.accept(view, root, offer, outcome.payload)
        nodes.begin(view, root)
        return
    error = offers.refuse(view, root, offer, outcome.problem, key=view.run.key)
    view.run.key, view.run.state["refused"] = None, True  # The caller can send a better input under the same key.
    nodes.fail_with(view, root, error)


def _of_output(view: RunView, node: Node, outcome: Checked) -> None:
    offer = offers.release(view, node)
    try:
        if outcome.payload is not None:
            repairs.give_output(view, node, outcome.payload, offer["repair"], offer["by"])
            offers.accept(view, node, offer)
            return
        offers.refuse(view, node, offer, outcome.problem, by=offer["by"])
    except InvalidState as error:
        offers.refuse(view, node, offer, str(error), error.code, by=offer["by"])
    offers.resume(view, node)
