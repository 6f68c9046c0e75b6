"""Runs all its branches at once."""

from ledgerflow.models.documents import Details
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.flow.fan_out import FanOut


class Parallel(FanOut):
    def begin(self, view: RunView, node: Node) -> None:
        branches = view.spec(node).lists.values()
        self.open(view, node)
        node.state.open, node.state.outputs = len(branches), {}
        for branch, ids in enumerate(branches):
            nodes.enter(view, ids[0], node, node.scope, branch)

    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        block.state.outputs = {**block.state.outputs, str(last.branch): result.output}
        super().branch_ended(view, block, last, result)

    def details(self, node: Node) -> Details:
        return {"failed": node.state.failed} if node.started_at else {}
