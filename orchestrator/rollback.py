"""Undoes a run's actions, latest first. Each compensation is an action with its own row, key and result."""

from ledgerflow.models.graph import ROOT
from ledgerflow.models.rows import Node
from ledgerflow.models.view import RunView
from ledgerflow.orchestrator import blocks, nodes
from ledgerflow.orchestrator.nodes import Error

PATH = ".rollback"


def undoable(view: RunView) -> list[Node]:
    """The actions to compensate, in the order in which they finished."""

    def has_compensation(node: Node) -> bool:
        spec = view.graph.specs.get(node.spec)
        own = node.status == "succeeded" and "reuse" not in node.state  # A fork does not undo its source's work.
        return own and spec is not None and "compensate" in spec.attached

    done = view.select("n.kind = 'action' AND n.status = 'succeeded'", has_compensation)
    return sorted(done, key=lambda node: node.output or 0)


def start(view: RunView, status: str, by: str | None) -> None:
    run = view.run
    block = view.add(Node(run.id, PATH, 1, ROOT, "rollback", None))
    block.state["before"] = [status, run.reason, run.error]
    nodes.open_block(view, block)
    run.state["rollback"] = "running"
    view.log("run.rollback_started", by=by)
    node = None
    for action in undoable(view):
        then = node and node.path
        node = nodes.create(view, view.spec(action).attached["compensate"], f"{action.path}.compensate", block)
        node.data = action.data
        node.status, node.state = "waiting", {"then": then, "owner": action.output, "as_of": action.born}
    assert node is not None
    nodes.begin(view, node)


def compensation_ended(view: RunView, block: Node, node: Node, result: blocks.Result) -> None:
    if result.status == "succeeded" and node.state["then"]:
        nodes.begin(view, view.node(node.state["then"]))
    else:
        blocks.close(view, block, result)


def conclude(view: RunView, block: Node) -> tuple[str, str | None, Error | None]:
    """The run's status, reason and error once its rollback has ended."""
    status, reason, error = block.state["before"]
    view.run.state["rollback"] = "failed" if block.status == "failed" else "done"
    if block.status == "failed":
        return "failed", "compensation_failed", block.error
    view.log("run.rolled_back")
    return ("cancelled", "rolled_back", None) if status == "completed" else (status, reason, error)
