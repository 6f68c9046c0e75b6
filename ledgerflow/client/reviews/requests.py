"""The documents of open requests: the subject, its evidence, and what people have said and changed so far."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from ledgerflow.client.reviews import changes
from ledgerflow.client.session import Session
from ledgerflow.models import documents
from ledgerflow.models.documents.base import optional_time, time
from ledgerflow.models.graphs.graph import Spec
from ledgerflow.models.ledger.events import Event, EventData
from ledgerflow.models.ledger.rows import Node
from ledgerflow.models.queries import approvals
from ledgerflow.models.values import payloads
from ledgerflow.models.values.redaction import redact
from ledgerflow.models.values.schemas import Schema

Found = tuple[Node, str, str, str | None]  # A row, with its run's workflow and version, and its subject.
Events = Mapping[tuple[str, int], Event]  # By run and `seq`.


def describe(session: Session, found: Sequence[Found]) -> list[documents.Approval]:
    """At most two more queries, however many requests there are."""
    rows = [row for row, *_ in found]
    earlier = approvals.previous_rounds(session.db, rows)
    wanted = {(row.run_id, seq) for row in rows for seq in _events_of(row)}
    wanted |= {(row.run_id, row.output) for row in earlier.values() if row.output}
    events, graph = approvals.events(session.db, wanted), session.ledger.registry.graph
    return [
        _document(row, workflow, graph(version).specs[row.spec], subject, earlier.get((row.run_id, row.path)), events)
        for row, workflow, version, subject in found
    ]


def put_forward(session: Session, found: Sequence[Found]) -> list[Any]:
    """What the workflow itself shows in these requests: the evidence, and this round's and the last one's subject.

    The subjects are as they were before any edit.
    """
    rows = [row for row, *_ in found]
    earlier = approvals.previous_rounds(session.db, rows)
    schemas: dict[tuple[str, int], Schema] = {}
    for row, _, version, _ in found:
        options = session.ledger.registry.graph(version).specs[row.spec].options
        if row.state.evidence is not None:
            schemas[row.run_id, row.state.evidence] = {}  # It is stored masked.
        for one in (row, earlier.get((row.run_id, row.path))):
            if one and (first := next(iter(one.state.replaced_subjects), one.data)) is not None:
                schemas[row.run_id, first] = options.subject_schema
    events = approvals.events(session.db, schemas)
    return [redact(payloads.loads(event.payload), schemas[key]) for key, event in events.items()]


def _events_of(row: Node) -> list[int]:
    state = row.state
    subjects = [*state.replaced_subjects, row.data] if state.replaced_subjects else []
    return [seq for seq in (state.evidence, *state.vote_events, *subjects) if seq is not None]


def _document(
    row: Node, workflow: str, spec: Spec, text: str | None, earlier: Node | None, events: Events
) -> documents.Approval:
    options, state = spec.options, row.state
    subject = redact(payloads.loads(text), options.subject_schema)
    own = [events[row.run_id, seq] for seq in _events_of(row) if (row.run_id, seq) in events]  # Erasure takes them.
    versions = [event for event in own if event.seq in (*state.replaced_subjects, row.data)]
    subjects = [redact(payloads.loads(event.payload), options.subject_schema) for event in versions]
    evidence = events.get((row.run_id, state.evidence or 0))
    round = earlier.state.times_declined + 1 if earlier and earlier.state.back_to else 1
    ending = events.get((row.run_id, earlier.output or 0)) if earlier and earlier.state.decision else None
    return {
        "id": f"{row.run_id}.{row.data}",
        "run_id": row.run_id,
        "workflow": workflow,
        "kind": "ask" if row.traits.takes_answer else "approval",
        "node": row.name,
        "path": row.path,
        "description": spec.doc,
        "subject": subject,
        "subject_schema": options.subject_schema,
        "schema": spec.output if row.traits.takes_answer else options.subject_schema,
        "evidence": payloads.loads(evidence.payload) if evidence else {},
        "evidence_schema": options.evidence_schema,
        "editable": options.editable,
        "approvers": None if state.approvers is None else list(state.approvers),
        "required": options.required,
        "approved_by": list(state.votes),
        "votes": _votes(row, [event for event in own if event.seq in state.vote_events]),
        "edits": [
            {"by": _data(event).by or "", "at": time(event.at), "changes": changes.between(before, after)}
            for event, (before, after) in zip(versions[1:], pairwise(subjects), strict=True)
        ],
        "previous": _previous(ending, spec, next(iter(subjects), subject)) if ending else None,
        "round": round,
        "max_rounds": options.on_reject.max_rounds if options.on_reject else None,
        "last_round": options.on_reject is not None and round >= options.on_reject.max_rounds,
        "opened_at": optional_time(row.started_at),
        "deadline": optional_time(state.deadline),
    }


def _data(event: Event) -> EventData:
    return event.data or EventData()


def _votes(row: Node, events: list[Event]) -> list[documents.Vote]:
    """Of a vote from before `vote_events` was stored, only the name is at hand."""
    times = {_data(event).by: time(event.at) for event in events}
    comments = {_data(event).by: _data(event).comment for event in events}
    return [{"by": by, "at": times.get(by), "comment": comments.get(by) or ""} for by in row.state.votes]


def _previous(ending: Event, spec: Spec, subject: Any) -> documents.PreviousRound:
    """`ending` holds that round's output: the decision, and the subject that it was about."""
    output = payloads.loads(ending.payload)
    return {
        "decision": output["decision"],
        "by": output["by"],
        "at": time(ending.at),
        "comment": output["comment"],
        "changes": changes.between(redact(output["value"], spec.options.subject_schema), subject),
    }
