"""What went into runs and what came out, and the files that they were started from."""

from typing import Any, Literal

from ledgerflow.models.documents.base import Document, Time
from ledgerflow.models.ledger.statuses import RunStatus


class Result(Document):
    """A run's input, status and output. Secrets are masked."""

    id: str
    workflow: str
    key: str | None
    row: int | None
    """Its line or row in the file, if the selection is of a batch."""
    input: Any
    status: RunStatus | Literal["deleted"]
    """It is "deleted" for a row of a batch whose run has been pruned or erased."""
    output: Any
    """None unless it has completed."""
    reason: str | None
    error: str | None
    created_at: Time | None
    ended_at: Time | None


class BatchSummary(Document):
    """A file that was started. `client.select(batch=id)` gives its runs."""

    id: str
    workflow: str
    name: str
    """The file's."""
    by: str
    created_at: Time
    rows: int
    started: int
    """How many rows got a new run. The others kept the run of an earlier start, or share that of a row above."""


class BatchProgress(BatchSummary):
    """A file that was started, and how far its runs have come."""

    statuses: dict[RunStatus | Literal["deleted"], int]
    """How many rows have a run of each status."""
