"""One node of a run, from a line in a list to all that is known about it."""

from typing import Any, Literal, NotRequired

from ledgerflow.models.documents.base import Document, JsonSchema, NodeKind, Time
from ledgerflow.models.documents.events import Event, NodeError
from ledgerflow.models.documents.model_calls import ModelCall, Spent
from ledgerflow.models.ledger.state import Decision, RollbackStatus
from ledgerflow.models.ledger.statuses import NodeStatus

Repair = Literal["retry", "skip", "supply", "resolve"]
"""A way to move on from a failure or an unknown outcome."""
Control = Literal[Repair, "signal", "request_cancel", "stop_waiting", "fork"]
"""The name of a method of `Run` that acts on one node."""


class Details(Document, total=False):
    """What a node's kind or history adds. A field is there only where it applies."""

    case: str
    """The branch that a `route` or a `first` took."""
    decision: Decision
    round: int
    """The round that a `loop` is in, from 1."""
    count: int
    """How many items an `each` has."""
    done: int
    """How many of those have ended, failed ones included."""
    failed: int
    """How many items or branches have failed."""
    votes: list[str]
    """Who has approved so far."""
    approvers: list[str] | None
    """Who may decide. With None, anyone."""
    polls: int
    """How often a job has been polled."""
    cancel: Literal["wanted", "sent", "confirmed"]
    """How far a request to cancel a job has come."""
    by: str
    """Who skipped the node, or gave its output by hand."""
    spent: Spent
    reconciling: bool
    """Its outcome is unknown, and its `reconcile` function is finding out."""
    finding: str | None
    """What is known about an unknown outcome."""
    stopping: bool
    """Its outcome is unknown, and it will not run again, as it was told to stop."""
    unsettled: bool
    """An attempt at this idempotent action may have taken effect."""
    late_results: int
    """How many attempts reported success after they had been given up."""
    rollback: RollbackStatus
    """The state of a sub-workflow's own rollback."""
    reused: bool
    """A fork took its result from the original run."""


class Node(Document):
    """A node as the state of its run lists it."""

    path: str
    """Names it within its run, as in `docs[3]/draft@2`: the second `draft` in item 3 of `docs`."""
    name: str
    kind: NodeKind
    spec: str
    """Its id in the workflow's graph."""
    parent: str | None
    """The path of the block that it is in."""
    status: NodeStatus
    attempts: int
    error: NodeError | None
    started_at: Time | None
    ended_at: Time | None
    due_at: Time | None
    """When it is next tried or polled, or when its wait runs out."""
    details: Details
    shown: str
    """Stands for the node's present situation. Pass it to a control of this node."""


class NodeRecord(Node):
    """A node with what it produced."""

    output: Any
    model_calls: list[ModelCall]


class NodeDetail(NodeRecord):
    """All that is known about a node."""

    description: str
    inputs: dict[str, Any]
    """The value of each of its parameters."""
    output_schema: JsonSchema
    subject: NotRequired[Any]
    """What an approval or a question showed."""
    idempotency_key: NotRequired[str]
    """The key that every attempt at an action gets."""
    repairs: list[Repair]
    """The repairs that apply to it now, but for `resolve` of an unknown outcome, which always does."""
    controls: list[Control]
    """All that can be done to it now."""
    events: list[Event]


class Item(Document):
    """One item of an `each`."""

    index: int
    status: NodeStatus
    path: str
    """The node that it is at, or that ended it."""
    error: NodeError | None


class Items(Document):
    """A page of the items of an `each`."""

    items: list[Item]
    counts: dict[NodeStatus, int]
    """All items that have started, by status."""
    next_offset: int | None
    """Pass it as `offset` for more items."""
