"""The API's responses, as the OpenAPI document shows them. The client makes the documents; tests hold them to these."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ledgerflow.models.graphs.graph import Spec

RunStatus = Literal["pending", "running", "waiting", "waiting_human", "cancelling", "completed", "failed", "cancelled"]
NodeStatus = Literal[
    "pending", "running", "waiting", "waiting_human", "unknown", "succeeded", "failed", "skipped", "cancelled"
]
Object = dict[str, Any]


class Cause(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="The cause and the remedy, for people.")


class Problem(BaseModel):
    error: Cause


class NodeError(Cause):
    model_config = ConfigDict(extra="allow")
    node: str
    path: str


class Spent(BaseModel):
    """Use of models."""

    requests: int
    tokens: int
    cost: float


class Summary(BaseModel):
    id: str
    workflow: str
    version: str
    key: str | None
    status: RunStatus
    reason: str | None = Field(description="The code of the node that stopped the run, or of what it waits for.")
    error: NodeError | None
    trace_id: str
    priority: int
    created_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    rollback: str | None
    forked_from: str | None
    finished_by: str | None


class Node(BaseModel):
    path: str
    name: str
    kind: str
    spec: str = Field(description="Its id in the workflow's graph.")
    parent: str | None
    status: NodeStatus
    attempts: int
    error: NodeError | None
    started_at: datetime | None
    ended_at: datetime | None
    due_at: datetime | None
    details: Object = Field(description="What its kind adds: the case taken, the round, a fan-out's progress.")
    shown: str = Field(description="Stands for the node's present situation. Pass it to a control of this node.")


class State(Summary):
    output: Any
    spent: Spent
    nodes: list[Node]
    node_count: int
    next_offset: int | None = Field(description="Pass it as `offset` for more nodes.")
    last_event: int = Field(description="Pass it as `after` to follow the run from this state on.")
    shown: str = Field(description="Stands for the run's present situation. Pass it to a control that has no path.")


class Checking(State):
    acceptance: Literal["checking"]


class Event(BaseModel):
    seq: int = Field(description="One more than the run's event before it.")
    at: datetime
    type: str
    path: str | None
    attempt: int | None
    data: Object


class StreamEvent(BaseModel):
    event: Literal["change", "token", "section", "end"] | None = None
    id: str | None = Field(default=None, description="A change's `seq`. Send the last one as Last-Event-ID.")
    data: str | None = Field(
        default=None, description="JSON: an Event, {path, text}, {path, tag, text} or {status}, by the event's name."
    )


class NodeRecord(Node):
    output: Any
    model_calls: list[Object]


class NodeDetail(NodeRecord):
    description: str
    inputs: Object
    output_schema: Object
    subject: Any = Field(default=None, description="What an approval or a question showed.")
    idempotency_key: str | None = None
    repairs: list[Literal["retry", "skip", "supply", "resolve"]] = Field(
        description="The controls that apply to it now."
    )
    events: list[Event]


class Artifact(BaseModel):
    path: str
    name: str
    digest: str
    size: int


class Record(Summary):
    input: Any
    output: Any
    spent: Spent
    nodes: list[NodeRecord]
    node_count: int
    events: list[Event]
    last_event: int
    shown: str
    artifacts: list[Artifact]


class RunPage(BaseModel):
    runs: list[Summary]
    next_cursor: str | None


class RefusedInput(BaseModel):
    index: int
    message: str


class Started(BaseModel):
    ids: list[str]
    refused: list[RefusedInput]
    checking: list[int]


class Input(BaseModel):
    input: Any


class Result(BaseModel):
    status: RunStatus
    output: Any


class Events(BaseModel):
    events: list[Event]


class Nodes(BaseModel):
    nodes: list[Node]


class Item(BaseModel):
    index: int
    status: NodeStatus
    path: str = Field(description="The node that it is at, or that ended it.")
    error: NodeError | None


class Items(BaseModel):
    items: list[Item]
    counts: dict[str, int] = Field(description="All items that have started, by status.")
    next_offset: int | None


class Artifacts(BaseModel):
    artifacts: list[Artifact]


class Approval(BaseModel):
    id: str = Field(description="Stands for this exact subject. Once that changes, deciding it gives 409.")
    run_id: str
    workflow: str
    kind: Literal["approval", "ask"]
    node: str
    path: str
    description: str
    subject: Any
    value_schema: Object = Field(alias="schema", description="Of an edited subject, or of the answer.")
    editable: bool
    approvers: list[str] | None
    required: int
    approved_by: list[str]
    opened_at: datetime | None
    deadline: datetime | None
    can_decide: bool


class Approvals(BaseModel):
    approvals: list[Approval]


class UnknownOutcome(Node):
    run_id: str
    workflow: str


class RefusedStart(Cause):
    at: datetime
    id: str
    workflow: str
    key: str | None


class SetAside(BaseModel):
    run_id: str
    path: str
    message: str


class Inbox(Approvals):
    unknowns: list[UnknownOutcome]
    set_aside: list[SetAside] = Field(
        description="Nodes that an error keeps from going on. Each is tried every minute."
    )
    refused_starts: list[RefusedStart]


class WorkflowSummary(BaseModel):
    name: str
    version: str
    description: str


class Workflows(BaseModel):
    workflows: list[WorkflowSummary]


class Workflow(WorkflowSummary):
    input_schema: Object
    specs: dict[str, Spec] = Field(description="Its nodes and blocks by id. The root's id is empty.")


class NodeStats(BaseModel):
    spec: str
    name: str
    kind: str
    count: int
    succeeded: int
    failed: int
    success_rate: float | None
    p50: float | None = Field(description="Seconds, of those that succeeded.")
    p95: float | None


class BranchStats(BaseModel):
    spec: str
    name: str
    kind: str
    case: str
    hits: int
    rate: float | None
    never_taken: bool


class Stats(BaseModel):
    workflow: str
    version: str
    scope: str = Field(description="Which runs the figures come from.")
    runs: int
    node_runs: int
    statuses: dict[str, int]
    completion_rate: float | None = Field(description="Completed runs, of those that ended.")
    p50: float | None = Field(description="Seconds, of completed runs.")
    p95: float | None
    spent: Spent
    cost_per_run: float | None
    nodes: list[NodeStats]
    branches: list[BranchStats]


class Session(BaseModel):
    name: str
    roles: list[str]
    groups: list[str]
    csrf: str | None = Field(description="With the cookie, send it as X-CSRF-Token on every change.")


class Health(BaseModel):
    status: Literal["ok"]


class Finding(Cause):
    level: Literal["error", "warning"]


class Checkup(BaseModel):
    findings: list[Finding]
