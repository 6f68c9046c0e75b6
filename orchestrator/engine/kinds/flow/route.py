"""Runs one of its branches, chosen by a value."""

from collections.abc import Iterator

from ledgerflow.models.documents import Details
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, reuse
from ledgerflow.orchestrator.engine.kinds.base import Behaviour, Mark


class Route(Behaviour):
    def prepared(self, view: RunView, node: Node, fact: str) -> None:
        """`fact` is the case."""
        lists = view.spec(node).lists
        nodes.open_block(view, node)
        node.state.case = fact
        view.log("route.chosen", node, case=fact)
        others = [id for label, ids in lists.items() if label != fact for id in ids]
        nodes.pass_over(view, others, lists[fact], node, node.scope)
        if lists[fact]:
            nodes.enter(view, lists[fact][0], node, node.scope)
        else:
            nodes.close(view, node, Result("succeeded"))

    def reuse(self, view: RunView, node: Node) -> bool:
        """Take the branch that the source took, since the results after it hold for no other."""
        old = reuse.counterpart(view, node)
        if old is None or old.state.case is None or old.state.case not in view.spec(node).lists:
            return False
        self.prepared(view, node, old.state.case)
        return True

    def deploy_problems(self, was: Spec, now: Spec, mark: Mark) -> Iterator[str]:
        if mark.branch == "*" and now.lists.keys() - was.lists.keys():
            yield f"{was.name!r} has a new case, which the run might have taken instead of the default"

    def details(self, node: Node) -> Details:
        return {} if node.state.case is None else {"case": node.state.case}
