"""What operators see of a deployment."""

from typing import Literal

from ledgerflow.models.documents.base import Cause, Document, Time
from ledgerflow.models.ledger.statuses import RunStatus


class Finding(Cause):
    """Something that is wrong with a deployment."""

    level: Literal["error", "warning"]


class Process(Document):
    """A worker, an orchestrator or a beat that holds a lease."""

    id: str
    role: str
    host: str
    pid: int
    concurrency: int
    routes: dict[str, str]
    """The broker's queue for each `VERSION:QUEUE` that a worker serves."""
    status: str
    """`alive`, or `draining` once it has been told to stop."""
    silent_for: float
    """Seconds since it last renewed its lease."""
    lease: float
    """After this many seconds of silence, it is taken for dead."""
    blocking: list[str]
    """The async functions that it has caught blocking its event loop."""
    healthy: bool


class StrandedRun(Document):
    """A live run that new code could not continue."""

    run_id: str
    workflow: str
    version: str
    status: RunStatus
    problem: str


class Schedule(Document):
    """A schedule that a worker has declared."""

    workflow: str
    name: str
    cron: str
    timezone: str
    missed: str
    """What it does about the times at which it could not fire."""
    next: Time
    active: bool
    """It fires only while a live worker declares it."""


class Webhook(Document):
    """An address that is told about runs."""

    name: str
    host: str
    """The rest of the address is left out, since it is often a credential."""
    topics: list[str]
    pending: int
    """Deliveries that are still being tried."""
    failed: int
    """Deliveries that were given up."""


class Channel(Document):
    """An e-mail address or a chat at which people are notified. Its URL is a secret, and is never shown."""

    name: str
    service: str
    """Such as `Slack`."""
    topics: list[str]
    groups: list[str]
    """If there are any, it is told only of the requests that one of them may decide."""
    language: str
    pending: int
    """Deliveries that wait for its next message, or are still being tried."""
    failed: int
    """Deliveries that were given up."""
    error: str | None
    """Why one of those could not be sent."""


class FailedDelivery(Document):
    """A message to a webhook or a channel whose last try failed."""

    webhook: str
    run_id: str
    topic: str
    attempts: int
    error: str
    next_try: Time | None
    """None once it is given up."""


class Token(Document):
    """A bearer token for the HTTP API, without its secret."""

    id: str
    name: str
    roles: list[str]
    groups: list[str]
    workflows: list[str] | None
    """It reaches only the runs of these. With None, those of all."""
    tenants: list[str] | None
    """It reaches only the runs of these. With None, those of all."""
    status: Literal["active", "expired", "revoked"]
    created_at: Time
    expires_at: Time | None
