"""Idempotent actions with an attempt that may have taken effect.

Such a row may run again unasked, and may fail its run, which can be retried. Nothing else may go on without it. A later
attempt that raises `Fail` speaks only for itself, so only a result, `reconcile` or a person settles the row.
"""

from typing import TypedDict

from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine import nodes
from ledgerflow.orchestrator.engine.nodes import Error


class Abandoned(TypedDict):
    """An attempt that was given up, and may still be running."""

    worker: str | None
    timed_out: bool


class Unsettled(TypedDict):
    error: Error  # That of the latest unclear attempt.
    abandoned: dict[str, Abandoned]  # By ticket.
    ended: bool  # Whether an attempt has ended without saying what it did.
    result: int | None  # The event that holds a result which came after the row had failed.


def of(node: Node) -> Unsettled | None:
    return node.state.get("unsettled")


def note(node: Node, error: Error, *, over: bool) -> None:
    """The current attempt is unclear. `over` says that it can no longer act."""
    record = node.state["unsettled"] = of(node) or Unsettled(error=error, abandoned={}, ended=False, result=None)
    record["error"] = error
    if over:
        record["ended"] = True
    else:
        record["abandoned"][str(node.ticket)] = Abandoned(worker=node.worker, timed_out=error["code"] == "timeout")


def fail(view: RunView, node: Node, error: Error) -> None:
    view.run.state["has_unsettled"] = True  # Spares all other runs the search in `failed_in`.
    nodes.fail_with(view, node, error)


def failed_in(view: RunView, prefix: str = "") -> list[Node]:
    """The rows under a path that failed unsettled."""
    if "has_unsettled" not in view.run.state:
        return []
    return view.actions(prefix, lambda node: node.status == "failed" and "unsettled" in node.state)


def may_fail(view: RunView, node: Node) -> bool:
    """Whether its failure would only fail the run."""
    if node.stopping or "awaited_by" in node.state:
        return False
    child = node
    for block in view.ancestors(node):
        if handles_failures(view.spec(block)) and (block.kind != "guard" or child.lane == nodes.DO):
            return False
        child = block
    return True


def handles_failures(spec: Spec) -> bool:
    catches = spec.kind == "guard" and "fallback" in spec.lists
    return catches or spec.kind in ("agent", "team") or spec.options.get("on_error") == "collect"
