"""Undoes the actions of a run or a sub-workflow, latest first.

Each compensation is an action with its own row, key and result. Its `owner` is the event that holds what it undoes.
"""

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, unknowns, unsettled
from ledgerflow.orchestrator.engine.kinds import blocks
from ledgerflow.orchestrator.engine.nodes import Error

PATH = ".rollback"


def is_needed(view: RunView, scope: str = "") -> bool:
    return bool(undoable(view, scope)) or any(_can_undo(view, node) for node in unsettled.failed_in(view, scope))


def start(view: RunView, status: str, by: str | None) -> None:
    run = view.run
    block = view.add(Node(run.id, PATH, 1, ROOT, "rollback", None))
    block.state["before"] = [status, run.reason, run.error]
    run.state["rollback"] = "running"
    view.log("run.rollback_started", by=by)
    advance(view, block)


def start_inside(view: RunView, workflow: Node) -> None:
    workflow.state["rollback"] = "running"
    view.save(workflow)
    view.log("node.rollback_started", workflow)
    block = Node(view.run.id, f"{workflow.path}/{PATH}", 1, ROOT, "rollback", workflow.path, fan_out=workflow.fan)
    advance(view, view.add(block))


def resume(view: RunView) -> None:
    """An effect has come to light, perhaps after the run's rollback was done."""
    if view.run.state.get("rollback") == "done" and is_needed(view):
        nodes.revive_run(view)
        advance(view, view.node(PATH))


def advance(view: RunView, block: Node) -> None:
    """Find out what happened, undo what is left, and end once there is nothing."""
    nodes.open_block(view, block)
    if failed := unsettled.failed_in(view, block.scope):
        unknowns.settle_for(view, block, failed)
        return
    node = None
    for output, action in undoable(view, block.scope):
        then, spec = node and node.path, view.spec(action).attached["compensate"]
        again = "late" in action.state or "compensated" in action.state
        node = nodes.create(view, spec, f"{action.path}.compensate", block, repeats=again)
        node.data = action.data
        node.status, node.state = "waiting", NodeState(next_compensation=then, undoes=output, as_of=action.born)
        if block.parent is not None:  # If this one fails, an outer rollback makes another row.
            action.state["compensated"] = True
            view.save(action)
    if node is None:
        blocks.close(view, block, blocks.Result("succeeded"))
    else:
        nodes.begin(view, node)


def compensation_ended(view: RunView, block: Node, node: Node, result: blocks.Result) -> None:
    if result.status != "succeeded":
        while block.parent is not None and node.state["then"]:  # The run may go on, and end, without the rest.
            node = view.node(node.state["then"])
            node.status, node.ended_at = "skipped", view.now
            view.save(node)
        blocks.close(view, block, result)
    elif node.state["then"]:
        nodes.begin(view, view.node(node.state["then"]))
    else:
        advance(view, block)


def conclude(view: RunView, block: Node) -> tuple[str, str | None, Error | None]:
    """The run's status, reason and error once its rollback has ended."""
    status, reason, error = block.state["before"]
    view.run.state["rollback"] = "failed" if block.status == "failed" else "done"
    if block.status == "failed":
        return "failed", "compensation_failed", block.error
    view.log("run.rolled_back")
    return ("cancelled", "rolled_back", None) if status == "completed" else (status, reason, error)


def undoable(view: RunView, scope: str) -> list[tuple[int, Node]]:
    """The results that are still to be undone, oldest first, each with its action."""
    actions = view.actions(scope, lambda node: True)
    undone = {node.state.get("owner") for node in actions if node.status == "succeeded" or "by" in node.state}
    results = ((seq, node) for node in actions if _can_undo(view, node) for seq in _effects(view, node))
    return sorted((result for result in results if result[0] not in undone), key=lambda result: result[0])


def _can_undo(view: RunView, node: Node) -> bool:
    spec = view.graph.specs.get(node.spec)
    return spec is not None and "compensate" in spec.attached and "owner" not in node.state


def _effects(view: RunView, node: Node) -> list[int]:
    """An event for each time that the action took effect. A fork does not undo its source's work."""
    own = [node.output] if node.status == "succeeded" and node.output and "reuse" not in node.state else []
    late: list[int] = node.state.get("late", [])
    if not view.spec(node).unrepeatable:
        return own or late[:1]  # All attempts had one key.
    return (own or late) if "found" in node.state else own + late
