"""Ends the nearest workflow with a value, once the work beside it has stopped."""

from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import stopping
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Finish(Behaviour):
    def ended(self, view: RunView, node: Node) -> None:
        if node.status != "succeeded" or node.stopping:
            return
        workflow = next(block for block in view.ancestors(node) if block.traits.is_workflow)
        workflow.state.finished = node.output
        node.state.stopping = True
        if workflow.base == ROOT:
            view.run.state.finished_by = node.name
        view.save(workflow)
        stopping.stop_inside(view, workflow)
