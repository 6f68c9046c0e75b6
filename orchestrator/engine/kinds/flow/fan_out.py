"""What `parallel` and `each` share: branches run side by side, and a worker joins their outputs."""

from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.statuses import OPEN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class FanOut(Behaviour):
    def open(self, view: RunView, block: Node) -> None:
        nodes.open_block(view, block)
        block.state.open = block.state.failed = 0
        view.opened_fan_outs.add(block.path)

    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        block.state.open -= 1
        block.state.failed += result.status == "failed"
        self.advance(view, block)

    def advance(self, view: RunView, node: Node) -> None:
        """Start what there is room for, and join once nothing is open."""
        if node.status != "running" or node.phase != OPEN:
            return
        view.save(node)
        if self.start_more(view, node) or node.state.open:
            return
        if node.stopping:
            nodes.close(view, node, Result("cancelled"))
        elif node.state.failed and (failure := self.failure(view, node)):
            nodes.close(view, node, failure)
        else:
            nodes.ready(view, node, "join")

    def start_more(self, view: RunView, block: Node) -> bool:
        """Start further branches. True if a retry has more to come, so that the block must stay open."""
        return False

    def failure(self, view: RunView, block: Node) -> Result | None:
        """How its failed branches make it fail, if they do."""
        first = _failed_branches(view, block)[0]
        return Result("failed", error=first.error, path=first.path)

    def restart(self, view: RunView, node: Node) -> None:
        if node.phase == "join":
            nodes.ready(view, node, node.phase)
        else:
            super().restart(view, node)

    def causes(self, view: RunView, block: Node) -> list[Node]:
        return (
            _failed_branches(view, block) if block.phase == OPEN and block.state.failed else super().causes(view, block)
        )

    def can_reopen(self, block: Node, child: Node) -> bool:
        """Until the join, any failed branch can go on."""
        return (block.phase == OPEN and block.status in ("running", "failed")) or super().can_reopen(block, child)

    def reopen(self, view: RunView, block: Node, child: Node) -> None:
        block.state.failed -= 1
        block.state.open += 1
        view.todo.append(("advance", block))


def _failed_branches(view: RunView, block: Node) -> list[Node]:
    """The last row of each, in the order of the branches."""
    path = block.path
    found = view.select(
        "n.base >= %(prefix)s AND n.base < %(prefix)s || chr(1114111)"
        " AND n.parent = %(path)s AND n.last AND n.error IS NOT NULL",
        lambda node: node.parent == path and node.last and nodes.result_of(node).status == "failed",
        prefix=f"{path}[" if block.traits.has_items else block.scope,
        path=path,
    )
    return sorted(found, key=lambda node: node.branch)
