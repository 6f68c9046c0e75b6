"""Celery task events for Flower: each node under its own name with its true outcome, and no payloads.

They are made only after a monitor has asked for them, and sent in batches away from the threads that do the work.
"""

import time
from collections import deque

from ledgerflow.models.values.payloads import storable
from ledgerflow.orchestrator.broker import names
from ledgerflow.orchestrator.broker.events import TaskEvent, TaskEvents
from ledgerflow.orchestrator.engine.outcomes import Outcome
from ledgerflow.worker.execution.attempt import Attempt
from ledgerflow.worker.telemetry import observe

MAX_UNSENT = 50_000


class Monitor:
    def __init__(self) -> None:
        self.events: TaskEvents | None = None  # Set once Celery's worker is ready.
        self._wanted = False
        self._unsent: deque[TaskEvent] = deque(maxlen=MAX_UNSENT)

    def started(self, attempt: Attempt) -> float | None:
        """Returns the time, or None if no monitor is watching."""
        if not self._wanted:
            return None
        node, now = attempt.node, time.time()
        task = {"uuid": _task_id(attempt), "timestamp": now}
        name = f"{attempt.claim.workflow}.{attempt.spec.name}"
        about = {"name": name, "args": f"({node.run_id!r}, {node.path!r})", "kwargs": "{}", "retries": node.attempt - 1}
        self._unsent.append(("task-received", task | about))
        self._unsent.append(("task-started", task))
        return now

    def ended(self, attempt: Attempt, outcome: Outcome, started: float) -> None:
        now = time.time()
        task = {"uuid": _task_id(attempt), "timestamp": now}
        status, code = observe.status_of(attempt, outcome)
        if status == "cancelled":
            self._unsent.append(("task-revoked", task | {"terminated": False, "signum": None, "expired": False}))
        elif code or status == "unknown":
            exception = code if status == "failed" else f"unknown outcome ({code or 'not reconciled'})"
            self._unsent.append(("task-failed", task | {"exception": storable(exception), "traceback": ""}))
        else:
            self._unsent.append(("task-succeeded", task | {"result": status, "runtime": now - started}))

    def flush(self) -> None:
        if self.events is None:
            return
        self._wanted = self.events.wanted
        if self._unsent:
            self.events.send(self._unsent.popleft() for _ in range(len(self._unsent)))


def _task_id(attempt: Attempt) -> str:
    return names.task_id(attempt.node.run_id, attempt.node.ordinal, attempt.node.ticket)
