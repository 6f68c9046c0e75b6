"""What the API's responses add to the client's documents: envelopes, and a few that only HTTP has."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired

from ledgerflow.models import documents
from ledgerflow.models.documents import Document, JsonSchema, RunStatus
from ledgerflow.models.graphs import graph
from ledgerflow.models.graphs.kinds import Traits


class Refusal(documents.Cause, total=False):
    detail: str
    """What the validators that refused a value said."""
    phrase: dict[str, Any]
    """The message's `template` and `values`, for the workbench to translate. Templates may change."""


class Problem(Document):
    error: Refusal


class Checking(documents.State):
    acceptance: Literal["checking"]


class StreamEvent(Document, total=False):
    event: Literal["change", "token", "section", "end"]
    id: str
    """A change's `seq`. Send the last one as Last-Event-ID."""
    data: str
    """JSON: an Event, {path, text}, {path, tag, text} or {status}, by the event's name."""


class RunPage(Document):
    runs: list[documents.Summary]
    next_cursor: str | None


class RefusedInput(Document):
    index: int
    message: str


class Started(Document):
    ids: list[str]
    refused: list[RefusedInput]
    checking: list[int]


class Input(Document):
    input: Any


class Result(Document):
    status: RunStatus
    output: Any


class Events(Document):
    events: list[documents.Event]


class Failures(Document):
    failures: list[documents.FailureGroup]


class Nodes(Document):
    nodes: list[documents.Node]


class Controls(Document):
    controls: dict[str, list[documents.Control]]
    """By path."""


class Artifacts(Document):
    artifacts: list[documents.Artifact]


class Approval(documents.Approval):
    """An open approval or question. Deciding it gives 409 once its subject has changed."""

    can_decide: bool
    """Whether the caller may."""


class Receipt(Document):
    """The reply to a decision, for a caller who may not see the run."""

    id: str
    """The run's id."""
    acceptance: NotRequired[Literal["checking"]]


class Approvals(Document):
    approvals: list[Approval]


class Inbox(Approvals):
    unknowns: list[documents.UnknownOutcome]
    set_aside: list[documents.SetAside]
    refused_starts: list[documents.RefusedStart]


class WorkflowSummary(Document):
    name: str
    version: str
    description: str
    served: bool
    """Whether a live worker has this version. If not, a run that is started waits."""


class Workflows(Document):
    workflows: list[WorkflowSummary]


@dataclass
class Spec(graph.Spec):
    """One node or block of a graph."""

    kind: str  # type: ignore[assignment, unused-ignore]  # A newer release may have more kinds.
    options: dict[str, Any] = field(default_factory=dict)  # type: ignore[assignment]  # As they are stored.


class Workflow(WorkflowSummary):
    input_schema: JsonSchema
    specs: dict[str, Spec]
    """Its nodes and blocks by id. The root's id is empty."""
    kinds: dict[str, Traits]
    """The facts about each kind of node."""


class Session(Document):
    name: str
    roles: list[str]
    groups: list[str]
    workflows: list[str] | None
    """The caller reaches only the runs of these. With None, those of all."""
    tenants: list[str] | None
    csrf: str | None
    """With the cookie, send it as X-CSRF-Token on every change."""


class SignInOptions(Document):
    sso: str | None
    """Where single sign-on begins, if it is set up. Add the page to return to as `next`."""


class Health(Document):
    status: Literal["ok"]


class Checkup(Document):
    findings: list[documents.Finding]
