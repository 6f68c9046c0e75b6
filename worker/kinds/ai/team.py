"""A team calls one member at a time, each as a row of its own, until one answers."""

from ledgerflow.models.ledger.errors import Reason
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import HandedOver, NodeState
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine.outcomes import Call, Called, Failed, Outcome, Succeeded
from ledgerflow.worker.agents import children
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.execution.executors import Executor


class TeamExecutor(Executor):
    def run(self, attempt: Attempt) -> Outcome:
        node, options = attempt.node, attempt.spec.options
        members = node.state.members
        if not members:
            return _call_member(attempt, options.start, NodeState())
        paths = [f"{node.path}.{name}-{number}" for number, name in enumerate(members, 1)]
        ended = children.ended(attempt, paths)
        last = ended[paths[-1]]
        if last.error is not None:
            return children.failed_by(last.path, last.error)
        if (handoff := last.state.handoff) is None:
            return Succeeded(last.output or "null")
        if len(members) - node.state.forgiven_handoffs > options.max_handoffs:
            message = f"Team {node.name!r} used its {options.max_handoffs} handoffs. A retry grants more."
            return Failed(Reason.HANDOFF_LIMIT, message, True, record=_forgive_handoffs)
        state = NodeState()
        for name, path in zip(members, paths, strict=True):
            if name == handoff.to:  # A member that gets the work back keeps its account, and gets no fresh budget.
                state.spent, state.added = ended[path].state.spent, ended[path].state.added
        assert last.state.head is not None
        state.handed = HandedOver(by=members[-1], head=last.state.head, brief=handoff.brief)
        return _call_member(attempt, handoff.to, state)


def _call_member(attempt: Attempt, name: str, state: NodeState) -> Called:
    members = [*attempt.node.state.members, name]

    def record(view: RunView, node: Node) -> None:
        node.state.members = members

    return Called([Call(attempt.spec.attached[name], f"{name}-{len(members)}", "{}", state)], record=record)


def _forgive_handoffs(view: RunView, node: Node) -> None:
    """So that a retry counts from the handoff that was refused."""
    node.state.forgiven_handoffs = len(node.state.members) - 1
