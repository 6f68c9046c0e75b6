"""How a workflow begins and ends, as a run or as a step of another."""

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import limits, nodes, offers, stopping, unknowns, unsettled
from ledgerflow.orchestrator.engine.kinds import blocks, rollback
from ledgerflow.orchestrator.engine.kinds.blocks import Result


def prepared(view: RunView, block: Node) -> None:
    """It has its input, or its place under its limit."""
    if block.phase == "admit":
        if not nodes.readmit(view, block):
            begin(view, block)
        return
    limits.note_tenant(view, block)
    if "limit_to" in view.spec(block).options:
        block.attempt -= 1  # Its admission is part of the same attempt.
        nodes.ready(view, block, "admit")
    else:
        begin(view, block)


def begin(view: RunView, block: Node) -> None:
    nodes.open_block(view, block)
    nodes.enter(view, view.spec(block).lists["do"][0], block, block.inner_scope)


def finish_early(view: RunView, node: Node) -> None:
    """A `finish` ends the nearest workflow, once the work beside it has stopped."""
    workflow = next(block for block in view.ancestors(node) if block.kind == "workflow")
    workflow.state["finished"] = node.output
    node.state["stopping"] = True
    if workflow.base == ROOT:
        view.run.state["finished_by"] = node.name
    view.save(workflow)
    stopping.stop_inside(view, workflow)


def lane_ended(view: RunView, block: Node, node: Node, result: Result) -> None:
    offers.withdraw(view, block.inner_scope)
    if node.kind == "rollback":
        _rolled_back(view, block, result)
        return
    if "finished" in block.state and result.status != "failed":
        result = Result("succeeded", block.state["finished"])
    fails = result.status == "failed" and not block.stopping
    undoes = block.base != ROOT and view.spec(block).options.get("rollback") == "auto"
    if fails and undoes and rollback.is_needed(view, block.inner_scope):
        block.state["result"] = list(result)
        rollback.start_inside(view, block)
    elif not fails and (failed := unsettled.failed_in(view, block.inner_scope)):
        block.state["result"] = list(result)  # A cancel or a `finish` is about to hide those failures.
        unknowns.settle_for(view, block, failed)
    else:
        _close(view, block, result)


def settled(view: RunView, block: Node) -> None:
    """One of the rows that a workflow or a rollback waits for is settled."""
    block.state["awaits"] -= 1
    view.save(block)
    if block.state["awaits"]:
        return
    if block.kind == "rollback":
        rollback.advance(view, block)
    else:
        _close(view, block, Result(*block.state["result"]))


def _rolled_back(view: RunView, block: Node, result: Result) -> None:
    block.state["rollback"] = "failed" if result.error else "done"
    if result.error:
        message = f"The rollback of {block.name!r} stopped at {result.error['path']}: {result.error['message']}"
        _close(view, block, result._replace(error=nodes.error_of(block, "compensation_failed", message)))
    else:
        view.log("node.rolled_back", block)
        _close(view, block, Result(*block.state["result"]))


def _close(view: RunView, block: Node, result: Result) -> None:
    limits.end_queue(view, block)
    blocks.close(view, block, result)
