"""Waits for a duration, or until a date."""

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Sleep(Behaviour):
    def begin(self, view: RunView, node: Node) -> None:
        options = view.spec(node).options
        _sleep(view, node, options.seconds, options.until)

    def prepared(self, view: RunView, node: Node, fact: dict[str, float]) -> None:
        _sleep(view, node, fact.get("seconds"), fact.get("until"))

    def fall_due(self, view: RunView, node: Node) -> None:
        nodes.succeed(view, node, "null")


def _sleep(view: RunView, node: Node, seconds: float | None, until: float | None) -> None:
    if seconds is not None:
        until = view.now + seconds
    nodes.wait(view, node, "waiting", until)
    view.log("node.waiting", node, until=until)
