"""What needs a person's attention."""

from typing import Any, Literal, NotRequired

from ledgerflow.models.documents.base import Cause, Document, JsonSchema, Time
from ledgerflow.models.documents.nodes import Control, Node
from ledgerflow.models.ledger.state import Decision

ApprovalStatus = Literal["open", "checking", "replaced", "approved", "rejected", "timed_out", "answered", "withdrawn"]
"""Where a request stands. An edit or a retry leaves it "replaced"; a cancel, a skip or a failure "withdrawn"."""
ResponseKind = Literal["approved", "edited", "rejected", "answered", "offered", "refused"]
"""What a person did about a request."""


class Change(Document):
    """One difference between two subjects. What was added has no `before`, and what was removed no `after`."""

    path: list[str | int]
    """The keys and indexes that lead to it."""
    before: NotRequired[Any]
    after: NotRequired[Any]


class Vote(Document):
    """One person's approval of the current subject."""

    by: str
    at: Time | None
    comment: str


class Edit(Document):
    """One person's correction of the subject."""

    by: str
    at: Time
    changes: list[Change]


class PreviousRound(Document):
    """How the round before this one was decided."""

    decision: Decision
    by: str | None
    at: Time
    comment: str
    changes: list[Change]
    """From that round's subject to the one that this round began with."""


class Approval(Document):
    """An open approval or question."""

    id: str
    """Stands for this exact subject. Once that changes, it can no longer be decided."""
    run_id: str
    workflow: str
    kind: Literal["approval", "ask"]
    node: str
    path: str
    description: str
    subject: Any
    """What the person is shown."""
    subject_schema: JsonSchema
    schema: JsonSchema
    """Of an edited subject, or of the answer."""
    evidence: dict[str, Any]
    """What an approval's `show=` names, by path. That of a question is its subject."""
    evidence_schema: JsonSchema
    editable: bool
    approvers: list[str] | None
    """The people and groups who may decide. With None, anyone."""
    required: int
    """How many people have to approve."""
    approved_by: list[str]
    votes: list[Vote]
    edits: list[Edit]
    """Those of this round, oldest first."""
    previous: PreviousRound | None
    round: int
    """One more than the times in a row that `back_to` has sent it back."""
    max_rounds: int | None
    last_round: bool
    """A rejection will fail it, and not send it back."""
    opened_at: Time | None
    deadline: Time | None


class Response(Document):
    """What one person did about a request. A value with validators is "offered" first, and may be "refused"."""

    seq: int
    kind: ResponseKind
    by: str | None
    at: Time
    text: str
    """Their comment, or why their value was refused."""
    detail: str | None
    """What the validators that refused it said."""


class ApprovalOutcome(Document):
    """What has become of an approval or a question. It holds none of the run's values."""

    id: str
    run_id: str
    workflow: str
    kind: Literal["approval", "ask"]
    node: str
    path: str
    approvers: list[str] | None
    status: ApprovalStatus
    responses: list[Response]
    """Those to the subject that `id` stands for, oldest first."""
    open_id: str | None
    """The request that is open at this node now: this one, its edited subject or a later round."""


class UnknownOutcome(Node):
    """An action that may or may not have taken effect, and waits to be resolved."""

    run_id: str
    workflow: str
    controls: list[Control]
    """What can be done to it now."""


class RefusedStart(Cause):
    """A start that came through the broker, and was refused."""

    at: Time
    id: str
    """The id of its Celery task."""
    workflow: str
    key: str | None


class SetAside(Document):
    """A node that an error keeps from going on. It is tried again every minute."""

    run_id: str
    path: str
    message: str
