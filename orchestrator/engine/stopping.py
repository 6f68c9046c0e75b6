"""Stops part of a run: for a cancel, a `finish`, or the branches of a `first` that lost.

What has not started is cancelled. What is running is told, and its true outcome is still recorded. Only clean-up
starts afterwards: a guard's `always`, a job's `cancel`, a `reconcile` and a rollback that is under way.
"""

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.statuses import OPEN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import offers, unknowns
from ledgerflow.orchestrator.engine.kinds import kind_of


def stop_inside(view: RunView, block: Node) -> None:
    path = block.path
    offers.withdraw(view, block.scope)
    targets = [node for node in view.live(block.scope) if _is_reached(view, node, path)]
    for node in targets:
        node.state.stopping = True
        view.save(node)
    for node in targets:
        stop(view, node)


def stop(view: RunView, node: Node) -> None:
    if view.run.state.held == node.path:
        offers.withdraw(view)
    node.state.stopping = True
    view.save(node)
    ends_itself = kind_of(node).stop(view, node)
    offers.drop(view, node)
    if not ends_itself and node.status != "running" and node.phase != OPEN and not node.state.investigation:
        unknowns.give_up(view, node)


def _is_reached(view: RunView, node: Node, path: str) -> bool:
    """Whether the row is inside the block at `path`, and is not part of a clean-up."""
    for child, block in view.way_up(node):
        if child.traits.undoes or kind_of(block).is_cleanup(child):
            return False
        if block.path == path:
            return True
    return False
