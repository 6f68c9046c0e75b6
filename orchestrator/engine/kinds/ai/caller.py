"""What agents and teams share: they call other nodes, and resume when those have ended, however they ended."""

from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Caller(Behaviour):
    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        block.state.open -= 1
        view.save(block)
        if block.state.open:
            return
        if block.stopping:
            nodes.cancel(view, block)
        else:
            nodes.ready(view, block, "resume")

    def catches_failures(self, spec: Spec, branch: int | None = None) -> bool:
        return True
