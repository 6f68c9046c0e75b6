"""Runs its list once for each item, up to `limit` items at a time. The row's `data` is the items."""

from collections.abc import Iterator

from ledgerflow.models.documents import Details
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Result
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes, reuse
from ledgerflow.orchestrator.engine.kinds.base import Mark
from ledgerflow.orchestrator.engine.kinds.flow.fan_out import FanOut
from ledgerflow.orchestrator.engine.outcomes import Prepared


class Each(FanOut):
    def prepared(self, view: RunView, node: Node, fact: int) -> None:
        """`fact` is the number of items."""
        self.open(view, node)
        node.state.count, node.state.next_item, node.state.parked = fact, 0, 0
        self.advance(view, node)

    def start_more(self, view: RunView, block: Node) -> bool:
        state = block.state
        if block.stopping:
            state.retrying = None
        elif state.retrying:  # Items that are being retried go before any new one.
            if has_room(view, block):
                view.todo.append(("retry_item", block))
            return True
        elif not _too_many_failed(view, block):
            first, count = view.spec(block).lists["do"][0], state.count or 0
            while (item := state.next_item) < count and has_room(view, block):
                nodes.enter(view, first, block, f"{block.path}[{item}]/", item)
                state.next_item += 1
                state.open += 1
        return False

    def failure(self, view: RunView, block: Node) -> Result | None:
        spec = view.spec(block)
        if not self.catches_failures(spec):
            return super().failure(view, block)
        if not _too_many_failed(view, block):
            return None
        first = super().failure(view, block)
        assert first is not None and first.error is not None
        message = (
            f"{block.state.failed} items of {block.name!r} failed, and max_failures is {spec.options.max_failures}. "
            f"The first was {first.error.path}: {first.error.message}"
        )
        return first._replace(error=nodes.error_of(block, Reason.TOO_MANY_FAILURES, message))

    def catches_failures(self, spec: Spec, branch: int | None = None) -> bool:
        return spec.options.on_error == "collect"

    def reuse(self, view: RunView, node: Node) -> bool:
        """Take the source's list, since the results of its items hold for no other."""
        old = reuse.counterpart(view, node) if reuse.is_untouched(view, node) else None
        if old is None or old.state.count is None:
            return False
        node.state.reused, node.state.count = old.data, old.state.count
        nodes.ready(view, node, "reuse")
        return True

    def prepared_by_reuse(self, node: Node, payload: str) -> Prepared | None:
        node.state.reused = None
        return Prepared(node.state.count, payload)

    def deploy_problems(self, was: Spec, now: Spec, mark: Mark) -> Iterator[str]:
        if mark.state == "done":
            return
        if mark.has_data and was.prepared_from != now.prepared_from:
            yield f"{was.name!r} has begun, and is now about something else"
        if was.options.on_error != now.options.on_error:
            yield f"on_error of {was.name!r} has changed since it began"

    def details(self, node: Node) -> Details:
        state = node.state
        if state.count is None:
            return {}
        return {"count": state.count, "failed": state.failed, "done": state.next_item - state.open}


def has_room(view: RunView, block: Node) -> bool:
    return block.state.open - block.state.parked < view.spec(block).options.limit


def _too_many_failed(view: RunView, block: Node) -> bool:
    tolerated = view.spec(block).options.max_failures
    return tolerated is not None and block.state.failed > tolerated
