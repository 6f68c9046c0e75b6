"""Waits for a duration, or until a date."""

from ledgerflow.models.graphs.options import Options
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Sleep(Behaviour):
    def begin(self, view: RunView, node: Node) -> None:
        self.prepared(view, node, view.spec(node).options)

    def prepared(self, view: RunView, node: Node, fact: Options) -> None:
        """`fact` has the `seconds` or the `until` that a function gave."""
        until = fact.until if fact.seconds is None else view.now + fact.seconds
        nodes.wait(view, node, "waiting", until)
        view.log("node.waiting", node, until=until)

    def fall_due(self, view: RunView, node: Node) -> None:
        nodes.succeed(view, node, "null")
