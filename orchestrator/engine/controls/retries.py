"""An operator retries what failed. All other results are kept."""

from itertools import zip_longest

from ledgerflow.common.errors import InvalidState
from ledgerflow.models.graphs.graph import ROOT
from ledgerflow.models.ledger import shown
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Amounts
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import budgets, unknowns, unsettled
from ledgerflow.orchestrator.engine.controls import reopening
from ledgerflow.orchestrator.engine.kinds import kind_of, rollback
from ledgerflow.orchestrator.engine.kinds.flow import each


def retry(view: RunView, path: str | None, add_budget: Amounts, by: str) -> None:
    run = view.run
    top = view.node(rollback.PATH if run.state.rollback else ROOT)
    if run.state.input_refused:
        raise InvalidState(f"The input of run {run.id} was refused, so it never began. Start a new run.")
    if run.state.rollback == "done":
        raise InvalidState(f"Run {run.id} was rolled back, so its results no longer hold. Start a new run.")
    if path is None and run.status != "failed":
        raise InvalidState(f"Run {run.id} is {run.status}, and only a failed run can be retried.{_hint(view)}")
    target = top if path is None else view.node(path)
    is_unknown = can_retry_unknown(target)
    culprits = [target] if is_unknown else _retryable(view, target)
    if add_budget:
        budgets.top_up(view, culprits, add_budget, by)
    if is_unknown:
        view.log("node.retried", target, by=by)
        target.state.failures = target.state.crashes = 0
        unknowns.run_again(view, target)
    else:
        _retry(view, target, by)


def can_retry_unknown(node: Node) -> bool:
    """An idempotent action whose outcome is unknown can find out for itself, by running again."""
    return node.state.investigation is not None and unsettled.of(node) is not None and not node.stopping


def retry_next_item(view: RunView, block: Node) -> None:
    """Give a free place of an `each` to the next failed item that a retry lined up."""
    if block.state.retrying and not block.stopping and each.has_room(view, block):
        path, by = block.state.retrying
        item = view.node(path)
        following, item.state.next_to_retry = item.state.next_to_retry, None
        block.state.retrying = (following, by) if following else None
        view.save(item)
        if item.status not in LIVE:
            try:
                _retryable(view, item)
            except InvalidState:
                pass  # It was repaired by hand meanwhile.
            else:
                _retry(view, item, by)
    view.todo.append(("advance", block))


def _hint(view: RunView) -> str:
    unknown = [node.path for node in view.live() if node.status == "unknown"] if view.run.human else []
    return f" The outcome of {unknown[0]!r} is unknown: resolve it." if unknown else ""


def _culprits(view: RunView, node: Node) -> list[Node]:
    """The rows whose own failure made this one fail."""
    return [culprit for cause in kind_of(node).causes(view, node) for culprit in _culprits(view, cause)] or [node]


def _retryable(view: RunView, node: Node) -> list[Node]:
    """Its culprits. Refuses unless all of them can be retried."""
    culprits = _culprits(view, node)
    for culprit in culprits:
        reopening.check(view, culprit, "retried")
    return culprits


def _retry(view: RunView, node: Node, by: str) -> None:
    causes = kind_of(node).causes(view, node)
    if not causes:
        blocks = reopening.reopen(view, node, "retried")
        view.log("node.retried", node, by=by)
        node.state.failures = node.state.crashes = 0
        kind_of(node).restart(view, node)
        for block in blocks:
            kind_of(block).retried_inside(view, block)
    elif node.traits.has_items:
        _line_up(view, node, causes, by)
    else:
        for cause in causes:
            _retry(view, cause, by)


def _line_up(view: RunView, block: Node, items: list[Node], by: str) -> None:
    """The limit of an `each` holds for a retry too, so its failed items wait in a chain."""
    if block.status == "failed":  # One has to start at once, to open the block again.
        _retry(view, items.pop(0), by)
    for item, following in zip_longest(items, items[1:]):
        item.state.next_to_retry = following.path if following else None
        view.save(item)
    if items:
        block.state.retrying = items[0].path, by
        shown.renew(view.run, block)
        view.todo.append(("advance", block))
