"""What needs a person's attention."""

from typing import Any, Literal

from ledgerflow.models.documents.base import Cause, Document, JsonSchema, Time
from ledgerflow.models.documents.nodes import Control, Node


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
    schema: JsonSchema
    """Of an edited subject, or of the answer."""
    editable: bool
    approvers: list[str] | None
    """The people and groups who may decide. With None, anyone."""
    required: int
    """How many people have to approve."""
    approved_by: list[str]
    opened_at: Time | None
    deadline: Time | None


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
