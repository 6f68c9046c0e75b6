"""A person decides an approval or answers a question. Their word counts only for the subject that they were shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ledgerflow.common.errors import AlreadyDecided, InvalidInput, NotAllowed
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.state import Remark
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.ledger.view import RunView
from ledgerflow.orchestrator.engine.kinds import kind_of
from ledgerflow.orchestrator.engine.kinds.waiting import person
from ledgerflow.orchestrator.engine.kinds.waiting.person import UNCHANGED as UNCHANGED, Person
from ledgerflow.orchestrator.engine.offers import Pending

MAX_COMMENT = 10_000


@dataclass(frozen=True)
class Decision:
    path: str
    subject: int  # The event that holds what they were shown.
    approve: bool
    by: str
    groups: Sequence[str] = ()
    comment: str = ""
    value: Any = UNCHANGED


def decide(view: RunView, decision: Decision) -> Pending | None:
    node = view.node(decision.path)
    _check(view, node, decision)
    remark = Remark(by=decision.by, comment=decision.comment or None)
    if not decision.approve:
        person.reject(view, node, remark)
        return None
    kind = kind_of(node)
    assert isinstance(kind, Person)
    return kind.respond(view, node, decision.value, remark)


def may_decide(approvers: Sequence[str] | None, by: str, groups: Sequence[str]) -> bool:
    """An entry names a person or a group; `group:NAME` names only a group."""
    if approvers is None:
        return True
    return any(
        entry.removeprefix("group:") in groups or (entry == by and not entry.startswith("group:"))
        for entry in approvers
    )


def _check(view: RunView, node: Node, decision: Decision) -> None:
    state = node.state
    if state.offer and node.status in LIVE:
        raise AlreadyDecided(f"A worker is still checking the value that was given for {node.path!r}. Wait for that.")
    if node.status != "waiting_human":
        outcome = state.decision or node.status
        raise AlreadyDecided(f"{node.path!r} is no longer open: it is {outcome}. Nothing was changed.")
    if node.data != decision.subject:
        raise AlreadyDecided(f"The subject of {node.path!r} changed after it was shown. Look at it again, then decide.")
    if state.deadline is not None and view.now >= state.deadline:
        raise AlreadyDecided(f"The deadline for {node.path!r} has passed. Nothing was changed.")
    if not may_decide(state.approvers, decision.by, decision.groups):
        those = ", ".join(state.approvers or ())
        raise NotAllowed(f"{decision.by} may not decide {node.name!r}. Those who may: {those}.")
    if len(decision.comment) > MAX_COMMENT:
        raise InvalidInput(f"The comment has {len(decision.comment)} characters. Shorten it to {MAX_COMMENT}.")
