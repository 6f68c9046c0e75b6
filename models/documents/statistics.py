"""How a workflow is doing. Times are in seconds, and a figure is None where there is nothing to measure."""

from ledgerflow.models.documents.base import Document
from ledgerflow.models.documents.model_calls import Spent
from ledgerflow.models.ledger.statuses import RunStatus


class NodeStats(Document):
    """How often a node ran, how often it succeeded, and how long that took."""

    spec: str
    """Its id in the workflow's graph."""
    name: str
    kind: str
    count: int
    succeeded: int
    failed: int
    success_rate: float | None
    p50: float | None
    """Seconds, of those that succeeded."""
    p95: float | None


class BranchStats(Document):
    """How often one branch of a node was taken."""

    spec: str
    """The node's id in the workflow's graph."""
    name: str
    kind: str
    case: str
    hits: int
    rate: float | None
    never_taken: bool


class Stats(Document):
    """Figures over the most recent runs of a workflow."""

    workflow: str
    version: str
    scope: str
    """Which runs the figures come from."""
    runs: int
    node_runs: int
    """How many of those runs the figures for nodes and branches come from."""
    statuses: dict[RunStatus, int]
    completion_rate: float | None
    """Completed runs, of those that ended."""
    p50: float | None
    """Seconds, of completed runs."""
    p95: float | None
    spent: Spent
    cost_per_run: float | None
    nodes: list[NodeStats]
    branches: list[BranchStats]
