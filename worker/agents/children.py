"""The rows that an agent or a team calls: its tool calls, their approvals, and its members."""

from collections.abc import Iterable
from typing import NamedTuple

from ledgerflow.common.service import patiently
from ledgerflow.models.ledger.errors import Error
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import NodeState
from ledgerflow.models.ledger.statuses import OPEN
from ledgerflow.models.ledger.view import RunView
from ledgerflow.models.queries import model_calls
from ledgerflow.orchestrator.engine.outcomes import Failed
from ledgerflow.worker.execution.attempt import Attempt


class Ending(NamedTuple):
    path: str
    status: str
    error: Error | None
    state: NodeState
    at: float
    output: str | None


def ended(attempt: Attempt, paths: Iterable[str]) -> dict[str, Ending]:
    """How those of these rows that exist have ended."""
    found = patiently(lambda: model_calls.endings(attempt.host.ledger.db, attempt.node.run_id, paths))
    return {
        path: Ending(
            path,
            one.status,
            None if one.error is None else Error.load(one.error),
            NodeState.load(one.state),
            one.at,
            one.output,
        )
        for path, one in found.items()
    }


def failed_by(path: str, error: Error) -> Failed:
    """Fail with a child's error, as a block does, so that a retry goes on inside that child."""

    def record(view: RunView, node: Node) -> None:
        node.phase = OPEN
        node.state.cause, node.state.open = path, 1

    details = {name: value for name, value in (("raw", error.raw), ("budget", error.budget)) if value is not None}
    return Failed(error.code, error.message, True, details, record=record)
