"""Runs its list in rounds, until a condition holds. The row's `data` is the latest round's output."""

from ledgerflow.models.documents import Details
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, reuse
from ledgerflow.orchestrator.engine.kinds.base import Behaviour


class Loop(Behaviour):
    def begin(self, view: RunView, node: Node) -> None:
        """Begin the next round."""
        nodes.open_block(view, node)
        node.state.round += 1
        if node.state.round > 1:
            shown.renew(view.run)
        view.log("loop.round", node, round=node.state.round)
        nodes.enter(view, view.spec(node).lists["do"][0], node, node.scope)

    def branch_ended(self, view: RunView, block: Node, last: Node, result: Result) -> None:
        if result.status != "succeeded" or block.stopping:
            nodes.close(view, block, result)
        else:
            block.data = result.output
            nodes.ready(view, block, "until")

    def prepared(self, view: RunView, node: Node, fact: bool) -> None:
        """`fact` says whether the condition held."""
        done, rounds = _as_in_source(view, node, fact), node.state.round
        view.log("loop.judged", node, round=rounds, done=done)
        if done:
            nodes.close(view, node, Result("succeeded", node.data))
        elif rounds < (node.state.max_rounds or view.spec(node).options.max_rounds):
            self.begin(view, node)
        else:
            message = f"Loop {node.name!r} did not meet its condition in {rounds} rounds. A retry grants more rounds."
            nodes.fail(view, node, Reason.ATTEMPT_LIMIT, message)

    def restart(self, view: RunView, node: Node) -> None:
        """Only its condition can fail it. Test that again, with as many more rounds as it had at first."""
        state = node.state
        state.max_rounds = max(state.max_rounds or 0, state.round + view.spec(node).options.max_rounds)
        nodes.ready(view, node, "until")

    def details(self, node: Node) -> Details:
        return {"round": node.state.round} if node.state.round else {}


def _as_in_source(view: RunView, loop: Node, done: bool) -> bool:
    """In a fork, a round that was reused ends as it did in the source."""
    fork = view.run.state.fork
    if not fork or (old := reuse.counterpart(view, loop)) is None or not old.state.round:
        return done
    loop.state.max_rounds = loop.state.max_rounds or old.state.max_rounds  # A retry may have granted more.
    if view.find(fork.path) and not reuse.is_beside(view, fork, loop):
        return done
    return loop.state.round >= old.state.round and (done or old.status == "succeeded")
