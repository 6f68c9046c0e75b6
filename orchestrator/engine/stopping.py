"""Stops part of a run: for a cancel, a `finish`, or the cases of a `first` that lost.

What has not started is cancelled. What is running is told, and its true outcome is still recorded. Only clean-up
starts afterwards: a guard's `always`, a job's `cancel`, a `reconcile` and a rollback that is under way.
"""

from ledgerflow.models.ledger.rows import OPEN, Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, offers, unknowns
from ledgerflow.orchestrator.engine.kinds import jobs, waits


def stop_inside(view: RunView, block: Node) -> None:
    path = block.path
    offers.withdraw(view, block.scope)
    targets = [node for node in view.live(block.scope) if _reached(view, node, path)]
    for node in targets:
        node.state["stopping"] = True
        view.save(node)
    for node in targets:
        stop(view, node)


def stop(view: RunView, node: Node) -> None:
    if view.run.state.get("held") == node.path:
        offers.withdraw(view)
    node.state["stopping"] = True
    view.save(node)
    if "offer" in node.state and (node.kind != "wait_for" or node.state["offer"].get("only_here")):
        offers.drop(view, node)
    waits.put_back(view, node)
    if node.kind == "workflow":
        nodes.readmit(view, node)  # Its clean-up must not wait for a place.
    if node.kind == "job" and node.data is not None:
        jobs.request_cancel(view, node)
    elif node.status != "running" and node.phase != OPEN and "doubt" not in node.state:
        unknowns.give_up(view, node)


def _reached(view: RunView, node: Node, path: str) -> bool:
    child = node
    for block in view.ancestors(node):
        if child.kind == "rollback" or (block.kind == "guard" and child.lane == nodes.ALWAYS):
            return False
        if block.path == path:
            return True
        child = block
    return False
