"""Watches a worker's own attempts: timeouts, cancels, lost claims, and threads that never come back."""

import logging
import time
from collections.abc import Callable
from functools import partial

from ledgerflow.models import backlog
from ledgerflow.models.ledger import Transition
from ledgerflow.orchestrator import attempts
from ledgerflow.orchestrator.outcomes import Crashed, Outcome, TimedOut
from ledgerflow.worker.attempt import Attempt
from ledgerflow.worker.runtime import Runtime

log = logging.getLogger(__name__)
HUNG_SECONDS = 3.0  # Past its timeout by this much, a thread counts as lost.


class Watchdog:
    def __init__(
        self, runtime: Runtime, concurrency: int, replace: Callable[[], None], leave: Callable[[], None]
    ) -> None:
        self._runtime, self._replace, self._leave = runtime, replace, leave
        self._most_hung = (concurrency + 1) // 2
        self._draining_since: float | None = None

    def enforce_timeouts(self) -> None:
        runtime = self._runtime
        now = runtime.host.ledger.db.now()
        running = self._attempts()
        overdue = [attempt for attempt in running if (attempt.node.due_at or now) < now]
        fresh = [attempt for attempt in overdue if not attempt.timed_out]
        for attempt in fresh:
            attempt.interrupt(timed_out=True)
        self._report([attempt.claim.key for attempt in fresh], TimedOut())
        # One that has returned may only be waiting for the database.
        hung = sum(not a.returned and (a.node.due_at or now) + HUNG_SECONDS < now for a in overdue)
        if runtime.lease.status == "draining":
            self._draining_since = self._draining_since or time.monotonic()
            if hung and hung == len(runtime.errands) and time.monotonic() - self._draining_since > 1:
                self._leave()
        elif hung >= self._most_hung:
            log.warning("%d threads are stuck past their timeouts, so this worker drains and starts afresh", hung)
            self._replace()

    def compare_with_ledger(self) -> None:
        runtime = self._runtime
        before = self._attempts()
        rows = backlog.held_by(runtime.host.ledger.db, runtime.lease.id)
        stopping = {(run_id, path, ticket): stop for run_id, path, ticket, stop in rows}
        for attempt in before:
            if stopping.get(attempt.claim.key, True) and not attempt.returned:
                attempt.interrupt()
        # A claim is an offer before it is an attempt, so reading them in this order misses none.
        held = {claim.key for errand in list(runtime.errands) if (claim := errand.offer)}
        held.update(attempt.claim.key for attempt in (*before, *self._attempts()))
        self._report([key for key in stopping if key not in held], Crashed())

    def _attempts(self) -> list[Attempt]:
        return [attempt for errand in list(self._runtime.errands) if (attempt := errand.attempt)]

    def _report(self, keys: list[tuple[str, str, int]], outcome: Outcome) -> None:
        report = partial(attempts.report, outcome=outcome)
        if batch := [Transition(run, partial(report, path=path, ticket=ticket), path) for run, path, ticket in keys]:
            self._runtime.host.ledger.apply(batch)
