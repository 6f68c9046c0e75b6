"""What became of a request, for someone who follows an old link or never got the reply to their decision."""

from collections.abc import Iterator

from ledgerflow.client import scoping
from ledgerflow.client.session import Session
from ledgerflow.common.errors import NotFound
from ledgerflow.models import documents
from ledgerflow.models.documents.base import time
from ledgerflow.models.ledger.events import Event, EventData, EventType
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.ledger.statuses import LIVE
from ledgerflow.models.queries import approvals, reads

_SUBJECT_EVENTS = ("node.prepared", "node.called", "approval.edited")
_RESPONSES: dict[EventType, documents.ResponseKind] = {
    "approval.approved": "approved",
    "approval.edited": "edited",
    "approval.rejected": "rejected",
    "approval.offered": "offered",
    "approval.refused": "refused",
    "node.succeeded": "answered",
}


def locate(session: Session, id: str) -> tuple[Node, int]:
    """The row that a request's id is about, and the event that holds the subject which the id stands for."""
    run_id, _, subject = id.rpartition(".")
    db = session.ledger.db
    run_id, subject = (run_id, subject) if run_id else (id, "")
    run_id = session.run_id(run_id)
    seq = int(subject) if subject.isascii() and subject.isdigit() and len(subject) < 10 else 0
    shown = reads.events(db, run_id, seq - 1, 1) if seq else []
    is_subject = shown and shown[0].type in _SUBJECT_EVENTS
    node = reads.node(db, run_id, shown[0].path) if is_subject and shown[0].path else None
    if node is None or not node.traits.needs_person or not scoping.sees_request(session, node):
        raise NotFound(f"There is no approval {id[:60]!r}. `ledgerflow show {run_id}` lists the run's open ones.")
    return node, seq


def describe(session: Session, id: str) -> documents.ApprovalOutcome:
    db = session.ledger.db
    node, seq = locate(session, id)
    # Read after the row, so that they hold all that its status tells of.
    responses = list(_responses(node, reads.events(db, node.run_id, seq, None, node.path)))
    newest = node if node.status in LIVE else approvals.latest_round(db, node)
    is_open = newest is not None and newest.status == "waiting_human"
    return {
        "id": f"{node.run_id}.{seq}",
        "run_id": node.run_id,
        "workflow": reads.run(db, node.run_id).workflow,
        "kind": "ask" if node.traits.takes_answer else "approval",
        "node": node.name,
        "path": node.path,
        "approvers": None if node.state.approvers is None else list(node.state.approvers),
        "status": _status(node, seq),
        "responses": responses,
        "open_id": f"{node.run_id}.{newest.data}" if newest and is_open else None,
    }


def _status(node: Node, seq: int) -> documents.ApprovalStatus:
    if node.data != seq:
        return "replaced"
    if node.status == "waiting_human":
        return "open"
    if node.status in LIVE and node.state.offer and node.state.offer.remark:
        return "checking"
    if node.state.decision:
        return node.state.decision
    was_answered = node.status == "succeeded" and node.traits.takes_answer and not node.state.repaired_by
    return "answered" if was_answered else "withdrawn"


def _responses(node: Node, events: list[Event]) -> Iterator[documents.Response]:
    """Those to one subject. `events` are the row's, from that subject on."""
    for event in events:
        data, kind = event.data or EventData(), _RESPONSES.get(event.type)
        if kind and not (kind == "answered" and (not data.by or data.supplied or not node.traits.takes_answer)):
            text = data.error.message if data.error else data.comment
            detail = data.error.detail if data.error else None
            yield {
                "seq": event.seq,
                "kind": kind,
                "by": data.by,
                "at": time(event.at),
                "text": text or "",
                "detail": detail,
            }
        if event.type in _SUBJECT_EVENTS:
            return
